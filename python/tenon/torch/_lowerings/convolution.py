"""Convolutions. A transposed one is the gradient of an ordinary one's input, so three cases serve all six."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._prims_common import suggest_memory_format

from .._builder import Value, widened
from .table import Site, expand, lowers, precision_config

Sizes = Sequence[int]


class _Geometry(NamedTuple):
    """An ordinary convolution of [batch, channels, space...] by [features, channels / groups, window...]."""

    site: Site
    strides: Sizes
    padding: Sizes
    dilations: Sizes
    groups: int

    def _convolve(self, x: Value, w: Value, dtype: torch.dtype, edges: Any, swaps: bool, **attributes: Any) -> Value:
        """If `swaps`, the first two dimensions of all three arrays trade roles."""
        if x.dtype != w.dtype:
            raise RuntimeError(f"{self.site.op}: the input's type ({x.dtype}) and the weight's ({w.dtype}) differ")
        first, second, space = int(swaps), int(not swaps), range(2, x.rank)
        return self.site.builder.op(
            "convolution",
            x,
            w,
            type=(dtype, None),
            padding=[width for pair in edges for width in pair],
            input_batch_dimension=first,
            input_feature_dimension=second,
            input_spatial_dimensions=space,
            kernel_output_feature_dimension=first,
            kernel_input_feature_dimension=second,
            kernel_spatial_dimensions=space,
            output_batch_dimension=first,
            output_feature_dimension=second,
            output_spatial_dimensions=space,
            feature_group_count=1 if swaps else self.groups,
            batch_group_count=self.groups if swaps else 1,
            precision_config=precision_config(self.site.settings.convolution_precision, x.dtype),
            **attributes,
        )

    def _reaches(self, filter_shape: Sizes) -> list[int]:
        """From each window's first element to its last."""
        return [(n - 1) * step for n, step in zip(filter_shape[2:], self.dilations, strict=True)]

    def _far_padding(self, input_shape: Sizes, filter_shape: Sizes, output_shape: Sizes) -> list[int]:
        """What the last window reaches beyond the input, which is negative if it stops short."""
        sizes = input_shape[2:], output_shape[2:], self._reaches(filter_shape), self.strides, self.padding
        return [(out - 1) * step + reach + 1 - n - near for n, out, reach, step, near in zip(*sizes, strict=True)]

    def output(self, x: Value, w: Value, shape: Sizes, dtype: torch.dtype) -> Value:
        far = self._far_padding(x.shape, w.shape, shape)
        edges = [
            (near, near if 0 <= near - own < step else own)
            for near, own, step in zip(self.padding, far, self.strides, strict=True)
        ]
        return self._convolve(x, w, dtype, edges, False, window_strides=self.strides, rhs_dilation=self.dilations)

    def input_gradient(self, y: Value, w: Value, shape: Sizes, dtype: torch.dtype) -> Value:
        features, channels, *window = w.shape
        sizes = self._reaches(w.shape), self.padding, self._far_padding(shape, w.shape, y.shape)
        edges = [(reach - near, reach - far) for reach, near, far in zip(*sizes, strict=True)]
        if self.groups == 1:
            w = w.move(0, 1)
        else:
            w = w.reshape([self.groups, features // self.groups, channels, *window]).move(1, 2)
            w = w.reshape([self.groups * channels, features // self.groups, *window])
        w = w.reverse(range(2, w.rank))
        return self._convolve(y, w, dtype, edges, False, lhs_dilation=self.strides, rhs_dilation=self.dilations)

    def filter_gradient(self, x: Value, y: Value, shape: Sizes) -> Value:
        edges = zip(self.padding, self._far_padding(x.shape, shape, y.shape), strict=True)
        return self._convolve(x, y, x.dtype, edges, True, window_strides=self.dilations, rhs_dilation=self.strides)


def _geometry(site: Site, w: Value, strides: Sizes, padding: Sizes, dilations: Sizes, groups: int) -> _Geometry:
    rank = w.rank - 2
    return _Geometry(site, expand(strides, rank), expand(padding, rank), expand(dilations, rank), groups)


def _output_type(x: torch.Tensor, w: torch.Tensor, *rest: Any) -> torch.Tensor:
    """As on CUDA, its channels are last if those of either operand are. torch's meta kernel leaves that open."""
    y = torch.ops.aten.convolution(x, w, *rest)
    formats = [own for own in map(suggest_memory_format, (x, w)) if own != torch.contiguous_format]
    return torch.empty_like(y, memory_format=formats[0]) if formats else y


@lowers("convolution", contracts=True, meta=_output_type)
def _convolution(
    site: Site,
    x: Value,
    w: Value,
    bias: Value | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Value:
    own, dtype = _geometry(site, w, strides, padding, dilations, groups), x.dtype if bias is None else widened(x.dtype)
    if x.size == 0 or 0 in site.shape:
        y = site.builder.full(site.shape, 0, dtype)
    else:
        y = (own.input_gradient if is_transposed else own.output)(x, w, site.shape, dtype)
    return y if bias is None else y + bias.reshape([site.shape[1]] + [1] * (y.rank - 2))


def _gradient_types(y: torch.Tensor, x: torch.Tensor, w: torch.Tensor, *rest: Any) -> tuple[Any, ...]:
    gradients = torch.empty_like(x), torch.empty_like(w), y.new_empty(y.shape[1])
    return tuple(own if is_wanted else None for own, is_wanted in zip(gradients, rest[-1], strict=True))


@lowers("convolution_backward", contracts=True, meta=_gradient_types)
def _convolution_backward(
    site: Site,
    y: Value,
    x: Value,
    w: Value,
    bias_shape: Sizes | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value]:
    own = _geometry(site, w, strides, padding, dilations, groups)
    if x.size == 0 or y.size == 0:
        of_input, of_filter = (site.builder.full(z.shape, 0, z.dtype) for z in (x, w))
    elif is_transposed:
        of_input, of_filter = own.output(y, w, x.shape, x.dtype), own.filter_gradient(y, x, w.shape)
    else:
        of_input, of_filter = own.input_gradient(y, w, x.shape, x.dtype), own.filter_gradient(x, y, w.shape)
    gradients = of_input, of_filter, y.widen().reduce("add", [0, *range(2, y.rank)])
    return [gradient for gradient, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]
