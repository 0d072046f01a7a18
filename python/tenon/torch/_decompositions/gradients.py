"""Backward ops that are found by differentiating the decomposition of their forward op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from .. import _schemas
from .table import DECOMPOSITIONS, decomposes


def _pull_back(name: str, gradient: Tensor, inputs: Sequence[Tensor], *rest: Any) -> Any:
    """The gradients of `inputs`, which are the first arguments of the op."""
    op = _schemas.find(name)
    forward: Callable[..., Any] | None = DECOMPOSITIONS.get(name) or decomposition_table.get(op)
    if forward is None:
        raise NotImplementedError(f"Tenon has no lowering for the gradient of {op}")
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        inputs = [x.detach().requires_grad_() for x in inputs]
        result = forward(*inputs, *rest)
        result = result if isinstance(result, Tensor) else result[0]
        found = torch.autograd.grad(result, inputs, gradient, allow_unused=True, materialize_grads=True)
    return found[0] if len(found) == 1 else found


def _resampling(name: str) -> None:
    @decomposes(f"{name}_backward")
    def backward(gradient: Tensor, output_size: Sequence[int], input_size: Sequence[int], *rest: Any) -> Tensor:
        return _pull_back(name, gradient, [gradient.new_zeros(input_size)], output_size, *rest)


def _of_first_argument(backward: str, forward: str, unused_count: int = 0) -> None:
    """For a backward op that takes the gradient, the forward op's arguments, and then some that are not needed."""
    decomposes(backward)(
        lambda gradient, x, *rest: _pull_back(forward, gradient, [x], *rest[: len(rest) - unused_count])
    )


def _adaptive_average(rank: int) -> None:
    name = f"_adaptive_avg_pool{rank}d"
    decomposes(f"{name}_backward")(lambda gradient, x: _pull_back(name, gradient, [x], gradient.shape[-rank:]))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _name in ("upsample_nearest", "_upsample_nearest_exact", f"upsample_{_linear}"):
        _resampling(f"{_name}{_rank}d")
    _of_first_argument(f"replication_pad{_rank}d_backward", f"replication_pad{_rank}d")
for _name in ("upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
    _resampling(_name)
_adaptive_average(2)
_adaptive_average(3)
_of_first_argument("multi_margin_loss_backward", "multi_margin_loss")
_of_first_argument("multilabel_margin_loss_backward", "multilabel_margin_loss_forward", 1)
_of_first_argument("_pdist_backward", "_pdist_forward", 1)


@decomposes("_cdist_backward")
def _of_distances(gradient: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    a = a.expand(*gradient.shape[:-2], -1, -1)
    return _pull_back("_cdist_forward", gradient, [a], b, p, None)


@decomposes("_weight_norm_interface_backward")
def _of_weight_norm(gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int) -> Any:
    return _pull_back("_weight_norm_interface", gradient, [direction, length], dim)


@decomposes("grid_sampler_2d_backward")
def _of_sampling(gradient: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Any:
    return _pull_back("grid_sampler_2d", gradient, [x, grid], *rest[:-1])
