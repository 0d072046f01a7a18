"""Matmuls whose operands are computed as they are loaded. All numbers are small and whole, so every sum is exact."""

import backends
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal


def whole(rng, *shape, dtype, low=-3, high=4):
    return rng.integers(low, high, shape).astype(dtype)


# Each form gives a function that computes a [lines, length] matrix, and its arguments.


def scaled_by_channel(rng, lines, length, dtype):
    return lambda w, s: w.astype(dtype) * s, (whole(rng, lines, length, dtype=np.int8), whole(rng, length, dtype=dtype))


def scaled_f8(rng, lines, length, dtype):
    values = whole(rng, lines, length, dtype=jnp.float8_e4m3fn)
    return lambda w, s: w.astype(dtype) * s, (values, whole(rng, lines, 1, dtype=dtype))


def scaled_by_group(rng, lines, length, dtype):
    def widen(w, s):
        return w.astype(dtype) * jnp.repeat(s, 32, 1)[:, :length]

    return widen, (whole(rng, lines, length, dtype=jnp.int4), whole(rng, lines, -(-length // 32), dtype=dtype))


def nibbles_of_two_lines(rng, lines, length, dtype):
    def widen(w):
        return jnp.stack([w & 15, w >> 4], 1).reshape(-1, length)[:lines].astype(dtype) - 8

    return widen, (whole(rng, -(-lines // 2), length, dtype=np.uint8, low=0, high=256),)


def nibbles_of_a_word(rng, lines, length, dtype):
    def widen(w):
        nibbles = w[..., None] >> jnp.arange(0, 32, 4, dtype=np.uint32) & 15
        return nibbles.reshape(lines, -1)[:, :length].astype(dtype)

    return widen, (whole(rng, lines, -(-length // 8), dtype=np.uint32, low=0, high=1 << 32),)


def nibbles_down_a_word(rng, lines, length, dtype):
    def widen(w):
        nibbles = w[:, None] >> np.arange(0, 32, 4, dtype=np.int32)[:, None] & 15
        return (nibbles.reshape(-1, length)[:lines] - 8).astype(dtype)

    return widen, (whole(rng, -(-lines // 8), length, dtype=np.int32, low=0, high=1 << 32),)


def looked_up_rows(rng, lines, length, dtype):
    rows = whole(rng, lines, dtype=np.int32, low=0, high=50)
    return lambda table, rows: table[rows], (whole(rng, 50, length, dtype=dtype), rows)


def one_hot(rng, lines, length, dtype):
    places = whole(rng, lines, 1, dtype=np.int32, low=0, high=length)
    return lambda places: (places == jnp.arange(length, dtype=np.int32)).astype(dtype), (places,)


FORMS = [
    scaled_by_channel,
    scaled_f8,
    scaled_by_group,
    nibbles_of_two_lines,
    nibbles_of_a_word,
    nibbles_down_a_word,
    looked_up_rows,
    one_hot,
]


def check(device, form, rng, rows, sides, dtype, is_k_major, is_left):
    widen, stored = form(rng, *sides, dtype)
    x = whole(rng, rows, sides[is_k_major], dtype=dtype)

    def multiply(x, *stored):
        pair = [(x, 1), (widen(*stored), int(is_k_major))][:: -1 if is_left else 1]
        numbers = ((pair[0][1],), (pair[1][1],)), ((), ())
        return lax.dot_general(pair[0][0], pair[1][0], numbers, preferred_element_type=np.float32)

    wide = backends.run(backends.xla_device(), widen, *stored)[0].astype(np.float64)
    expected = x.astype(np.float64) @ (wide.T if is_k_major else wide)
    executable = backends.compile_text(device, backends.lower(multiply, x, *stored))
    assert_array_equal(backends.execute(device, executable, (x, *stored))[0], expected.T if is_left else expected)
    return executable.get_compiled_memory_stats().temp_size_in_bytes


@pytest.mark.full("opencl")
@pytest.mark.parametrize("seed", range(4 * len(FORMS)))
def test_random_forms_agree_with_f64(card, seed):
    rng = np.random.default_rng(seed)
    grain = rng.choice([1, 8, 64])
    sides = [int(side) // grain * grain for side in rng.permutation([rng.integers(320, 700), rng.integers(900, 3000)])]
    rows, dtype = int(rng.choice([2, 9, 16, 31, 64, 200])), [jnp.bfloat16, np.float16, np.float32][seed % 3]
    check(card, FORMS[seed % len(FORMS)], rng, rows, sides, dtype, *(bool(x) for x in rng.integers(2, size=2)))


UNPACKINGS = [
    lambda w: w,
    lambda w: w & 15,
    lambda w: w >> 4,
    lambda w: (w >> 2 & 3) - 2,
    lambda w: (w & 15 ^ 8) - 8,
    lambda w: (w & 127) - 100,
    lambda w: (w >> 1) + 64,
    lambda w: w ^ 85,
    lambda w: w - 100,
    lambda w: w << 4 >> 4,
    lambda w: lax.shift_right_logical(w, w.dtype.type(3)),
    lambda w: w.astype(np.uint8 if w.dtype == np.int8 else np.int8),
    lambda w: (w >> 4).astype(np.int8) - 8,
    lambda w: w.astype(np.int32) - 128,
    lambda w: w.astype(np.int16) - 37 >> 1,
    lambda w: w.astype(np.uint16) & 200,
    lambda w: w.astype(jnp.int4),
    lambda w: w.astype(np.uint32) * 0x1234567 >> 20 & 15,
    lambda w: (w.astype(np.int32) * 0x1234567 >> 13 & 255) - (w.astype(np.int32) & 7),
    lambda w: w >> np.resize(np.arange(4, dtype=w.dtype), 512) & 15,
    lambda w: lax.bitcast_convert_type(w & 0x37 | w >> 7 << 7, jnp.float8_e4m3fn),
    lambda w: lax.bitcast_convert_type(w & 0x3B | 0x30, jnp.float8_e5m2),
]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
@pytest.mark.parametrize("stored", [np.int8, np.uint8])
@pytest.mark.parametrize("unpack", UNPACKINGS)
def test_every_byte_is_unpacked_exactly(device, backend, unpack, stored, dtype):
    if backend != "cuda":
        pytest.skip("it does not unpack in pairs")

    def form(rng, lines, length, dtype):
        return lambda w: unpack(w).astype(dtype), (whole(rng, lines, length, dtype=stored, low=0, high=256),)

    check(device, form, np.random.default_rng(0), 8, (512, 512), dtype, False, False)


@pytest.mark.parametrize("form", [scaled_by_channel, nibbles_of_two_lines, looked_up_rows])
def test_a_gpu_does_not_store_the_wide_operand(device, backend, form):
    if backend == "cpu":
        pytest.skip("its matmuls have no load hooks")
    temporary_bytes = check(device, form, np.random.default_rng(0), 12, (515, 1030), jnp.bfloat16, False, False)
    assert temporary_bytes < 515 * 1030 // 2


@pytest.mark.full("opencl")
def test_quantised_experts(card):
    rng = np.random.default_rng(0)
    x, w = whole(rng, 90, 200, dtype=jnp.bfloat16), whole(rng, 5, 200, 328, dtype=np.int8)
    scales, sizes = whole(rng, 5, 1, 328, dtype=jnp.bfloat16), np.array([17, 0, 40, 3, 30], np.int32)

    def experts(x, w, scales, sizes):
        return lax.ragged_dot(x, w.astype(x.dtype) * scales, sizes, preferred_element_type=np.float32)

    wide = np.repeat(w * scales.astype(np.float64), sizes, 0)
    assert_array_equal(
        backends.run(card, experts, x, w, scales, sizes)[0], np.einsum("ik,ikj->ij", x.astype(float), wide)
    )
