"""Products and convolutions, in each type and layout that has a path of its own.

Operands are small whole numbers, so that every sum is exact in any order and a single misplaced element shows.
"""

from pathlib import Path

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.full("opencl")

LAYOUTS = ["ik,kj->ij", "ik,jk->ij", "ki,kj->ij", "ki,jk->ij"]
E4M3, E5M2 = jnp.float8_e4m3fn, jnp.float8_e5m2


def whole_numbers(shape, dtype, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.integers(-3, 4, shape).astype(dtype)


def product_of(device, layout, a, b, result):
    left, right = layout.partition("->")[0].split(",")
    batch = tuple(range(a.ndim - 2))
    numbers = ((left.index("k"),), (right.index("k"),)), (batch, batch)
    return backends.run(device, lambda a, b: lax.dot_general(a, b, numbers, preferred_element_type=result), a, b)[0]


def check_product(device, layout, sizes, dtypes):
    extents = dict(zip("bijk"[-len(sizes) :], sizes, strict=True))
    operands = layout.partition("->")[0].split(",")
    a, b = (whole_numbers([extents[x] for x in operands[i]], dtypes[i], seed=i) for i in range(2))
    result = np.int32 if np.issubdtype(a.dtype, np.integer) else np.float32
    expected = np.einsum(layout, a.astype(np.float64), b.astype(np.float64), optimize=True)
    assert_array_equal(product_of(device, layout, a, b, result), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.int8, E4M3, jnp.bfloat16, np.float32])
@pytest.mark.parametrize("sizes", [(208, 144, 400), pytest.param((2320, 2064, 528), marks=pytest.mark.full)])
def test_every_layout(card, layout, dtype, sizes):
    check_product(card, layout, sizes, [dtype] * 2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "sizes", [(17, 1001, 333), (900, 130, 77), pytest.param((4501, 4103, 4202), marks=pytest.mark.full)]
)
def test_unaligned_operands(card, layout, sizes):
    check_product(card, layout, sizes, [jnp.bfloat16] * 2)


@pytest.mark.parametrize("layout", LAYOUTS[1:3])
@pytest.mark.parametrize("dtype", [E4M3, jnp.bfloat16, np.float32])
def test_a_prime_depth_is_shared_out(card, layout, dtype):
    check_product(card, layout, (24, 40, 100_003), [dtype] * 2)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nothing_beside_an_unaligned_slice_is_used(card, layout):
    def product(a, b):
        return jnp.einsum(f"b{layout.replace(',', ',b').replace('>', '>b')}", a[:, 3:-2, 5:-1], b[:, 3:-2, 5:-1])

    inner = whole_numbers((2, 75, 75), np.float16)
    framed = np.pad(inner, [(0, 0), (3, 2), (5, 1)], constant_values=np.nan)
    expected = [np.einsum(layout, x, x, dtype=np.float32) for x in inner]
    assert_array_equal(backends.run(card, product, framed, framed)[0], expected)


@pytest.mark.parametrize("dtypes", [(np.uint8, np.uint8), (np.uint8, np.int8), (E5M2, E5M2), (E4M3, E5M2)])
@pytest.mark.parametrize("sizes", [(3, 67, 130, 259), (1, 32, 48, 8192)])
def test_bytes_of_each_kind(card, dtypes, sizes):
    check_product(card, "bik,bkj->bij", sizes, dtypes)


@pytest.mark.parametrize("cpu_compile", ["never", "always"])
@pytest.mark.parametrize("dtypes", [(np.int8, np.int8), (np.uint8, np.int8)])
def test_a_cpu_with_vnni_multiplies_bytes_where_they_lie(dtypes, cpu_compile):
    if "avx512_vnni" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no VNNI")
    device = backends.open_device("cpu", cpu_compile=cpu_compile)
    a, b = whole_numbers((70, 1500), dtypes[0]), whole_numbers((1500, 90), dtypes[1])
    numbers = ((1,), (0,)), ((), ())
    text = backends.lower(lambda a, b: lax.dot_general(a, b, numbers, preferred_element_type=np.int32) >> 2, a, b)
    executable = backends.compile_text(device, text)
    assert_array_equal(backends.execute(device, executable, (a, b))[0], a.astype(int) @ b.astype(int) >> 2)
    assert "1 kernels, 0 bytes of temporaries" in executable.cost_analysis()["plan"]


@pytest.mark.full("cpu")
def test_a_long_sum_of_f8_products_keeps_its_precision(card):
    """With positive terms, sums that were left in Hopper's matrix units would be off by over a hundredth."""
    a = np.random.default_rng(0).uniform(0, 2, (1024, 8192)).astype(E4M3)
    expected = a[:8].astype(np.float64) @ a.astype(np.float64).T
    np.testing.assert_allclose(product_of(card, "ik,jk->ij", a, a, np.float32)[:8], expected, rtol=1e-3)


def convolution(layout, stride, padding="SAME", dilation=1, **options):
    return lambda x, w: lax.conv_general_dilated(
        x, w, (stride,) * 2, padding, None, (dilation,) * 2, (layout, "HWIO", layout), **options
    )


def images(layout, batch, side, channels, dtype):
    return whole_numbers([{"N": batch, "H": side, "W": side + 2, "C": channels}[x] for x in layout], dtype)


@pytest.mark.parametrize("dtype", [pytest.param(jnp.bfloat16, marks=pytest.mark.full("cpu")), np.float32])
@pytest.mark.parametrize(
    ("layout", "batch", "side", "channels", "window", "options"),
    [
        ("NHWC", 8, 16, 64, 3, (1,)),
        ("NCHW", 32, 30, 64, 3, (2,)),
        ("NHWC", 3, 13, 128, 3, (2, "VALID")),
        ("NCHW", 4, 23, 3, 7, (3, [(4, -1), (0, 5)])),
        ("NHWC", 5, 12, 24, 1, (2,)),
        ("NHWC", 2, 16, 16, 4, (4,)),
        ("NHWC", 6, 30, 3, 8, (8,)),
        ("NHWC", 2, 15, 64, 3, (2, "SAME", 2)),
    ],
)
def test_both_gradients_of_a_convolution(card, dtype, layout, batch, side, channels, window, options):
    def gradients(x, w, g):
        return jax.vjp(convolution(layout, *options), x, w)[1](g)

    x, w = images(layout, batch, side, channels, dtype), whole_numbers((window, window, channels, 40), dtype)
    arguments = x, w, whole_numbers(jax.eval_shape(convolution(layout, *options), x, w).shape, dtype)
    expected = backends.run(backends.xla_device(), gradients, *(a.astype(np.float32) for a in arguments))
    for a, b in zip(backends.run(card, gradients, *arguments), expected, strict=True):
        assert_array_equal(a.astype(np.float32), b.astype(dtype).astype(np.float32))


@pytest.mark.full("opencl")
@pytest.mark.parametrize(
    ("strides", "dilations"), [((1, 1, 1), (1, 1, 1)), ((2, 1, 3), (1, 1, 1)), ((2, 2, 1), (2, 1, 2))]
)
def test_a_convolution_of_volumes_and_its_gradients(device, strides, dilations):
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, strides, [(2, -1), (0, 1), (1, 1)], None, dilations)

    def with_gradients(x, w):
        y, pull_back = jax.vjp(convolve, x, w)
        return y, *pull_back(y % 3)

    arguments = whole_numbers((2, 5, 9, 8, 11), np.float32), whole_numbers((24, 5, 3, 2, 4), np.float32)
    found, expected = (backends.run(place, with_gradients, *arguments) for place in (device, backends.xla_device()))
    for a, b in zip(found, expected, strict=True):
        assert_array_equal(a, b)


@pytest.mark.parametrize(
    ("dtype", "layout", "outputs", "options"),
    [
        (np.float32, "NHWC", 1, (1,)),
        pytest.param(jnp.bfloat16, "NCHW", 3, (1, [(20, -1), (0, 5)], 2), marks=pytest.mark.full("opencl")),
    ],
)
def test_a_convolution_with_few_outputs(device, dtype, layout, outputs, options):
    x, w = images(layout, 3, 17, 40, dtype), whole_numbers((3, 2, 40, outputs), dtype)
    (found,) = backends.run(device, convolution(layout, *options), x, w)
    (expected,) = backends.run(
        backends.xla_device(), convolution(layout, *options), *(a.astype(np.float32) for a in (x, w))
    )
    assert_array_equal(found.astype(np.float32), expected.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(("window", "stride", "gradient"), [(3, 1, 1), (3, 2, 1), (1, 2, 1), (1, 2, 0)])
def test_a_cpu_copies_no_operand_of_a_gradient(window, stride, gradient):
    x, w = images("NHWC", 2, 6, 64, np.float32), whole_numbers((window, window, 64, 128), np.float32)
    g = whole_numbers(jax.eval_shape(convolution("NHWC", stride), x, w).shape, np.float32)
    text = backends.lower(lambda x, w, g: jax.vjp(convolution("NHWC", stride), x, w)[1](g)[gradient], x, w, g)
    device = backends.open_device("cpu")
    executable = backends.compile_text(device, text)
    assert_array_equal(
        backends.execute(device, executable, (x, w, g)), backends.run_text(backends.xla_device(), text, (x, w, g))
    )
    assert executable.get_compiled_memory_stats().temp_size_in_bytes < x.nbytes / 2


@pytest.mark.parametrize(("dtype", "result"), [(np.int8, np.int32), (E4M3, np.float32)])
@pytest.mark.parametrize("channels", [5, 80])
def test_a_convolution_of_bytes(card, dtype, result, channels):
    x, w = images("NHWC", 3, 14, channels, dtype), whole_numbers((3, 3, channels, 48), dtype)
    (expected,) = backends.run(backends.xla_device(), convolution("NHWC", 1), x.astype(result), w.astype(result))
    assert_array_equal(backends.run(card, convolution("NHWC", 1, preferred_element_type=result), x, w)[0], expected)
