"""Long sums that need an earlier sum, which share its pass."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from numpy.testing import assert_allclose

SHAPE = 64, 1 << 14, 16


def outlier_first(x):
    x[0, 0] = 1e4
    return x


def sample_apart(x):
    x[:4] += 1e3
    return x


@pytest.mark.parametrize("spoil", [lambda x: x + 3e3, outlier_first, sample_apart], ids=["far", "outlier", "sample"])
@pytest.mark.parametrize("axis", [(0, 1), pytest.param((1, 2), marks=pytest.mark.full("opencl"))], ids=str)
def test_a_variance_keeps_its_digits(backend, spoil, axis):
    x = spoil(normal(*SHAPE).copy())
    (found,) = backends.run(backends.open_device(backend), lambda x: x.var(axis), x)
    assert_allclose(found, x.var(axis, dtype=np.float64), rtol=2e-4)


def test_a_variance_is_never_negative_and_keeps_nan(backend):
    x = np.full(SHAPE, 0.1, np.float32) * np.arange(16, dtype=np.float32)
    x[20, 5, 3] = np.nan
    (found,) = backends.run(backends.open_device(backend), lambda x: x.std((0, 1)), x)
    assert_allclose(found, np.where(np.arange(16) == 3, np.nan, 0), atol=1e-3)


@pytest.mark.full("opencl")
def test_the_gradient_of_a_batch_norm(plan_of):
    def loss(x, weights):
        return (weights * (x - x.mean((0, 1))) * jax.lax.rsqrt(x.var((0, 1)) + 1e-5)).sum()

    x = normal(*SHAPE)
    assert plan_of(jax.grad(loss), 2 * x + 1, jnp.sin(x) + x[::-1]).temporary_bytes < x.nbytes // 4
