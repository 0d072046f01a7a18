"""Chains with a huge middle, which run in slices. The device cannot hold it, so slices are small."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from numpy.testing import assert_allclose

ROWS, WORDS = 2200, 1000
LOGITS_BYTES = 4 * ROWS * WORDS


def loss(x, table, labels):
    logits = jnp.matmul(x, table.T, precision="highest")
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def temporary_bytes(backend, folder, function, *arguments):
    device = backends.open_device(backend, log="off", spill_dir=str(folder), memory_limit="8M")
    text = backends.lower(function, *arguments)
    executable = backends.compile_text(device, text)
    expected = backends.run_text(backends.xla_device(), text, arguments)
    for a, b in zip(backends.execute(device, executable, arguments), expected, strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-5 * np.abs(b).max())
    return executable.get_compiled_memory_stats().temp_size_in_bytes


@pytest.mark.parametrize("function", [loss, jax.value_and_grad(loss, (0, 1))], ids=["loss", "gradient"])
@pytest.mark.parametrize("rows", [(ROWS,), pytest.param((2, ROWS // 2), marks=pytest.mark.full("opencl"))], ids=str)
def test_logits_never_exist_whole(backend, tmp_path, function, rows):
    labels = np.random.default_rng(0).integers(0, WORDS, rows, np.int32)
    assert (
        temporary_bytes(backend, tmp_path, function, normal(*rows, 16), normal(WORDS, 16), labels)
        < LOGITS_BYTES * 3 // 4
    )


def test_a_chain_that_needs_totals_along_both_sides_stays_whole(backend, tmp_path):
    def balance(x, y):
        kernel = jnp.tanh(jnp.matmul(x, y.T, precision="highest")) + 2
        return (kernel / kernel.sum(0) / kernel.sum(1, keepdims=True)).max(0)

    assert temporary_bytes(backend, tmp_path, balance, normal(ROWS, 16), normal(WORDS, 16)) >= LOGITS_BYTES
