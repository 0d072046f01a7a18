"""Strides as ops on values.

A storage's content is one value, with a dense layout that says where its elements would lie. Reading the storage
through any other layout is `view`, and writing through one is `update`. So torch's own view ops need no lowerings.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._builder import Value, concatenate
from ._runtime import Shape


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage. Strides and the offset count elements."""

    shape: Shape
    strides: Shape
    offset: int
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        """This skips the named tuple's own constructor, which would take as long as all the rest."""
        return tuple.__new__(Layout, (tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype))

    @staticmethod
    def dense(shape: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None) -> "Layout":
        strides, step = [0] * len(shape), 1
        for dim in reversed(range(len(shape)) if order is None else order):
            strides[dim], step = step, step * max(shape[dim], 1)
        return Layout(tuple(shape), tuple(strides), 0, dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements from its first to its last."""
        return self.size and 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> list[int]:
        """Its dimensions, from the outermost in memory."""
        return sorted(range(len(self.shape)), key=lambda dim: (-self.strides[dim], self.shape[dim] == 1))

    @property
    def memory_shape(self) -> Shape:
        return tuple(self.shape[dim] for dim in self.order)

    @property
    def is_dense(self) -> bool:
        """Whether it has neither gaps nor overlaps."""
        packed = Layout.dense(self.shape, self.dtype, self.order).strides
        return self.size == 0 or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed, strict=True))

    @property
    def repeats(self) -> bool:
        """Whether a stride of 0 gives several elements one place."""
        return self.size > 0 and any(n > 1 and step == 0 for n, step in zip(self.shape, self.strides, strict=True))

    def meta(self) -> torch.Tensor:
        """A tensor with these sizes and strides, at the start of a new storage that holds no data."""
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")


def to_memory(x: Value, held: Layout) -> Value:
    return x.transpose(held.order)


def from_memory(x: Value, held: Layout) -> Value:
    return x.reshape(held.memory_shape).untranspose(held.order)


def _reinterpret(flat: Value, dtype: torch.dtype) -> Value:
    """The same bytes as a vector of another type. Any that do not fill an element are dropped."""
    builder = flat.builder
    if flat.dtype == dtype:
        return flat
    if flat.dtype.is_complex:
        parts = concatenate([flat.apply(part).unsqueeze(1) for part in ("real", "imag")], 1)
        return _reinterpret(parts.reshape([parts.size]), dtype)
    if dtype.is_complex:
        parts = _reinterpret(flat, dtype.to_real())
        count = parts.size // 2
        parts = parts.narrow(0, 0, 2 * count).reshape([count, 2])
        return builder.op("complex", parts.narrow(1, 0, 1), parts.narrow(1, 1, 1)).reshape([count])
    if flat.dtype == torch.bool:
        return _reinterpret(flat.to(torch.uint8), dtype)
    if dtype == torch.bool:
        return _reinterpret(flat, torch.uint8).to(dtype)
    joined, split = dtype.itemsize // flat.dtype.itemsize, flat.dtype.itemsize // dtype.itemsize
    if joined > 1:
        count = flat.size // joined
        return builder.op(
            "bitcast_convert", flat.narrow(0, 0, count * joined).reshape([count, joined]), type=(dtype, [count])
        )
    pieces = builder.op("bitcast_convert", flat, type=(dtype, [flat.size, split] if split > 1 else flat.shape))
    return pieces.reshape([pieces.size])


class _Box(NamedTuple):
    """A slice of the storage, once that is reshaped to `extents`."""

    extents: list[int]
    starts: list[int]
    sizes: list[int]


def _find_box(total: int, layout: Layout) -> _Box | None:
    """For a layout with no stride of 0 to repeat an element."""
    steps = [(layout.shape[dim], layout.strides[dim]) for dim in layout.order if layout.shape[dim] > 1]
    if not steps or steps[-1][1] != 1:
        steps.append((1, 1))
    box, outer, offset = _Box([], [], []), total, layout.offset
    for size, stride in steps:
        start, offset = divmod(offset, stride)
        if outer % stride or start + size > outer // stride:
            return None
        box.extents.append(outer // stride)
        box.starts.append(start)
        box.sizes.append(size)
        outer = stride
    return box


def _positions(flat: Value, layout: Layout) -> Value:
    """Each element's place in the storage, with a last dimension of 1."""
    builder, dtype = flat.builder, torch.int32 if flat.size < 2**31 else torch.int64
    shape = (*layout.shape, 1)
    positions = builder.full(shape, layout.offset, dtype)
    for dim, stride in enumerate(layout.strides):
        positions = positions + builder.iota(shape, dim, dtype) * stride
    return positions


def _flatten(content: Value, held: Layout, layout: Layout) -> Value:
    flat = _reinterpret(to_memory(content, held).reshape([content.size]), layout.dtype)
    if layout.offset + layout.span > flat.size:
        raise RuntimeError(f"a view reaches element {layout.offset + layout.span} of a storage that has {flat.size}")
    return flat


def view(content: Value, held: Layout, wanted: Layout) -> Value:
    """What a tensor of the layout `wanted` holds."""
    distinct = wanted._replace(
        shape=tuple(n if step else 1 for n, step in zip(wanted.shape, wanted.strides, strict=True))
    )
    flat = _flatten(content, held, distinct)
    if distinct.size == flat.size and distinct.is_dense:
        return from_memory(flat, distinct).broadcast(wanted.shape)
    if box := _find_box(flat.size, distinct):
        return from_memory(flat.reshape(box.extents).slice(box.starts, box.sizes), distinct).broadcast(wanted.shape)
    numbers = {"collapsed_slice_dims": [0], "start_index_map": [0], "index_vector_dim": len(wanted.shape)}
    [found] = flat.builder.ops(
        "gather", [flat, _positions(flat, distinct)], [(flat.dtype, distinct.shape)], (), slice_sizes=[1], **numbers
    )
    return found.broadcast(wanted.shape)


def layout_after_update(held: Layout, written: Layout) -> Layout:
    """A storage that is written as two types is kept as bytes."""
    return held if held.dtype == written.dtype else Layout.dense([held.size * held.dtype.itemsize], torch.uint8)


def update(content: Value, held: Layout, written: Layout, x: Value) -> Value:
    """The content once `x` has been written to a tensor of the layout `written`."""
    builder, after = x.builder, layout_after_update(held, written)
    if held.dtype != written.dtype:
        width = written.dtype.itemsize
        strides = (*(step * width for step in written.strides), 1)
        written = Layout((*written.shape, width), strides, written.offset * width, torch.uint8)
        x = _reinterpret(x.reshape([x.size]), torch.uint8).reshape(written.shape)
    flat = _flatten(content, held, written)
    if not written.repeats and (box := _find_box(flat.size, written)):
        starts = [builder.cast(start, torch.int64) for start in box.starts]
        patch = to_memory(x, written).reshape(box.sizes)
        return from_memory(builder.op("dynamic_update_slice", flat.reshape(box.extents), patch, *starts), after)
    numbers = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0], "index_vector_dim": x.rank}
    [flat] = builder.ops(
        "scatter", [flat, _positions(flat, written), x], 1, [builder.combiner("replace", x.dtype)], **numbers
    )
    return from_memory(flat, after)
