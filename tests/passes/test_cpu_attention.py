"""On the CPU, an attention and its gradients are blocked kernels, which agree with the unfused ops."""

import functools

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_attention import (
    BF16,
    F16,
    F32,
    SPELLINGS,
    assert_fused,
    attend,
    check,
    make_arguments,
    run_unfused,
    with_gradients,
)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("length", [65, *(pytest.param(n, marks=pytest.mark.full) for n in (63, 1500))])
def test_every_spelling(spelling, length, tmp_path):
    tolerance = 2e-5 if spelling == "peaked" else 2e-6
    assert_fused(check("cpu", tmp_path, SPELLINGS[spelling], make_arguments(length, dtype=F32)[:4], tolerance), 0)


@pytest.mark.parametrize(
    ("spelling", "length"),
    [("grouped", 65), ("masked_rows", 65), *(pytest.param(name, 700, marks=pytest.mark.full) for name in SPELLINGS)],
)
def test_gradients(spelling, length, tmp_path):
    tolerance = 5e-5 if spelling == "peaked" else 2e-6
    arguments = make_arguments(length, dtype=F32)
    assert_fused(check("cpu", tmp_path, with_gradients(SPELLINGS[spelling]), arguments, tolerance), 3)


@pytest.mark.parametrize("spelling", ["causal", "sliding", "masked_rows"])
@pytest.mark.parametrize(
    ("dtype", "tolerance", "queries", "keys", "depth", "value_depth"),
    [(F32, 2e-6, 300, 530, 21, 21), (BF16, 1e-2, 290, 290, 7, 7), (F16, 2e-3, 33, 257, 256, 256)],
)
def test_other_types_and_shapes(spelling, dtype, tolerance, queries, keys, depth, value_depth, tmp_path):
    arguments = make_arguments(queries, keys, dtype, depth, value_depth)[:4]
    assert_fused(check("cpu", tmp_path, SPELLINGS[spelling], arguments, tolerance), 0)


@pytest.mark.parametrize("settings", [{"threads": "7"}, {"cpu_compile": "always"}, {"target": "portable"}], ids=str)
def test_other_settings(settings):
    if "target" in settings and "neon" in backends.open_device("cpu").device_kind:
        pytest.skip("this processor has one instruction set")
    arguments = make_arguments(200, 300, F32, 40, 72)[:4]
    (found,) = backends.run(backends.open_device("cpu", **settings), SPELLINGS["bias"], *arguments)
    assert_allclose(found, run_unfused(SPELLINGS["bias"], arguments)[0], atol=1e-5)


def test_scores_that_are_not_finite_spoil_the_same_rows():
    q, k, v, extra, _ = make_arguments(40, 600, F32)
    extra[0], extra[1, :300], extra[2, 256:], extra[3, 599], extra[4, 0] = -np.inf, -np.inf, -np.inf, np.nan, np.inf
    (found,) = backends.run(backends.open_device("cpu"), SPELLINGS["bias"], q, k, v, extra)
    assert_array_equal(np.flatnonzero(np.isnan(found).any((0, 2, 3))), [0, 3, 4])
    assert_allclose(found, run_unfused(SPELLINGS["bias"], (q, k, v, extra))[0], atol=1e-5)


def test_scores_are_never_stored():
    shapes = [jax.ShapeDtypeStruct((1, 4096, 8, 64), jnp.float32)] * 3
    text = backends.lower(functools.partial(attend, extra=None), *shapes)
    assert backends.compile_text(backends.open_device("cpu"), text).get_compiled_memory_stats().temp_size_in_bytes == 0
