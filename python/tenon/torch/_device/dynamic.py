"""Ops whose results' shapes depend on values. The host waits for a count, and the device does the rest."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._decompositions.table import adds_to

KERNELS: dict[str, Callable[..., Any]] = {}
_implements = functools.partial(adds_to, KERNELS)


@_implements("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    return torch.nonzero_static(x, size=int((x != 0).sum()))


def without_masks(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Each mask becomes an index for each of its dimensions."""
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            plain.append(index)
            continue
        if index.shape != x.shape[len(plain) : len(plain) + index.dim()]:
            raise IndexError(f"the shape of the mask {list(index.shape)} does not match the tensor's, {list(x.shape)}")
        plain += index.nonzero().unbind(1)
    return plain


@_implements("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@_implements("equal")
def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


@_implements("repeat_interleave.Tensor")
def _repeat_positions(counts: Tensor, output_size: int | None) -> Tensor:
    torch._assert_async((counts >= 0).all(), "repeat_interleave: repeats can not be negative")
    total = int(counts.sum()) if output_size is None else output_size
    torch._assert_async(counts.sum() == total, "repeat_interleave: output_size is not the sum of the repeats")
    return torch.searchsorted(counts.cumsum(0), torch.arange(total, device=counts.device), right=True).to(counts.dtype)


@_implements("bincount")
def _count_bins(x: Tensor, weights: Tensor | None, least_count: int) -> Tensor:
    if x.dim() != 1 or x.is_floating_point():
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    count = max(int(x.max()) + 1 if len(x) else 0, least_count)
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(count).index_add(0, x.long(), weights)


def _runs(x: Tensor, dim: int | None, sorts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The first slice of each run of equal ones, the run of each slice, and the length of each run."""
    slices = x.reshape(-1) if dim is None else x.movedim(dim, 0)
    rows, order = slices.reshape(len(slices), math.prod(slices.shape[1:])), torch.arange(len(slices), device=x.device)
    for column in reversed(rows.unbind(1)) if sorts else ():
        order = order[column[order].argsort(stable=True)]
    rows = rows[order]
    is_first = torch.cat([order[:1] >= 0, (rows[1:] != rows[:-1]).any(1).bool()])
    firsts = is_first.nonzero()[:, 0]
    runs = torch.empty_like(order).index_copy(0, order, is_first.cumsum(0) - 1)
    counts = torch.diff(firsts, append=firsts.new_full([1], len(order)))
    found = slices[order[firsts]]
    return (found, runs.view(x.shape), counts) if dim is None else (found.movedim(0, dim), runs, counts)


_implements("_unique")(lambda x, *_: _runs(x, None, sorts=True)[:2])
_implements("_unique2")(lambda x, *_: _runs(x, None, sorts=True))
_implements("unique_dim")(lambda x, dim, *_: _runs(x, dim, sorts=True))
_implements("unique_consecutive")(lambda x, inverse, counts, dim: _runs(x, dim, sorts=False))


@_implements("_linalg_check_errors")
def _check_factorisation(info: Tensor, name: str, is_matrix: bool) -> None:
    """At once, as on CUDA, so that a program can catch the LinAlgError."""
    torch.ops.aten._linalg_check_errors(info.cpu(), name, is_matrix=is_matrix)
