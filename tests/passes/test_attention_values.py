"""Attention on masks and values that trip fused kernels, against NumPy in f64."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

pytestmark = pytest.mark.full("opencl")


def make_arguments(queries=64, keys=64, head_dim=16, heads=2):
    """q, k, v and the output's gradient."""
    rng = np.random.default_rng(1)
    return [rng.standard_normal((heads, length, head_dim), np.float32) for length in (queries, keys, keys, queries)]


def run(device, function, *arguments):
    with jax.default_matmul_precision("highest"):
        return backends.run(device, function, *arguments)


def in_numpy(q, k, v, u, modify, derivative=1.0):
    """The output of softmax(modify(q k')) v, and its three gradients."""
    q, k, v, u = (x.astype(np.float64) for x in (q, k, v, u))
    p, dp = softmax(modify(q @ k.mT), -1), u @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * derivative
    return p @ v, ds @ k, ds.mT @ q, p.mT @ u


def on_device(device, q, k, v, u, modify, *extra):
    def both(q, k, v, u, *extra):
        output, pull_back = jax.vjp(lambda q, k, v: jax.nn.softmax(modify(q @ k.mT, *extra)) @ v, q, k, v)
        return output, *pull_back(u)

    return run(device, both, q, k, v, u, *extra)


def assert_near(results, answers, tolerance=1e-4):
    for found, answer in zip(results, answers, strict=True):
        assert np.abs(found - answer).max() <= tolerance * np.abs(answer).max()


@pytest.mark.parametrize("fill", [float(np.finfo(np.float32).min), -1e9])
def test_rows_that_are_all_padding(device, fill):
    arguments, keep = make_arguments(), np.tri(64, dtype=bool)
    keep[50:] = False
    found = on_device(device, *arguments, lambda s, mask: jnp.where(mask, s / 4, fill), keep)
    assert_near(found, in_numpy(*arguments, lambda s: np.where(keep, s / 4, fill), keep / 4))


@pytest.mark.parametrize("is_causal", [False, True])
def test_nan_in_masked_keys_stays_out(device, is_causal):
    def attend(q, k, v, keep):
        return jax.nn.softmax(jnp.where(jnp.tri(96, dtype=bool) if is_causal else keep, q @ k.mT, -jnp.inf)) @ v

    q, k, v, u = make_arguments(96, 96)
    keep = np.tri(96, dtype=bool) if is_causal else np.arange(96)[None] < 70
    answer = in_numpy(q, k, v, u, lambda s: np.where(keep, s, -np.inf))[0]
    k[:, 70:] = np.nan
    assert_near([run(device, attend, q, k, v, keep)[0][:, :70]], [answer[:, :70]], 1e-5)


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_narrow_window_far_into_a_long_sequence(device, is_argument):
    def bias_in(xp):
        gap = xp.arange(700)[:, None] - xp.arange(700)
        return xp.where((gap >= 0) & (gap < 7), 0, -xp.inf).astype(np.float32)

    arguments = make_arguments(700, 700, 8, 1)
    found = on_device(device, *arguments, lambda s, bias: s + (bias if is_argument else bias_in(jnp)), bias_in(np))
    assert_near(found, in_numpy(*arguments, lambda s: s + bias_in(np)))


@pytest.mark.parametrize(("queries", "keys"), [(40, 100), (100, 40)])
def test_a_causal_mask_aligned_to_the_end(device, queries, keys):
    def mask_in(xp):
        return xp.tri(queries, keys, keys - queries, dtype=bool)

    arguments = make_arguments(queries, keys)
    found = on_device(device, *arguments, lambda s: jnp.where(mask_in(jnp), s, -1e30))
    assert_near(found, in_numpy(*arguments, lambda s: np.where(mask_in(np), s, -1e30), mask_in(np)))


@pytest.mark.parametrize("size", [1e3, 1e5])
def test_a_softmax_that_is_one_hot(device, size):
    """The values' gradient is then a sum of rows of u, and the other two are about 0."""
    q, k, v, u = make_arguments(head_dim=24)
    arguments = q * size, k * size, v, u
    found = on_device(device, *arguments, lambda s: s * 24**-0.5)
    answers = in_numpy(*arguments, lambda s: s * 24**-0.5, 24**-0.5)
    assert all(np.isfinite(x).all() for x in found)
    assert_near(found[:1], answers[:1])
    assert_near(found[3:], answers[3:], 1e-3)


@pytest.mark.parametrize("size", [1e4, 1e5])
def test_huge_causal_scores_give_no_weight_above_one(device, size):
    q, k, v, u = make_arguments(head_dim=24)
    found = on_device(device, q * size, k * size, v, u, lambda s: jnp.where(jnp.tri(64, dtype=bool), s * 0.3, -jnp.inf))
    assert np.abs(found[3]).max() <= np.abs(u).sum(1).max()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_along_another_axis_is_not_attention(device, axis):
    q, k, v, _ = make_arguments(40, 40, 40, 40)
    found = run(device, lambda q, k, v: jax.nn.softmax(q @ k.mT / 7, axis) @ v, q, k, v)
    assert_near(found, [softmax(np.float64(q) @ k.mT / 7, axis) @ v], 1e-5)
