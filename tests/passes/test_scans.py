"""Scans over stacked arrays: rows are used where they lie, and a gradient saves only what is worth saving."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose

LAYERS, WIDTH = 3, 64


def agree(device, function, *arguments):
    """Checks against XLA, and returns the executable."""
    with jax.default_matmul_precision("highest"):
        text = backends.lower(function, *arguments)
    executable = backends.compile_text(device, text)
    flat = jax.tree.leaves(arguments)
    expected = backends.run_text(backends.xla_device(), text, flat)
    for _ in range(3):  # a GPU records the second run, and replays the third
        for found, right in zip(backends.execute(device, executable, flat), expected, strict=True):
            assert_allclose(found, right, rtol=1e-4, atol=1e-4 * np.abs(right).max())
    return executable


def temporary_bytes(executable):
    return executable.get_compiled_memory_stats().temp_size_in_bytes


def walks(x, ws):
    return lax.scan(lambda x, w: (jnp.tanh(x @ w), x + 1), x, ws)


def walks_backwards(x, ws):
    return lax.scan(lambda x, w: (x @ w / 8, x.sum()), x, ws, reverse=True)


def walks_both_ways(x, ws):
    return lax.fori_loop(0, LAYERS, lambda i, x: jnp.tanh(x @ ws[i]) @ ws[LAYERS - 1 - i], x)


def maps_in_place(x, ws):
    return lax.fori_loop(0, LAYERS, lambda i, ws: ws.at[i].set(ws[i].T @ ws[i] + i + x[0]), ws)


def looks_back(x, ws):
    return lax.fori_loop(0, LAYERS, lambda i, ws: ws.at[i].set(ws[i - 1] + x[0]), ws)


def nests(x, ws):
    def inner(total, row):
        return total + row, total * row

    return lax.scan(lambda x, w: lax.scan(inner, x[::-1], w[:5]), x[0], ws)


def loops_in_a_row(x, ws):
    return lax.scan(lambda x, w: (x, lax.fori_loop(0, 3, lambda _, w: w[::-1] + x[0], w)), x, ws)[1]


def updates_caches(x, ws):
    def layer(x, cache):
        cache = cache.at[jnp.argmax(x[0])].set(x[1])
        return jnp.tanh(x @ cache), cache

    return lax.fori_loop(0, 2, lambda _, state: lax.scan(layer, *state), (x, ws)), ws


WALKS = [walks, walks_backwards, walks_both_ways, maps_in_place, looks_back, nests, loops_in_a_row, updates_caches]


@pytest.mark.full("opencl")
@pytest.mark.parametrize("function", WALKS)
def test_rows_are_right(device, function):
    agree(device, function, normal(8, WIDTH), normal(LAYERS, WIDTH, WIDTH) / 8)


@pytest.mark.parametrize("function", WALKS)
def test_rows_are_right_a_step_at_a_time(function):
    agree(backends.open_device("cpu", check="on"), function, normal(8, WIDTH), normal(LAYERS, WIDTH, WIDTH) / 8)


def test_stacked_weights_are_not_copied(device):
    executable = agree(device, lambda x, ws: walks(x, ws)[0], normal(8, WIDTH), normal(LAYERS, WIDTH, WIDTH) / 8)
    assert temporary_bytes(executable) < WIDTH * WIDTH * 4


def test_stacked_caches_are_updated_in_place():
    text = backends.lower(lambda x, ws: updates_caches(x, ws)[0], normal(8, WIDTH), normal(LAYERS, WIDTH, WIDTH))
    executable = backends.compile_text(backends.open_device("cpu"), text)
    assert temporary_bytes(executable) < WIDTH * WIDTH * 4


def gated_layer(x, w):
    normed = x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)
    return x + (jax.nn.silu(normed @ w[0]) * (normed @ w[1])) @ w[2]


def attention_layer(x, w):
    q, k, v = ((x @ part).reshape(1, -1, 2, WIDTH // 2) for part in w)
    return x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)


def gradient_of(layer):
    return jax.grad(lambda x, ws: jnp.sin(lax.scan(lambda x, w: (layer(x, w), None), x, ws)[0]).sum(), (0, 1))


def with_inner_scan(x, w):
    return lax.scan(lambda x, part: (jax.nn.gelu(x @ part) + x, None), x, w)[0]


def with_odd_residuals(x, w):
    return x * jnp.tanh(x[0, :3] @ w[0, :3, 0]) + jnp.where(x @ w[1] > 0, x, 0)


@pytest.mark.full("opencl")
@pytest.mark.parametrize(
    "layer", [gated_layer, attention_layer, with_inner_scan, with_odd_residuals, jax.checkpoint(gated_layer)]
)
def test_gradients_are_right(device, layer):
    agree(device, gradient_of(layer), normal(48, WIDTH), normal(LAYERS, 3, WIDTH, WIDTH) / 8)


def saved_activations(device, layer, length, layers=16):
    """How many arrays like its input a layer saves."""
    arguments = normal(length, WIDTH), normal(layers, 3, WIDTH, WIDTH)
    executable = backends.compile_text(device, backends.lower(gradient_of(layer), *arguments))
    return temporary_bytes(executable) / layers / arguments[0].nbytes


def test_cheap_residuals_are_computed_again():
    assert saved_activations(backends.open_device("cpu"), gated_layer, 256) < 6


@pytest.mark.parametrize("prevents_cse", [False, True])
def test_a_checkpoint_saves_only_its_input(prevents_cse):
    layer = jax.checkpoint(gated_layer, prevent_cse=prevents_cse)
    assert saved_activations(backends.open_device("cpu"), layer, 256) < 2


@pytest.mark.full("opencl")
def test_attention_in_a_scan_saves_no_scores(backend, device):
    if backend == "cpu":
        pytest.skip("the CPU has no kernel for attention's gradient")
    assert saved_activations(device, attention_layer, 1024) < 8
