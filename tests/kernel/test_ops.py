"""Every elementwise op and conversion, in every type and on every back end, against NumPy in wider arithmetic.

The ops of one type are the results of one program, which keeps the kernels few. They are written as StableHLO, since
JAX refuses some and decomposes others.
"""

import math

import backends
import ml_dtypes
import numpy as np
import pytest
from scipy import special

SIGNED = {"int2": "i2", "int4": "i4", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64"}
INTEGERS = SIGNED | {f"u{name}": f"u{spelling}" for name, spelling in SIGNED.items()}
TINY_FLOATS = {"float4_e2m1fn": "f4E2M1FN"} | {
    f"float8_{kind}": f"f8{kind.upper()}"
    for kind in ["e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
}
FLOATS = TINY_FLOATS | {"bfloat16": "bf16", "float16": "f16", "float32": "f32", "float64": "f64"}
COMPLEX = {"complex64": "complex<f32>", "complex128": "complex<f64>"}
SPELLINGS = {"bool": "i1"} | INTEGERS | FLOATS | COMPLEX
COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}

# The most error, in units in the last place, of f32 and f64. Narrower types are computed in f32 and are held to 1.
# These are OpenCL's limits, which the CPU and CUDA also keep. Ops that are not listed are correctly rounded.
ULPS = {"rsqrt": 2, "cbrt": 2, "log_plus_one": 2, "exponential": 3, "exponential_minus_one": 3, "log": 3}
ULPS |= {"sine": 4, "cosine": 4, "logistic": 4, "tan": 5, "tanh": 5, "atan2": 6, "power": 16, "erf": 16}
COMPLEX_ULPS = 16  # of the result's magnitude


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def types(names, *usual):
    """On OpenCL only the usual ones are tried, unless the run is full."""
    marks = {name: [] if name in usual else [pytest.mark.full("opencl")] for name in names}
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks[name]) for name in names])


class Program:
    """Ops on vectors of one length, each of which is a result."""

    def __init__(self, *inputs):
        self.inputs, self.lines, self.results = inputs, [], {}

    def tensor(self, dtype):
        return f"tensor<{len(self.inputs[0])}x{SPELLINGS[np.dtype(dtype).name]}>"

    def add(self, op, operands, dtype=None, attributes="", label=None):
        result, name = self.tensor(dtype or self.inputs[operands[-1]].dtype), f"%y{len(self.lines)}"
        names = ", ".join(f"%x{i}" for i in operands)
        operand_types = ", ".join(self.tensor(self.inputs[i].dtype) for i in operands)
        dialect = "chlo" if op == "erf" else "stablehlo"
        self.lines.append(f'{name} = "{dialect}.{op}"({names}) {{{attributes}}} : ({operand_types}) -> {result}')
        self.results[label or op] = (name, result)

    def add_comparisons(self, directions=COMPARISONS, operands=(0, 1), label="{}"):
        for direction in directions:
            attribute = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
            self.add("compare", operands, bool, attribute, label=label.format(direction))

    def run(self, device):
        parameters = ", ".join(f"%x{i}: {self.tensor(x.dtype)}" for i, x in enumerate(self.inputs))
        names, result_types = (", ".join(column) for column in zip(*self.results.values(), strict=True))
        body = "\n".join([*self.lines, f"return {names} : {result_types}"])
        text = f"func.func @main({parameters}) -> ({result_types}) {{\n{body}\n}}"
        return dict(zip(self.results, backends.run_text(device, text, self.inputs), strict=True))


def assert_all(is_right, label, inputs, found, expected):
    wrong = np.flatnonzero(~is_right)
    cases = [f"{label}{tuple(x[i] for x in inputs)} is {found[i]}, not {expected[i]}" for i in wrong[:5]]
    if cases:
        pytest.fail(f"{len(wrong)} are wrong:\n" + "\n".join(cases))


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


# Bools and integers, against Python's exact arithmetic


def test_bools(device):
    x, y = pairs(np.array([False, True]))
    expected = {"and": x & y, "or": x | y, "xor": x ^ y, "add": x | y, "multiply": x & y}
    expected |= {"minimum": x & y, "maximum": x | y}
    program = Program(x, y)
    for op in expected:
        program.add(op, [0, 1])
    program.add("not", [0])
    program.add_comparisons()
    expected |= {"not": ~x} | {direction: compare(x, y) for direction, compare in COMPARISONS.items()}
    for op, found in program.run(device).items():
        assert_all(found == expected[op], op, (x, y), found, expected[op])


def integer_edges(name):
    info = ml_dtypes.iinfo(name)
    near = [0, info.min, info.max, info.max // 2, info.bits, 32, 64, -info.bits, 1 << 24, 1 << 32, 1 << 53, 5, -7]
    values = {centre + offset for centre in near for offset in (-2, -1, 0, 1)}
    return sorted(value for value in values if info.min <= value <= info.max)


def wrap(values, name):
    info = ml_dtypes.iinfo(name)
    wrapped = [(value - info.min) % (1 << info.bits) + info.min for value in values]
    return np.array(wrapped, np.int64 if name in SIGNED else np.uint64).astype(name)


def integer_ops(name):
    bits = ml_dtypes.iinfo(name).bits
    modulus = 1 << bits

    def divide(x, y):
        return -1 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    def signed(x):
        return (x + modulus // 2) % modulus - modulus // 2

    unary = {
        "negate": lambda x: -x,
        "not": lambda x: ~x,
        "popcnt": lambda x: (x % modulus).bit_count(),
        "count_leading_zeros": lambda x: bits - (x % modulus).bit_length(),
    }
    if name in SIGNED:
        unary |= {"abs": abs, "sign": lambda x: (x > 0) - (x < 0)}
    binary = {
        "add": lambda x, y: x + y,
        "subtract": lambda x, y: x - y,
        "multiply": lambda x, y: x * y,
        "divide": divide,
        "remainder": lambda x, y: x - divide(x, y) * y,
        "power": lambda x, y: pow(x, abs(y), modulus) if y >= 0 or abs(x) == 1 else 0,
        "minimum": min,
        "maximum": max,
        "and": lambda x, y: x & y,
        "or": lambda x, y: x | y,
        "xor": lambda x, y: x ^ y,
        "shift_left": lambda x, y: x << min(y % modulus, bits),
        "shift_right_logical": lambda x, y: x % modulus >> min(y % modulus, bits),
        "shift_right_arithmetic": lambda x, y: signed(x) >> min(y % modulus, bits),
    }
    return {op: (f, [0]) for op, f in unary.items()} | {op: (f, [0, 1]) for op, f in binary.items()}


@types(INTEGERS, "int4", "int8", "uint16", "int32", "uint64")
def test_integers(device, name):
    exact = pairs(np.array(integer_edges(name), object))
    exact += (np.roll(exact[1], 7),)
    program = Program(*(wrap(x, name) for x in exact))
    ops = integer_ops(name) | {"clamp": (lambda low, x, high: min(max(x, low), high), [0, 1, 2])}
    expected = {direction: compare(*exact[:2]) for direction, compare in COMPARISONS.items()}
    for op, (function, operands) in ops.items():
        program.add(op, operands)
        expected[op] = wrap(map(function, *(exact[i] for i in operands)), name)
    program.add_comparisons()
    program.add_comparisons(operands=(0, 0), label="{} itself")
    expected |= {f"{direction} itself": compare(exact[0], exact[0]) for direction, compare in COMPARISONS.items()}
    for op, found in program.run(device).items():
        assert_all(found == expected[op], op, exact, found, expected[op])


# Floats, against long doubles


def every_value(name):
    dtype = np.dtype(name)
    return np.arange(1 << ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def widen(x):
    return x.astype(np.float64).astype(np.longdouble)


def narrow(x, name):
    """Rounds once. ml_dtypes goes through f32, so an inexact value is first given an odd last bit there."""
    if np.dtype(name).itemsize >= 4:
        return x.astype(name)
    nearest = x.astype(np.float32)
    is_inexact, went_up = np.isfinite(x) & (nearest != x), np.abs(nearest) > np.abs(x)
    return ((nearest.view(np.uint32) - went_up) | is_inexact).view(np.float32).astype(name)


def float_edges(name):
    info = ml_dtypes.finfo(name)
    least, normal, most, eps = (float(x) for x in (info.smallest_subnormal, info.tiny, info.max, info.eps))
    sizes = [0, least, 3 * least, normal - least, normal, eps, 0.1, 0.5 - eps / 4, 0.5, 1 - eps / 2, 1, 1 + eps, 1.5]
    sizes += [2, 2.5, 3, math.pi, 10, 88.5, 100, 709.5, 1 / eps - 0.5, 1 / eps + 1, math.sqrt(most), most, math.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), math.nan]).astype(name)


def float_operands(name):
    """Every pair of a tiny type. Otherwise pairs of edges, then all 16-bit values or a sample of all magnitudes."""
    if name in TINY_FLOATS:
        return pairs(every_value(name))
    random, dtype = np.random.default_rng(0), np.dtype(name)
    spread = every_value(name) if dtype.itemsize == 2 else np.frombuffer(random.bytes(1 << 16), dtype)
    sample = np.concatenate([spread, (4 * random.standard_normal(1 << 13)).astype(dtype)])
    x, y = pairs(float_edges(name))
    return np.concatenate([x, sample]), np.concatenate([y, random.permutation(sample)])


def is_same(found, expected):
    return np.where(
        np.isnan(expected), np.isnan(found), (found == expected) & (np.signbit(found) == np.signbit(expected))
    )


def is_within(found, exact, name, ulps):
    info = ml_dtypes.finfo(name)
    exponent = np.frexp(np.clip(np.abs(exact), float(info.tiny), float(info.max)))[1]
    slack = ulps * np.ldexp(np.longdouble(1), exponent - 1 - info.nmant)
    rounded = widen(narrow(exact, name))
    return is_same(found, rounded) | (exact != 0) & (np.abs(found - exact) <= slack)


UNARY_FLOAT_OPS = {
    "negate": np.negative,
    "abs": np.abs,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "floor": np.floor,
    "ceil": np.ceil,
    "round_nearest_even": np.rint,
    "round_nearest_afz": lambda x: np.copysign(np.trunc(x) + np.sign(x) * (np.abs(x - np.trunc(x)) >= 0.5), x),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "log_plus_one": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "erf": lambda x: widen(special.erf(x.astype(np.float64))),
}
BINARY_FLOAT_OPS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "remainder": np.fmod,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "atan2": np.arctan2,
    "power": np.power,
}


@types(
    [name for name in FLOATS if name != "float8_e8m0fnu"], "float8_e4m3fn", "bfloat16", "float16", "float32", "float64"
)
def test_floats(device, name):
    """f8E8M0FNU only holds scales. Having no zero and no sign, it is tested by conversion alone."""
    program = Program(*float_operands(name))
    x, y = map(widen, program.inputs)
    for op in UNARY_FLOAT_OPS | BINARY_FLOAT_OPS:
        if op != "erf" or name not in TINY_FLOATS:
            program.add(op, [0] if op in UNARY_FLOAT_OPS else [0, 1])
    program.add("is_finite", [0], bool)
    program.add_comparisons()
    for op, found in program.run(device).items():
        if found.dtype == bool:
            expected = np.isfinite(x) if op == "is_finite" else COMPARISONS[op](x, y)
            assert_all(found == expected, op, (x, y), found, expected)
            continue
        function = UNARY_FLOAT_OPS.get(op) or BINARY_FLOAT_OPS[op]
        operands = (x,) if op in UNARY_FLOAT_OPS else (x, y)
        if op not in ULPS:  # f64 rounds these correctly, and rounding that again to 24 bits or fewer does no harm
            operands = [operand.astype(np.float64) for operand in operands]
        found, exact = widen(found), function(*operands)
        ulps = 0 if op not in ULPS else ULPS[op] if np.dtype(name).itemsize >= 4 else 1
        is_right = is_within(found, exact, name, ulps)
        if op in ("minimum", "maximum"):  # either zero may win
            is_right |= (x == y) & (found == x)
        if (op, name) == ("power", "float64"):  # SLEEF overflows a little early
            is_right |= (np.abs(exact) > np.finfo(name).max * (1 - 2e-6)) & (found == np.sign(exact) * np.inf)
        if name == "float4_e2m1fn":  # it has no NaN
            is_right |= np.isnan(exact)
        assert_all(is_right, op, operands, found, exact)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_floats_without_sleef(name):
    is_x86 = "neon" not in backends.open_device("cpu").device_kind
    test_floats(backends.open_device("cpu", **({"target": "portable"} if is_x86 else {})), name)


@types(["bfloat16", "float16", "float32", "float64"], "float32")
def test_reduced_precision(device, name):
    """The mantissa is rounded first. Then a narrower exponent overflows, or flushes what would be subnormal."""
    program, info = Program(float_operands(name)[0]), ml_dtypes.finfo(name)
    for bits in [(5, 2), (4, 3), (5, 10), (8, 7), (2, 1), (11, 52)]:
        program.add(
            "reduce_precision", [0], None, "exponent_bits = {} : i32, mantissa_bits = {} : i32".format(*bits), bits
        )
    x = widen(program.inputs[0])
    for (exponent_bits, mantissa_bits), found in program.run(device).items():
        last_place = np.maximum(np.frexp(x)[1] - 1, info.minexp) - mantissa_bits
        exact = np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)
        if exponent_bits < info.nexp:
            limit = 2.0 ** (1 << (exponent_bits - 1))
            exact = np.copysign(np.select([np.abs(exact) >= limit, np.abs(exact) < 4 / limit], [np.inf, 0], exact), x)
        is_right = is_same(widen(found), widen(narrow(exact, name)))
        assert_all(is_right, f"e{exponent_bits}m{mantissa_bits}", [x], found, exact)


# Conversions


def conversion_sources(name):
    """Every value of a narrow type. For a wide one, every value and tie of the narrow floats, and their neighbours."""
    if name == "bool":
        return np.array([False, True])
    if name in INTEGERS:
        info = ml_dtypes.iinfo(name)
        ties = [(tie << shift) + offset for tie in (3, 0x101, 0x103) for shift in range(63) for offset in (-1, 0, 1)]
        ties += [(0x1000001 << shift) + offset for shift in range(39) for offset in (-1, 0, 1)]
        ties += [-tie for tie in ties]
        return wrap(range(1 << info.bits) if info.bits <= 16 else integer_edges(name) + ties, name)
    if np.dtype(name).itemsize <= 2:
        return every_value(name)
    marks = [float_edges(name), float_edges("float32"), np.ldexp(1.0, np.arange(65)), -np.ldexp(1.0, np.arange(65))]
    for other in [*TINY_FLOATS, "bfloat16", "float16"]:
        values = np.unique(every_value(other).astype(np.float64))
        values = values[np.isfinite(values)]
        values = np.append(values, 2 * values[-1] - values[-2])
        marks += [values, (values[1:] + values[:-1]) / 2]
    x = np.concatenate([mark.astype(name) for mark in marks])
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def converted(x, name):
    """Integers wrap. Floats become integers by truncating and saturating, and NaN becomes 0. Nothing rounds twice."""
    source = x.dtype.name
    exact = widen(x) if source in FLOATS else x.astype(np.int64 if source in SIGNED else np.uint64)
    if name == "bool":
        return exact != 0
    if name in FLOATS:
        return narrow(exact.astype(np.longdouble), name)
    if source in FLOATS:
        info = ml_dtypes.iinfo(name)
        exact = np.clip(np.nan_to_num(exact), np.longdouble(info.min), np.longdouble(info.max))
        exact = exact.astype(np.int64 if name in SIGNED else np.uint64)
    return exact.astype(name)


@types(["bool", *INTEGERS, *FLOATS], "int4", "uint64", "float8_e5m2fnuz", "float16", "float32", "float64")
def test_conversions(device, name):
    x = conversion_sources(name)
    program = Program(x)
    for other in ["bool", *INTEGERS, *FLOATS]:
        program.add("convert", [0], other, label=other)
    for other, found in program.run(device).items():
        expected = converted(x, other)
        if other == "float8_e8m0fnu":  # older ml_dtypes round these up, though the least number is nearer
            expected[(widen(x) > 2.0**-127) & (widen(x) < 1.5 * 2.0**-127)] = 2.0**-127
        is_right = is_same(widen(found), widen(expected)) if other in FLOATS else found == expected
        if other == "float4_e2m1fn" and name in FLOATS:  # it has no NaN
            is_right |= np.isnan(widen(x))
        assert_all(is_right, other, [x], found, expected)


# Complex numbers

SHARED_OPS = ["negate", "sqrt", "rsqrt", "exponential", "exponential_minus_one", "log", "tanh", "sine", "cosine", "tan"]
COMPLEX_OPS = {op: UNARY_FLOAT_OPS[op] for op in SHARED_OPS}
COMPLEX_OPS |= {op: BINARY_FLOAT_OPS[op] for op in ["add", "subtract", "multiply", "divide"]}
COMPLEX_OPS |= {"real": np.real, "imag": np.imag, "abs": np.abs}
COMPLEX_OPS |= {"sign": lambda z: z / np.abs(z), "log_plus_one": lambda z: np.log(1 + z)}


@types(COMPLEX, "complex64")
def test_converting_a_complex_number_takes_its_real_part(device, name):
    z = np.array([2j, 0, -3, 1.5 + 1j, complex(0, np.nan)], name)
    program = Program(z)
    for other in "bool", "int32", "bfloat16", "float64":
        program.add("convert", [0], other, label=other)
    for other, found in program.run(device).items():
        assert found.tolist() == converted(z.real, other).tolist()


@types(COMPLEX, "complex64")
def test_complex_numbers(device, name):
    random = np.random.default_rng(0)
    parts = random.standard_normal((2, 2, 4000)) * np.exp(random.uniform(-2, 2, (2, 2, 4000)))
    x, y = (parts[0] + 1j * parts[1]).astype(name)
    y[::5], y.real[1::5] = x[::5], x.real[1::5]
    program = Program(x, y)
    for op in COMPLEX_OPS:
        program.add(
            op, [0, 1] if op in BINARY_FLOAT_OPS else [0], x.real.dtype if op in ("real", "imag", "abs") else None
        )
    program.add_comparisons(["EQ", "NE"])
    for op, found in program.run(device).items():
        operands = [z.astype(np.clongdouble) for z in ([x] if op not in BINARY_FLOAT_OPS | COMPARISONS else [x, y])]
        exact = (COMPLEX_OPS | COMPARISONS)[op](*operands)
        slack = COMPLEX_ULPS * np.finfo(name).eps * np.abs(exact)
        is_right = found == exact if found.dtype == bool else np.abs(found - exact) <= slack
        assert_all(is_right, op, operands, found, exact)


@types(COMPLEX)
def test_complex_numbers_neither_overflow_early_nor_cross_branch_cuts(device, name):
    info = np.finfo(name)
    sizes = [0.0, float(info.tiny) * 8, 1.0, 4.0, float(info.max) / 8]
    x = np.array(
        [complex(a, b) for a, b in zip(*pairs(np.array(sizes + [-size for size in sizes])), strict=True)], name
    )
    x = x[x != 0]
    program = Program(x, x)
    for op in ("sqrt", "log", "abs", "sign", "divide"):
        program.add(op, [0, 1] if op == "divide" else [0], x.real.dtype if op == "abs" else None)
    for op, found in program.run(device).items():
        z = (x + 0 if op == "sqrt" else x).astype(np.clongdouble)  # as in XLA, its cut takes -0 for +0
        exact = COMPLEX_OPS[op](*[z] * (2 if op == "divide" else 1))
        slack = COMPLEX_ULPS * (info.eps * np.abs(exact) + info.smallest_subnormal)
        assert_all(np.abs(found - exact) <= slack, op, [x], found, exact)
