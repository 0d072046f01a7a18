"""Ops that make, copy or rearrange elements, and are not views."""

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Value, concatenate, is_inexact, replaced, widened
from .table import Site, lowers


@lowers("clone _to_copy lift_fresh_copy prims::convert_element_type")
def _copy(site: Site, x: Value, dtype: Any = None) -> Value:
    return x


def _copied(destination: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    torch.as_tensor(source).expand(destination.shape)  # which checks that it fits
    return torch.empty_like(destination)


@lowers("copy", meta=_copied)
@lowers("fill.Scalar fill.Tensor", any_numbers=True)
def _overwrite(site: Site, old: Value, new: Any, non_blocking: bool = False) -> Value:
    return site.builder.full(site.shape, new, site.dtype)


@lowers("zero", meta=torch.empty_like)
def _zero(site: Site, old: Value) -> Value:
    return site.builder.full(site.shape, 0, site.dtype)


@lowers("full", any_numbers=True)
def _full(site: Site, shape: Sequence[int], filler: Any) -> Value:
    return site.builder.full(shape, filler, site.dtype)


@lowers("scalar_tensor", any_numbers=True)
def _scalar(site: Site, number: Any) -> Value:
    return site.builder.cast(number, site.dtype)


@lowers("arange.start_step")
def _range(site: Site, start: Any, end: Any, step: Any) -> Value:
    """Whole numbers are counted exactly, before they are rounded."""
    is_whole = not is_inexact(site.dtype) or isinstance(start, int) and isinstance(step, int)
    positions = site.builder.iota(site.shape, 0, torch.int64 if is_whole else widened(site.dtype))
    return positions * positions.like(step) + positions.like(start)


@lowers("arange.start")
def _range_between(site: Site, start: Any, end: Any) -> Value:
    return _range(site, start, end, 1)


@lowers("arange")
def _range_until(site: Site, end: Any) -> Value:
    return _range(site, 0, end, 1)


@lowers("cat")
def _concatenate(site: Site, parts: Sequence[Value], dim: int) -> Value:
    kept = [part.to(site.dtype) for part in parts if part.size]
    return concatenate(kept, dim) if kept else site.builder.full(site.shape, 0, site.dtype)


@lowers("flip")
def _flip(site: Site, x: Value, dims: Sequence[int]) -> Value:
    return x.reverse(dim % x.rank for dim in dims) if x.rank else x


@lowers("constant_pad_nd")
def _pad(site: Site, x: Value, widths: Sequence[int], filler: Any) -> Value:
    widths = [*widths, *[0] * (2 * x.rank - len(widths))]
    return x.pad(widths[-2::-2], widths[::-2], filler)


@lowers("slice_backward", meta=lambda gradient, shape, *_: gradient.new_empty(shape))
def _slice_backward(
    site: Site, gradient: Value, shape: Sequence[int], dim: int, start: int, end: int, step: int
) -> Value:
    """A pad fuses into its users, where an update of zeros would not."""
    places, zeros = range(shape[dim])[start:end:step], [0] * len(shape)
    if list(gradient.shape) != replaced(shape, dim, len(places)):
        raise RuntimeError(f"{site.op}: a gradient of {list(gradient.shape)} does not fit that slice of {list(shape)}")
    if not places:
        return site.builder.full(shape, 0, site.dtype)
    low, high, gaps = (replaced(zeros, dim, width) for width in (places[0], shape[dim] - 1 - places[-1], step - 1))
    return gradient.pad(low, high, gaps=gaps)


@lowers("_assert_async _assert_async.msg", meta=lambda *_: None)
def _assert(site: Site, x: Value, message: str = "expected a tensor that is not zero") -> list[Value]:
    site.builder.require(x.ne(0), message)
    return []
