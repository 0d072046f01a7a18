"""Sorts and searches. In torch every NaN is greater than every number, and the two zeros are equal."""

import math

import torch

from .._builder import Builder, Value
from .indexing import take_along
from .reductions import position_dtype
from .table import Site, lowers


def _key(x: Value) -> Value:
    """What IEEE's total order ranks as torch ranks `x`."""
    if x.dtype == torch.bool:
        return x.to(torch.uint8)
    return x.where(x.ne(0), 0).where(x.eq(x), math.nan) if x.dtype.is_floating_point else x


def _precedes(a: Value, b: Value, direction: str = "LT") -> Value:
    order = {"compare_type": "#stablehlo<comparison_type TOTALORDER>"} if a.dtype.is_floating_point else {}
    return _key(a).compare(direction, _key(b), **order)


@lowers("sort sort.stable")
def sort(site: Site, x: Value, dim: int, descending: bool, stable: bool | None = True) -> list[Value]:
    if x.rank == 0:
        return [x, site.builder.cast(0, torch.int64)]
    positions = site.builder.iota(x.shape, dim, position_dtype(x.shape[dim]))
    types = [(x.dtype, ())] * 2 + [(positions.dtype, ())] * 2
    comparator = Builder.region(types, lambda a, b, *_: [_precedes(a, b, "GT" if descending else "LT")])
    return site.builder.ops("sort", [x, positions], 2, [comparator], dimension=dim % x.rank, is_stable=True)


@lowers("topk")
def _top_k(site: Site, x: Value, k: int, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    if x.rank == 0 or x.size == 0 or k == 0 or not largest:
        return [own.narrow(dim, 0, k) if x.rank else own for own in sort(site, x, dim, largest)]
    keys = _key(x).move(dim, -1)
    shape = (*keys.shape[:-1], k)
    _, positions = site.builder.ops("chlo.top_k", [keys], [(keys.dtype, shape), (torch.int32, shape)], k=k)
    positions = positions.move(-1, dim)
    return [take_along(x, dim, positions), positions]


@lowers("searchsorted.Tensor searchsorted.Scalar")
def _search_sorted(
    site: Site, sequence: Value, x: Value | float, out_int32: bool, right: bool, side: str | None, sorter: Value | None
) -> Value:
    """A binary search that settles one bit of each answer at a time."""
    own = x.dtype if isinstance(x, Value) else torch.result_type(torch.empty(0, dtype=sequence.dtype, device="meta"), x)
    dtype, length = torch.promote_types(sequence.dtype, own), sequence.shape[-1]
    sequence = (sequence if sorter is None else take_along(sequence, -1, sorter)).to(dtype)
    x = site.builder.cast(x, dtype)
    x = x.reshape([x.size]) if sequence.rank == 1 else x
    count = site.builder.full(x.shape, 0, torch.int64)
    for bit in reversed(range(length.bit_length())):
        more = count + (1 << bit)
        last = take_along(sequence, -1, more.minimum(length) - 1)
        is_before = ~_precedes(x, last) if right or side == "right" else _precedes(last, x)
        count = more.where(is_before & (more <= length), count)
    return count.reshape(site.shape)
