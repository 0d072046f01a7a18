"""The blocked factorisations on each back end, at the edges of their tiles, blocks and bands, against LAPACK."""

import functools
import itertools

import backends
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax
from numpy.testing import assert_array_equal
from test_linalg import adjoint, assert_near, assert_orthonormal, awkward_matrices, random

F32, F64, C64 = np.float32, np.float64, np.complex64


def slow_on_opencl(*values):
    return pytest.param(*values, marks=pytest.mark.full("opencl"))


def positive_definite(shape, dtype):
    a = random(shape, dtype)
    return a @ adjoint(a) + shape[-1] * np.eye(shape[-1], dtype=dtype)


def cholesky(device, a, lower=True):
    """JAX asks only for lower factors."""
    text = backends.lower(functools.partial(lax.linalg.cholesky, symmetrize_input=False), a)
    if not lower:
        tensor = text.split("%arg0: ")[1].split(")")[0]
        text = f"""func.func @main(%a: {tensor}) -> {tensor} {{
                     %u = stablehlo.cholesky %a, lower = false : {tensor}
                     return %u : {tensor} }}"""
    return backends.run_text(device, text, [a])[0]


@pytest.mark.parametrize(
    ("batch", "n", "dtype"),
    [
        (70, 3, F32),
        (70, 5, F32),
        slow_on_opencl(64, 4, C64),
        slow_on_opencl(2, 70, C64),
        slow_on_opencl(2, 131, F64),
        slow_on_opencl(1, 1, F32),
        slow_on_opencl(9, 17, F64),
        slow_on_opencl(3, 64, F32),
        slow_on_opencl(1, 65, F32),
        slow_on_opencl(1, 1100, F32),
    ],
)
@pytest.mark.parametrize("lower", [True, slow_on_opencl(False)])
def test_cholesky_reads_one_triangle(device, batch, n, dtype, lower):
    a = positive_definite((batch, n, n), dtype)
    given, expected = np.where(np.tri(n, dtype=bool), a, np.nan), np.linalg.cholesky(a)
    found = cholesky(device, given) if lower else adjoint(cholesky(device, adjoint(given), lower))
    assert_near(found, expected)
    assert not np.triu(found, 1).any()


@pytest.mark.parametrize(
    ("batch", "n", "dtype"),
    [(5, 3, F32), slow_on_opencl(64, 3, F32), slow_on_opencl(5, 9, C64), slow_on_opencl(5, 140, F32)],
)
def test_a_matrix_that_is_not_positive_spoils_only_itself(device, batch, n, dtype):
    a = positive_definite((batch, n, n), dtype)
    a[0, 0, 0], a[1, -1, -1], a[3, -1, 0], a[4, 1] = -1, -1, np.nan, 0
    found = cholesky(device, a)
    assert np.isnan(found[[0, 1, 3, 4]][:, np.tri(n, dtype=bool)]).all()
    assert_near(found[2], np.linalg.cholesky(a[2]))


FORMS = [form if all(form) else slow_on_opencl(*form) for form in itertools.product([True, False], repeat=3)]


@pytest.mark.parametrize(
    ("batch", "n", "count", "dtype"),
    [
        (37, 3, 2, F32),
        (7, 3, 2, F32),
        slow_on_opencl(3, 8, 50, C64),
        slow_on_opencl(2, 70, 3, C64),
        slow_on_opencl(2, 131, 19, F64),
        slow_on_opencl(1, 1, 1, F32),
        slow_on_opencl(5, 30, 1, F32),
        slow_on_opencl(1, 65, 300, F32),
        slow_on_opencl(1, 1100, 1, F32),
        slow_on_opencl(1, 1100, 40, F32),
    ],
)
@pytest.mark.parametrize(("left", "lower", "transposed"), FORMS)
def test_solve_reads_one_triangle(device, batch, n, count, dtype, left, lower, transposed):
    is_unit = left != lower
    is_read = np.tri(n, k=-is_unit, dtype=bool) if lower else np.tri(n, k=-is_unit, dtype=bool).T
    a = random((batch, n, n), dtype) / n + 3 * np.eye(n, dtype=dtype)
    b = random((batch, n, count) if left else (batch, count, n), dtype)
    options = {"left_side": left, "lower": lower, "transpose_a": transposed, "unit_diagonal": is_unit}
    (x,) = backends.run(
        device, functools.partial(lax.linalg.triangular_solve, **options), np.where(is_read, a, np.nan), b
    )
    triangle = np.where(is_read, a, np.eye(n))
    triangle = triangle.mT if transposed else triangle
    assert_near((triangle @ x if left else x @ triangle).astype(dtype), b)


@pytest.mark.full("opencl")
def test_a_zero_on_the_diagonal_spoils_only_later_rows(device):
    a, b = np.tri(70, dtype=F32), random((70, 3), F32)
    a[66, 66] = 0
    (x,) = backends.run(device, functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True), a, b)
    assert_near(x[:66], scipy.linalg.solve_triangular(a[:66, :66], b[:66], lower=True))
    assert np.isinf(x[66]).all()
    assert not np.isfinite(x[66:]).any()


@pytest.mark.full("opencl")
def test_narrow_types_are_solved_in_f32(device):
    a, b = positive_definite((9, 9), F32).astype(jnp.bfloat16), random((9, 2), F32).astype(jnp.bfloat16)
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)
    (wide,) = backends.run(device, solve, a.astype(F32), b.astype(F32))
    assert_array_equal(backends.run(device, solve, a, b)[0], wide.astype(jnp.bfloat16))


SHAPES = [
    ((67, 3, 3), F64),
    ((7, 3, 3), F64),
    slow_on_opencl((64, 4, 4), np.complex128),
    slow_on_opencl((2, 70, 45), F64),
    slow_on_opencl((1, 1, 1), F32),
    slow_on_opencl((3, 5, 1), F32),
    slow_on_opencl((3, 1, 5), F32),
    slow_on_opencl((300, 32, 32), F64),
    slow_on_opencl((1, 33, 33), F32),
    slow_on_opencl((2, 37, 150), F64),
    slow_on_opencl((1, 1030, 9), F32),
    slow_on_opencl((1, 300, 300), F64),
    slow_on_opencl((2, 140, 133), np.complex128),
]


def assert_lu(a, packed, pivots, order):
    m, steps = len(a), min(a.shape)
    lower, upper = np.tril(packed, -1)[:, :steps] + np.eye(m, steps, dtype=a.dtype), np.triu(packed)[:steps]
    assert_near(lower @ upper, a[order], np.abs(upper).max())
    exchanged = np.arange(m)
    for j, pivot in enumerate(pivots):
        exchanged[[j, pivot]] = exchanged[[pivot, j]]
    assert_array_equal(order, exchanged)
    assert np.abs(lower).max() <= (2**0.5 if np.iscomplexobj(a) else 1)


@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_lu_has_lapacks_pivots(device, shape, dtype):
    matrices = random(shape, dtype)
    for a, packed, pivots, order in zip(matrices, *backends.run(device, lax.linalg.lu, matrices), strict=True):
        assert_lu(a, packed, pivots, order)
        assert_array_equal(pivots, scipy.linalg.lu_factor(a)[1])


@pytest.mark.full("opencl")
@pytest.mark.parametrize(
    ("rows", "dtype"), [(600, F64), (2048, F32), (2049, F64), (5000, F32), (8192, F64), (8193, F32)]
)
def test_tall_panels(device, rows, dtype):
    """The taller they are, the fewer columns a GPU holds at a time."""
    a = random((rows, 29), dtype)
    assert_lu(a, *backends.run(device, lax.linalg.lu, a))
    for each in zip(backends.run(device, jnp.linalg.qr, a), np.linalg.qr(a), strict=True):
        assert_near(*each)


@pytest.mark.parametrize(
    ("n", "dtype"), [(6, F64), slow_on_opencl(4, F32), slow_on_opencl(40, F32), slow_on_opencl(6, C64)]
)
def test_lu_of_awkward_matrices(device, n, dtype):
    matrices = np.tile(awkward_matrices(n, dtype), (64 if n == 4 else 1, 1, 1))
    for each in zip(matrices, *backends.run(device, lax.linalg.lu, matrices), strict=True):
        assert_lu(*each)


@pytest.mark.parametrize("shape", [(2, 3, 0), (2, 0, 3), (0, 3, 3)])
def test_lu_of_nothing(device, shape):
    order = backends.run(device, lax.linalg.lu, np.zeros(shape, F32))[2]
    assert_array_equal(order, np.broadcast_to(np.arange(shape[1]), shape[:2]))


@pytest.mark.parametrize(("shape", "dtype"), SHAPES)
def test_qr_is_lapacks(device, shape, dtype):
    """Q moves by the condition number times a rounding, so the diagonal is lifted to keep that small."""
    a = random(shape, dtype) + np.eye(*shape[-2:], dtype=dtype) * (4 * max(shape[-2:]) ** 0.5)
    found = backends.run(device, functools.partial(jnp.linalg.qr, mode="complete"), a)
    for each in zip(found, np.linalg.qr(a, "complete"), strict=True):
        assert_near(*each)


@pytest.mark.parametrize(("n", "dtype"), [(6, F64), slow_on_opencl(40, F32)])
def test_qr_of_awkward_matrices(device, n, dtype):
    matrices = awkward_matrices(n, dtype)
    for a, q, r in zip(matrices, *backends.run(device, jnp.linalg.qr, matrices), strict=True):
        assert_orthonormal(q)
        assert_near(q @ r, a)


@pytest.mark.parametrize("function", [lax.linalg.lu, jnp.linalg.qr])
def test_nan_spoils_only_its_own_matrix(device, function):
    a = random((67, 3, 3), F64)
    a[1, 1, 0] = np.nan
    result = backends.run(device, function, a)[0]
    assert_array_equal(np.isnan(result).any((1, 2)), np.arange(67) == 1)


def test_tiny_systems_take_one_launch(device):
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)
    text = backends.lower(lambda a, b: solve(a + 9, b), random((100, 3, 3), F32), random((100, 3, 2), F32))
    assert backends.compile_text(device, text).cost_analysis()["plan"].count("launch") == 1


def test_a_block_takes_two_launches():
    a, b = np.zeros((1024, 1024), F32), np.zeros((1024, 16), F32)
    text = backends.lower(functools.partial(lax.linalg.triangular_solve, left_side=True, lower=False), a, b)
    plan = backends.compile_text(backends.open_device("cpu"), text).cost_analysis()["plan"]
    assert (plan.count("launch"), plan.count("copy")) == (2 * 8 - 1, 0)
