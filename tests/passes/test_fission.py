"""What no trip waits for leaves a scan, and is done for all trips at once."""

import random

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.full("opencl")

TRIPS = 130
U32 = np.uint32

# Each takes two 4x4 matrices to another. They compute in integers, so every plan must give the same bits.
OPS = [
    lambda a, b: a @ b,
    lambda a, b: (a @ b.T).T,
    lambda a, b: jnp.einsum("ij,ij->i", a, b)[:, None] + b,
    lambda a, b: a * b + U32(7),
    lambda a, b: a // (b % 5 + 1),
    lambda a, b: a.sum(0, dtype=U32) ^ b[::-1],
    lambda a, b: jnp.argmax(a, 1).astype(U32) + b.max() * b,
    lambda a, b: a[b[0] % 4],
    lambda a, b: jnp.take_along_axis(a, b % 4, 1),
    lambda a, b: a.at[b[1] % 4].add(b),
    lambda a, b: sum(lax.sort((a, b), dimension=0, num_keys=2)[::-1], a),
    lambda a, b: lax.sort_key_val(a, b)[1],
    lambda a, b: jnp.concatenate([a[:, ::2], b[:, 1:3]], 1),
    lambda a, b: lax.pad(a[:2], b[0, 0], ((1, 0, 1), (0, 0, 0))),
    lambda a, b: lax.pad(a[:, :2], U32(3), ((0, 0, 0), (0, 1, 1))) - b,
    lambda a, b: lax.dynamic_slice_in_dim(a, b[0, 0] % 4, 1) + b,
    lambda a, b: lax.reduce_window(a, U32(0), lax.add, (2, 2), (1, 1), "SAME") + b,
    lambda a, b: lax.fori_loop(0, 3, lambda _, x: x * b + 1, a),
]
LINKS = [jnp.add, jnp.add, jnp.add, jnp.subtract, lambda total, x: x - total, jnp.maximum]


def make_scan(seed):
    """A recurrence with two totals and two outputs, each of which depends on any of its state, rows and weights."""

    def run(weights, start, rows):
        def step(carry, row):
            rng = random.Random(seed)

            def grow(*values):
                values = list(values)
                for _ in range(rng.randint(1, 3)):
                    values.append(rng.choice(OPS)(*rng.sample([values[-1], rng.choice(values)], 2)))
                return values[-1]

            early = grow(weights, row)
            state = grow(weights, early, carry[0])
            sources = [weights, row, early, carry[0], state]
            totals = list(carry[1:])
            for i in [0, 1, *rng.choices([0, 1], k=2)]:
                totals[i] = rng.choice(LINKS)(totals[i], grow(*rng.sample(sources, 3)))
            return (state, *totals), [grow(*rng.sample(sources, 3)) for _ in range(2)]

        return lax.scan(step, (start, start + 1, weights), rows, reverse=seed % 3 == 0)

    rng = np.random.default_rng(seed)
    return run, [rng.integers(0, 1 << 32, (*lead, 4, 4), U32) for lead in ((), (), (TRIPS,))]


@pytest.mark.parametrize("seed", [pytest.param(i, marks=[pytest.mark.full] * (i >= 8)) for i in range(60)])
def test_random_scans_keep_their_bits(device, seed):
    function, arguments = make_scan(seed)
    found, expected = (backends.run(place, function, *arguments) for place in (device, backends.xla_device()))
    for ours, answer in zip(found, expected, strict=True):
        assert_array_equal(ours, answer)


def likelihood(a, ys):
    def step(state, y):
        mean, spread = a @ state[0], a @ state[1] @ a.T + jnp.eye(3)
        gain = jnp.linalg.solve(spread + jnp.eye(3), spread).T
        density = jax.scipy.stats.multivariate_normal.logpdf(y, mean, spread + jnp.eye(3))
        return (mean + gain @ (y - mean), spread - gain @ spread, state[2] + density), jnp.linalg.qr(spread)[1] ** 2

    state, factors = lax.scan(step, (jnp.zeros(3), jnp.eye(3), 0.0), ys)
    return state[2] + factors.mean()


@pytest.mark.parametrize("function", [likelihood, jax.grad(likelihood)], ids=["value", "gradient"])
def test_a_filter_agrees_with_xla(device, function):
    arguments = normal(3, 3).astype(float) / 3, normal(TRIPS, 3).astype(float)
    with jax.enable_x64(), jax.default_device(backends.xla_device()):
        expected = jax.jit(function)(*arguments)
    assert_allclose(backends.run(device, function, *arguments)[0], expected, rtol=1e-10)


def test_only_the_recurrence_stays_in_a_loop(backend):
    def run(w, xs):
        def step(state, x):
            h = 0.5 * state[0] + w @ jnp.sin(x)
            return (h, state[1] + jnp.log(h @ h)), (w @ h).max()

        return lax.scan(step, (xs[0], np.float32(0)), xs)

    text = backends.lower(run, normal(5, 5), normal(TRIPS, 5))
    plan = backends.compile_text(backends.open_device(backend, resident_loops="off"), text).cost_analysis()["plan"]
    in_loops = [line for line in plan.splitlines() if line.startswith("      launch")]
    assert in_loops
    assert not any("reduce" in line for line in in_loops)
