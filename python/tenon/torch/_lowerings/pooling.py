"""Pooling over the last two or three dimensions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Value, identity
from .indexing import scatter_add
from .reductions import position_dtype, searcher
from .table import Site, expand, lowers

Sizes = Sequence[int]

_MOST_ASKED_WINDOWS = 9


class _Windows:
    """Those that turn an array of the shape `source` into one of `pooled`. Each list has an entry for every dimension."""

    def __init__(
        self, site: Site, source: Sizes, pooled: Sizes, sizes: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes
    ) -> None:
        self.builder, self.source, self.pooled, self.rank = site.builder, source, pooled, 3 if "3d" in site.op else 2
        self.sizes, self.strides, self.dilations, self.near = (
            [filler] * (len(source) - self.rank) + expand(own, self.rank)
            for own, filler in ((sizes, 1), (strides or sizes, 1), (dilations, 1), (padding, 0))
        )
        columns = source, pooled, self.sizes, self.strides, self.dilations, self.near
        self.far = [
            (out - 1) * stride + (size - 1) * dilation + 1 - n - near
            for n, out, size, stride, dilation, near in zip(*columns, strict=True)
        ]

    def reduce(self, arrays: Sequence[Value], starts: Sequence[Any], region: Builder) -> list[Value]:
        return self.builder.ops(
            "reduce_window",
            [*arrays, *(x.like(start) for x, start in zip(arrays, starts, strict=True))],
            len(arrays),
            [region],
            window_dimensions=self.sizes,
            window_strides=self.strides,
            window_dilations=self.dilations,
            padding=[width for pair in zip(self.near, self.far, strict=True) for width in pair],
        )

    def positions(self) -> Value:
        """Each element's place in its plane of the source."""
        space = self.source[-self.rank :]
        return self.builder.iota([math.prod(space)], 0, position_dtype(math.prod(space) + 1)).reshape(space)

    def counts(self, includes_padding: bool) -> Value:
        """The elements of each window. What a last window overhangs the padding by never counts."""
        shape = self.pooled[-self.rank :]
        counts = self.builder.cast(1, torch.int32)
        for dim in range(-self.rank, 0):
            start = self.builder.iota(shape, dim, torch.int32) * self.strides[dim] - self.near[dim]
            margin = self.near[dim] if includes_padding else 0
            counts *= (start + self.sizes[dim]).minimum(self.source[dim] + margin) - start.maximum(-margin)
        return counts


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    site: Site, x: Value, sizes: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, rounds_up: bool
) -> list[Value]:
    """The values are found apart from their positions, which inference then never computes."""
    if x.size == 0:
        return [site.builder.full(site.shape, 0, x.dtype)] * 2
    windows, least = (
        _Windows(site, x.shape, site.shape, sizes, strides, padding, dilations),
        identity("maximum", x.dtype),
    )
    positions = windows.positions().broadcast(x.shape)
    dtype = positions.dtype
    [values] = windows.reduce([x], [least], site.builder.combiner("maximum", x.dtype))
    _, positions = windows.reduce(
        [x, positions], [least, identity("minimum", dtype)], searcher("maximum", x.dtype, dtype)
    )
    return [values, positions]


@lowers("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def _max_pool_backward(
    site: Site,
    gradient: Value,
    x: Value,
    sizes: Sizes,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    rounds_up: bool,
    places: Value,
) -> Value:
    """An element that lies in few windows asks each whether it was the maximum. That fuses, and a scatter does not."""
    if x.size == 0:
        return x
    windows = _Windows(site, x.shape, gradient.shape, sizes, strides, padding, dilations)
    columns = zip(windows.sizes, windows.dilations, windows.strides, strict=True)
    lags = [range(0, (size - 1) * dilation + 1, stride) for size, dilation, stride in columns]
    if math.prod(map(len, lags)) > _MOST_ASKED_WINDOWS:
        leading = x.shape[: -windows.rank]
        planes = site.builder.full([*leading, x.size // math.prod(leading)], 0, x.dtype)
        flat = [own.reshape([*leading, own.size // math.prod(leading)]) for own in (places, gradient)]
        return scatter_add(site, planes, -1, *flat).reshape(x.shape)

    def spread(pooled: Value, lag: Sizes, filler: int) -> Value:
        """For each element, the entry of the last window that starts at least `lag` before it."""
        pairs = list(zip(pooled.shape, windows.strides, strict=True))
        pooled = pooled.reshape([m for n, _ in pairs for m in (n, 1)]).broadcast([m for pair in pairs for m in pair])
        pooled = pooled.reshape([n * stride for n, stride in pairs])
        low = [own - near for own, near in zip(lag, windows.near, strict=True)]
        return pooled.pad(low, [n - m - own for n, m, own in zip(x.shape, pooled.shape, low, strict=True)], filler)

    positions = windows.positions()
    places = places.to(positions.dtype)
    shares = [
        spread(gradient, lag, 0).widen().where(spread(places, lag, -1).eq(positions), 0)
        for lag in itertools.product(*lags)
    ]
    return sum(shares[1:], shares[0])


@lowers("avg_pool2d avg_pool3d")
def _average_pool(
    site: Site,
    x: Value,
    sizes: Sizes,
    strides: Sizes,
    padding: Sizes,
    rounds_up: bool,
    includes_padding: bool,
    divisor: int | None,
) -> Value:
    if x.size == 0:
        return site.builder.full(site.shape, 0, x.dtype)
    windows, x = _Windows(site, x.shape, site.shape, sizes, strides, padding, [1]), x.widen()
    return windows.reduce([x], [0], site.builder.combiner("add", x.dtype))[0] / (
        divisor or windows.counts(includes_padding)
    )


@lowers("avg_pool2d_backward avg_pool3d_backward")
def _average_pool_backward(
    site: Site,
    gradient: Value,
    x: Value,
    sizes: Sizes,
    strides: Sizes,
    padding: Sizes,
    rounds_up: bool,
    includes_padding: bool,
    divisor: int | None,
) -> Value:
    """The shares are spread a stride apart, and each element sums those of the windows that hold it."""
    if x.size == 0:
        return x
    windows = _Windows(site, x.shape, gradient.shape, sizes, strides, padding, [1])
    shares = gradient.widen() / (divisor or windows.counts(includes_padding))
    low, high = (
        [n - 1 - edge for n, edge in zip(windows.sizes, own, strict=True)] for own in (windows.near, windows.far)
    )
    spread = shares.pad(low, high, gaps=[stride - 1 for stride in windows.strides])
    region = site.builder.combiner("add", spread.dtype)
    return site.builder.ops("reduce_window", [spread, spread.like(0)], 1, [region], window_dimensions=windows.sizes)[0]
