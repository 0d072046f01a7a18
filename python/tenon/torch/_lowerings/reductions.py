"""Reductions and scans."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Value, identity, replaced
from .table import Site, lowers

Dims = Sequence[int] | int | None

_LEAST_SAMPLED_SIZE = 1 << 23  # below which a card's cache serves a second pass
_SAMPLED_SHARE = 32


def _dims(x: Value, dims: Dims) -> Sequence[int]:
    """No dimensions stand for all of them."""
    dims = [dims] if isinstance(dims, int) else dims
    return [dim % x.rank for dim in dims] if dims and x.rank else range(x.rank)


def _reduce(site: Site, x: Value, combiner: str, dims: Dims, keeps_dims: bool) -> Value:
    """In the order in which the op's operand lies in memory, so that channels last are read along their rows."""
    order, dims = site.operands[0].order, _dims(x, dims)
    result = x.transpose(order).reduce(combiner, map(order.index, dims), keeps_dims=True).untranspose(order)
    return result if keeps_dims else result.reshape([n for dim, n in enumerate(x.shape) if dim not in dims])


def _reduction(names: str, combiner: str) -> None:
    @lowers(names)
    def rule(site: Site, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
        if combiner in ("and", "or"):
            return x.to(torch.bool).reduce(combiner, [] if dims == [] else _dims(x, dims), keepdim)
        if combiner in ("maximum", "minimum"):
            _require_elements(site, x, dims)
            return _reduce(site, x, combiner, dims, keepdim)
        return _reduce(site, x.to(site.dtype).widen(), combiner, dims, keepdim)


def _require_elements(site: Site, x: Value, dims: Dims) -> None:
    if any(x.shape[dim] == 0 for dim in _dims(x, dims)):
        raise IndexError(f"{site.op}: expected the reduced dimensions of {list(x.shape)} to have elements")


_reduction("sum sum.dim_IntList", "add")
_reduction("prod prod.dim_int", "multiply")
_reduction("amax max", "maximum")
_reduction("amin min", "minimum")
_reduction("all all.dim all.dims", "and")
_reduction("any any.dim any.dims", "or")


def _count(x: Value, dims: Dims) -> int:
    return math.prod(x.shape[dim] for dim in _dims(x, dims))


@lowers("mean mean.dim")
def _mean(site: Site, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return _reduce(site, site.operand(x), "add", dims, keepdim) / _count(x, dims)


@lowers("var_mean.correction")
def _variance_and_mean(site: Site, x: Value, dims: Dims, correction: Any, keepdim: bool) -> list[Value]:
    """A large array that is reduced across memory is read only once, and centred on the mean of a sample. That lies
    within sqrt(_SAMPLED_SHARE) deviations of the true mean, which bounds what the subtraction then cancels."""
    count, x, reduced = _count(x, dims), x.widen(), _dims(x, dims)
    is_sampled = x.size >= _LEAST_SAMPLED_SIZE and site.operands[0].order[-1] not in reduced and not x.dtype.is_complex
    longest = max(reduced, key=x.shape.__getitem__, default=0)
    sample = x.narrow(longest, 0, -(-x.shape[longest] // _SAMPLED_SHARE)) if is_sampled else x
    mean = _reduce(site, sample, "add", dims, keeps_dims=True) / _count(sample, dims)
    centred = x - mean
    squares = _reduce(site, (centred * centred.conj()).to(x.dtype.to_real()), "add", dims, keeps_dims=True)
    if is_sampled:
        rest = _reduce(site, centred, "add", dims, keeps_dims=True) / count
        mean, squares = mean + rest, (squares - rest * rest * count).maximum(0)
    variance = (squares / max(count - (1 if correction is None else correction), 0)).reshape(site.shape)
    return [variance, mean.reshape(variance.shape)]


@lowers("var.correction")
def _variance(site: Site, x: Value, dims: Dims, correction: Any, keepdim: bool) -> Value:
    return _variance_and_mean(site, x, dims, correction, keepdim)[0]


def searcher(combiner: str, dtype: torch.dtype, position_dtype: torch.dtype) -> Builder:
    """The region that keeps the first NaN or else the first extreme value, with its position."""

    def body(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        wins = (a > b if combiner == "maximum" else a < b) | a.ne(a)
        return [a.where(wins, b), i.where(wins | (a.eq(b) & (i < j)), j)]

    return Builder.region([(dtype, ()), (position_dtype, ())] * 2, body)


def position_dtype(count: int) -> torch.dtype:
    return torch.int32 if count < 2**31 else torch.int64


def _search(site: Site, combiner: str, x: Value, dim: int | None) -> list[Value]:
    _require_elements(site, x, dim)
    if dim is None or x.rank == 0:
        x, dim = x.reshape([x.size]), 0
    positions = site.builder.iota(x.shape, dim, position_dtype(x.shape[dim]))
    operands = [x, positions, x.like(identity(combiner, x.dtype)), positions.like(0)]
    region = searcher(combiner, x.dtype, positions.dtype)
    return [
        own.reshape(site.shape) for own in site.builder.ops("reduce", operands, 2, [region], dimensions=[dim % x.rank])
    ]


def scan(x: Value, combiner: str | Builder, dim: int, start: Any = None) -> Value:
    """The running results of an op, or of a region whose identity is `start`."""
    if x.rank == 0 or x.size == 0:
        return x
    if isinstance(combiner, str):
        start, combiner = identity(combiner, x.dtype), x.builder.combiner(combiner, x.dtype)
    window = replaced([1] * x.rank, dim, x.shape[dim])
    padding = [width for size in window for width in (size - 1, 0)]
    return x.builder.ops("reduce_window", [x, x.like(start)], 1, [combiner], window_dimensions=window, padding=padding)[
        0
    ]


def _running_extreme(site: Site, combiner: str, x: Value, dim: int) -> list[Value]:
    """Of equal values, torch gives the last."""
    extremes = scan(x, combiner, dim)
    positions = site.builder.iota(x.shape, dim) if x.rank else site.builder.cast(0, torch.int64)
    return [extremes, scan(positions.where(x.eq(extremes) | x.ne(x), 0), "maximum", dim)]


def _extremes(name: str, combiner: str) -> None:
    lowers(f"{name}.dim")(lambda site, x, dim, keepdim: _search(site, combiner, x, dim))
    lowers(f"arg{name}")(lambda site, x, dim, keepdim: _search(site, combiner, x, dim)[1])
    lowers(f"cum{name}")(lambda site, x, dim: _running_extreme(site, combiner, x, dim))


_extremes("max", "maximum")
_extremes("min", "minimum")
lowers("cumsum")(lambda site, x, dim: scan(x.to(site.dtype).widen(), "add", dim))
lowers("cumprod")(lambda site, x, dim: scan(x.to(site.dtype).widen(), "multiply", dim))


@lowers("logcumsumexp")
def _running_log_sum_exp(site: Site, x: Value, dim: int) -> Value:
    def add_logarithms(a: Value, b: Value) -> list[Value]:
        total = a.maximum(b) + (-(a - b).apply("abs")).apply("exponential").apply("log_plus_one")
        return [total.where((a - b).eq(a - b), a + b)]  # two equal infinities have no difference

    if x.dtype.is_complex:
        raise NotImplementedError(f"Tenon has no lowering for {site.op} on complex numbers")
    x = x.widen()
    return scan(x, Builder.region([(x.dtype, ())] * 2, add_logarithms), dim, -math.inf)
