"""Tapes: lists of pure steps, which stand for ops on tensors that alias and change.

A tensor is a layout over a storage. The storage's `content` is a node, or None while nothing has been written. A node's
value never changes: a write gives the storage a new one, which every alias then sees.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import _layout
from ._builder import Builder, Value
from ._layout import Layout


@dataclass(eq=False, slots=True)
class Plan:
    """A pure function of values and numbers whose types are fixed. Equal plans are one object."""

    emit: Callable[[Builder, list[Any]], Sequence[Value]]
    results: Sequence[Layout]
    pack: Callable[[Sequence[Tensor]], Any] | None = None  # into what the op returns, unless that is one tensor
    is_random: bool = False  # its last operand is a seed


class Node:
    """A value, and the dense layout in which it lies in its storage. It is a result of `tape` until it has been
    computed, and then a buffer. Its slot is that on the last tape to make or read it, whose mark it bears."""

    __slots__ = ("buffer", "form", "layout", "mark", "slot", "tape")

    def __init__(self, layout: Layout, buffer: Any, tape: "Tape | None" = None, mark: Any = None, slot: int = 0):
        self.layout = layout
        self.form = form_of(layout)
        self.buffer = buffer
        self.tape = tape
        self.mark = mark
        self.slot = slot


Step = tuple[Plan, int, *tuple[int, ...]]  # the slot of its first result, and those of its operands


class Tape:
    """A slot is a step's result, a Python number, or else an input."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.numbers: dict[int, Any] = {}
        self.slot_count = 0
        self.mark = object()  # which tells its nodes from others, and does not keep it alive

    def add_input(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def add_number(self, number: Any) -> int:
        slot = self.slot_count
        self.numbers[slot] = number
        self.slot_count = slot + 1
        return slot

    def add_step(self, plan: Plan, *operands: int) -> int:
        """Gives the slot of its first result."""
        first = self.slot_count
        self.steps.append((plan, first, *operands))
        self.slot_count = first + len(plan.results)
        return first

    def node(self, slot: int, layout: Layout) -> Node:
        return Node(layout, None, None, self.mark, slot)

    def slot_of(self, node: Node) -> int:
        return node.slot

    def read(self, tensor: Tensor) -> int:
        node = tensor.untyped_storage().content
        if node is None:
            return self.add_step(_zeros(tensor.shape, tensor.dtype))
        slot, layout = self.slot_of(node), Layout.of(tensor)
        if node.layout != layout:
            slot = self.add_step(view_plan(node.layout, layout), slot)
        return self._apply_signs(tensor, slot) if tensor.is_conj() or tensor.is_neg() else slot

    def write(self, tensor: Tensor, slot: int) -> None:
        """The slot has the tensor's shape and type."""
        layout, storage = Layout.of(tensor), tensor.untyped_storage()
        if 0 in layout.shape:
            return
        if tensor.is_conj() or tensor.is_neg():
            slot = self._apply_signs(tensor, slot)
        if not covers(layout, storage.nbytes()):
            if storage.content is None:
                dtype = torch.uint8 if storage.nbytes() % layout.dtype.itemsize else layout.dtype
                held = Layout.dense([storage.nbytes() // dtype.itemsize], dtype)
                old = self.add_step(_zeros(held.shape, dtype))
            else:
                old, held = self.slot_of(storage.content), storage.content.layout
            plan = _update(held, layout)
            slot, layout = self.add_step(plan, old, slot), plan.results[0]
        storage.content = self.node(slot, layout)

    def _apply_signs(self, tensor: Tensor, slot: int) -> int:
        return self.add_step(_signs(Layout.of(tensor), tensor.is_conj(), tensor.is_neg()), slot)

    def emit(self, builder: Builder, wanted: Sequence[int], given: Callable[[int], Any]) -> list[Value]:
        """Builds the steps that the wanted slots need. `given` is asked once for each input and number of theirs."""
        needed, steps = set(wanted), []
        for step in reversed(self.steps):
            plan, first, *operands = step
            if not plan.results or not needed.isdisjoint(range(first, first + len(plan.results))):
                needed.update(operands)
                steps.append(step)
        values: dict[int, Any] = {}

        def value_of(slot: int) -> Any:
            if slot not in values:
                values[slot] = given(slot)
            return values[slot]

        for plan, first, *operands in reversed(steps):
            values.update(enumerate(plan.emit(builder, [value_of(slot) for slot in operands]), first))
        return [value_of(slot) for slot in wanted]


_cached = functools.lru_cache(maxsize=1 << 14)
_forms = itertools.count()


@_cached
def form_of(layout: Layout) -> int:
    """A number that no other layout has, for keys."""
    return next(_forms)


@_cached
def covers(layout: Layout, storage_bytes: int) -> bool:
    return layout.offset == 0 and layout.is_dense and layout.size * layout.dtype.itemsize == storage_bytes


@_cached
def _zeros(shape: tuple[int, ...], dtype: torch.dtype) -> Plan:
    return Plan(lambda builder, _: [builder.full(shape, 0, dtype)], [Layout.dense(shape, dtype)])


@_cached
def view_plan(held: Layout, fields: tuple[Any, ...]) -> Plan:
    wanted = Layout(*fields)
    if wanted.size == 0:
        return _zeros(wanted.shape, wanted.dtype)
    return Plan(lambda _, x: [_layout.view(x[0], held, wanted)], [wanted])


@_cached
def _update(held: Layout, written: Layout) -> Plan:
    return Plan(lambda _, x: [_layout.update(x[0], held, written, x[1])], [_layout.layout_after_update(held, written)])


@_cached
def _signs(layout: Layout, conjugates: bool, negates: bool) -> Plan:
    def emit(_: Builder, operands: list[Value]) -> list[Value]:
        x = operands[0].conj() if conjugates else operands[0]
        return [-x if negates else x]

    return Plan(emit, [layout])


@_cached
def conversion(shape: tuple[int, ...], source: torch.dtype, dtype: torch.dtype) -> Plan:
    return Plan(lambda _, x: [x[0].to(dtype)], [Layout.dense(shape, dtype)])
