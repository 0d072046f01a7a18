"""The singular value decomposition of one matrix, as a JAX function.

A large one comes from the eigenvectors of a Hermitian matrix. A small one has Hestenes's one-sided Jacobi method, which
also gets tiny values right: plane rotations make the rows of a wide matrix orthogonal. Their lengths are then the
singular values, their directions the right vectors, and the product of the rotations holds the left ones. In round r of
a sweep, each row i is paired with row (r - i) mod n, so all pairs of a round rotate at once and n rounds meet every pair.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from ._householder import divide, scale_of, squares

_MAX_SWEEPS = 100
_MOST_ROTATED_ROWS = 32


def svd(a: Array, *, full_matrices: bool, compute_uv: bool) -> tuple[Array, ...]:
    """(s, u, vh) or (s,), all NaN if `a` is not finite or the iteration does not converge."""
    if a.shape[0] > a.shape[1]:
        s, *vectors = svd(a.T, full_matrices=full_matrices, compute_uv=compute_uv)
        return s, *(x.T for x in reversed(vectors))
    scale, is_finite = scale_of(a), jnp.all(jnp.isfinite(a))
    failed, s, *vectors = _of_wide(jnp.where(is_finite, divide(a, scale), 0), full_matrices, compute_uv)
    return tuple(jnp.where(failed | ~is_finite, jnp.nan, x) for x in (s * scale, *vectors))


def _of_wide(a: Array, full_matrices: bool, compute_uv: bool) -> tuple[Array, ...]:
    """With a.T = q r, only the small triangle need be decomposed."""
    m, n = a.shape
    is_small = m <= _MOST_ROTATED_ROWS
    if is_small and n < 2 * m:
        return _by_rotations(a, full_matrices, compute_uv)
    if m == n:
        return _by_eigenvectors(a, compute_uv)
    q, r = lax.linalg.qr(a.T, full_matrices=full_matrices)
    failed, s, *vectors = _of_wide(r[:m].T, False, compute_uv)
    if not compute_uv:
        return failed, s
    return failed, s, vectors[0], jnp.concatenate([_product(vectors[1], q.T[:m]), q.T[m:]])


def _by_eigenvectors(a: Array, compute_uv: bool) -> tuple[Array, ...]:
    """For a square, [0 a; a* 0] has the eigenvalues ±s and the vectors (u, ±v). Where s is tiny the two signs mix, so
    each half is made orthonormal again. That moves a vector by about eps / s, and so their product by only eps."""
    n = len(a)
    z, w = lax.linalg.eigh(jnp.pad(jnp.conj(a.T), ((n, 0), (0, n))), symmetrize_input=False)
    s = (w[: n - 1 : -1] - w[:n]) / 2
    if not compute_uv:
        return jnp.array(False), s
    q, r = lax.linalg.qr(z[:, : n - 1 : -1].reshape(2, n, n))
    u, v = jnp.where(jnp.real(jnp.diagonal(r, 0, 1, 2))[:, None] < 0, -q, q)
    return jnp.array(False), s, u, jnp.conj(v.T)


def _by_rotations(a: Array, full_matrices: bool, compute_uv: bool) -> tuple[Array, ...]:
    """The right vectors come from a QR of the rows, which makes them orthonormal even where a row is 0."""
    rows, turns, failed = _orthogonalise(a, jnp.eye(len(a), len(a) if compute_uv else 0, dtype=a.dtype))
    lengths = jnp.sqrt(jnp.sum(squares(rows), 1))
    order = jnp.argsort(-lengths)
    if not compute_uv:
        return failed, lengths[order]
    q, r = lax.linalg.qr(rows[order].T, full_matrices=full_matrices)
    turns = jnp.where(jnp.real(jnp.diag(r))[:, None] < 0, -turns[order], turns[order])
    # A step of Newton and Schulz's iteration removes the drift that the rounded rotations leave.
    excess = _product(turns, jnp.conj(turns.T)) - jnp.eye(len(a), dtype=a.dtype)
    return failed, lengths[order], jnp.conj((turns - _product(excess, turns) * 0.5).T), q.T


def _orthogonalise(rows: Array, turns: Array) -> tuple[Array, Array, Array]:
    """Rotates both matrices alike until the rows of the first are orthogonal. Also says whether that failed."""
    n, length = rows.shape
    index = jnp.arange(n)
    info = jnp.finfo(rows.dtype)
    eps, least_square = float(info.eps), float(info.tiny / info.eps)

    def run_round(r: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, turns, goes_on = state
        partner = (r - index) % n
        low, high = jnp.minimum(index, partner), jnp.maximum(index, partner)
        own = jnp.sum(squares(rows), 1)
        p, q, b = own[low], own[high], jnp.sum(rows * jnp.conj(rows[partner]), 1)[low]
        is_pair = (low < high) & (jnp.minimum(p, q) > least_square)
        overlap = jnp.where(is_pair, abs(b) / (jnp.sqrt(p) * jnp.sqrt(q)), 0)
        d = (q - p) / 2
        tangent = jnp.where(overlap > eps, divide(b, d + jnp.copysign(jnp.hypot(d, abs(b)), d)), 0)
        secant = jnp.sqrt(1 + squares(tangent))
        sine = divide(jnp.where(index == low, -tangent, jnp.conj(tangent)), secant)[:, None]
        # 1 - cosine, kept apart from the 1: a cosine that rounds to 1 would lengthen the rows a little each time.
        shortfall = (squares(tangent) / (secant * (1 + secant))).astype(rows.dtype)[:, None]
        rows, turns = (x + (sine * x[partner] - shortfall * x) for x in (rows, turns))
        return rows, turns, goes_on | jnp.any(overlap > eps * (2 + math.sqrt(length)))

    def run_sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        sweep, rows, turns, _ = state
        return sweep + 1, *lax.fori_loop(0, n, run_round, (rows, turns, jnp.array(False)))

    start: tuple[Array, ...] = (jnp.array(0), rows, turns, jnp.array(True))
    _, rows, turns, failed = lax.while_loop(lambda state: (state[0] < _MAX_SWEEPS) & state[3], run_sweep, start)
    return rows, turns, failed


def _product(x: Array, y: Array) -> Array:
    return jnp.matmul(x, y, precision=lax.Precision.HIGHEST)
