"""Schur forms and eigenvectors of one general matrix by the shifted QR iteration, as JAX functions.

The method is that of Golub and Van Loan, "Matrix Computations", sections 7.5 and 7.6: Francis's double shifts keep a
real matrix real, and a complex one takes single shifts. The Schur vectors z are stacked below the matrix t, since
every transformation of its columns applies to them too. All results are NaN if the matrix is not finite or the
iteration does not converge.
"""

import jax.numpy as jnp
from jax import Array, lax

from ._householder import divide, find_reflector, hessenberg, scale_of, sizes, squares

_MAX_STEPS_PER_EIGENVALUE = 300
_STEPS_PER_ODD_SHIFT = 10  # a shift that comes from nowhere breaks the cycles that the usual ones can fall into
_PATIENT_STEPS = 60  # after these, small means small beside the whole matrix and not only beside its neighbours
_MAX_BALANCING_SWEEPS = 100


def schur(a: Array, *, compute_schur_vectors: bool) -> tuple[Array, ...]:
    """(t, z) or (t,). In a real t, each pair of complex eigenvalues has a 2x2 block with equal diagonal elements."""
    n, scale, is_finite = len(a), scale_of(a), jnp.all(jnp.isfinite(a))
    permuted, places, _ = _permute(jnp.where(is_finite, divide(a, scale), 0))
    stack, failed = _schur_stack(permuted, compute_schur_vectors)
    results = [stack[:n] * scale.astype(a.dtype), *([stack[n:][places]] if compute_schur_vectors else [])]
    return tuple(jnp.where(failed | ~is_finite, jnp.nan, x) for x in results)


def eig(a: Array, *, left: bool, right: bool) -> tuple[Array, ...]:
    """The eigenvalues, and then the left and the right eigenvectors if they are asked for."""
    n, scale, is_finite = len(a), scale_of(a), jnp.all(jnp.isfinite(a))
    permuted, places, is_in_block = _permute(jnp.where(is_finite, divide(a, scale), 0))
    weights = _balance(jnp.where(is_in_block, permuted, 0))
    balanced = divide(permuted, weights[:, None] / weights[None, :])
    inner_scale = scale_of(balanced)
    stack, failed = _schur_stack(divide(balanced, inner_scale), left or right)
    values = jnp.diag(stack[:n])
    if not jnp.iscomplexobj(a):
        stack, values = _make_complex(stack)
    t, z = stack[:n], stack[n:]

    vectors = []
    if left:
        vectors.append(divide(_product(z, jnp.flip(_triangular_vectors(jnp.flip(jnp.conj(t.T))))), weights[:, None]))
    if right:
        vectors.append(divide(_product(z, _triangular_vectors(t)), 1 / weights[:, None]))
    vectors = [
        _normalise(v[places]) if jnp.iscomplexobj(a) else _normalise_in_pairs(v[places], values) for v in vectors
    ]
    values = values * inner_scale.astype(t.dtype) * scale.astype(t.dtype)
    return tuple(jnp.where(failed | ~is_finite, complex(jnp.nan, jnp.nan), x) for x in (values, *vectors))


def _product(x: Array, y: Array) -> Array:
    return jnp.matmul(x, y, precision=lax.Precision.HIGHEST)


def _permute(a: Array) -> tuple[Array, Array, Array]:
    """The finest block upper triangular form of a, the place of each row in it, and a mask of its diagonal blocks.

    The blocks are the strongly connected components of a's graph. The iteration never mixes them, so a triangle's
    eigenvalues are exact in whatever order its rows come. An upper triangle stays as it is.
    """
    n = len(a)
    index = jnp.arange(n)

    def double_paths(_: Array, reaches: Array) -> Array:
        counts = reaches.astype(jnp.float32)
        return counts @ counts > 0

    reaches = lax.fori_loop(0, (n - 1).bit_length(), double_paths, (a != 0) | jnp.eye(n, dtype=bool))
    block = jnp.argmax(reaches & reaches.T, 0)
    # Along a path the set of ancestors grows, and so do its size and its last member.
    order = jnp.lexsort((block, jnp.sum(reaches, 0), jnp.max(jnp.where(reaches, index[:, None], 0), 0)))
    places = jnp.argmax(order[:, None] == index[None, :], 0)
    return a[order][:, order], places, block[order][:, None] == block[order][None, :]


def _balance(a: Array) -> Array:
    """The powers of two w that make each row of a[i, j] w[j] / w[i] about as large as its column (Osborne)."""
    index = jnp.arange(len(a))
    limit = float(jnp.finfo(a.dtype).max) ** 0.25

    def balance_one(i: Array, weights: Array) -> Array:
        ratios = weights / weights[i]
        row, column = jnp.sum(sizes(a[i]) * ratios), jnp.sum(sizes(a[:, i]) / ratios)
        factor = scale_of(jnp.sqrt(row) / jnp.sqrt(column))
        helps = column * factor + row / factor < 0.95 * (column + row)
        return jnp.where(helps & (index == i), jnp.clip(weights * factor, 1 / bound, bound), weights)

    def run_sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sweep, weights, _ = state
        better = lax.fori_loop(0, len(a), balance_one, weights)
        return sweep + 1, better, jnp.any(better != weights)

    ones = jnp.ones(len(a), jnp.finfo(a.dtype).dtype)
    bound = scale_of(ones * limit)
    start = jnp.array(0), ones, jnp.array(True)
    _, weights, _ = lax.while_loop(lambda state: (state[0] < _MAX_BALANCING_SWEEPS) & state[2], run_sweep, start)
    return weights


# The iteration.


def _schur_stack(a: Array, wants_vectors: bool) -> tuple[Array, Array]:
    """t above z, which may have no rows, and whether the iteration failed."""
    n = len(a)
    if n == 1:
        return jnp.concatenate([a, jnp.ones((int(wants_vectors), 1), a.dtype)]), jnp.array(False)
    packed, taus = hessenberg(a)
    z = jnp.eye(n if wants_vectors else 0, n, dtype=a.dtype)
    if wants_vectors:
        z = z.at[1:, 1:].set(lax.linalg.householder_product(packed[1:, :-1], taus))
    stack, failed = _iterate(jnp.triu(packed, -1), z)
    return (stack if jnp.iscomplexobj(a) else _split_real_blocks(_equalise_blocks(stack))), failed


def _iterate(h: Array, z: Array) -> tuple[Array, Array]:
    """Takes QR steps on the last block of h that is too large, until there is none."""
    n = len(h)
    width = 2 if jnp.iscomplexobj(h) else 3  # of a reflector, and of the least block that needs a step
    index = jnp.arange(n)

    def deflate(stack: Array, steps: Array) -> tuple[Array, Array, Array]:
        """Clears negligible subdiagonal elements. Also gives the block's first and last rows, or a last row of 0."""
        t = stack[:n, :n]
        is_linked = jnp.pad(~_is_negligible(t, steps >= _PATIENT_STEPS), (1, 0))
        ends_block = is_linked if width == 2 else is_linked & jnp.roll(is_linked, 1)
        last = jnp.max(jnp.where(ends_block, index, 0))
        first = jnp.max(jnp.where(~is_linked & (index <= last), index, 0))
        cleared = jnp.where(jnp.eye(n, k=-1, dtype=bool) & ~is_linked[:, None], 0, t)
        return stack.at[:n, :n].set(cleared), first, last

    def take_step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        stack, first, last, steps = state
        column = _shifted_column(stack, first, last, steps % _STEPS_PER_ODD_SHIFT == _STEPS_PER_ODD_SHIFT - 1)
        stack, _ = lax.fori_loop(first, last, lambda k, s: _chase_bulge(s[0], s[1], k, first), (stack, column))
        stack, first, new_last = deflate(stack, steps)
        return stack, first, new_last, jnp.where(new_last == last, steps + 1, 0)

    # A row and a column of zeros make room for the last reflector of a double shift.
    stack = jnp.pad(jnp.concatenate([h, jnp.zeros((1, n), h.dtype), z]), ((0, 0), (0, 1)))
    start: tuple[Array, ...] = (*deflate(stack, jnp.array(0)), jnp.array(0))
    stack, _, last, _ = lax.while_loop(lambda s: (s[2] > 0) & (s[3] < _MAX_STEPS_PER_EIGENVALUE), take_step, start)
    return jnp.concatenate([stack[:n, :n], stack[n + 1 :, :n]]), last > 0


def _is_negligible(t: Array, is_impatient: Array) -> Array:
    """For each subdiagonal element."""
    info = jnp.finfo(t.dtype)
    diagonal, below = sizes(jnp.diag(t)), sizes(jnp.diag(t, -1))
    beside, padded = diagonal[:-1] + diagonal[1:], jnp.pad(below, 1)
    beside = jnp.where(is_impatient, jnp.maximum(beside, 1), jnp.where(beside > 0, beside, padded[:-2] + padded[2:]))
    return below <= jnp.maximum(info.eps * beside, info.tiny / info.eps)


def _shifted_column(h: Array, first: Array, last: Array, is_odd: Array) -> Array:
    """A multiple of the block's first column after shifting by the eigenvalues of its last 2x2, or by the nearer."""
    top, end = lax.dynamic_slice(h, (first, first), (3, 2)), lax.dynamic_slice(h, (last - 1, last - 1), (2, 2))
    size = scale_of(jnp.concatenate([top, end]))
    top, end = divide(top, size), divide(end, size)
    nudge = sizes(end[1, 0]).astype(h.dtype) * jnp.array([[0.75, -0.4375], [1, 0.75]], h.dtype)
    (a, b), (c, d) = jnp.where(is_odd, nudge + end[1, 1] * jnp.eye(2, dtype=h.dtype), end)
    if not jnp.iscomplexobj(h):
        x = (top[0, 0] - a) * (top[0, 0] - d) - b * c + top[0, 1] * top[1, 0]
        return jnp.stack([x, top[1, 0] * ((top[0, 0] - a) + (top[1, 1] - d)), top[1, 0] * top[2, 1]])
    half_gap = (a - d) * 0.5
    root = jnp.sqrt(half_gap * half_gap + b * c)
    far = half_gap + jnp.where(jnp.real(jnp.conj(half_gap) * root) < 0, -root, root)
    return jnp.stack([top[0, 0] - d + jnp.where(far == 0, 0, b * c / far), top[1, 0]])


def _chase_bulge(stack: Array, column: Array, k: Array, first: Array) -> tuple[Array, Array]:
    """Reflects `column`, which stands for rows k and on, into its first element. Returns the next one to clear."""
    width = len(column)
    h = find_reflector(column, 0)
    rows = h.apply_to_columns(lax.dynamic_slice_in_dim(stack, k, width, 0))
    is_cleared = (jnp.arange(width)[:, None] > 0) & (jnp.arange(stack.shape[1])[None, :] == k - 1) & (k > first)
    stack = lax.dynamic_update_slice_in_dim(stack, jnp.where(is_cleared, 0, rows), k, 0)
    columns = h.apply_to_rows(lax.dynamic_slice_in_dim(stack, k, width, 1))
    return lax.dynamic_update_slice_in_dim(stack, columns, k, 1), lax.dynamic_slice_in_dim(columns[:, 0], k + 1, width)


# The 2x2 blocks of a real form. They do not overlap, so all are rotated at once.


def _blocks(stack: Array) -> tuple[Array, Array, Array, Array, Array]:
    """For each i, the 2x2 from row i as half the gap on its diagonal, b, c and the discriminant, and their scale."""
    t = stack[: stack.shape[1]]
    half_gap, b, c = (jnp.diag(t)[:-1] - jnp.diag(t)[1:]) * 0.5, jnp.diag(t, 1), jnp.diag(t, -1)
    size = jnp.where(c == 0, 1, jnp.maximum(abs(half_gap), jnp.maximum(abs(b), abs(c))))
    half_gap, b, c = half_gap / size, b / size, c / size
    return half_gap, b, c, half_gap * half_gap + b * c, size


def _rotate_blocks(stack: Array, is_chosen: Array, x: Array, y: Array) -> Array:
    """Changes the basis of each chosen block so that its first vector lies along (x, y)."""
    n = stack.shape[1]
    length = jnp.hypot(abs(x), abs(y))
    x, y = jnp.where(is_chosen, divide(x, length), 1), jnp.where(is_chosen, divide(y, length), 0)
    own = jnp.pad(x, (0, 1), constant_values=1) * jnp.pad(jnp.conj(x), (1, 0), constant_values=1)
    from_next, from_previous = jnp.pad(y, (0, 1)), jnp.pad(-jnp.conj(y), (1, 0))

    def mix_columns(m: Array) -> Array:
        return m * own[None] + jnp.roll(m, -1, 1) * from_next[None] + jnp.roll(m, 1, 1) * from_previous[None]

    stack = mix_columns(stack)
    return stack.at[:n].set(jnp.conj(mix_columns(jnp.conj(stack[:n].T)).T))


def _set_diagonal(stack: Array, offset: int, elements: Array) -> Array:
    n = stack.shape[1]
    return stack.at[:n].set(jnp.where(jnp.eye(n, k=offset, dtype=bool), jnp.diag(elements, offset), stack[:n]))


def _equalise_blocks(stack: Array) -> Array:
    """Gives each block with complex eigenvalues equal diagonal elements."""
    half_gap, b, c, discriminant, _ = _blocks(stack)
    is_chosen = (discriminant < 0) & (half_gap != 0)
    across = b + c
    stack = _rotate_blocks(
        stack, is_chosen, across + jnp.copysign(jnp.hypot(across, 2 * half_gap), across), -2 * half_gap
    )
    diagonal = jnp.diag(stack[: stack.shape[1]])
    means = (diagonal[:-1] + diagonal[1:]) * 0.5
    diagonal = jnp.where(jnp.pad(is_chosen, (0, 1)), jnp.pad(means, (0, 1)), diagonal)
    return _set_diagonal(stack, 0, jnp.where(jnp.pad(is_chosen, (1, 0)), jnp.pad(means, (1, 0)), diagonal))


def _split_real_blocks(stack: Array) -> Array:
    """Makes each block with real eigenvalues triangular, by turning to one of its eigenvectors."""
    half_gap, _, c, discriminant, _ = _blocks(stack)
    is_chosen = (c != 0) & (discriminant >= 0)
    stack = _rotate_blocks(stack, is_chosen, half_gap + jnp.copysign(jnp.sqrt(discriminant), half_gap), c)
    return _set_diagonal(stack, -1, jnp.where(is_chosen, 0, jnp.diag(stack[: stack.shape[1]], -1)))


def _make_complex(stack: Array) -> tuple[Array, Array]:
    """The triangular form of a real one, and its eigenvalues. Pairs are exact conjugates, and the upper one is first."""
    n = stack.shape[1]
    _, _, c, discriminant, size = _blocks(stack)
    root = jnp.where(c != 0, jnp.sqrt(-discriminant), 0)
    values = lax.complex(jnp.diag(stack[:n]), jnp.pad(root * size, (0, 1)) - jnp.pad(root * size, (1, 0)))
    stack = _rotate_blocks(stack.astype(values.dtype), c != 0, lax.complex(0 * root, root), c.astype(values.dtype))
    return _set_diagonal(stack, 0, values), values


# Eigenvectors.


def _triangular_vectors(t: Array) -> Array:
    """By back substitution. Gaps between eigenvalues are kept from 0, and columns are scaled down as they grow."""
    n, info = len(t), jnp.finfo(t.dtype)
    index, values = jnp.arange(n), jnp.diag(t)
    least_gap = jnp.maximum(info.eps * sizes(values), info.tiny / info.eps**2)

    def solve_row(step: Array, x: Array) -> Array:
        i = n - 1 - step
        gap = values - values[i]
        gap = jnp.where(sizes(gap) < least_gap, least_gap.astype(t.dtype), gap)
        row = jnp.where(index > i, _product(jnp.where(index > i, t[i], 0), x) / gap, x[i])
        return divide(x.at[i].set(row), jnp.maximum(sizes(row), 1)[None])

    vectors: Array = lax.fori_loop(0, n, solve_row, jnp.eye(n, dtype=t.dtype))
    return vectors


def _unit_columns(v: Array) -> Array:
    v = divide(v, jnp.max(sizes(v), 0, keepdims=True))
    return divide(v, jnp.sqrt(jnp.sum(squares(v), 0, keepdims=True)))


def _normalise(v: Array) -> Array:
    """As LAPACK does: each column has length 1, and its largest element is real."""
    v = _unit_columns(v)
    is_largest = jnp.arange(len(v))[:, None] == jnp.argmax(squares(v), 0, keepdims=True)
    largest = jnp.sum(jnp.where(is_largest, v, 0), 0, keepdims=True)
    return jnp.where(is_largest, abs(largest).astype(v.dtype), v * divide(jnp.conj(largest), abs(largest)))


def _normalise_in_pairs(v: Array, values: Array) -> Array:
    """For a real matrix, whose vectors are real where the eigenvalue is, and otherwise come in conjugate pairs."""
    side, upper = jnp.imag(values)[None], _normalise(v)
    real = _unit_columns(jnp.real(v)).astype(v.dtype)
    return jnp.where(side == 0, real, jnp.where(side > 0, upper, jnp.conj(jnp.roll(upper, 1, 1))))
