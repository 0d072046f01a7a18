"""What the schema of an ATen op says about it."""

import functools
from typing import Any, NamedTuple

import torch

Op = Any  # an OpOverload

_OPTIONS = ("dtype", "layout", "device", "pin_memory")
_UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "lift", "lift_fresh"}
_EMPTIES = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_QUERIES = {"is_same_size", "is_complex", "sym_numel", "sym_size", "sym_stride", "sym_storage_offset", "is_set_to"}


def name_of(op: Op) -> str:
    """Such as "add.Tensor" or "mm", with a prefix for namespaces other than ATen's."""
    return str(op.name()).removeprefix("aten::")


def find(name: str) -> Op | None:
    """The op of that name, if this release of torch has it."""
    namespace, _, name = name.rpartition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet, None), overload or "default", None)


def _packet(op: Op) -> str:
    return name_of(op).partition(".")[0]


@functools.cache
def touches_no_data(op: Op) -> bool:
    """Whether it only reads or changes sizes and strides, so that torch's own kernel serves any device."""
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or _packet(op) in _UNMARKED_VIEWS | _QUERIES)


def only_allocates(op: Op) -> bool:
    return _packet(op) in _EMPTIES


def has_kernel(op: Op, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


@functools.cache
def _defaults(op: Op) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """Those of the positional arguments, and those of the keywords."""
    positional = [(a.name, a.default_value) for a in op._schema.arguments if not a.kwarg_only]
    return positional, {a.name: a.default_value for a in op._schema.arguments if a.kwarg_only}


def with_defaults(op: Op, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Every argument, by position unless the schema wants it by keyword."""
    positional, named = _defaults(op)
    rest = [kwargs.get(name, x) for name, x in positional[len(args) :]]
    return [*args, *rest], {name: kwargs.get(name, x) for name, x in named.items()}


class Writer(NamedTuple):
    """An in-place or `out=` op, as a pure op whose results are then written."""

    pure: Op
    outs: tuple[str, ...]  # the keywords of its destinations; none if that is its first argument
    options: tuple[str, ...]  # those of dtype and device that the pure op takes, and the destination decides
    has_own_defaults: bool  # which the dispatcher leaves out of a call, and the pure op would fill in otherwise
    returns: bool


@functools.cache
def as_writer(op: Op) -> Writer | None:
    arguments, packet = op._schema.arguments, _packet(op)
    written = [a for a in arguments if a.alias_info and a.alias_info.is_write]
    outs = tuple(a.name for a in written if a.kwarg_only)
    if not written or any(str(a.type) != "Tensor" for a in written):
        return None
    if not outs and (len(written) > 1 or written[0].name != arguments[0].name or not packet.endswith("_")):
        return None
    if outs and len(outs) != len(written):
        return None
    if not outs:
        packet = "__" + packet[3:] if packet.startswith("__i") else packet[:-1]

    def inputs(candidate: Op, field: str = "type") -> list[str]:
        kept = [a for a in candidate._schema.arguments if not (a.kwarg_only and a.name in (*outs, *_OPTIONS))]
        return [str(getattr(a, field)) for a in kept]

    for name in (f"{packet}_functional", packet):
        overloads = getattr(torch.ops.aten, name, None)
        for pure in [getattr(overloads, which) for which in overloads.overloads()] if overloads else []:
            is_op = torch._C._dispatch_has_kernel(pure.name())  # and not one of TorchScript's
            if is_op and not pure._schema.is_mutable and inputs(pure) == inputs(op):
                options = [a.name for a in pure._schema.arguments if a.kwarg_only and a.name in ("dtype", "device")]
                has_own_defaults = inputs(pure, "default_value") != inputs(op, "default_value")
                return Writer(pure, outs, tuple(options), has_own_defaults, bool(op._schema.returns))
    return None
