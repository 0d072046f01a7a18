"""Elementwise ops. As in torch, narrow floats are widened to f32 for each op, and its result is rounded once."""

import math
from collections.abc import Callable
from typing import Any

import torch

from .._builder import Value, Varying, is_inexact, widened
from .table import Site, lowers

Function = Callable[..., Value]

_SAME_WIDTH_INTEGERS = {4: torch.int32, 8: torch.int64}


def _arithmetic(names: str, function: str | Function) -> None:
    """For an op whose operands are all converted to the type of its result."""

    def rule(site: Site, *operands: Any) -> Value:
        x, *rest = map(site.operand, operands)
        return x.apply(function, *rest) if isinstance(function, str) else function(x, *rest)

    lowers(names, any_numbers=True)(rule)


def _rounding(name: str) -> Function:
    return lambda x: x.apply(name) if x.dtype.is_floating_point else x


def _truncate(x: Value) -> Value:
    return x.apply("ceil").where(x < 0, x.apply("floor")) if x.dtype.is_floating_point else x


def _sign_bit(x: Value) -> Value:
    return x.bitcast(_SAME_WIDTH_INTEGERS[x.dtype.itemsize]) < 0 if x.dtype.is_floating_point else x < 0


def _copy_sign(x: Value, y: Value) -> Value:
    return (-x.apply("abs")).where(_sign_bit(y), x.apply("abs"))


def _signs_differ(rest: Value, y: Value) -> Value:
    return rest.ne(0) & (rest < 0).ne(y < 0)


def _remainder(x: Value, y: Value) -> Value:
    rest = x.apply("remainder", y)
    return (rest + y).where(_signs_differ(rest, y), rest)


def _floor_divide(x: Value, y: Value) -> Value:
    """Python's, which for floats agrees with the remainder where rounding x / y would not."""
    rest = x.apply("remainder", y)
    quotient = (x - rest) / y - _signs_differ(rest, y)
    if not x.dtype.is_floating_point:
        return quotient
    rounded = quotient.apply("round_nearest_even").where(quotient.ne(0), _copy_sign(x.like(0), x / y))
    return rounded.where(y.ne(0), x / y)


def _hypotenuse(x: Value, y: Value) -> Value:
    return x.builder.op("complex", x, y).apply("abs")


def _gcd(x: Value, y: Value) -> Value:
    shape = (x + y).shape
    state = [(own if own.dtype == torch.uint8 else own.apply("abs")).broadcast(shape) for own in (x, y)]
    types = [(x.dtype, shape)] * 2
    goes_on = x.builder.region(types, lambda a, b: [b.ne(0).reduce("or", range(b.rank))])
    step = x.builder.region(types, lambda a, b: [b.where(b.ne(0), a), a.apply("remainder", b).where(b.ne(0), 0)])
    return x.builder.ops("while", state, types, [goes_on, step])[0]


_FUNCTIONS: dict[str, str | Function] = {
    **{name: name for name in ("sqrt", "rsqrt", "log", "log2", "tanh", "tan", "atan2", "maximum", "minimum")},
    **{name: f"chlo.{name}" for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh")},
    **{name: f"chlo.{name}" for name in ("erf", "erfc", "lgamma", "digamma")},
    "neg": "negate",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sigmoid": "logistic",
    "sin": "sine",
    "cos": "cosine",
    "erfinv": "chlo.erf_inv",
    "special_i1e": "chlo.bessel_i1e",
    "special_zeta": "chlo.zeta",
    "bitwise_not": "not",
    "mul.Tensor mul.Scalar": "multiply",
    "div.Tensor div.Scalar": "divide",
    "fmod.Tensor fmod.Scalar": "remainder",
    "pow.Tensor_Tensor pow.Scalar": "power",
    "clamp_min clamp_min.Tensor": "maximum",
    "clamp_max clamp_max.Tensor": "minimum",
    "bitwise_and.Tensor bitwise_and.Scalar": "and",
    "bitwise_or.Tensor bitwise_or.Scalar": "or",
    "bitwise_xor.Tensor bitwise_xor.Scalar": "xor",
    "bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar": "shift_left",
    "bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar": lambda x, y: x.apply(
        "shift_right_arithmetic" if x.dtype.is_signed else "shift_right_logical", y
    ),
    "ceil": _rounding("ceil"),
    "floor": _rounding("floor"),
    "round": _rounding("round_nearest_even"),
    "trunc": _truncate,
    "sign": lambda x: x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0),
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: x.like(2).apply("power", x),
    "log10": lambda x: x.apply("log") * (1 / math.log(10)),
    "relu": lambda x: x.maximum(0),
    "silu": lambda x: x * x.apply("logistic"),
    "_conj_physical": Value.conj,
    "polygamma": "chlo.polygamma",
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": _remainder,
    "floor_divide floor_divide.Scalar": _floor_divide,
    "copysign.Tensor copysign.Scalar": _copy_sign,
    "fmax": lambda x, y: x.where((x > y) | y.ne(y), y),
    "fmin": lambda x, y: x.where((x < y) | y.ne(y), y),
    "hypot": _hypotenuse,
    "gcd": _gcd,
}
for _names, _function in _FUNCTIONS.items():
    _arithmetic(_names, _function)


def _scaled(site: Site, x: Any, factor: Any) -> Value:
    return site.operand(x) if isinstance(factor, int) and factor == 1 else site.operand(x) * factor


@lowers("add.Tensor add.Scalar", any_numbers=True)
def _add(site: Site, x: Any, y: Any, alpha: Any) -> Value:
    return site.operand(x) + _scaled(site, y, alpha)


@lowers("sub.Tensor sub.Scalar", any_numbers=True)
def _subtract(site: Site, x: Any, y: Any, alpha: Any) -> Value:
    return site.operand(x) - _scaled(site, y, alpha)


@lowers("rsub.Tensor rsub.Scalar", any_numbers=True)
def _subtract_from(site: Site, x: Any, y: Any, alpha: Any) -> Value:
    return _subtract(site, y, x, alpha)


@lowers("addcmul", any_numbers=True)
def _add_product(site: Site, x: Value, a: Value, b: Value, value: Any) -> Value:
    return site.operand(x) + _scaled(site, a, value) * b


@lowers("addcdiv", any_numbers=True)
def _add_quotient(site: Site, x: Value, a: Value, b: Value, value: Any) -> Value:
    return site.operand(x) + _scaled(site, a, value) / b


@lowers("div.Tensor_mode div.Scalar_mode", any_numbers=True)
def _divide(site: Site, x: Any, y: Any, rounding_mode: str | None) -> Value:
    x, y = site.operand(x), site.operand(y)
    return _floor_divide(x, y) if rounding_mode == "floor" else _truncate(x / y) if rounding_mode else x / y


def interpolate(start: Value, end: Value, weight: Value) -> Value:
    """From the nearer end, so that both are exact."""
    return (start + weight * (end - start)).where(weight.apply("abs") < 0.5, end - (end - start) * (1 - weight))


_arithmetic("lerp.Scalar lerp.Tensor", interpolate)


@lowers("pow.Tensor_Scalar")
def _power(site: Site, x: Value, exponent: Any) -> Value:
    x = site.operand(x)
    if exponent in (0.5, -0.5):
        return x.apply("sqrt" if exponent == 0.5 else "rsqrt")
    if exponent not in (-2, -1, 1, 2, 3):
        return x.apply("power", exponent)
    if exponent.real < 0 and not is_inexact(x.dtype):
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    product = math.prod([x] * (int(abs(exponent)) - 1), start=x)
    return product if exponent.real > 0 else 1 / product


@lowers("clamp clamp.Tensor", any_numbers=True)
def _clamp(site: Site, x: Value, least: Any, most: Any) -> Value:
    x = site.operand(x) if least is None else site.operand(x).maximum(least)
    return x if most is None else x.minimum(most)


@lowers("where.self")
def _where(site: Site, keeps: Value, x: Value, y: Value) -> Value:
    return x.to(site.dtype).where(keeps.to(torch.bool), y)


@lowers("masked_fill.Scalar masked_fill.Tensor", any_numbers=True)
def _masked_fill(site: Site, x: Value, mask: Value, filler: Any) -> Value:
    return x.like(filler).where(mask, x)


@lowers("abs")
def _magnitude(site: Site, x: Value) -> Value:
    return x.apply("abs") if x.dtype.is_signed else x


@lowers("angle")
def _angle(site: Site, x: Value) -> Value:
    if x.dtype.is_complex:
        return x.apply("imag").apply("atan2", x.apply("real"))
    return ((x < 0).to(widened(site.dtype)) * math.pi).where(x.eq(x), math.nan)


@lowers("complex")
def _complex(site: Site, real: Value, imaginary: Value) -> Value:
    return site.builder.op("complex", real, imaginary)


@lowers("nextafter")
def _next_after(site: Site, x: Value, y: Value) -> Value:
    return x.to(site.dtype).apply("chlo.next_after", y)


@lowers("signbit")
def _is_negative(site: Site, x: Value) -> Value:
    return _sign_bit(x.widen())


@lowers("isnan")
def _is_nan(site: Site, x: Value) -> Value:
    return x.ne(x)


@lowers("frexp.Tensor")
def _split_exponent(site: Site, x: Value) -> list[Value]:
    x = x.widen()
    info, whole = torch.finfo(x.dtype), _SAME_WIDTH_INTEGERS[x.dtype.itemsize]
    places, least = -round(math.log2(info.eps)), round(math.log2(info.tiny))
    is_subnormal, is_plain = x.apply("abs") < info.tiny, x.apply("is_finite") & x.ne(0)
    normal = (x * 2.0**places).where(is_subnormal, x)
    exponent = normal.apply("abs").bitcast(whole).apply("shift_right_logical", places) + least
    mantissa = (normal.bitcast(whole) - exponent.apply("shift_left", places)).bitcast(x.dtype)
    return [mantissa.where(is_plain, x), (exponent - is_subnormal.to(whole) * places).where(is_plain, 0)]


def _promoted(*operands: Any) -> torch.dtype:
    def example(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty([1][: x.rank], dtype=x.dtype, device="meta")
        return x.example if isinstance(x, Varying) else x

    return torch.result_type(*map(example, operands))


def _comparison(name: str) -> None:
    @lowers(f"{name}.Tensor {name}.Scalar", any_numbers=True)
    def rule(site: Site, x: Any, y: Any) -> Value:
        is_float = isinstance(y.example if isinstance(y, Varying) else y, float)
        dtype = site.settings.default_dtype if is_float and not is_inexact(x.dtype) else _promoted(x, y)
        return site.builder.cast(x, dtype).compare(name.upper(), y)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name)

for _name in ("and", "or", "xor", "not"):
    _arithmetic(f"logical_{_name}", _name)
