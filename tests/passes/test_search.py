"""argmax and argmin give the first of equals and the first NaN, in whatever order a back end combines a row."""

import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("length", [100, 5000, 300_001])
def test_the_first_nan_wins(name, length):
    rows = np.zeros((4, length), np.float32)
    for row, first in enumerate([0, length // 2 + 1, length - 3]):
        rows[row, first:] = np.nan
    np.testing.assert_array_equal(getattr(jnp, name)(rows, axis=1), getattr(np, name)(rows, axis=1))
