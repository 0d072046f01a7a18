"""Factorisations on Tenon, held to their defining equations and to what LAPACK gives through NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax
from numpy.testing import assert_array_equal

real_and_complex = pytest.mark.parametrize("dtype", [np.float32, np.complex128])
all_types = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])


@pytest.fixture(autouse=True)
def _wide_types_on_tenon():
    assert jax.default_backend() == "tenon"
    with jax.enable_x64():
        yield


def random(shape, dtype):
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.issubdtype(dtype, np.complexfloating) else parts[0]).astype(dtype)


def run(function, *arrays, **options):
    return jax.tree.map(np.asarray, jax.jit(lambda *xs: function(*xs, **options))(*arrays))


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def assert_near(found, expected, scale=None):
    """Within a few roundings of the largest element for each row or column, as backward stability promises."""
    assert found.shape == expected.shape
    scale = np.abs(expected).max(initial=0) if scale is None else scale
    assert np.abs(found - expected).max(initial=0) <= 4 * max(4, *found.shape[-2:]) * np.finfo(found.dtype).eps * scale


def assert_orthonormal(q):
    gram = adjoint(q) @ q
    assert_near(gram, np.broadcast_to(np.eye(q.shape[-1]), gram.shape))


def awkward_matrices(n, dtype):
    """A batch of those that stall, overflow or divide by zero in careless code."""
    plain, info = random((n, n), dtype), np.finfo(dtype)
    grades = np.logspace(0, -6, n)
    matrices = [0 * plain, np.eye(n), np.ones((n, n)), np.eye(n, k=-1), np.eye(n) + np.eye(n, k=1)]
    matrices += [np.roll(np.eye(n), 1, 0), np.eye(n)[::-1], plain[:, :2] @ plain[:2], grades[:, None] * plain * grades]
    return np.array([*matrices, plain * info.max**0.9, plain * info.tiny**0.8], dtype)


@real_and_complex
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (2, 3, 3, 6), (2, 70, 45), (37, 50), (0, 3, 3)])
def test_qr_is_lapacks(shape, dtype):
    a = random(shape, dtype)
    for found, expected in zip(run(jnp.linalg.qr, a, mode="complete"), np.linalg.qr(a, "complete"), strict=True):
        assert_near(found, expected)


@real_and_complex
def test_qr_of_awkward_matrices(dtype):
    matrices = awkward_matrices(6, dtype)
    for a, q, r in zip(matrices, *run(jnp.linalg.qr, matrices), strict=True):
        assert_orthonormal(q)
        assert_near(q @ r, a)


@real_and_complex
@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
def test_pivoted_qr_is_lapacks(shape, dtype):
    a = random(shape, dtype)
    (q, r, order), expected = run(jax.scipy.linalg.qr, a, pivoting=True), scipy.linalg.qr(a, pivoting=True)
    assert_array_equal(order, expected[2])
    assert_near(q, expected[0])
    assert_near(r, expected[1])


def assert_eigh(a, w, v):
    assert_near(w, np.linalg.eigvalsh(a))
    assert_orthonormal(v)
    assert_near(a @ v, v * w[..., None, :], np.abs(w).max(initial=0))


@all_types
@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (2, 2), (3, 2, 7, 7), (50, 50)])
def test_eigh(shape, dtype):
    a = random(shape, dtype)
    assert_eigh(a + adjoint(a), *run(jnp.linalg.eigh, a + adjoint(a)))


@real_and_complex
def test_eigh_of_awkward_matrices(dtype):
    matrices = awkward_matrices(9, dtype)
    matrices += adjoint(matrices)
    for each in zip(matrices, *run(jnp.linalg.eigh, matrices), strict=True):
        assert_eigh(*each)


@real_and_complex
def test_eigh_of_clustered_spectra(dtype):
    """Large enough for several stages and blocks of reflectors, and odd at several levels of the division."""
    n, eps = 147, np.finfo(dtype).eps
    index, q = np.arange(n), np.linalg.qr(random((n, n), dtype))[0]
    spectra = [index % 2 - 0.5, 1 + index * eps, np.where(index, eps, 1), np.logspace(0, -18, n)]
    matrices = [(q * w) @ adjoint(q) for w in spectra]
    glue = np.where(index[1:] % 21, 1, 1e-6)
    for diagonal, beside in [(abs(index % 21 - 10), glue), (1 + 0 * index, glue * eps), (0 * index, index[1:] % 2)]:
        matrices.append(np.diag(diagonal) + 2 * np.diag(beside, 1))
    matrices = np.array(matrices, dtype)
    matrices = (matrices + adjoint(matrices)) / 2
    for each in zip(matrices, *run(jnp.linalg.eigh, matrices), strict=True):
        assert_eigh(*each)


def test_eigh_of_graded_rank_one_sparse_and_hollow_matrices():
    n = 96
    index, graded = np.arange(n), random((n,), np.float64) * np.logspace(0, -7, n)
    hollow = random((n, n), np.float64) * 10 ** np.random.default_rng(2).uniform(-42, 0, (n, n)) * (1 - np.eye(n))
    beside = np.where(index[1:] % 16, 1, 1e-5)
    glued = np.diag(abs(index % 16 - 7.5)) + np.diag(beside, 1) + np.diag(beside, -1)
    matrices = [np.outer(graded, graded), np.outer(graded, graded) * 1e-30, np.ones((n, n)), hollow + hollow.T]
    matrices = np.float32([*matrices, np.diag((index % 17 == 0) * 0.3), glued, glued * 1e30])
    for each in zip(matrices, *run(jnp.linalg.eigh, matrices), strict=True):
        assert_eigh(*each)


def test_eigh_of_a_diagonal_matrix_is_exact():
    diagonal = np.float32([3, -1e-20, 0, 7, 3, 0.1, 1e-30])
    w, v = run(jnp.linalg.eigh, np.diag(diagonal))
    assert_array_equal(w, np.sort(diagonal))
    assert_array_equal(v, np.eye(7)[:, np.argsort(diagonal, kind="stable")])


@pytest.mark.parametrize("triangle", "LU")
def test_eigh_reads_one_triangle(triangle):
    a = random((5, 5), np.complex64)
    w, _ = run(jnp.linalg.eigh, a, UPLO=triangle, symmetrize_input=False)
    assert_near(w, np.linalg.eigvalsh(a, triangle))


def assert_svd(a, u, s, vh):
    rank = s.shape[-1]
    assert_near(s, np.linalg.svd(a, compute_uv=False))
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_near(u[..., :rank] * s[..., None, :] @ vh[..., :rank, :], a, s.max(initial=0))


@real_and_complex
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (2, 5, 4), (3, 11), (40, 33)])
@pytest.mark.parametrize("is_full", [False, True])
def test_svd(shape, dtype, is_full):
    a = random(shape, dtype)
    u, s, vh = run(jnp.linalg.svd, a, full_matrices=is_full)
    assert (u.shape[-1], vh.shape[-2]) == (shape[-2:] if is_full else (min(shape[-2:]),) * 2)
    assert_svd(a, u, s, vh)


@real_and_complex
@pytest.mark.parametrize("n", [9, 35])
def test_svd_of_awkward_matrices(dtype, n):
    matrices = awkward_matrices(n, dtype)
    for each in zip(matrices, *run(jnp.linalg.svd, matrices), strict=True):
        assert_svd(*each)


def hard_spectra(n, dtype):
    """Clusters, wide ranges and ranks that fall short, both hidden by rotations and in bidiagonal matrices."""
    index, eps, rng = np.arange(n), np.finfo(dtype).eps, np.random.default_rng(3)
    q, p = np.linalg.qr(random((2, n, n), dtype))[0]
    spectra = [index % 2, 1 + index * eps, np.where(index, eps, 1), np.logspace(0, -30, n), index < n // 3]
    glue, scattered = np.where(index[1:] % 21, 1, 1e-6), 10 ** rng.uniform(-42, 0, (2, n))
    bands = [(abs(index % 21 - 10), glue), (1 + 0 * index, glue * eps), (index % 3 > 0, index[1:] % 2)]
    bands += [(scattered[0], scattered[1, 1:]), (index == n // 2, 0 * glue), (0.5 + 0 * index, glue)]
    matrices = [q * s @ p for s in spectra] + [np.diag(d) + np.diag(e, k) for d, e in bands for k in (-1, 1)]
    return np.array(matrices, dtype)


@pytest.mark.parametrize(("n", "dtype"), [(64, np.float32), (147, np.float32), (70, np.complex128)])
def test_svd_of_hard_spectra(n, dtype):
    """The sizes are even at every level of the division, and at some."""
    matrices = hard_spectra(n, dtype)
    for each in zip(matrices, *run(jnp.linalg.svd, matrices), strict=True):
        assert_svd(*each)


def test_what_is_built_on_svd():
    a, b = random((12, 4), np.float64), random((12, 2), np.complex128).imag
    assert_near(run(jnp.linalg.svdvals, a), np.linalg.svd(a, compute_uv=False))
    assert_near(run(jnp.linalg.pinv, a), np.linalg.pinv(a))
    assert_near(run(jnp.linalg.lstsq, a, b)[0], np.linalg.lstsq(a, b, rcond=None)[0])


@real_and_complex
def test_hessenberg_is_lapacks(dtype):
    a = random((7, 7), dtype)
    for pair in zip(run(jax.scipy.linalg.hessenberg, a, calc_q=True), scipy.linalg.hessenberg(a, True), strict=True):
        assert_near(*pair)


@real_and_complex
def test_hessenberg_in_several_stages(dtype):
    a = random((2, 129, 129), dtype)
    h, q = run(jax.scipy.linalg.hessenberg, a, calc_q=True)
    assert_orthonormal(q)
    assert_near(q @ h @ adjoint(q), a)


@real_and_complex
@pytest.mark.parametrize("lower", [False, True])
def test_tridiagonal_is_lapacks(dtype, lower):
    a = random((6, 6), dtype)
    reduce = scipy.linalg.get_lapack_funcs("hetrd" if np.iscomplexobj(a) else "sytrd", [a])
    for pair in zip(run(lax.linalg.tridiagonal, a, lower=lower), reduce(a, lower=lower)[:4], strict=True):
        assert_near(*pair, scale=np.linalg.norm(a))


def assert_solves(below, diagonal, above, b, x):
    """The residual is a few roundings of each system's largest terms, however long it is."""
    wide = x.astype(np.complex128)
    residual = diagonal[..., None] * wide - b
    residual[..., 1:, :] += below[..., 1:, None] * wide[..., :-1, :]
    residual[..., :-1, :] += above[..., :-1, None] * wide[..., 1:, :]
    scale = np.abs([below[..., 1:], above[..., :-1]]).max(initial=np.abs(diagonal).max()) * np.abs(x).max((-2, -1))
    assert (np.abs(residual).max((-2, -1)) <= 16 * np.finfo(x.dtype).eps * scale).all()


@real_and_complex
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (9, 2), (3, 1001, 1), (5, 8, 6, 3)])
def test_tridiagonal_solve_exchanges_rows(dtype, shape):
    (below, diagonal, above), b = random((3, *shape[:-1]), dtype), random(shape, dtype)
    diagonal[..., :-1:2] = 0
    below[..., 0] = above[..., -1] = np.nan
    assert_solves(below, diagonal, above, b, run(lax.linalg.tridiagonal_solve, below, diagonal, above, b))


@pytest.mark.parametrize("bands", [(-1, 2, -1), (1, 0, 1), (1, -1.7, 1), (-1.4, 0.5, 1.4), (1e30, 3e30, 1e30)])
def test_tridiagonal_solve_of_long_systems_with_constant_bands(bands):
    bands, b = np.float32(bands)[:, None] * np.ones(5000, np.float32), random((5000, 1), np.float32)
    assert_solves(*bands, b, run(lax.linalg.tridiagonal_solve, *bands, b))


def test_tridiagonal_solve_may_perturb_a_singular_matrix():
    """Which makes it a step of inverse iteration."""
    diagonal, beside = np.float32([1, 2, 2, 2, 2, 2, 1]), np.full(7, -1, np.float32)
    x = run(lax.linalg.tridiagonal_solve, beside, diagonal, beside, np.ones((7, 1), np.float32), perturb_singular=True)
    assert_near(x / x[0], np.ones((7, 1)))
    zeros = np.zeros(3, np.float32)
    x = run(lax.linalg.tridiagonal_solve, zeros, zeros, zeros, np.ones((3, 1), np.float32), perturb_singular=True)
    assert np.isfinite(x).all() and (np.abs(x) > 1e6).all()


def assert_schur(a, t, z):
    assert_orthonormal(z)
    assert_near(z @ t @ adjoint(z), a, 2 * np.abs(t).max())
    assert not np.tril(t, -1 if np.iscomplexobj(a) else -2).any()
    for i in np.flatnonzero(np.diag(t, -1)):
        assert t[i, i] == t[i + 1, i + 1]
        assert np.sign(t[i, i + 1]) == -np.sign(t[i + 1, i])
        assert i == 0 or t[i, i - 1] == 0


def assert_eig(a, w, left, right):
    scale = len(a) * np.abs(a).max()
    assert_near(a @ right, right * w, scale)
    assert_near(adjoint(left) @ a, w[:, None] * adjoint(left), scale)
    assert_near(np.linalg.norm([left, right], axis=1), np.ones((2, len(a))))


@all_types
@pytest.mark.parametrize("n", [1, 2, 20])
def test_schur_and_eig(n, dtype):
    a = random((n, n), dtype)
    assert_schur(a, *run(lax.linalg.schur, a))
    w, left, right = run(lax.linalg.eig, a)
    assert_eig(a, w, left, right)
    assert_near(w[np.abs(w[:, None] - np.linalg.eigvals(a)).argmin(0)], np.linalg.eigvals(a))
    if not np.iscomplexobj(a):
        assert_array_equal(np.sort(w), np.sort(w.conj()))


@real_and_complex
def test_schur_and_eig_of_awkward_matrices(dtype):
    matrices = awkward_matrices(6, dtype)
    for each in zip(matrices, *run(lax.linalg.schur, matrices), strict=True):
        assert_schur(*each)
    for each in zip(matrices, *run(lax.linalg.eig, matrices), strict=True):
        assert_eig(*each)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(1, 170, 170), (70, 3, 3)])
def test_eig_in_several_launches_and_of_many_matrices(shape, dtype):
    matrices = random(shape, dtype)
    for a, w, *vectors, alone in zip(
        matrices, *run(lax.linalg.eig, matrices), run(jnp.linalg.eigvals, matrices), strict=True
    ):
        assert_eig(a, w, *vectors)
        expected = np.linalg.eigvals(a)
        assert_near(alone[np.abs(alone[:, None] - expected).argmin(0)], expected, 8 * np.abs(w).max())


def test_eigenvalues_in_a_loop():
    def radius(a):
        return jnp.abs(jnp.linalg.eigvals(a)).max()

    matrices = random((5, 4, 4), np.float32)
    assert_near(run(lambda x: lax.map(radius, x), matrices), np.abs(np.linalg.eigvals(matrices)).max(-1))


@real_and_complex
def test_eigenvalues_of_a_triangle_are_exact_in_any_order(dtype):
    n, order = 24, np.random.default_rng(1).permutation(24)
    rates = np.linspace(1, 2, n)
    lower, chain = np.tril(random((n, n), dtype)), (np.diag(-rates) + np.diag(rates[:-1], -1)).astype(dtype)
    matrices = np.array([lower.T, lower, chain, lower[order][:, order], chain[order][:, order]])
    (values, *vectors), (t, z) = run(lax.linalg.eig, matrices), run(lax.linalg.schur, matrices)
    for i, a in enumerate(matrices):
        assert_array_equal(np.sort(values[i]), np.sort(np.diag(a)))
        assert_array_equal(np.sort(np.diag(t[i])), np.sort(np.diag(a)))
        assert_eig(a, values[i], *(v[i] for v in vectors))
        assert_schur(a, t[i], z[i])
    assert_array_equal(t[0], lower.T)


def test_eigenvalues_of_a_block_triangle_are_those_of_its_blocks():
    """A chain of damped oscillators, each driven by the one before. No row or column stands alone."""
    rates, order = np.linspace(1, 2, 12), np.random.default_rng(1).permutation(24)
    a = np.kron(np.diag(-rates) + 2 * np.eye(12, k=-1), np.eye(2)) + np.kron(np.eye(12), [[0, 1], [-1, 0]])
    a = a[order][:, order].astype(np.float32)
    values, *vectors = run(lax.linalg.eig, a)
    assert_near(np.sort(values), np.sort(np.concatenate([-rates + 1j, -rates - 1j])))
    assert_eig(a, values, *vectors)


def test_eigenvalues_survive_bad_scaling():
    a, weights = random((5, 5), np.float32), np.float32(100) ** np.arange(5, dtype=np.float32)
    assert_near(np.sort(run(jnp.linalg.eigvals, a * weights / weights[:, None])), np.sort(np.linalg.eigvals(a)))


@pytest.mark.parametrize(
    ("function", "n"),
    [(jnp.linalg.eigh, 4), (jnp.linalg.svd, 4), (jnp.linalg.svd, 33), (jnp.linalg.eig, 4), (lax.linalg.schur, 4)],
)
def test_a_matrix_that_is_not_finite_spoils_only_itself(function, n):
    a = random((3, n, n), np.float32)
    a[0, 2, 1], a[2, 1, 1] = np.nan, np.inf
    for result in run(function, a):
        assert np.isnan(result[::2]).all()
        assert np.isfinite(result[1]).all()


def test_only_the_results_that_are_asked_for():
    a = random((2, 5, 5), np.float32)
    values, left, right = run(lax.linalg.eig, a)
    assert_array_equal(run(lax.linalg.eig, a, compute_left_eigenvectors=False)[1], right)
    assert_array_equal(run(lax.linalg.eig, a, compute_right_eigenvectors=False)[1], left)
    assert_near(run(jnp.linalg.eigvals, a), values)
    assert_near(run(lax.linalg.schur, a, compute_schur_vectors=False)[0], run(lax.linalg.schur, a)[0])


@pytest.mark.parametrize(
    ("target", "shapes", "message"),
    [
        ("TenonSvd", [(3,), (3, 3)], "1 result or 3"),
        ("TenonSvd", [(3,), (3, 2), (3, 3)], "result 1"),
        ("TenonHessenberg", [(3, 3), (3,)], "result 1"),
        ("TenonSchur", [(3, 3)] * 3, "1 result or 2"),
        ("TenonEig", [(3,)], "result 0"),
    ],
)
def test_wrong_results_are_refused(target, shapes, message):
    call = jax.ffi.ffi_call(target, [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes])
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        run(call, random((3, 3), np.float32))


@pytest.mark.parametrize(("function", "sign"), [(lax.approx_max_k, -1), (lax.approx_min_k, 1)])
def test_approximate_top_k_is_exact(function, sign):
    x = random((300, 3), np.float32)
    values, indices = run(function, x, k=5, reduction_dimension=0)
    assert_array_equal(indices, np.argsort(sign * x, 0)[:5])
    assert_array_equal(values, np.take_along_axis(x, indices, 0))
