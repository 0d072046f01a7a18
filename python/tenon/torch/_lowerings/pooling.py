"""Pooling over the last two or three dimensions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Value, identity
from .reductions import position_dtype, searcher
from .table import Site, expand, lowers

Sizes = Sequence[int]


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
    space = x.shape[-windows.rank :]
    dtype = position_dtype(math.prod(space) + 1)
    positions = site.builder.iota([math.prod(space)], 0, dtype).reshape(space).broadcast(x.shape)
    [values] = windows.reduce([x], [least], site.builder.combiner("maximum", x.dtype))
    _, positions = windows.reduce(
        [x, positions], [least, identity("minimum", dtype)], searcher("maximum", x.dtype, dtype)
    )
    return [values, positions]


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
