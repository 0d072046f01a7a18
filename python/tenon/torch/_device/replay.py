"""Recipes, with which src/fronts/torch/replay.c records an op in half the time that Python takes.

It has them for ops that are one step, whose results are new tensors or the whole of their first argument, while only the
first device is in use. Every other call goes to the op's kernel in Python.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._layout import Layout
from .._lowerings import NeedsValues
from .._recorder import Arguments, Operator, Recorder, fills, hide_from_dynamo, substitute
from .._tape import Node, Plan, Tape, form_of, view_plan
from . import devices, native, storage
from .device import LEAST_STEPS

_MOST_RECIPES = 1 << 12  # of one op
_MOST_RESULTS = 8


class _Recipe(NamedTuple):
    plan: Plan
    views: tuple[Plan | None, ...]  # through which each operand is read
    results: tuple[tuple[Layout, int, bytes | None], ...]  # with its form, and its description unless it is in place
    pack: Callable[..., Any] | None


class _Probe(Recorder):
    """Finds an op's plan, and changes nothing."""

    def __init__(self) -> None:
        self.tape = Tape()

    def add_seed(self, generator: torch.Generator | None) -> int:
        return self.tape.add_input()


def _view(x: Any) -> Plan | None:
    if not isinstance(x, Tensor) or (held := x.untyped_storage().content.layout) == Layout.of(x):
        return None
    return view_plan(held, Layout.of(x))


def _find_recipe(op: Operator, args: Arguments, kwargs: dict[str, Any]) -> _Recipe | None:
    operands: list[Any] = []
    substitute(args, kwargs, op.pure.numbers_vary, operands.append)
    if any(isinstance(x, Tensor) and x.is_complex() for x in operands):  # which may be conjugated
        return None
    try:
        plan, _ = _Probe().compute(op.pure, args, kwargs)
    except NeedsValues:
        return None
    if plan.is_random or len(plan.results) > _MOST_RESULTS:
        return None
    if op.writer and not (list(plan.results) == [Layout.of(args[0])] and fills(args[0]) and plan.pack is None):
        return None
    if not op.writer and any(storage.is_disguised(layout.dtype) for layout in plan.results):
        return None
    results = [(own, form_of(own), None if op.writer else storage.describe(0, own)) for own in plan.results]
    return _Recipe(plan, tuple(map(_view, operands)), tuple(results), plan.pack)


def create_kernel(op: Operator, in_python: Callable[..., Any], is_recorded: Callable[..., bool]) -> Callable[..., Any]:
    """`is_recorded` says whether `in_python` only records the op as it is, given arguments of the first device."""
    if op.writer and (op.writer.outs or op.writer.options or op.writer.has_own_defaults or not op.writer.returns):
        return in_python
    recipes: dict[bytes, _Recipe | None] = {}

    @hide_from_dynamo
    def learn(key: bytes, args: Arguments, kwargs: dict[str, Any] | None) -> _Recipe | None:
        if len(recipes) >= _MOST_RECIPES:
            recipes.clear()
        recipes[key] = _find_recipe(op, args, kwargs or {}) if is_recorded(*args, **kwargs or {}) else None
        return recipes[key]

    fields = recipes, learn, in_python, op.pure.settings, op.pure.numbers_vary
    return native.create_kernel(fields)  # type: ignore[no-any-return]


native.configure(
    none=None,
    is_false=False,
    zero=0,
    **{f"{kind.__name__.lower()}_type": kind for kind in (int, float, str, list, tuple, Tensor, torch.device, Node)},
    singleton_types=dict.fromkeys([type(None), bool, torch.dtype, torch.layout, torch.memory_format]),
    first_device=devices.FIRST,
    opened=devices.opened,
    least_steps=LEAST_STEPS,
    acquire=devices.lock.acquire,
    release=devices.lock.release,
    is_neg=torch._C.TensorBase.is_neg,
    flush_at_a_cut=devices.opened[0].flush_at_a_cut,
)
