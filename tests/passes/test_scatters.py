"""Scatters whose updates collide. Updates are whole numbers, so that their order cannot show, unless it is the point."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest

MANY = 1 << 19  # updates, from which a GPU adds them to copies of a small array


def integers(low, high, shape, dtype):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def assert_as_xla(device, function, *arguments):
    """Bit for bit."""
    found, expected = (backends.run(place, function, *arguments) for place in (device, backends.xla_device()))
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]


HISTOGRAMS = {
    "counts": (lambda i: jnp.bincount(i, length=200), integers(0, 256, MANY, np.uint8)),
    "onto others": (lambda i: jnp.arange(50, dtype=i.dtype).at[i].add(i), integers(-60, 60, (3, MANY), np.int32)),
    "pairs": (lambda i: jnp.zeros((9, 7), np.float32).at[i[0], i[1]].add(1), integers(0, 9, (2, MANY), np.int32)),
    "batches": (jax.vmap(lambda i: jnp.zeros(11, np.float32).at[i].add(2)), integers(0, 12, (4, MANY // 4), np.int32)),
    "rows": (lambda x: jax.ops.segment_sum(x, x[:, 0].astype(int), 5), integers(0, 7, (MANY // 8, 8), np.float32)),
    "negative zeros": (lambda i: jnp.full(9, -0.0, np.float32).at[i].add(1), integers(0, 5, MANY, np.int32)),
}


@pytest.mark.parametrize("name", HISTOGRAMS)
def test_many_additions_to_a_small_array(device, name):
    assert_as_xla(device, *HISTOGRAMS[name])


@pytest.mark.full("opencl")
@pytest.mark.parametrize("dtype", [np.int8, jnp.bfloat16, np.float16, np.float32, np.int64])
def test_rows_are_added_and_compared(device, dtype):
    def scatter(x, i, rows):
        return x.at[i].add(rows), x.at[i].max(rows), x.at[i].min(rows)

    arguments = integers(1, 3, (300, 512), dtype), integers(0, 300, 4096, np.int32), integers(-3, 4, (4096, 512), dtype)
    assert_as_xla(device, scatter, *arguments)


def test_a_deterministic_scatter_applies_its_updates_in_order(backend):
    """Rows are shared among threads. Windows that overlap, and single elements, must not be."""
    random = np.random.default_rng(0)
    places = random.integers(0, 5, 300, np.int32)
    updates = (random.standard_normal((300, 37)) * 10.0 ** random.integers(-4, 4, (300, 1))).astype(np.float32)
    overlapping = jax.lax.ScatterDimensionNumbers((1,), (), (0,))

    def scatter(i, u):
        rows, line = jnp.zeros((5, 37), u.dtype), jnp.zeros(41, u.dtype)
        return (
            rows.at[i].add(u),
            rows.at[i].set(u),
            line.at[i].add(u[:, 0]),
            jax.lax.scatter_add(line, i[:, None], u, overlapping),
        )

    expected = [np.zeros(shape, np.float32) for shape in [(5, 37), (5, 37), 41, 41]]
    for i, u in zip(places, updates, strict=True):
        expected[0][i] += u
        expected[1][i] = u
        expected[2][i] += u[0]
        expected[3][i : i + 37] += u
    found = backends.run(backends.open_device(backend, deterministic="1"), scatter, places, updates)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_neighbours_that_add_to_one_element(device, dtype):
    """Runs of equal indices, some of them out of bounds, and too many places to be worth copies."""
    rng = np.random.default_rng(0)
    places, values = np.sort(rng.integers(0, 100_010, 300_000, np.int32)), rng.integers(-9, 9, 300_000).astype(dtype)
    (found,) = backends.run(device, lambda places, values: jax.ops.segment_sum(values, places, 100_000), places, values)
    np.testing.assert_array_equal(found, np.bincount(places, values)[:100_000])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_large_updates_of_a_new_array_are_one_pass(plan_of, dtype):
    def differences(x):
        out = jnp.zeros_like(x).at[1:, :, 0].add(x[:-1, :, 1]).at[:, :-1, 1].set(-x[:, 1:, 0])
        return out.at[:-1, 2:].multiply(x[1:, :-2]).at[:, :, 0].max(x[..., 1])

    assert plan_of(differences, (9 * backends.normal(70, 50, 2)).astype(dtype)).kernels == 1
