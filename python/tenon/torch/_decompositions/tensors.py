"""Ops on tensors in general."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .table import decomposes, inlines

aten = torch.ops.aten


# Writing to a view of a copy is an update in place, where torch's own decompositions select every element.


def _scatter_by(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scatter(x: Tensor, source: Tensor, *args: Any) -> Tensor:
        x = x.clone()
        part = view(x, *args)
        if part.shape != source.shape:
            raise RuntimeError(f"expected a source of shape {list(part.shape)}, found {list(source.shape)}")
        part.copy_(source)
        return x

    return scatter


decomposes("slice_scatter")(_scatter_by(aten.slice))
decomposes("select_scatter")(_scatter_by(aten.select))
decomposes("diagonal_scatter")(_scatter_by(aten.diagonal))


@inlines("as_strided_copy")
def _copy_strided(x: Tensor, *layout: Any) -> Tensor:
    return x.as_strided(*layout).clone(memory_format=torch.contiguous_format)


@inlines("as_strided_scatter")
def _scatter_strided(
    x: Tensor, source: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> Tensor:
    storage = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0).clone()
    storage.as_strided(shape, strides, x.storage_offset() if offset is None else offset).copy_(source)
    return storage.as_strided(x.shape, x.stride(), x.storage_offset())


@inlines("_index_put_impl_")
def _put_in_place(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool, _: bool) -> Tensor:
    return aten.index_put_(x, indices, values, accumulate)


@inlines("_assert_tensor_metadata _assert_scalar sym_constrain_range sym_constrain_range_for_size")
def _checked_while_tracing(*_: Any, **__: Any) -> None:
    """Shapes are known, so torch has checked these already."""


@decomposes("_efficientzerotensor")
def _zeros(shape: Sequence[int], **options: Any) -> Tensor:
    return torch.zeros(shape, dtype=options["dtype"], device=options["device"])


@decomposes("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    if index.numel() != source.numel():
        raise IndexError(f"put: expected as many indices as values, found {index.numel()} and {source.numel()}")
    return x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate).view(x.shape)


@decomposes("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    torch._assert_async(mask.sum() <= source.numel(), "masked_scatter: the source has too few elements")
    if source.numel() == 0:
        return x.clone()
    places = (mask.reshape(-1).cumsum(0) - 1).clamp(0, source.numel() - 1).view(x.shape)
    return torch.where(mask, aten.index(source.reshape(-1), [places]), x)


@decomposes("nonzero_static")
def _first_nonzeros(x: Tensor, size: int, fill_value: int) -> Tensor:
    counts = (x != 0).reshape(-1).cumsum(0)
    places = torch.searchsorted(counts, torch.arange(1, size + 1, device=x.device))[:, None]
    steps = [math.prod(x.shape[dim + 1 :]) for dim in range(x.dim())]
    columns = [places // max(step, 1) % max(n, 1) for n, step in zip(x.shape, steps, strict=True)]
    return torch.where(places < x.numel(), torch.cat([places[:, :0], *columns], 1), fill_value)


@decomposes("bucketize.Tensor bucketize.Scalar")
def _bucketize(x: Tensor, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return torch.searchsorted(boundaries, x, out_int32=out_int32, right=right)


@decomposes("histc")
def _histogram(x: Tensor, bins: int, least: float, most: float) -> Tensor:
    x = x.reshape(-1)
    low, high = (x.min(), x.max()) if least == most and x.numel() else (x.new_full((), least), x.new_full((), most))
    low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    places = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return places.new_zeros(bins).index_add(0, places, ((x >= low) & (x <= high)).long()).to(x.dtype)


@decomposes("addbmm")
def _add_products(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes("polar")
def _polar(radius: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(radius * angle.cos(), radius * angle.sin())


@decomposes("round.decimals")
def _round(x: Tensor, decimals: int) -> Tensor:
    wide, scale = x.to(torch.promote_types(x.dtype, torch.float32)), 10.0 ** abs(decimals)
    return ((wide * scale).round() / scale if decimals >= 0 else (wide / scale).round() * scale).to(x.dtype)


# Order statistics.


def _ranked(x: Tensor, dim: int, keepdim: bool, rank_of: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """`rank_of` is given the sorted rows, which are last, and picks a place in each."""
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    values, places = x.movedim(dim, -1).sort(stable=True)
    picked = [own.gather(-1, rank_of(values)).movedim(-1, dim) for own in (values, places)]
    return tuple(own if keepdim else own.squeeze(dim) for own in picked)


def _count(holds: Tensor) -> Tensor:
    return holds.sum(-1, keepdim=True)


@decomposes("kthvalue")
def _kth_value(x: Tensor, k: int, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    if not 1 <= k <= (x.shape[dim] if x.dim() else 1):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    return _ranked(x, dim, keepdim, lambda rows: torch.full_like(rows[..., :1], k - 1, dtype=torch.int64))


@decomposes("median.dim")
def _median(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """NaNs are sorted last, and the first of them is the median."""

    def rank_of(rows: Tensor) -> Tensor:
        numbers = _count(~rows.isnan())
        return torch.where(numbers < rows.shape[-1], numbers, (numbers - 1) // 2)

    return _ranked(x, dim, keepdim, rank_of)


@decomposes("nanmedian.dim")
def _median_of_numbers(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _ranked(x, dim, keepdim, lambda rows: (_count(~rows.isnan()) - 1).clamp(min=0) // 2)


def _of_all(median: Callable[..., tuple[Tensor, Tensor]]) -> Callable[[Tensor], Tensor]:
    return lambda x: median(x.reshape(-1), 0, False)[0] if x.numel() else x.new_full((), math.nan)


decomposes("median")(_of_all(_median))
decomposes("nanmedian")(_of_all(_median_of_numbers))


@decomposes("mode")
def _mode(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    def rank_of(rows: Tensor) -> Tensor:
        """The end of the first of the longest runs."""
        places = torch.arange(rows.shape[-1], device=x.device)
        starts = torch.where(rows != rows.roll(1, -1), places, 0).cummax(-1)[0]
        return (places - starts).argmax(-1, keepdim=True)

    return _ranked(x, dim, keepdim, rank_of)


# Distances.


@decomposes("_cdist_forward")
def _distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    if a.numel() == 0 or b.numel() == 0:
        return a @ b.mT
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@decomposes("_pdist_forward")
def _distances_within(x: Tensor, p: float) -> Tensor:
    rows, columns = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _distances(x, x, p, None)[rows, columns]


# Distributions.


@decomposes("multinomial")
def _sample(weights: Tensor, count: int, replacement: bool, generator: None) -> Tensor:
    """Without replacement, the first to finish a race whose times are exponential."""
    if weights.dim() not in (1, 2) or count <= 0 or not replacement and count > weights.shape[-1]:
        raise RuntimeError(f"multinomial: cannot draw {count} samples from weights of shape {list(weights.shape)}")
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    is_valid = ((weights >= 0) & (weights < math.inf)).all() & (weights.sum(-1) > 0).all()
    torch._assert_async(is_valid, "multinomial: expected weights that are finite, not negative, and not all zero")
    if not replacement or count == 1:
        return (weights / torch.empty_like(weights).exponential_()).topk(count)[1]
    totals = weights.cumsum(-1)
    draws = (1 - weights.new_empty((*weights.shape[:-1], count)).uniform_()) * totals[..., -1:]
    return torch.searchsorted(totals, draws)


@decomposes("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal(mean: Tensor | float, deviation: Tensor | float, generator: None) -> Tensor:
    if isinstance(deviation, Tensor):
        torch._assert_async((deviation >= 0).all(), "normal expects all elements of std >= 0.0")
        return torch.empty_like(deviation + mean).normal_() * deviation + mean
    return torch.empty_like(mean).normal_(0, deviation) + mean


@decomposes("_standard_gamma")
def _gamma(shape: Tensor, generator: None) -> Tensor:
    """Marsaglia and Tsang's method accepts over 95% of its tries, so all of eight fail less than once in 10^10 draws.
    A shape below 1 is raised by 1, and a power of a uniform number makes up for that."""
    wide = shape.to(torch.promote_types(shape.dtype, torch.float32))
    d = torch.where(wide < 1, wide + 1, wide) - 1 / 3
    normal, uniform = wide.new_empty((8, *shape.shape)).normal_(), wide.new_empty((9, *shape.shape)).uniform_()
    cubes, drawn = (1 + normal / (9 * d).sqrt()) ** 3, d
    accepted = (cubes > 0) & (uniform[1:].log() < normal**2 / 2 + d * (1 - cubes + cubes.log()))
    for is_accepted, cube in zip(accepted, cubes, strict=True):
        drawn = torch.where(is_accepted, d * cube, drawn)
    drawn = torch.where(wide < 1, drawn * (1 - uniform[0]) ** (1 / wide), drawn)
    return drawn.to(shape.dtype).clamp(min=torch.finfo(shape.dtype).tiny)


@decomposes("_sample_dirichlet")
def _dirichlet(shape: Tensor, generator: None) -> Tensor:
    drawn, limits = _gamma(shape, None), torch.finfo(shape.dtype)
    return (drawn / drawn.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2)
