"""Grouped convolutions, pooling, their gradients, and other reductions whose points share their loads.

Operands are small whole numbers, so that every sum is exact in any order and a single misplaced element shows.
"""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

LONG = pytest.mark.full("opencl")


def whole_numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def check_with_gradients(device, function, *arguments):
    def with_gradients(cotangent, *arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, *pull_back(cotangent)

    dtype = arguments[0].dtype
    arguments = whole_numbers(*jax.eval_shape(function, *arguments).shape, dtype=dtype), *arguments
    with jax.default_device(backends.xla_device()):  # JAX spells a padded pooling's gradient otherwise for XLA
        expected = backends.run(backends.xla_device(), with_gradients, *(a.astype(np.float32) for a in arguments))
    for found, answer in zip(backends.run(device, with_gradients, *arguments), expected, strict=True):
        assert_array_equal(found.astype(np.float32), answer.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "layout", "shape", "window", "inputs", "outputs", "options"),
    [
        (jnp.bfloat16, "NHWC", (8, 28, 24, 48), (7, 7), 1, 1, {}),
        pytest.param(np.float32, "NHWC", (9, 54, 56, 36), (3, 3), 1, 2, {"stride": 2}, marks=LONG),
        pytest.param(jnp.bfloat16, "NCHW", (16, 24, 56, 56), (3, 3), 1, 1, {}, marks=LONG),
        pytest.param(np.float32, "NCHW", (6, 35, 41, 43), (5, 5), 1, 1, {"stride": 2}, marks=LONG),
        pytest.param(jnp.bfloat16, "NHWC", (8, 14, 28, 128), (3, 3), 8, 8, {}, marks=LONG),
        pytest.param(np.float16, "NHWC", (8, 30, 28, 64), (3, 3), 4, 16, {"stride": 2}, marks=LONG),
        pytest.param(np.float32, "NCHW", (5, 30, 33, 32), (2, 3), 3, 5, {"dilation": 2}, marks=LONG),
        pytest.param(np.float32, "NHWC", (3, 20, 17, 64), (3, 3), 32, 24, {"stride": 2}, marks=LONG),
        pytest.param(np.float64, "NHWC", (4, 40, 36, 32), (4, 5), 1, 1, {"padding": [(5, -1), (0, 2)]}, marks=LONG),
        pytest.param(jnp.bfloat16, "NWC", (8, 2048, 96), (4,), 1, 1, {"padding": [(3, 0)]}, marks=LONG),
        pytest.param(np.float32, "NCDHW", (2, 16, 12, 20, 24), (3, 3, 3), 2, 2, {"stride": 2}, marks=LONG),
    ],
)
def test_a_grouped_convolution(device, dtype, layout, shape, window, inputs, outputs, options):
    rank, groups = len(window), shape[layout.index("C")] // inputs
    spatial = "".join(letter for letter in layout if letter not in "NC")

    def convolve(x, w):
        strides, dilations = ((options.get(name, 1),) * rank for name in ("stride", "dilation"))
        numbers = layout, spatial + "IO", layout
        return lax.conv_general_dilated(x, w, strides, options.get("padding", "SAME"), None, dilations, numbers, groups)

    filters = whole_numbers(*window, inputs, groups * outputs, dtype=dtype)
    with jax.enable_x64():
        check_with_gradients(device, convolve, whole_numbers(*shape, dtype=dtype), filters)


def test_an_infinity_stays_in_its_group_and_its_windows(device):
    x, w = whole_numbers(8, 24, 24, 64), whole_numbers(3, 3, 4, 64)
    x[3, 0, 23, 5] = np.inf

    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), 16)

    (found,) = backends.run(device, convolve, x, w)
    reached = np.zeros(found.shape, bool)
    reached[3, :2, 22:, 4:8] = True
    assert_array_equal(~np.isfinite(found), reached)


@pytest.mark.parametrize(
    ("shape", "window", "strides", "padding"),
    [
        ((4, 30, 28, 16), (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        pytest.param((3, 5, 21, 23), (1, 1, 2, 2), (1, 1, 2, 2), "VALID", marks=LONG),
        pytest.param((3, 25, 19), (1, 3, 2), (1, 1, 4), [(0, 0), (2, 1), (1, 0)], marks=LONG),
        pytest.param((2, 17, 18), (1, 5, 4), (1, 1, 1), "SAME", marks=LONG),
    ],
)
def test_max_pooling(device, shape, window, strides, padding):
    check_with_gradients(
        device, lambda x: lax.reduce_window(x, -np.inf, lax.max, window, strides, padding), whole_numbers(*shape)
    )


@pytest.mark.parametrize("sizes", [(384, 512, 24), pytest.param((1001, 77, 1280), marks=LONG)])
def test_distances_between_two_sets(device, sizes):
    a, b = whole_numbers(sizes[0], sizes[2]), whole_numbers(sizes[1], sizes[2])

    def distances(a, b):
        gaps = jnp.abs(a[:, None] - b)
        return gaps.sum(-1), gaps.max(-1)

    for found, answer in zip(
        *(backends.run(place, distances, a, b) for place in (device, backends.xla_device())), strict=True
    ):
        assert_array_equal(found, answer)
