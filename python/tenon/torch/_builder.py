"""Tenon's builder, with torch's element types. A Value is an immutable array that has a shape but no strides."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_void_p, sizeof
from typing import Any, NamedTuple

import torch

from .. import _library
from ._runtime import DTYPES, Shape, array_type, call, exception, library

Type = tuple[torch.dtype, Sequence[int] | None]
Number = bool | int | float | complex


class Varying(NamedTuple):
    """A Python number that the program is given anew at each run."""

    example: Number
    fetch: Callable[[torch.dtype], "Value"]  # as int64, float32 or float64


def exact(number: Any) -> Any:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, and under which a NaN equals itself."""
    kind = type(number)
    if kind is float:
        return kind, number.hex()
    return (kind, repr(number)) if kind is bool or kind is complex else number


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which torch does arithmetic on this one."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def is_inexact(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def identity(combiner: str, dtype: torch.dtype) -> Number:
    if combiner not in ("maximum", "minimum"):
        return combiner in ("multiply", "and")
    if dtype == torch.bool:
        return combiner == "minimum"
    least, most = (-math.inf, math.inf) if is_inexact(dtype) else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return least if combiner == "maximum" else most


def _attribute(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) else str(list(value))


class Builder:
    """One program, or one region of an op."""

    def __init__(self) -> None:
        self._handle = c_void_p()
        call(library.tn_builder_create, out=[byref(self._handle)])
        self._error, self._type = _library.Error(), _library.ArrayType()
        self._constants: dict[Any, Value] = {}
        self._combiners: dict[tuple[str, torch.dtype], Builder] = {}
        self.requirements: dict[str, Value] = {}

    def __del__(self, free: Any = library.tn_builder_free) -> None:
        free(self._handle)

    def parameter(self, dtype: torch.dtype, shape: Sequence[int], is_donated: bool = False) -> "Value":
        made = c_int()
        call(library.tn_builder_parameter, self._handle, byref(array_type(dtype, shape)), is_donated, out=[byref(made)])
        return Value(self, made.value, tuple(shape), dtype)

    def _constant(self, dtype: torch.dtype, shape: Shape, data: Any) -> "Value":
        made = c_int()
        call(library.tn_builder_constant, self._handle, byref(array_type(dtype, shape)), data, out=[byref(made)])
        return Value(self, made.value, shape, dtype)

    def array(self, host: torch.Tensor) -> "Value":
        """A constant, from a contiguous tensor on the CPU."""
        return self._constant(host.dtype, tuple(host.shape), c_void_p(host.data_ptr()))

    def cast(self, x: "Value | Varying | Number", dtype: torch.dtype) -> "Value":
        """Any operand as a value of that type."""
        if isinstance(x, Value):
            return x.to(dtype)
        if isinstance(x, Varying):
            is_whole = isinstance(x.example, int)
            return x.fetch(torch.int64 if is_whole else _carrier(dtype)).to(dtype)
        key = exact(x), dtype
        if key not in self._constants:
            self._constants[key] = self._number(x, dtype).to(dtype)
        return self._constants[key]

    def _number(self, x: Number, dtype: torch.dtype) -> "Value":
        if dtype == torch.bool or not is_inexact(dtype) and math.isfinite(x.real):
            return self._constant(torch.int64, (), byref(c_int64(bool(x) if dtype == torch.bool else int(x.real))))
        carrier = _carrier(dtype)
        part = c_double if carrier == torch.float64 else c_float
        return self._constant(dtype if dtype.is_complex else carrier, (), (part * 2)(x.real, x.imag))

    def full(self, shape: Sequence[int], x: "Value | Varying | Number", dtype: torch.dtype) -> "Value":
        return self.cast(x, dtype).broadcast(shape)

    def iota(self, shape: Sequence[int], dim: int, dtype: torch.dtype = torch.int64) -> "Value":
        return self.op("iota", type=(dtype, shape), iota_dimension=dim % len(shape))

    def ops(
        self,
        name: str,
        operands: Sequence["Value"],
        types: Sequence[Type] | int,
        regions: Sequence["Builder"] = (),
        **attributes: Any,
    ) -> list["Value"]:
        """Any StableHLO op. `types` may be only the number of its results."""
        count = types if isinstance(types, int) else len(types)
        ids = (c_int * len(operands))(*[x.id for x in operands])
        args = _library.OpArgs(sizeof(_library.OpArgs), name.encode(), ids, len(operands), result_count=count)
        if attributes:
            args.attributes = ", ".join([f"{key} = {_attribute(x)}" for key, x in attributes.items()]).encode()
        if regions:
            args.regions, args.region_count = (c_void_p * len(regions))(*[r._handle for r in regions]), len(regions)
        if not isinstance(types, int):
            args.result_types = (_library.ArrayType * count)(*[array_type(*own) for own in types])
        made = (c_int * count)()
        if library.tn_builder_op(self._handle, byref(args), byref(self._error), made):
            raise exception(self._error)
        return [self._value(number) for number in made]

    def op(self, name: str, *operands: "Value", type: Type | None = None, **attributes: Any) -> "Value":
        return self.ops(name, operands, [type] if type else 1, **attributes)[0]

    def _value(self, number: int) -> "Value":
        found = self._type
        library.tn_builder_type(self._handle, number, None, byref(found))
        return Value(self, number, tuple(found.shape[: found.rank]), DTYPES[found.dtype])

    def finish(self, results: Sequence["Value"]) -> bytes:
        """The program's text."""
        text = c_char_p()
        self._finish(results, byref(text))
        return text.value or b""

    def _finish(self, results: Sequence["Value"], out_text: Any) -> None:
        ids = (c_int * len(results))(*[x.id for x in results])
        call(library.tn_builder_finish, self._handle, ids, c_size_t(len(results)), out=[out_text])
        self._constants.clear()  # their values refer to the builder, which would then wait for the collector

    @staticmethod
    def region(types: Iterable[Type], body: Callable[..., Sequence["Value"]]) -> "Builder":
        region = Builder()
        region._finish(body(*[region.parameter(dtype, shape or ()) for dtype, shape in types]), None)
        return region

    def combiner(self, name: str, dtype: torch.dtype) -> "Builder":
        """The region that applies that op to two scalars, or with "replace" takes the second."""
        if (name, dtype) not in self._combiners:
            body = (lambda a, b: [b]) if name == "replace" else (lambda a, b: [a.apply(name, b)])
            self._combiners[name, dtype] = self.region([(dtype, ())] * 2, body)
        return self._combiners[name, dtype]

    def require(self, holds: "Value", message: str) -> None:
        """Has a run report `message` unless every element is true."""
        holds = holds.reduce("and", range(holds.rank))
        self.requirements[message] = self.requirements[message] & holds if message in self.requirements else holds

    def take_verdicts(self) -> tuple[list[str], list["Value"]]:
        """The message of each requirement, and if there are any, one vector that says which were met."""
        met, self.requirements = self.requirements, {}
        return list(met), [concatenate([x.reshape([1]) for x in met.values()], 0)] if met else []


def _carrier(dtype: torch.dtype) -> torch.dtype:
    """Some devices have no f64, so a number is one only where it must be."""
    return torch.float64 if dtype in (torch.float64, torch.complex128, torch.int64, torch.int32) else torch.float32


def _binary(name: str, is_reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    if is_reflected:
        return lambda self, other: self.like(other).apply(name, self)
    return lambda self, other: self.apply(name, other)


def _comparison(direction: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.compare(direction, other)


class Value:
    """Operators broadcast as in NumPy, and convert their other operand to this one's element type."""

    __slots__ = ("broadcast_from", "builder", "dtype", "id", "reshaped_from", "shape")

    def __init__(self, builder: Builder, number: int, shape: Shape, dtype: torch.dtype) -> None:
        self.builder, self.id, self.shape, self.dtype = builder, number, shape, dtype
        self.reshaped_from: Value | None = None
        self.broadcast_from: Value | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    # Elementwise.

    def like(self, other: Any) -> "Value":
        return self.builder.cast(other, self.dtype)

    def apply(self, name: str, *others: Any) -> "Value":
        return self.builder.op(name, self, *map(self.like, others))

    def compare(self, direction: str, other: Any, **attributes: Any) -> "Value":
        direction = f"#stablehlo<comparison_direction {direction}>"
        return self.builder.op("compare", self, self.like(other), comparison_direction=direction, **attributes)

    __add__, __sub__, __mul__, __truediv__ = _binary("add"), _binary("subtract"), _binary("multiply"), _binary("divide")
    __radd__, __rsub__ = _binary("add", True), _binary("subtract", True)
    __rmul__, __rtruediv__ = _binary("multiply", True), _binary("divide", True)
    __and__, __or__, maximum, minimum = _binary("and"), _binary("or"), _binary("maximum"), _binary("minimum")
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    eq, ne = _comparison("EQ"), _comparison("NE")

    def __neg__(self) -> "Value":
        return self.apply("negate")

    def __invert__(self) -> "Value":
        return self.apply("not")

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until its program runs")

    def where(self, keeps: "Value", other: Any) -> "Value":
        return self.builder.op("select", keeps, self, self.like(other))

    def conj(self) -> "Value":
        return self.apply("chlo.conj") if self.dtype.is_complex else self

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.ne(0)
        if self.dtype.is_complex and not dtype.is_complex:
            return self.apply("real").to(dtype)
        wraps = self.dtype.is_floating_point and not is_inexact(dtype) and dtype.itemsize < 4
        return self.builder.op("convert", self.to(torch.int32) if wraps else self, type=(dtype, None))

    def widen(self) -> "Value":
        return self.to(widened(self.dtype))

    def bitcast(self, dtype: torch.dtype) -> "Value":
        """To a type of the same width."""
        return self.builder.op("bitcast_convert", self, type=(dtype, self.shape))

    # Views.

    def reshape(self, shape: Sequence[int]) -> "Value":
        """Every view of a storage takes two or three of these, so a chain of them is made one."""
        if tuple(shape) == self.shape:
            return self
        if self.reshaped_from is not None:
            return self.reshaped_from.reshape(shape)
        reshaped = self.builder.op("reshape", self, type=(self.dtype, shape))
        reshaped.reshaped_from = self
        return reshaped

    def unsqueeze(self, dim: int) -> "Value":
        dim %= self.rank + 1
        return self.reshape((*self.shape[:dim], 1, *self.shape[dim:]))

    def broadcast(self, shape: Sequence[int]) -> "Value":
        if tuple(shape) == self.shape:
            return self
        dims = range(len(shape) - self.rank, len(shape))
        spread = self.builder.op("broadcast_in_dim", self, type=(self.dtype, shape), broadcast_dimensions=dims)
        spread.broadcast_from = self
        return spread

    def transpose(self, order: Sequence[int]) -> "Value":
        moved = [dim for dim in order if self.shape[dim] != 1]
        if moved == sorted(moved):
            return self.reshape([self.shape[dim] for dim in order])
        return self.builder.op("transpose", self, permutation=order)

    def untranspose(self, order: Sequence[int]) -> "Value":
        return self.transpose(sorted(range(self.rank), key=order.__getitem__))

    def move(self, source: int, destination: int) -> "Value":
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.transpose(order)

    def slice(self, starts: Sequence[int], sizes: Sequence[int]) -> "Value":
        if tuple(sizes) == self.shape:
            return self
        limits = [start + size for start, size in zip(starts, sizes, strict=True)]
        return self.builder.op("slice", self, start_indices=starts, limit_indices=limits, strides=[1] * self.rank)

    def narrow(self, dim: int, start: int, size: int) -> "Value":
        return self.slice(replaced([0] * self.rank, dim, start), replaced(self.shape, dim, size))

    def pad(self, low: Sequence[int], high: Sequence[int], filler: Any = 0, gaps: Sequence[int] = ()) -> "Value":
        edges = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": gaps or [0] * self.rank}
        return self.builder.ops("pad", [self, self.like(filler)], 1, (), **edges)[0]

    def reverse(self, dims: Iterable[int]) -> "Value":
        return self.builder.op("reverse", self, dimensions=sorted(dims))

    # Reductions.

    def reduce(self, combiner: str, dims: Iterable[int], keeps_dims: bool = False) -> "Value":
        dims = sorted(dim % self.rank for dim in dims)
        if not dims:
            return self
        operands, region = (
            [self, self.like(identity(combiner, self.dtype))],
            self.builder.combiner(combiner, self.dtype),
        )
        [result] = self.builder.ops("reduce", operands, 1, [region], dimensions=dims)
        return result.reshape([1 if i in dims else n for i, n in enumerate(self.shape)]) if keeps_dims else result


def replaced(entries: Sequence[int], position: int, entry: int) -> list[int]:
    changed = list(entries)
    changed[position] = entry
    return changed


def concatenate(parts: Sequence[Value], dim: int) -> Value:
    return parts[0] if len(parts) == 1 else parts[0].builder.op("concatenate", *parts, dimension=dim % parts[0].rank)


def common_shape(*shapes: Sequence[int]) -> Shape:
    """What they broadcast to. The builder refuses those that do not."""

    def join(a: Shape, b: Sequence[int]) -> Shape:
        a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + tuple(b)
        return tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))

    return functools.reduce(join, shapes, ())
