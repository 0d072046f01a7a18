"""`lax.ragged_dot` and its gradients are one matmul each, whatever the sizes of the groups."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose


def reference(x, w, sizes):
    groups = np.searchsorted(np.cumsum(sizes), np.arange(len(x)), "right")
    member = (groups[:, None] == np.arange(len(w))).astype(np.float64)
    x, w = np.float64(x), np.float64(w)
    y = np.einsum("mg,mk,gkn->mn", member, x, w, optimize=True)
    dy = np.cos(np.arange(y.size).reshape(y.shape))
    return (
        y,
        np.einsum("mg,mn,gkn->mk", member, dy, w, optimize=True),
        np.einsum("mg,mk,mn->gkn", member, x, dy, optimize=True),
    )


def with_gradients(x, w, sizes):
    y, pull = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes, precision="highest"), x, w)
    return y, *pull(np.cos(np.arange(y.size).reshape(y.shape)).astype(y.dtype))


@pytest.mark.full("opencl")
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("rows", "k", "n", "sizes"),
    [(300, 64, 136, [100, 0, 1, 129, 70]), (77, 19, 5, [0, 30, 7]), (520, 128, 256, [520, 0]), (9, 8, 8, [0, 0])],
)
def test_values_and_gradients(device, dtype, rows, k, n, sizes):
    x, w, sizes = normal(rows, k).astype(dtype), normal(len(sizes), k, n).astype(dtype), np.int32(sizes)
    executable = backends.compile_text(device, backends.lower(with_gradients, x, w, sizes))
    for found, answer in zip(backends.execute(device, executable, (x, w, sizes)), reference(x, w, sizes), strict=True):
        assert_allclose(np.float64(found), answer, atol=(1e-5 if dtype == np.float32 else 2e-2) * np.abs(answer).max())
    assert executable.cost_analysis()["plan"].count("tenon.matmul") == 3


def test_a_group_sees_nothing_of_the_rows_of_another(device):
    x, w, sizes = normal(200, 32), normal(2, 32, 48), np.int32([70, 130])
    x[70:], w[1] = np.nan, np.inf
    y, _, dw = backends.run(device, with_gradients, x, w, sizes)
    assert np.isfinite(y[:70]).all()
    assert np.isfinite(dw[0]).all()


def test_the_op_of_chlo_as_jaxlib_decomposes_it(device):
    text = """func.func @main(%x: tensor<40x16xf32>, %w: tensor<3x16x8xf32>, %s: tensor<3xi32>) -> tensor<40x8xf32> {
      %y = "chlo.ragged_dot"(%x, %w, %s) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
        lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0],
        rhs_group_dimensions = [0]>} : (tensor<40x16xf32>, tensor<3x16x8xf32>, tensor<3xi32>) -> tensor<40x8xf32>
      return %y : tensor<40x8xf32>
    }"""
    arguments = normal(40, 16), normal(3, 16, 8), np.int32([11, 20, 5])
    assert_allclose(backends.run_text(device, text, arguments)[0], reference(*arguments)[0], atol=2e-2)
