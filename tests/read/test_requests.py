"""What a program asks for is honoured or refused: a dot's precision and algorithm, a result's accuracy, a layout."""

import ctypes
import functools
import re
import subprocess

import backends
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.experimental.layout import Format, Layout, with_layout_constraint
from jax.extend.backend import get_compile_options
from jaxlib import xla_client
from numpy.testing import assert_array_equal
from project import COMMAND

Preset = lax.DotAlgorithmPreset
BF16 = ml_dtypes.bfloat16


def refused(message):
    return pytest.raises(jax.errors.JaxRuntimeError, match=f"UNIMPLEMENTED.*{message}")


def tenon(folder, text, *arguments):
    (folder / "program.mlir").write_text(text)
    command = [COMMAND, *arguments, folder / "program.mlir"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def rounded(x, mantissa_bits):
    last_place = np.frexp(x)[1] - 1 - mantissa_bits
    return np.ldexp(np.rint(np.ldexp(np.float64(x), -last_place)), last_place)


# Dots


def parts_of(x, mantissa_bits, count):
    parts = []
    for _ in range(count):
        parts.append(rounded(x - sum(parts), mantissa_bits))
    return parts


# The mantissa of a part, the parts of an operand, and the greatest sum of two parts' numbers that are multiplied.
ALGORITHMS = {
    Preset.BF16_BF16_F32: (7, 1, 0),
    Preset.BF16_BF16_F32_X3: (7, 2, 1),
    Preset.BF16_BF16_F32_X6: (7, 3, 2),
    Preset.BF16_BF16_F32_X9: (7, 3, 4),
    Preset.F16_F16_F32: (10, 1, 0),
    Preset.TF32_TF32_F32: (10, 1, 0),
    Preset.TF32_TF32_F32_X3: (10, 2, 1),
    Preset.F32_F32_F32: (23, 1, 0),
}


@pytest.mark.parametrize("rows", [1, pytest.param(64, marks=pytest.mark.full("opencl"))])
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=str)
def test_an_algorithm_multiplies_the_parts_that_it_names(device, algorithm, rows):
    """Odd mantissas make no ties, which tensor cores round their own way."""
    mantissa_bits, count, order = ALGORITHMS[algorithm]
    a, b = ((backends.normal(*shape).view(np.uint32) | 1).view(np.float32) for shape in [(rows, 16), (16, 64)])
    left, right = (parts_of(x, mantissa_bits, count) for x in (a, b))
    expected = sum(x @ y for i, x in enumerate(left) for j, y in enumerate(right) if i + j <= order)
    (found,) = backends.run(device, functools.partial(jnp.dot, precision=algorithm), a, b)
    assert (np.abs(found - expected) / (np.abs(a) @ np.abs(b))).max() < 2**-21


@pytest.mark.parametrize(
    "algorithm", [Preset.BF16_BF16_F32_X3, Preset.BF16_BF16_F32_X9, Preset.TF32_TF32_F32_X3], ids=str
)
def test_parts_keep_infinities_and_the_greatest_numbers(algorithm):
    greatest = np.finfo(np.float32).max
    a, b = np.float32([[np.inf, 1], [-np.inf, 1], [np.nan, 1], [greatest, 0]]), np.float32([0.3, 1])
    np.testing.assert_allclose(jnp.dot(a, b, precision=algorithm), np.float64(a) @ b, rtol=2**-14)


def dot_with(algorithm, dtype="f32"):
    return f"""func.func @main(%x: tensor<3x{dtype}>, %y: tensor<3x{dtype}>) -> tensor<{dtype}> {{
      %z = stablehlo.dot_general %x, %y, contracting_dims = [0] x [0], algorithm = <{algorithm}>
          : (tensor<3x{dtype}>, tensor<3x{dtype}>) -> tensor<{dtype}>
      return %z : tensor<{dtype}>
    }}"""


def spelt(operands, accumulation, components=1, products=1):
    return (
        f"lhs_precision_type = {operands}, rhs_precision_type = {operands}, accumulation_type = {accumulation}, "
        f"lhs_component_count = {components}, rhs_component_count = {components}, "
        f"num_primitive_operations = {products}, allow_imprecise_accumulation = false"
    )


@pytest.mark.parametrize(
    ("operands", "accumulation", "x", "expected"),
    [
        ("f64", "f64", [2**30, 1, -(2**30)], 1),
        ("f16", "f16", [2048, 1 + 2**-12, 0], 2048),
        ("bf16", "bf16", [256, 1, 0], 256),
        ("f8E4M3FN", "f32", [17, 2**-4, 0], 16 + 2**-4),
    ],
)
def test_an_algorithms_types_need_not_be_the_tensors(operands, accumulation, x, expected):
    text = dot_with(spelt(operands, accumulation))
    assert backends.run_text(backends.open_device("cpu"), text, [np.float32(x), np.ones(3, np.float32)]) == [expected]


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (spelt("f16", "f32", products=3), "3 products"),
        (spelt("bf16", "f32", products=5), "5 products"),
        (spelt("bf16", "f32", components=2, products=6), "2 and 2 components"),
        (spelt("i8", "f32"), "lhs_precision_type is not supported"),
        (spelt("f16", "f8E5M2"), "accumulation_type is not supported"),
    ],
)
def test_other_algorithms_are_refused(algorithm, message, tmp_path):
    done = tenon(tmp_path, dot_with(algorithm), "run")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def attend(q, k, v):
    return jax.nn.softmax(q @ k.mT) @ v


def convolve(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@pytest.mark.full
@pytest.mark.parametrize(
    ("function", "shapes", "precisions"),
    [
        (jnp.dot, [(256, 256)] * 2, ["high", "tensorfloat32", "TF32_TF32_F32", "BF16_BF16_F32_X3"]),
        (attend, [(2, 128, 32)] * 3, ["high", "TF32_TF32_F32"]),
        (convolve, [(2, 16, 16, 32), (3, 3, 32, 32)], ["high"]),
    ],
)
def test_only_the_highest_precision_leaves_the_tensor_cores(function, shapes, precisions, tmp_path):
    def uses_tensor_cores(precision):
        with jax.default_matmul_precision(precision):
            text = backends.lower(function, *(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
        done = tenon(tmp_path, text, "compile", "--target", "sm_80", "-o", tmp_path, "--json")
        if "the kernel compiler" in done.stderr:
            pytest.skip(done.stderr)
        assert done.returncode == 0, done.stderr
        return bool(re.search(r'"matrix_instructions": *[1-9]', done.stdout))

    assert [precision for precision in [*precisions, "highest"] if not uses_tensor_cores(precision)] == ["highest"]


# Result accuracy

FUNCTIONS = {"exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "tanh": np.tanh, "sin": np.sin}
FUNCTIONS |= {"cos": np.cos, "tan": np.tan, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5, "cbrt": np.cbrt}


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(BF16, marks=pytest.mark.full("opencl"))])
@pytest.mark.parametrize(
    "accuracy", [lax.AccuracyMode.HIGHEST, pytest.param(lax.Tolerance(ulps=1), marks=pytest.mark.full("opencl"))]
)
def test_the_highest_accuracy_rounds_once(device, accuracy, dtype):
    x = np.geomspace(1e-3, 20, 5000).astype(dtype)
    results = backends.run(device, lambda x: [getattr(lax, name)(x, accuracy=accuracy) for name in FUNCTIONS], x)
    for found, (name, function) in zip(results, FUNCTIONS.items(), strict=True):
        exact = function(np.float64(x))
        ulps = np.abs(np.float64(found) - exact) / np.ldexp(float(ml_dtypes.finfo(dtype).eps), np.frexp(exact)[1] - 1)
        assert ulps.max() <= 0.501, name


@pytest.mark.parametrize(
    ("function", "accuracy", "is_widened"),
    [
        (lax.exp, lax.AccuracyMode.DEFAULT, False),
        (lax.exp, lax.Tolerance(ulps=3), False),
        (lax.exp, lax.Tolerance(rtol=1e-6), False),
        (lax.exp, lax.Tolerance(rtol=2e-7), True),
        (lax.tanh, lax.Tolerance(atol=1e-6), False),
        (lax.tanh, lax.Tolerance(atol=2e-7), True),
    ],
)
def test_only_a_tight_tolerance_costs_a_wider_type(function, accuracy, is_widened, tmp_path):
    device = backends.open_device("cpu", dump=str(tmp_path))
    backends.run(device, functools.partial(function, accuracy=accuracy), backends.normal(4))
    (graph,) = tmp_path.glob("*.read.txt")
    assert ("f64" in graph.read_text()) == is_widened


@pytest.mark.parametrize(
    ("accuracy", "dtype"),
    [
        (lax.Tolerance(rtol=1e-9), np.float32),
        (lax.Tolerance(atol=1.0), np.float32),
        (lax.Tolerance(ulps=1), np.float64),
    ],
)
def test_a_tolerance_that_cannot_be_promised_is_refused(accuracy, dtype, tmp_path):
    text = backends.lower(functools.partial(lax.exp, accuracy=accuracy), np.ones(4, dtype))
    with refused("exponential: the result_accuracy allows"):
        backends.compile_text(backends.open_device("cpu"), text)
    assert "the result_accuracy allows" in tenon(tmp_path, text, "run").stderr


# Layouts

X = backends.normal(3, 1, 4)


def format_of(layout, device):
    return Format(layout, jax.sharding.SingleDeviceSharding(device))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_parameters_and_results_lie_as_asked(device, dtype):
    x = backends.normal(3, 3, 4).astype(dtype)
    given, wanted = (format_of(Layout(order), device) for order in [(2, 0, 1), (1, 2, 0)])
    on_device = jax.device_put(x, given)
    compiled = jax.jit(jnp.negative, out_shardings=wanted).lower(on_device).compile()
    found = compiled(on_device)
    assert compiled.input_formats[0][0].layout.major_to_minor == (2, 0, 1)
    assert found.format.layout.major_to_minor == (1, 2, 0)
    assert_array_equal(found, -x)
    assert_array_equal(jax.device_put(found, found.sharding.with_memory_kind("pinned_host")), -x)
    if device.backend == "cpu":
        assert ctypes.string_at(found.unsafe_buffer_pointer(), x.nbytes) == (-x).transpose(1, 2, 0).tobytes()
        assert_array_equal(np.from_dlpack(found), -x)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"argument 0 does not have the layout \{1,0,2\}"):
        compiled.runtime_executable().execute([jax.device_put(x, format_of(Layout((2, 1, 0)), device))])


def test_an_open_layout_saves_a_transpose():
    x = jax.device_put(backends.normal(3, 4, 5), backends.open_device("cpu"))
    turn = jax.jit(lambda x: (x + 1).transpose(1, 2, 0), out_shardings=Format(Layout.AUTO))
    assert turn(x).format.layout.major_to_minor == (2, 0, 1)
    assert_array_equal(turn(x), np.transpose(np.asarray(x) + 1, (1, 2, 0)))


def test_tiles_are_refused_and_so_are_orders_outside_pjrt(tmp_path):
    def lower(layout):
        return jax.jit(jnp.negative, out_shardings=format_of(layout, jax.devices()[0])).lower(jax.typeof(X))

    with refused("result 0.*no tiles"):
        lower(Layout((0, 1, 2), ((8, 128),))).compile()
    for order, is_row_major in [((1, 0, 2), True), ((2, 1, 0), False)]:
        (tmp_path / "p.mlir").write_text(lower(Layout(order)).as_text())
        done = subprocess.run(
            [COMMAND, "plan", "--target", "sm_86", tmp_path / "p.mlir"], capture_output=True, text=True, check=False
        )
        assert (done.returncode == 0) == is_row_major != ("row-major" in done.stderr)


@pytest.mark.parametrize("is_argument", [True, False])
def test_layouts_in_the_compile_options_are_row_major(is_argument):
    device = backends.open_device("cpu")

    def compile_with(minor_to_major):
        options = get_compile_options(1, 1)
        shape = xla_client.Shape.array_shape(X.dtype, X.shape, minor_to_major)
        if is_argument:
            options.argument_layouts = [shape]
        else:
            options.executable_build_options.result_layout = xla_client.Shape.tuple_shape([shape])
        text = backends.lower(jnp.negative, X)
        return device.client.compile_and_load(text, xla_client.DeviceList((device,)), options)

    assert_array_equal(backends.execute(device, compile_with((2, 1, 0)), [X]), [-X])
    with refused(r"the layout \[0, 1, 2\].*row-major"):
        compile_with((0, 1, 2))


def test_a_constrained_value_is_stored_in_its_layout(tmp_path):
    x, device = backends.normal(3, 4, 5), backends.open_device("cpu", dump=str(tmp_path))
    (found,) = backends.run(device, lambda x: with_layout_constraint(x * 2, Layout((2, 0, 1))) + 1, x)
    assert_array_equal(found, x * 2 + 1)
    (graph,) = tmp_path.glob("*.arranged.txt")
    assert re.search(r"tenon\.copy.*5x3x4", graph.read_text())
