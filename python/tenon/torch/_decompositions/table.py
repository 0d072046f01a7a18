"""Our own decompositions, for ops that torch has none for, or none that suits the compiler.

Each is a function of tensors, and is given every argument of its op.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _schemas

F = TypeVar("F", bound=Callable[..., Any])
Table = dict[str, Callable[..., Any]]

DECOMPOSITIONS: Table = {}  # of pure ops, traced once for each combination of argument types
INLINE: Table = {}  # of ops that change their arguments or depend on their storages


def adds_to(table: Table, names: str) -> Callable[[F], F]:
    """The names are separated by spaces."""

    def add(function: F) -> F:
        def call(op: _schemas.Op, /, *args: Any, **kwargs: Any) -> Any:
            positional, named = _schemas.with_defaults(op, args, kwargs)
            return function(*positional, **named)

        table.update({name: functools.partial(call, _schemas.find(name)) for name in names.split()})
        return function

    return add


decomposes = functools.partial(adds_to, DECOMPOSITIONS)
inlines = functools.partial(adds_to, INLINE)
