"""Ops that are replaced above autograd, which then differentiates their parts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _ops


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def _lstm_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(of_input, input_bias) + _biased(of_hidden, hidden_bias)
    admits, keeps, candidate, emits = gates.chunk(4, 1)
    cell = keeps.sigmoid() * cell + admits.sigmoid() * candidate.tanh()
    return emits.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    a, b = _biased(of_input, input_bias).chunk(3, 1), _biased(of_hidden, hidden_bias).chunk(3, 1)
    candidate = (a[2] + (a[0] + b[0]).sigmoid() * b[2]).tanh()
    return candidate + (a[1] + b[1]).sigmoid() * (hidden - candidate), candidate


def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    includes_last_offset: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """What belongs to no bag goes to one more, which is dropped. Only the first result is torch's users' to see."""
    count = len(offsets) - includes_last_offset
    bags = torch.searchsorted(offsets, torch.arange(len(indices), device=table.device), right=True) - 1
    if padding is not None:
        bags = bags.masked_fill(indices == padding % len(table), count)
    rows = torch.nn.functional.embedding(indices, table, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    rows = rows if weights is None else rows * weights[:, None]
    totals = table.new_zeros(count + 1, table.shape[1])
    totals = totals.scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return totals[:count], bags, bags, bags


def _can_share_data(a: Tensor, b: Tensor) -> bool:
    """So that `Module.to` keeps its parameters, and with them any ties between them."""
    return all(x.layout == torch.strided and x.device.type in ("cpu", "tenon") for x in (a, b))


LAYERS: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _ops.scaled_dot_product_attention,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "embedding_bag": _embedding_bag,
    "embedding_bag.padding_idx": _embedding_bag,
    "_has_compatible_shallow_copy_type": _can_share_data,
}
