"""Gathers and scatters. An index that is out of range fails the run, and is never followed."""

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Value, common_shape, concatenate, identity, replaced
from .table import NeedsValues, Site, lowers

_COMBINERS = {"sum": "add", "add": "add", "mean": "add", "prod": "multiply", "multiply": "multiply"}
_COMBINERS |= {"amax": "maximum", "amin": "minimum"}


def _checked(site: Site, index: Value, size: int, wraps: bool = False) -> Value:
    if size == 0 and index.size > 0:
        raise IndexError(f"{site.op}: an index is out of range for a dimension of size 0")
    if wraps:
        index = (index + size).where(index < 0, index)
    if "_unsafe_" not in site.op:
        site.require((index >= 0) & (index < size), "an index is out of range")
    return index


def _at_least_1d(x: Value) -> Value:
    return x.reshape(x.shape or [1])


class _Indices:
    """NumPy's advanced indexing: some dimensions of an array are indexed together, and the rest are kept whole."""

    def __init__(self, shape: Sequence[int], indices: dict[int, Value]) -> None:
        self.dims, own = list(indices), common_shape(*(index.shape for index in indices.values()))
        parts = [index.to(torch.int64).broadcast(own).unsqueeze(-1) for index in indices.values()]
        self.vectors, kept = concatenate(parts, -1), [n for dim, n in enumerate(shape) if dim not in indices]
        first = self.dims[0] if self.dims[-1] - self.dims[0] < len(self.dims) else 0
        self.shape = (*kept[:first], *own, *kept[first:])
        self.kept_dims = [*range(first), *range(first + len(own), len(self.shape))]

    @staticmethod
    def parse(site: Site, x: Value, indices: Sequence[Value | None]) -> "_Indices":
        given = {dim: index for dim, index in enumerate(indices) if index is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise NeedsValues(f"Tenon cannot compile {site.op} with a mask, whose shape depends on values")
        if 0 in common_shape(*(index.shape for index in given.values())):
            return _Indices(x.shape, given)
        return _Indices(x.shape, {dim: _checked(site, index, x.shape[dim], wraps=True) for dim, index in given.items()})

    def gather(self, x: Value) -> Value:
        if 0 in self.shape:
            return x.builder.full(self.shape, 0, x.dtype)
        return x.builder.op(
            "gather",
            x,
            self.vectors,
            type=(x.dtype, self.shape),
            offset_dims=self.kept_dims,
            collapsed_slice_dims=self.dims,
            start_index_map=self.dims,
            index_vector_dim=self.vectors.rank - 1,
            slice_sizes=[1 if dim in self.dims else n for dim, n in enumerate(x.shape)],
        )

    def scatter(self, x: Value, updates: Value, combiner: str) -> Value:
        if 0 in self.shape:
            return x
        return x.builder.ops(
            "scatter",
            [x, self.vectors, updates.to(x.dtype).broadcast(self.shape)],
            1,
            [x.builder.combiner(combiner, x.dtype)],
            update_window_dims=self.kept_dims,
            inserted_window_dims=self.dims,
            scatter_dims_to_operand_dims=self.dims,
            index_vector_dim=self.vectors.rank - 1,
        )[0]


def _along(x: Value, dim: int, index: Value) -> _Indices:
    """Each element of `index` stands for its own position, but along `dim`."""
    own = {other: x.builder.iota(index.shape, other) for other in range(x.rank)}
    return _Indices(x.shape, own | {dim % x.rank: index})


def take_along(x: Value, dim: int, index: Value) -> Value:
    return _along(x, dim, index).gather(x)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(site: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    return _Indices.parse(site, x, indices).gather(x)


@lowers("index_put _unsafe_index_put")
def _index_put(site: Site, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool) -> Value:
    *skipped, mask = indices
    if mask is not None and mask.dtype == torch.bool and updates.size == 1 and all(own is None for own in skipped):
        if mask.shape != x.shape[len(skipped) : len(skipped) + mask.rank]:
            raise IndexError(f"the shape of the mask {list(mask.shape)} does not match the tensor's, {list(x.shape)}")
        mask, updates = mask.reshape(mask.shape + (1,) * (x.rank - len(skipped) - mask.rank)), updates.reshape(())
        return (x + updates if accumulate else x.like(updates)).where(mask, x)
    places = _Indices.parse(site, x, indices)
    updates = updates.reshape(updates.shape[max(updates.rank - len(places.shape), 0) :])
    return places.scatter(x.widen(), updates, "add") if accumulate else places.scatter(x, updates, "replace")


def _slices(site: Site, x: Value, dim: int, index: Value) -> _Indices:
    shape = x.shape or (1,)
    return _Indices(shape, {dim % len(shape): _checked(site, _at_least_1d(index), shape[dim])})


@lowers("index_select")
def _index_select(site: Site, x: Value, dim: int, index: Value) -> Value:
    return _slices(site, x, dim, index).gather(_at_least_1d(x)).reshape(site.shape)


@lowers("embedding")
def _embedding(site: Site, table: Value, index: Value, *_: Any) -> Value:
    return _Indices(table.shape, {0: _checked(site, index, table.shape[0])}).gather(table)


@lowers("gather")
def _gather(site: Site, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    if index.size == 0:
        return site.builder.full(site.shape, 0, x.dtype)
    x = _at_least_1d(x)
    return take_along(x, dim, _checked(site, _at_least_1d(index), x.shape[dim])).reshape(site.shape)


def _combine(places: _Indices, x: Value, updates: Value, reduction: str | None, includes_self: bool) -> Value:
    shape, x = x.shape, _at_least_1d(x)
    if reduction is None:
        return places.scatter(x, updates, "replace").reshape(shape)
    combiner, x = _COMBINERS[reduction], x.widen()
    if not includes_self:
        x = places.scatter(x, x.like(identity(combiner, x.dtype)), "replace")
    x = places.scatter(x, updates, combiner)
    if reduction == "mean":
        counts = x.builder.full(x.shape, includes_self, torch.int32)
        counts = places.scatter(counts, counts.like(1), "add").maximum(1)
        x = x / counts if x.dtype.is_floating_point or x.dtype.is_complex else _floor_of_quotient(x, counts)
    return x.reshape(shape)


def _floor_of_quotient(x: Value, counts: Value) -> Value:
    return x / counts - (x.apply("remainder", counts) < 0)


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    site: Site, x: Value, dim: int, index: Value, source: Any, reduce: str | None = None, include_self: bool = True
) -> Value:
    if index.size == 0:
        return x
    index = _checked(site, _at_least_1d(index), _at_least_1d(x).shape[dim])
    updates = _at_least_1d(source).slice([0] * index.rank, index.shape) if isinstance(source, Value) else x.like(source)
    return _combine(_along(_at_least_1d(x), dim, index), x, updates, reduce, include_self)


@lowers("scatter_add")
def scatter_add(site: Site, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(site, x, dim, index, source, "sum")


@lowers("index_reduce")
def _index_reduce(
    site: Site, x: Value, dim: int, index: Value, source: Value, reduce: str | None, include_self: bool
) -> Value:
    places = _slices(site, x, dim, index)
    if (source.shape or (1,)) != tuple(replaced(x.shape or (1,), dim, index.size)):
        raise RuntimeError(f"{site.op}: expected a source of shape {list(places.shape)}, found {list(source.shape)}")
    return _combine(places, x, source, reduce, include_self)


@lowers("index_copy")
def _index_copy(site: Site, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _index_reduce(site, x, dim, index, source, None, True)


@lowers("index_add")
def _index_add(site: Site, x: Value, dim: int, index: Value, source: Value, alpha: Any) -> Value:
    return _index_reduce(site, x, dim, index, source.widen() * alpha, "sum", True)
