"""Chains that reduce short dimensions and broadcast them again, which are split into components."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal

MOVES = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])


def collide(f):
    speed = jnp.einsum("qd,qxy->dxy", np.float32(MOVES), f) / (20 + f.sum(0))
    return f + jnp.einsum("qd,dxy->qxy", np.float32(MOVES), speed) - (speed**2).sum(0)


def test_a_step_of_a_lattice_is_one_pass(plan_of, backend):
    def step(f):
        return jnp.stack([jnp.roll(plane, tuple(move), (0, 1)) for plane, move in zip(collide(f), MOVES, strict=True)])

    assert plan_of(step, normal(9, 130, 131)).kernels == (2 if backend == "cpu" else 1)


def test_pairwise_forces_are_not_stored(plan_of):
    def forces(x):
        apart = x[:, None] - x
        return (apart / (1 + (apart**2).sum(-1, keepdims=True))).sum(1)

    assert plan_of(forces, normal(300, 3)).temporary_bytes < 300 * 300


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (a @ a.mT / (1 + (a * a).sum((1, 2), keepdims=True)))[:, 1, 2],
        lambda a: a @ jnp.tanh(a) * jnp.tanh(a).max(1, keepdims=True),
        lambda a: jax.nn.softmax(a * a)[::-1] + (a > 0).all(2, keepdims=True),
        lambda a: (a * jnp.abs(a).prod(2, keepdims=True)).sum((0, 2), initial=7.0),
    ],
)
@pytest.mark.full("opencl")
def test_small_matrices(plan_of, function):
    plan_of(function, normal(17000, 3, 3))


@pytest.mark.parametrize("others", [0, 1])
def test_rows_are_multiplied_before_they_are_gathered(plan_of, others):
    def messages(h, senders, receivers, edges, w):
        return jnp.tanh(jnp.concatenate([h[senders], h[receivers], *[edges] * others], -1) @ w[: 64 + 8 * others])

    senders, receivers = np.random.default_rng(0).integers(-50, 50, (2, 4000), np.int32)
    plan = plan_of(messages, normal(50, 32), senders, receivers, normal(4000, 8), normal(72, 40) / 8)
    assert plan.temporary_bytes < 4000 * 32 * 4


def test_pairs_are_split_though_their_points_reach_a_matmul(plan_of):
    def energy(x, waves):
        return (1 / (1 + ((x[:, None] - x[:80]) ** 2).sum(-1))).sum() + jnp.sin(x @ waves).sum() / 1e3

    assert plan_of(jax.grad(energy), normal(6000, 3), normal(3, 24)).temporary_bytes < 2 * 4 * 6000 * 80


def test_a_small_result_in_components_is_sliced(plan_of):
    plan_of(lambda a: (a / jnp.abs(a).sum(1, keepdims=True)).max(0)[1:], normal(17000, 3))
