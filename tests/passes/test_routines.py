"""Scans, sorts, top-k and FFTs against NumPy, at sizes that reach each hand-written kernel and the edges of its tiles."""

import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal


@pytest.fixture(autouse=True)
def _wide_types_on_tenon():
    assert jax.default_backend() == "tenon"
    with jax.enable_x64():
        yield


def run(function, *arrays):
    return jax.tree.map(np.asarray, jax.jit(function)(*arrays))


def normal(shape, dtype):
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.issubdtype(dtype, np.complexfloating) else parts[0]).astype(dtype)


def awkward(shape, dtype, seed=0):
    """Random bits, a third of them replaced by a few values that tie or that lie at the ends of the order."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    x = random.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)
    if jnp.issubdtype(dtype, np.floating):
        special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.0], dtype)
    else:
        special = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.where(random.random(shape) < 1 / 3, random.choice(special, shape), x)


def bits(x):
    return x.view(f"u{x.itemsize}")


def sortable(x):
    """A type in which NumPy knows that NaN sorts last."""
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64) if jnp.issubdtype(x.dtype, np.floating) else x


def total_order_ranks(x):
    if jnp.issubdtype(x.dtype, np.unsignedinteger):
        return x
    sign = bits(x).dtype.type(1 << (8 * x.itemsize - 1))
    return (
        np.where(bits(x) >= sign, ~bits(x), bits(x) | sign) if jnp.issubdtype(x.dtype, np.floating) else bits(x) ^ sign
    )


def accumulate(ufunc, x, axis, reverse):
    return (
        np.flip(ufunc.accumulate(np.flip(x, axis), axis, x.dtype), axis)
        if reverse
        else ufunc.accumulate(x, axis, x.dtype)
    )


SCAN_SHAPES = [
    ((301, 3), 1),
    ((301, 7), 1),
    ((70, 129), 1),
    ((3, 9001), 1),
    ((600_001,), 0),
    ((3, 37, 515), 1),
    ((100_003, 3), 0),
]


@pytest.mark.parametrize(("shape", "axis"), SCAN_SHAPES)
@pytest.mark.parametrize("reverse", [False, True])
def test_integer_sums_wrap(shape, axis, reverse):
    x = awkward(shape, np.int32)
    found = run(lambda x: lax.cumsum(x, axis, reverse), x)
    assert_array_equal(found, accumulate(np.add, x, axis, reverse))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, jnp.bfloat16])
def test_float_sums_do_not_stall(dtype):
    x = np.abs(normal((2, 40_001), dtype))
    found = run(lambda x: lax.cumsum(x, 1), x)
    roundings = 1 if x.itemsize == 2 else 16
    expected = np.cumsum(x.astype(np.longdouble if dtype == np.float64 else np.float64), 1)
    assert np.abs(found.astype(np.float64) / expected - 1).max() <= roundings * float(jnp.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("scan", "ufunc", "dtype"),
    [
        (lax.cummax, np.maximum, np.int8),
        (lax.cummax, np.maximum, np.uint32),
        (lax.cummin, np.minimum, np.int64),
        (lax.cumprod, np.multiply, np.int64),
        (lax.cumsum, np.add, np.uint16),
    ],
)
def test_integer_scans(scan, ufunc, dtype):
    x = awkward((5, 4099), dtype) | 1
    assert_array_equal(run(lambda x: scan(x, 1), x), accumulate(ufunc, x, 1, False))


@pytest.mark.parametrize(("scan", "ufunc"), [(lax.cummax, np.maximum), (lax.cummin, np.minimum)])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_extremes_keep_nan(scan, ufunc, axis):
    x = normal((45, 777), np.float32)
    x[7, 300] = np.nan
    assert_array_equal(run(lambda x: scan(x, axis), x), ufunc.accumulate(x, axis))


def test_running_product():
    x = np.random.default_rng(0).choice(np.float32([-1, 0.5, 2]), (9, 333))
    assert_array_equal(run(lambda x: lax.cumprod(x, 1), x), np.cumprod(x, 1))


@pytest.mark.parametrize(
    "shape", [(700, 2), (300, 13), (9, 64), (5, 100), (3, 2048), (2, 4095), (3, 4097), (2, 70_001)]
)
def test_sort_keeps_ties_in_order(shape):
    x = awkward(shape, np.float32)
    expected = np.take_along_axis(x, np.argsort(sortable(x), stable=True), -1)
    assert_array_equal(bits(run(jnp.sort, x)), bits(expected))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, jnp.bfloat16, np.int32, np.float64])
@pytest.mark.parametrize("shape", [(7, 333), (1, 66_001)])
def test_argsort(dtype, shape):
    x = awkward(shape, dtype)
    assert_array_equal(run(jnp.argsort, x), np.argsort(sortable(x), stable=True))


def test_falling_sort_along_a_middle_axis():
    x = awkward((3, 50, 4), np.int32)
    found = run(lambda x: jnp.argsort(x, 1, descending=True), x)
    assert_array_equal(found, np.argsort(-x.astype(np.int64), 1, stable=True))


@pytest.mark.parametrize("key_count", [1, 3])
def test_sort_by_several_keys_with_payloads(key_count):
    shape = (4, 501)
    arrays = [normal(shape, np.float32) > 0, awkward(shape, np.int8, 1), awkward(shape, np.float32, 2)]
    arrays.append(normal(shape, np.complex64))
    order = np.lexsort([sortable(key) for key in reversed(arrays[:key_count])])
    found = run(lambda *xs: lax.sort(xs, num_keys=key_count), *arrays)
    for result, array in zip(found, arrays, strict=True):
        assert_array_equal(bits(result), bits(np.take_along_axis(array, order, -1)))


def check_top_k(x, k):
    order = np.argsort(~total_order_ranks(x), stable=True)[..., :k]
    values, places = run(lambda x: lax.top_k(x, k), x)
    assert_array_equal(places, order)
    assert_array_equal(bits(values), bits(np.take_along_axis(x, order, -1)))


@pytest.mark.parametrize(("shape", "k"), [((2, 3, 601), 1), ((9, 5003), 50), ((1, 200_001), 7), ((2, 30_011), 2048)])
@pytest.mark.parametrize("make", [normal, awkward, np.ones])
def test_top_k(shape, k, make):
    check_top_k(make(shape, np.float32), k)


@pytest.mark.parametrize("dtype", [np.uint8, jnp.bfloat16, np.int64])
def test_top_k_of_other_types(dtype):
    check_top_k(awkward((3, 20_001), dtype), 33)


def test_top_k_of_rising_rows():
    check_top_k(np.arange(30_000, dtype=np.float32).reshape(3, -1), 100)


@pytest.mark.parametrize(("shape", "k"), [((100, 7), 2), ((2, 3001), 3001)])
def test_top_k_by_sorting(shape, k):
    check_top_k(awkward(shape, np.float32), k)


def check_fft(name, x, **options):
    found = run(lambda x: getattr(jnp.fft, name)(x, **options), x)
    expected = getattr(np.fft, name)(x.astype(np.result_type(x.dtype, np.float64)), **options)
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= 4 * np.finfo(found.dtype).eps * np.linalg.norm(expected)


@pytest.mark.parametrize("length", [2, 7, 13, 16, 18, 60, 126, 176, 210, 225, 512, 1080, 4096])
def test_fft(length):
    check_fft("fft", normal((19, length), np.complex64))


@pytest.mark.parametrize("length", [144, 980, 1001, 1875])
def test_inverse_fft_in_double_precision(length):
    check_fft("ifft", normal((3, length), np.complex128))


@pytest.mark.parametrize("length", [4, 45, 90, 1920])
def test_real_ffts(length):
    check_fft("rfft", normal((37, length), np.float32))
    check_fft("irfft", normal((37, length // 2 + 1), np.complex64), n=length)


def test_ffts_along_strided_axes():
    check_fft("rfft2", normal((2, 270, 20), np.float32))
    check_fft("irfft2", normal((2, 24, 11), np.complex128))
    check_fft("ifftn", normal((6, 35, 9), np.complex64))


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("fft", (2, 1 << 17), np.complex64),
        ("ifft", (3, 60_000), np.complex64),
        ("fft", (1, 3**5 * 5**3 * 7**2), np.complex128),
        pytest.param("ifft", (2, 1 << 21), np.complex64, marks=pytest.mark.full),
    ],
)
def test_long_ffts_take_passes(name, shape, dtype):
    check_fft(name, normal(shape, dtype))


@pytest.mark.parametrize(
    ("name", "length", "dtype"),
    [
        ("fft", 1009, np.complex64),
        ("ifft", 17 * 64, np.complex64),
        ("ifft", 401, np.complex128),
        ("fft", 20_011, np.complex64),
        ("fft", 17 << 12, np.complex64),
    ],
)
def test_lengths_with_large_factors(name, length, dtype):
    check_fft(name, normal((11, length), dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 1 << 18), np.complex64), ((3, 2 * 1009), np.complex64), ((5, 34 * 11), np.complex128)]
)
def test_real_ffts_of_other_lengths(shape, dtype):
    """Along both axes. The bins that are their own mirror images are given imaginary parts, which must not count."""
    check_fft("rfft2", normal(shape, dtype).real)
    check_fft("irfft2", normal((shape[0], shape[1] // 2 + 1), dtype))


def test_a_row_of_nan_spoils_no_other():
    x = normal((4, 90), np.float32)
    x[1] = np.nan
    assert_array_equal(np.isnan(run(jnp.fft.rfft, x)).any(1), [False, True, False, False])


def test_an_fft_overwrites_only_what_is_not_needed_again():
    def program(z):
        rows = jnp.fft.fft(z)
        return rows, jnp.fft.ifft(rows), lax.fori_loop(0, 3, lambda _, z: jnp.fft.ifft2(jnp.fft.fft2(z)), z)

    z = normal((5, 12, 60), np.complex64)
    for found, expected in zip(run(program, z), [np.fft.fft(z), z, z], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert jax.jit(jnp.fft.rfft2).lower(z.real).compile().memory_analysis().temp_size_in_bytes == 0


PLANS = {
    "jnp.cumsum(real, 1)": ["scan"],
    "lax.cummax(real, 0, reverse=True)": ["scan"],
    "jnp.sort(real)": ["sort_rows"],
    "lax.sort((real, other), num_keys=1)": ["sort_rows"],
    "lax.top_k(real, 5)": ["select_first"],
    "jnp.fft.fft2(z)": ["dft", "dft"],
    "jnp.fft.rfft2(real)": ["dft", "dft"],
    "jnp.fft.irfft(jnp.fft.rfft(real))": ["dft", "dft"],
}


def test_common_cases_launch_nothing_but_routines(tmp_path):
    script = "import jax, jax.numpy as jnp, numpy as np; from jax import lax; x = np.ones((16, 600), np.float32)\n"
    script += "".join(f"jax.jit(lambda real, other, z: {call}).lower(x, x, x + 1j).compile()\n" for call in PLANS)
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "TENON_DUMP": str(tmp_path)}, check=True)
    plans = [path.read_text().splitlines()[1:-1] for path in sorted(tmp_path.glob("*.plan.txt"))]
    steps = [[re.sub(r".*# tenon\.(\w+).*", r"\1", line) for line in plan] for plan in plans]
    assert steps == list(PLANS.values())
