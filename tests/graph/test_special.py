"""Ops that become formulas: random bits, CHLO's functions, batch normalisation and the checks of test programs.

Single ops go through `tenon run` as text, since JAX emits only some of them.
"""

import math
import subprocess

import jax
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from project import COMMAND
from scipy import special

NAMES = {"float16": "f16", "float32": "f32", "float64": "f64", "int32": "i32", "bool": "i1", "bfloat16": "bf16"}
NAMES |= {"complex64": "complex<f32>", "complex128": "complex<f64>"}


def tensor(array):
    return "tensor<" + "".join(f"{extent}x" for extent in array.shape) + NAMES[array.dtype.name] + ">"


def run_text(folder, text, *arguments):
    (folder / "program.mlir").write_text(text)
    command = [COMMAND, "run", folder / "program.mlir", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def apply(folder, op, inputs, results_like, attributes=""):
    """The results of one op."""
    for i, array in enumerate(inputs):
        np.save(folder / f"{i}.npy", array)
    parameters = ", ".join(f"%x{i}: {tensor(array)}" for i, array in enumerate(inputs))
    operands, operand_types = ", ".join(f"%x{i}" for i in range(len(inputs))), ", ".join(map(tensor, inputs))
    names, types = ", ".join(f"%y{i}" for i in range(len(results_like))), ", ".join(map(tensor, results_like))
    text = f"""func.func @main({parameters}) -> ({types}) {{
      {names} = "{op}"({operands}) {{{attributes}}} : ({operand_types}) -> ({types})
      return {names} : {types}
    }}"""
    done = run_text(folder, text, *(folder / f"{i}.npy" for i in range(len(inputs))), "-o", folder)
    assert done.returncode == 0, done.stderr
    return [np.load(folder / f"result_{i}.npy").view(like.dtype) for i, like in enumerate(results_like)]


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_random_bits_are_xlas(algorithm, dtype):
    shapes = [(), (0, 3), (7,), (3, 4, 6), (3, 5, 5), (5, 3, 2)]
    generate = jax.jit(lambda key: [lax.rng_bit_generator(key, shape, dtype, algorithm) for shape in shapes])
    with jax.enable_x64():
        key = np.array([0x0123456789ABCDEF, 2**64 - 3], np.uint64)  # the counter carries
        found, expected = (generate(jax.device_put(key, jax.devices(name)[0])) for name in ("tenon", "cpu"))
        jax.tree.map(assert_array_equal, found, expected)


def samples(dtype):
    info = np.finfo(dtype)
    wide = np.exp(np.linspace(np.log(float(info.tiny)), np.log(float(info.max)) - 1e-3, 500))
    near_one = 1 + np.outer([-1, 1], np.geomspace(float(info.eps), 0.5, 100)).ravel()
    positive = np.concatenate([wide, near_one, np.linspace(0, 12, 1201), np.linspace(12, 90, 100), [np.inf, np.nan]])
    return np.concatenate([positive, -positive]).astype(dtype)


def assert_within_ulps(found, expected, ulps, least_size=0.0):
    info = np.finfo(found.dtype)
    with np.errstate(over="ignore"):
        rounded = expected.astype(found.dtype)
    is_finite = np.isfinite(rounded)
    assert_array_equal(found[~is_finite], rounded[~is_finite])
    size = np.maximum(np.maximum(np.abs(expected), least_size), info.tiny)[is_finite]
    assert (np.abs(found[is_finite] - expected[is_finite]) / size).max() <= ulps * info.eps


ELEMENTARY = {"acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh, "atan": np.arctan}
ELEMENTARY |= {"atanh": np.arctanh, "cosh": np.cosh, "sinh": np.sinh, "tan": np.tan, "conj": np.conj}
ELEMENTARY |= {"square": np.square}
HIGHER = {"erfc": np.vectorize(math.erfc), "erf_inv": special.erfinv, "bessel_i1e": special.i1e}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", ELEMENTARY | HIGHER)
def test_real_functions(tmp_path, name, dtype):
    x = samples(dtype)
    with np.errstate(all="ignore"):
        expected = (ELEMENTARY | HIGHER)[name](x.astype(np.float64))
    # SciPy's own error counts in f64.
    ulps = 10 if name == "bessel_i1e" and dtype == np.float64 else 4
    assert_within_ulps(*apply(tmp_path, f"chlo.{name}", [x], [x]), expected, ulps)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", ELEMENTARY)
def test_complex_functions(tmp_path, name, dtype):
    """On a grid that has both sides of each branch cut."""
    parts = np.array([0, 1e-30, 1e-4, 0.3, 0.999, 1, 1.001, 2.5, 20, *([1e5, 1e30] if name[0] == "a" else [])])
    z = np.empty((2 * len(parts),) * 2, dtype)
    z.real, z.imag = np.meshgrid(*[np.concatenate([parts, -parts])] * 2)
    with np.errstate(all="ignore"):
        expected = ELEMENTARY[name](z.astype(np.complex128))
    assert_within_ulps(*apply(tmp_path, f"chlo.{name}", [z], [z]), expected, 4)


def log_gamma(x):
    """SciPy loses digits next to the zeros at 1 and 2, so there this is the Taylor series about 2."""
    is_near = abs(x - 1.5) < 1
    offset, k = np.where(is_near, np.where(x < 1.5, x - 1, x - 2), 0), np.arange(40, 1, -1)
    series = np.polyval([*((-1) ** k * special.zetac(k) / k), 1 - np.euler_gamma, 0], offset)
    return np.where(is_near, series - (x < 1.5) * np.log1p(offset), special.gammaln(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_gamma_and_digamma(tmp_path, dtype):
    """Their zeros below 0 come from cancellation, so the error there is held only beside the terms that cancel."""
    x = samples(dtype)
    x = x[np.isfinite(x) & ((x > 0) | (x != np.floor(x)))]
    exact = x.astype(np.float64)
    assert_within_ulps(*apply(tmp_path, "chlo.lgamma", [x], [x]), log_gamma(exact), 6, 4 * (x < 0))
    x, exact = x[(x > 0) | (x < -0.1)], exact[(x > 0) | (x < -0.1)]
    with np.errstate(all="ignore"):
        reflected = special.digamma(1 - exact) - np.pi / np.tan(np.pi * (exact - np.round(exact)))
    expected = np.where(x > 0, special.digamma(exact), reflected)
    assert_within_ulps(*apply(tmp_path, "chlo.digamma", [x], [x]), expected, 6, 4 * (x < 0))

    poles = np.array([0, -0.0, -1, -2, -1e20, -np.inf, np.inf], dtype)
    assert_array_equal(*apply(tmp_path, "chlo.lgamma", [poles], [poles]), np.inf)
    assert_array_equal(*apply(tmp_path, "chlo.digamma", [poles], [poles]), [-np.inf, np.inf, *[np.nan] * 4, np.inf])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zeta_and_polygamma(tmp_path, dtype):
    s, q = np.meshgrid(
        np.array([0.5, 1, 1.25, 2, 3, 7.5, 12], dtype), np.array([-20.25, -1.75, 0.125, 1, 3.5, 900], dtype)
    )
    assert_within_ulps(*apply(tmp_path, "chlo.zeta", [s, q], [s]), special.zeta(np.float64(s), np.float64(q)), 8)
    n, x = np.meshgrid(np.array([0, 1, 2, 5, 10], dtype), np.array([-1.75, 0.125, 1, 3.5, 900], dtype))
    expected = special.polygamma(n.astype(int), np.float64(x))
    assert_within_ulps(*apply(tmp_path, "chlo.polygamma", [n, x], [x]), expected, 8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_polygamma_at_its_edges(tmp_path, dtype):
    def polygamma(n, x):
        n, x = (np.array(a, dtype) for a in np.broadcast_arrays(n, x))
        return apply(tmp_path, "chlo.polygamma", [n, x], [x])[0]

    limits = [[np.inf, np.inf, 0], [-np.inf, np.inf, 0], [np.inf, np.inf, 0]]
    assert_array_equal(polygamma([[1], [2], [25]], [0, -0.0, np.inf]), limits)
    # In f32 the factorial overflows, or the sum underflows.
    n, x = np.array([1, 10, 14, 20, 21, 30, 40, 100]), np.array([2.0**120, 12000, 1500, 200, 200, 40, 30, 50])
    assert_within_ulps(polygamma(n[:4], x[:4]), special.polygamma(n[:4], x[:4]), 16)
    assert_allclose(polygamma(n, x), special.polygamma(n, x), rtol=1000 * np.finfo(dtype).eps)
    # Half-way between poles, the reflection formula's term is 0 at an even order.
    x = np.array([-0.5, -12.5, -1000.5])
    assert_within_ulps(polygamma(2, x), special.polygamma(2, 1 - x), 8)


def test_the_derivative_of_digamma_far_below_zero():
    x = np.array([-12.5, -40.25, -1000.5])
    expected = (np.pi / np.sin(np.pi * x)) ** 2 - special.polygamma(1, 1 - x)
    assert_allclose(jax.vmap(jax.grad(jax.lax.digamma))(np.float32(x)), expected, rtol=1e-5)


# Arguments at which jaxlib's own expansions are far off.
HARD_ARGUMENTS = {
    "acos": (np.arccos, complex(2.5, -0.0)),
    "acosh": (np.arccosh, complex(0.999, -0.0)),
    "asin": (np.arcsin, complex(1e30, -0.0)),
    "asinh": (np.arcsinh, complex(-0.0, 1e30)),
    "atan": (np.arctan, 1e-30 + 1j),
    "atanh": (np.arctanh, 1 + 1e-30j),
    "cosh": (np.cosh, 51.39394),
    "sinh": (np.sinh, 1e-30 + 0j),
    "bessel_i1e": (special.i1e, 7.7),
    "digamma": (special.digamma, 1.46),
    "erf_inv": (special.erfinv, 0.9998),
    "erfc": (special.erfc, 9.42),
    "lgamma": (special.gammaln, 1.001),
}


@pytest.mark.parametrize("name", HARD_ARGUMENTS)
def test_jax_gets_tenons_formulas(name):
    function, number = HARD_ARGUMENTS[name]
    x = np.array([number], np.complex64 if isinstance(number, complex) else np.float32)
    assert_within_ulps(np.asarray(getattr(lax, name)(x)), function(x.astype(type(number))), 6)


def test_jax_gets_tenons_formulas_of_two_operands():
    x = np.float32([-12.5, -40.25, -1000.5])
    expected = (np.pi / np.sin(np.pi * np.float64(x))) ** 2 - special.polygamma(1, 1 - np.float64(x))
    assert_within_ulps(np.asarray(jax.vmap(jax.grad(lax.digamma))(x)), expected, 8)
    assert_within_ulps(np.asarray(lax.zeta(np.float32(2), x)), expected, 8)


@pytest.mark.parametrize("shape", ["3", "n"])
def test_special_functions_can_be_exported_for_other_platforms_too(shape):
    x = np.float32([0.5, 1, 2])
    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), x.dtype)
    exported = jax.export.export(jax.jit(lambda x: lax.erfc(lax.erfc(x))), platforms=["tenon", "cpu"])(argument)
    for platform in exported.platforms:
        found = exported.call(jax.device_put(x, jax.devices(platform)[0]))
        assert_allclose(found, special.erfc(special.erfc(x)), rtol=1e-6)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
def test_neighbours_and_infinities(tmp_path, dtype):
    info = ml_dtypes.finfo(dtype)
    positive = np.array([0, info.smallest_subnormal, 1, info.max, np.inf, np.nan], dtype)
    x, y = np.meshgrid(*[np.concatenate([positive, -positive])] * 2)
    with np.errstate(all="ignore"):
        assert_array_equal(np.float64(*apply(tmp_path, "chlo.next_after", [x, y], [x])), np.float64(np.nextafter(x, y)))
    for name, function in {"is_inf": np.isinf, "is_pos_inf": np.isposinf, "is_neg_inf": np.isneginf}.items():
        assert_array_equal(*apply(tmp_path, f"chlo.{name}", [x], [np.isinf(x)]), function(np.float64(x)))


def test_broadcasting_ops_and_constants(tmp_path):
    x, row, column = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([3, 2, 1]), np.float32([10, 20])
    assert_array_equal(*apply(tmp_path, "chlo.broadcast_subtract", [column[:, None], row], [x]), column[:, None] - row)
    dims = "broadcast_dimensions = array<i64: 0>"
    assert_array_equal(*apply(tmp_path, "chlo.broadcast_add", [x, column], [x], dims), x + column[:, None])
    less = "comparison_direction = #chlo<comparison_direction LT>"
    assert_array_equal(*apply(tmp_path, "chlo.broadcast_compare", [x, row], [x < row], less), x < row)
    assert_array_equal(*apply(tmp_path, "chlo.broadcast_next_after", [x, row], [x]), np.nextafter(x, row))
    assert_array_equal(*apply(tmp_path, "chlo.constant_like", [x], [x], "value = 2.5 : f32"), 2.5)
    assert_array_equal(*apply(tmp_path, "chlo.constant_like", [x], [x], "value = 0xFF800000 : f32"), -np.inf)
    assert_array_equal(*apply(tmp_path, "chlo.constant_like", [x], [np.int32(x)], "value = -7 : i32"), -7)


def test_batch_normalisation(tmp_path):
    rng = np.random.default_rng(0)
    (x, gradient), (scale, offset) = rng.standard_normal((2, 4, 3, 5), "f"), rng.standard_normal((2, 3), "f")
    mean, variance, attributes = x.mean((0, 2)), x.var((0, 2)), "epsilon = 0.25 : f32, feature_index = 1 : i64"

    def normalise(x, scale, offset):
        return jax.nn.standardize(x, (0, 2), epsilon=0.25) * scale[:, None] + offset[:, None]

    with jax.default_device(jax.devices("xla_cpu")[0]):
        y, pull_back = jax.vjp(normalise, x, scale, offset)
        gradients = pull_back(gradient)
    for name, inputs, expected in [
        ("inference", [x, scale, offset, mean, variance], [y]),
        ("training", [x, scale, offset], [y, mean, variance]),
        ("grad", [x, scale, mean, variance, gradient], gradients),
    ]:
        found = apply(tmp_path, f"stablehlo.batch_norm_{name}", inputs, expected, attributes)
        for pair in zip(found, expected, strict=True):
            assert_allclose(*pair, rtol=1e-5, atol=1e-6)


def program_with(check):
    """%y is two floats above %x in its first element."""
    return f"""func.func @main() {{
      %x = stablehlo.constant dense<[1.0, 0x7FC00000, 0.0]> : tensor<3xf32>
      %y = stablehlo.constant dense<[0x3F800002, 0x7FC00000, -0.0]> : tensor<3xf32>
      {check.replace("T", "tensor<3xf32>")}
      return
    }}"""


@pytest.mark.parametrize(
    ("check", "failures"),
    [
        ("check.expect_eq %x, %x : T", 0),
        ("check.expect_eq %x, %y : T", 1),
        ("check.expect_eq_const %x, dense<[1.0, 0x7FC00000, 0.0]> : T", 0),
        ("check.expect_eq_const %x, dense<2.0> : T", 3),
        ("check.expect_almost_eq %x, %y : T", 0),
        ("check.expect_almost_eq %x, %y, tolerance = 0.5 : T", 0),
        ("check.expect_almost_eq %x, %y, tolerance = 1.0e-7 : T", 1),
        ("check.expect_almost_eq %x, %y, tolerance = 0 : T", 1),
        ("check.expect_almost_eq_const %x, dense<[1.01, 0x7FC00000, 0.0]> : T", 1),
        ("check.expect_almost_eq_const %x, dense<[1.01, 0x7FC00000, 0.0]> : T {tolerance = 0.1 : f64}", 0),
        ("check.expect_almost_eq_const %x, dense<[1.01, 0.0, 0.0]> : T, tolerance = 0.1", 1),
        ("check.expect_close %x, %y, max_ulp_difference = 2 : T, T", 0),
        ("check.expect_close %x, %y, max_ulp_difference = 1 : T, T", 1),
        ("check.expect_close %x, %y, max_ulp_difference = 2, min_ulp_difference = 1 : T, T", 2),
        ("stablehlo.custom_call @check.expect_close(%x, %y) : (T, T) -> ()", 0),
        ("stablehlo.custom_call @check.expect_eq(%x, %y) : (T, T) -> ()", 1),
    ],
)
def test_checks(tmp_path, check, failures):
    done = run_text(tmp_path, program_with(check))
    assert done.returncode == (failures > 0), done.stderr
    assert "program.mlir:4:7: check.expect_" in done.stdout
    assert (f"fails at {failures} element" if failures else "holds") in done.stdout


def test_checks_are_refused_through_pjrt():
    def checked(x):
        jax.ffi.ffi_call("check.expect_eq", (), has_side_effect=True)(x, x)

    with pytest.raises(jax.errors.JaxRuntimeError, match="only `tenon run`"):
        jax.jit(checked)(np.float32([1]))
