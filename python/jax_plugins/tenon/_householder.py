"""QR with column pivoting, of one matrix and in LAPACK's packed form.

These are JAX functions that are traced into the program: Tenon compiles them like any other code.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Reflector(NamedTuple):
    """H = I - tau v v*, which was made so that H* takes some vector to `beta` times a unit vector."""

    v: Array
    tau: Array
    beta: Array

    def apply_to_columns(self, a: Array) -> Array:
        """H* a."""
        return a - jnp.outer(jnp.conj(self.tau) * self.v, jnp.sum(jnp.conj(self.v)[:, None] * a, 0))


def squares(x: Array) -> Array:
    return jnp.real(x) ** 2 + jnp.imag(x) ** 2 if jnp.iscomplexobj(x) else x * x


def sizes(x: Array) -> Array:
    """The larger magnitude of each element's parts, which is cheaper than `abs` and cannot overflow."""
    return jnp.maximum(abs(jnp.real(x)), abs(jnp.imag(x))) if jnp.iscomplexobj(x) else abs(x)


def divide(x: Array, real: Array) -> Array:
    return lax.complex(jnp.real(x) / real, jnp.imag(x) / real) if jnp.iscomplexobj(x) else x / real


def scale_of(x: Array) -> Array:
    """A power of two near the largest element, so that dividing by it is exact. It is 1 if that is 0 or not finite."""
    size = jnp.max(sizes(x))
    info = jnp.finfo(size.dtype)
    power = lax.reduce_precision(jnp.clip(size, info.tiny, info.max / 4), info.nexp, 0)
    return jnp.where(jnp.isfinite(size) & (size > 0), power, 1)


def find_reflector(x: Array, head: Array | int) -> Reflector:
    """The reflector that clears x after index `head`, and leaves it alone before."""
    index = jnp.arange(len(x))
    x = jnp.where(index >= head, x, 0)
    alpha, size = x[head], jnp.max(sizes(x))
    is_done = jnp.all((index == head) | (x == 0)) & (jnp.imag(alpha) == 0)
    x = divide(x, size)
    norm = jnp.copysign(jnp.sqrt(jnp.sum(squares(x))), jnp.real(alpha))
    pivot = x[head] + norm.astype(x.dtype)
    v = jnp.where(index == head, 1, jnp.where(is_done, 0, divide(x * jnp.conj(pivot), squares(pivot))))
    beta = jnp.where(is_done, alpha, (-norm * size).astype(x.dtype))
    return Reflector(v, jnp.where(is_done, 0, divide(pivot, norm)), beta)


def _packed(column: Array, h: Reflector, head: Array) -> Array:
    index = jnp.arange(len(column))
    return jnp.where(index < head, column, jnp.where(index == head, h.beta, h.v))


def pivoted_qr(a: Array, is_leading: Array) -> tuple[Array, Array, Array]:
    """The packed QR of a's columns in some order, that order counted from 1, and the factors.

    Columns whose `is_leading` is not 0 come first. After them, the column with the most left of it is always next.
    """
    row, col = jnp.arange(a.shape[0]), jnp.arange(a.shape[1])

    def reduce_column(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        a, order = state
        rest = jnp.where((row[:, None] >= j) & (col[None, :] >= j), a, 0)
        merit = jnp.where(is_leading[order] != 0, jnp.inf, jnp.sum(squares(divide(rest, scale_of(rest))), 0))
        best = jnp.argmax(jnp.where(col >= j, merit, -1))
        swap = jnp.where(col == j, best, jnp.where(col == best, j, col))
        a = a[:, swap]
        h = find_reflector(a[:, j], j)
        done = jnp.where(col[None, :] == j, _packed(a[:, j], h, j)[:, None], a)
        return (jnp.where(col[None, :] > j, h.apply_to_columns(a), done), order[swap]), h.tau

    (a, order), taus = lax.scan(reduce_column, (a, col), jnp.arange(min(a.shape)))
    return a, (order + 1).astype(is_leading.dtype), taus
