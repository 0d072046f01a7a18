"""Random numbers, from Philox. Each use of an op has a seed of its own, which is the generator's key."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Value, concatenate, widened
from .ordering import sort
from .table import Site, lowers


def _bits(site: Site, shape: Sequence[int], dtype: torch.dtype) -> Value:
    key = site.builder.cast(site.seed, torch.int64).bitcast(torch.uint64).reshape([1])
    state = concatenate([key, site.builder.full([1], 0, key.dtype)], 0)
    types = [(state.dtype, state.shape), (dtype, shape)]
    return site.builder.ops("rng_bit_generator", [state], types, rng_algorithm="#stablehlo<rng_algorithm PHILOX>")[1]


def _unit(site: Site, dtype: torch.dtype, offset: float = 0) -> Value:
    """Uniform in [0, 1), at `offset` of the way from each multiple of the type's epsilon to the next.

    A complex result gets a last dimension of two parts.
    """
    shape, dtype = (*site.shape, 2) if site.dtype.is_complex else site.shape, dtype.to_real()
    step = float(torch.finfo(dtype).eps)
    bits = _bits(site, shape, torch.uint64 if dtype == torch.float64 else torch.uint32)
    kept = bits.apply("shift_right_logical", 8 * bits.dtype.itemsize + round(math.log2(step)))
    return (kept.to(widened(dtype)) + offset) * step


def _join_parts(site: Site, x: Value) -> Value:
    if not site.dtype.is_complex:
        return x
    return site.builder.op("complex", x.narrow(-1, 0, 1), x.narrow(-1, 1, 1)).reshape(site.shape)


def _like(x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    return torch.empty_like(x)


def _floats_like(x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    if not (x.is_floating_point() or x.is_complex()):
        raise RuntimeError(f"expected a tensor of floats to fill with this distribution, found {x.dtype}")
    return torch.empty_like(x)


@lowers("uniform", random=True, meta=_floats_like)
def _uniform(site: Site, old: Value, low: float, high: float) -> Value:
    """What rounds up to the bound goes round to the other one."""
    if low > high:
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    x = (_unit(site, widened(site.dtype)) * (high - low) + low).to(site.dtype.to_real())
    return _join_parts(site, x.where(x < high, low))


@lowers("normal_functional", random=True, meta=_floats_like)
def _normal(site: Site, old: Value, mean: float, deviation: float) -> Value:
    if deviation < 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {deviation}")
    x = (_unit(site, widened(site.dtype), offset=0.5) * 2 - 1).apply("chlo.erf_inv")
    return _join_parts(site, x * (deviation * (1 if site.dtype.is_complex else math.sqrt(2))) + mean)


@lowers("exponential", random=True, meta=_floats_like)
def _exponential(site: Site, old: Value, rate: float) -> Value:
    if not rate > 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    return _unit(site, widened(site.dtype), offset=0.5).apply("log") / -rate


@lowers("bernoulli bernoulli.p bernoulli.Tensor", random=True, meta=_like)
def _bernoulli(site: Site, x: Value, chance: Value | float | None = None) -> Value:
    chance = x if chance is None else chance
    if isinstance(chance, Value):
        site.require((chance >= 0) & (chance <= 1), "expected probabilities between 0 and 1")
    elif not 0 <= chance <= 1:
        raise RuntimeError(f"bernoulli_ expects p to be in [0, 1], but got p={chance}")
    return _unit(site, torch.float32) < chance


@lowers("random.from", random=True, meta=_like)
def _integers(site: Site, old: Value, low: int, high: int | None) -> Value:
    """With no bound, up to the largest whole number to which the type can count."""
    if high is None and site.dtype.is_floating_point:
        high = round(2 / torch.finfo(site.dtype).eps) + 1
    elif high is None:
        high = 2 if site.dtype == torch.bool else torch.iinfo(site.dtype).max + 1
    if low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    bits = _bits(site, site.shape, torch.uint64)
    return (bits if high - low == 2**64 else bits.apply("remainder", high - low)).bitcast(torch.int64) + low


@lowers("random random.to", random=True, meta=_like)
def _naturals(site: Site, old: Value, high: int | None = None) -> Value:
    return _integers(site, old, 0, high)


@lowers("randperm randperm.generator", random=True)
def _permutation(site: Site, count: int) -> Value:
    return sort(site, _bits(site, [count], torch.uint64), 0, False)[1]
