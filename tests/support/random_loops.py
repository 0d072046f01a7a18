"""Seeded programs of nested loops, branches and `vmap`. They compute in integers, so every plan must give the same bits."""

import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

U32 = np.uint32


def make_step(rng, depth):
    """A function from a state (vector, matrix, number) to the next."""
    k = U32(rng.getrandbits(32) | 1)
    plain = [
        lambda v, m, n: (v * k + n, m, n + v[0]),
        lambda v, m, n: (jnp.roll(v, 1) ^ (v >> 5), m, n * k),
        lambda v, m, n: (v + m @ v[: m.shape[1]] if len(m) == len(v) else v, m + 1, n),
        lambda v, m, n: (v, m.at[n % len(m)].set(v[: m.shape[1]] + k), n + 1),
        lambda v, m, n: (v, jnp.where(n & 2 > 0, m.at[n % len(m)].add(k), m), n ^ k),
        lambda v, m, n: (v.at[m[:, 0] % len(v)].add(m[:, -1]), m, n),
        lambda v, m, n: (v[v % len(v)] + jnp.arange(len(v), dtype=U32), m, n + m[n % len(m)].max()),
        lambda v, m, n: (v - v.sum(dtype=U32), m ^ m.sum(0, dtype=U32), n + jnp.argmax(v).astype(U32)),
        lambda v, m, n: (jnp.cumsum(v[::-1], dtype=U32), m * k + v[: len(m), None], n),
        lambda v, m, n: (v, m + lax.dynamic_update_slice(jnp.zeros_like(m), m[:1] * k, (n % len(m), U32(0))), n + 3),
    ]
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(plain)
    first, second = make_steps(rng, depth - 1), make_steps(rng, depth - 1)
    trips, reverse = rng.randint(2, 9), rng.random() < 0.5

    def scan(v, m, n):
        def step(state, x):
            state = first(state[0], state[1], state[2] + x)
            return state, state[0]

        (v, m, n), stack = lax.scan(step, (v, m, n), jnp.arange(trips, dtype=U32) * n, reverse=reverse)
        return v + stack[n % trips], m, n

    def loop(v, m, n):
        counted = lambda state: (first(*state[0]), state[1] - 1)
        return lax.while_loop(lambda state: state[1] > 0, counted, ((v, m, n), (n >> 3) % trips))[0]

    return rng.choice(
        [
            scan,
            loop,
            lambda *state: lax.fori_loop(0, trips, lambda _, state: first(*state), state),
            lambda *state: lax.cond(state[2] & 4 > 0, first, lambda *state: state, *state),
            lambda *state: lax.switch(
                np.int32(1) * (state[0][0] % 3).astype(np.int32), [first, second, plain[0]], *state
            ),
        ]
    )


def make_steps(rng, depth):
    steps = [make_step(rng, depth) for _ in range(rng.randint(1, 2))]

    def run(*state):
        for step in steps:
            state = step(*state)
        return state

    return run


def nest(loop, arguments, count, axis, rng):
    """The loop under two `vmap`s, in either order in memory. Its state and an invariant may each have only one."""
    arguments = [np.moveaxis(x, axis, 0) for x in arguments]
    weights = np.arange(count, dtype=U32), np.arange(rng.choice([2, 7, 50]), dtype=U32) * 77

    def own(v, m, n, a, b):
        step = lambda _, state: (state[0] * a + b, *loop(*state)[1:])
        return lax.fori_loop(0, 3, step, (v + b, m, n ^ b))

    inner = jax.vmap(own, (0, 0, 0, 0, None), rng.choice([0, -1]))
    return jax.vmap(inner, (None, None, None, None, 0), rng.choice([0, -1])), (*arguments, *weights)


def make_program(seed):
    """A function and its arguments."""
    rng = random.Random(seed)
    length = rng.choice([3, 5, 32, 70, 300, 5000])
    rows, cols = rng.randint(2, min(length, 40)), rng.randint(1, min(length, 9))
    count = rng.choice([0, 0, 3, 37, 200, 640] if length < 100 else [0, 0, 6])
    body, trips, axis, is_coupled = make_steps(rng, 2), rng.randint(10, 24), rng.choice([0, -1]), rng.random() < 0.4
    shapes = [(length,), (rows, cols), ()]
    if count:
        shapes = [(count, *shape) if axis == 0 else (*shape, count) for shape in shapes]
    arguments = tuple(np.random.default_rng(seed).integers(0, 1 << 32, shape, U32) for shape in shapes)

    def own_loop(*state):
        step = lambda state: (body(*state[0]), state[1] - 1)
        return lax.while_loop(lambda state: state[1] > 0, step, (state, 4 + state[2] % trips))[0]

    def common_loop(*state):
        def step(state):
            v, m, n = jax.vmap(body, axis, axis)(*state[0])
            return (v, m, n + (n % (2 * count) == 0).any()), state[1] + 1

        return lax.while_loop(lambda state: state[1] < trips + (state[0][2] & 1 == 0).all(), step, (state, 0))[0]

    if count and seed % 4 == 3:
        return nest(own_loop, arguments, count, axis, rng)
    return own_loop if not count else common_loop if is_coupled else jax.vmap(own_loop, axis, axis), arguments
