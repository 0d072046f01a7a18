"""Small programs of the kinds that users have reported other compilers and kernel libraries to get wrong."""

import time

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.full("opencl")


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def result(device, function, *arguments):
    (only,) = backends.run(device, function, *arguments)
    return only


# Matmuls and convolutions


@pytest.mark.parametrize(("left", "right"), [((100, 100), (100,)), ((10, 10), (10, 10))])
def test_a_matmul_in_f64_is_never_narrowed(device, left, right):
    rng = np.random.default_rng(0)
    a, b = rng.random(left), rng.random(right)
    assert_allclose(result(device, jnp.matmul, a, b), a @ b, rtol=1e-13)


def test_a_matmul_in_f16_of_odd_sizes(device):
    a = np.arange(1, 16, dtype=np.float16).reshape(5, 3).T
    assert_array_equal(result(device, jnp.matmul, a, np.arange(5, 0, -1, dtype=np.float16)), [75, 90, 105])


def test_a_scale_applies_to_the_bias_too(device):
    layer = jax.vmap(lambda a, b, bias: 0.1 * (a @ b + bias), (None, 0, None))
    assert_allclose(result(device, layer, ones(32, 15), ones(100, 15), 100 * ones(32)), 11.5, rtol=1e-6)


def test_a_one_by_one_convolution_of_one_channel(device):
    image, filters = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3), np.float32([0, 1, 2, 3]).reshape(4, 1, 1, 1)
    found = result(device, lambda x, w: lax.conv(x, w, (1, 1), "VALID"), image, filters)
    assert_array_equal(found, image * filters.reshape(1, 4, 1, 1))


@pytest.mark.parametrize(
    ("inputs", "outputs", "stride", "dilation"), [(130, 20, 1, 1), (3, 5, 2, 1), (40, 2, 1, 1), (5, 7, 1, 2)]
)
def test_an_infinite_pixel_reaches_only_its_own_windows(device, inputs, outputs, stride, dilation):
    def convolve(x, w):
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w, (stride,) * 2, [(1, 1)] * 2, (dilation,) * 2, dimension_numbers=layout)

    x = ones(1, 9, 9, inputs)
    x[0, 4, 3, 0] = np.inf
    spread = np.zeros((8 * dilation + 3,) * 2)
    spread[1:-1:dilation, 1:-1:dilation] = x[0].sum(-1)
    sums = np.lib.stride_tricks.sliding_window_view(spread, (3, 3))[::stride, ::stride].sum((2, 3))
    found = result(device, convolve, x, ones(3, 3, inputs, outputs))
    assert_array_equal(found[0], np.repeat(sums[..., None], outputs, -1))


# Sizes


def test_more_columns_than_a_grid_dimension_holds(device):
    assert_array_equal(result(device, jnp.matmul, ones(3, 15), ones(15, 2_097_153)), 15)


def test_more_batches_than_a_grid_dimension_holds(device):
    average = jax.vmap(lambda links, m: links @ m / links.sum(1, keepdims=True))
    assert_array_equal(result(device, average, ones(102_400, 10, 10, dtype=bool), ones(102_400, 10, 20)), 1)


@pytest.mark.full
def test_more_elements_than_32_bits_count():
    """On the default device only, since OpenCL's buffers may be smaller than this."""
    joined = jnp.concatenate([jnp.ones(2**32, np.uint8), jnp.arange(2, 5, dtype=np.uint8)])
    assert_array_equal(np.asarray(joined)[-4:], [1, 2, 3, 4])


def test_empty_arrays(device):
    more, sums = backends.run(device, lambda x: (x + 1, x.sum(-1)), ones(3, 4, 9, 0, dtype=np.uint8))
    assert more.shape == (3, 4, 9, 0)
    assert_array_equal(sums, np.zeros((3, 4, 9)))


def test_a_large_constant_is_not_computed_while_compiling(device):
    def cpu_seconds(n):
        text = backends.lower(lambda: jnp.ones((n, n, n), np.float32).at[1, 1, 1].set(2))
        began = time.process_time()
        executable = backends.compile_text(device, text)
        assert executable.get_compiled_memory_stats().generated_code_size_in_bytes < 1 << 20
        return time.process_time() - began

    assert cpu_seconds(500) < 5 * cpu_seconds(50) + 1


def test_a_sort_by_sixteen_keys(device):
    keys = np.zeros((16, 3), np.float32)
    keys[0] = 2, 0, 1
    assert_array_equal(result(device, jnp.lexsort, keys), [1, 2, 0])


def test_a_scatter_with_every_index_the_same(device):
    def add_up(indices, rows):
        return jnp.zeros((399, 128), np.float32).at[indices].add(rows)

    total = result(device, add_up, np.zeros(40_960, np.int32), ones(40_960, 128))
    assert_array_equal(total[0], 40_960)
    assert_array_equal(total[1:], 0)


@pytest.mark.parametrize("axes", [(0, 1), (0, 2), (1, 3)])
def test_an_fft_along_two_of_four_axes(device, axes):
    x = normal(6, 10, 7, 12)
    assert_allclose(result(device, lambda x: jnp.fft.rfftn(x, axes=axes), x), np.fft.rfftn(x, axes=axes), atol=1e-4)


# Donation


def test_a_row_is_rolled_into_its_own_array(device):
    x = np.arange(200, dtype=np.float32).reshape(2, 100)
    text = backends.lower(lambda x: x.at[0].set(jnp.roll(x[0], 5)), x, donated=0)
    assert_array_equal(backends.run_text(device, text, [x])[0], [np.roll(x[0], 5), x[1]])


def test_donated_arguments_are_returned_after_other_results(device):
    arguments = list(np.float32([1, 2, 3, 0]))
    text = backends.lower(lambda a, b, c, v: (v - v, v - v, v - v, a, b, c), *arguments, donated=(0, 1, 2))
    assert_array_equal(backends.run_text(device, text, arguments), [0, 0, 0, 1, 2, 3])


# Rounding


def test_fusion_keeps_the_rounding_of_each_op(device):
    x, y = np.array([256, 1], jnp.bfloat16)
    assert result(device, lambda x, y: y - ((x + y) - x), x, y) == 1


def test_a_long_sum_does_not_drift(device):
    assert_allclose(result(device, jnp.sum, np.full(10**6, 0.1, np.float32)), 100_000, atol=10)


def test_complex_log1p_of_a_large_number(device):
    assert_allclose(result(device, jnp.log1p, np.complex64(5e19)), 45.358555, rtol=1e-6)
