"""How an op that has no lowering is written in terms of others: by us, or else by torch."""

import functools
from collections.abc import Callable
from typing import Any

from torch._C import DispatchKey
from torch._decomp import decomposition_table

from .._schemas import Op, has_kernel, name_of
from . import gradients, linalg, neural, optimisers, special, tensors  # noqa: F401 (each adds its rows)
from .table import DECOMPOSITIONS, INLINE

__all__ = ["DECOMPOSITIONS", "INLINE", "find", "find_inline"]


def _kernel(op: Op, key: str) -> Callable[..., Any] | None:
    return functools.partial(op._op_dk, getattr(DispatchKey, key)) if has_kernel(op, key) else None


def find(op: Op) -> Callable[..., Any] | None:
    """For a pure op. That of one of torch's primitives is the ATen op that it stands for."""
    return (
        DECOMPOSITIONS.get(name_of(op))
        or decomposition_table.get(op)
        or _kernel(op, "CompositeExplicitAutograd")
        or _kernel(op, "CompositeExplicitAutogradNonFunctional")
    )


@functools.cache
def find_inline(op: Op) -> Callable[..., Any] | None:
    """For an op that may alias or change its arguments, and so must be traced anew each time."""
    if name_of(op).startswith("_foreach_"):
        return _kernel(op, "CompositeExplicitAutograd")
    return INLINE.get(name_of(op)) or _kernel(op, "CompositeImplicitAutograd")
