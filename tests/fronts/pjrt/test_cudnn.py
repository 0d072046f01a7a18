"""What programs ask of cuDNN through `jax.nn` runs on Tenon's own kernels."""

import functools

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

LENGTHS = np.array([50, 64], np.int32)
OPTIONS = {
    "causal": {"is_causal": True},
    "window": {"is_causal": True, "local_window_size": (9, 0)},
    "lengths": {"query_seq_lengths": LENGTHS, "key_value_seq_lengths": LENGTHS - 7, "scale": 0.1},
    "bias_and_mask": {"bias": backends.normal(1, 4, 64, 64), "mask": backends.normal(2, 1, 64, 64) < 1},
}


@pytest.fixture(autouse=True, scope="module")
def _tenon_is_in_use():
    assert jax.default_backend() == "tenon"


def make_arguments():
    rng = np.random.default_rng(0)
    return [rng.standard_normal((2, 64, heads, 16), np.float32) for heads in (4, 2, 2, 4)]


@pytest.mark.parametrize("name", OPTIONS)
def test_attention_is_fused_and_agrees_with_xla(name):
    def both(q, k, v, u, implementation):
        attend = functools.partial(jax.nn.dot_product_attention, implementation=implementation, **OPTIONS[name])
        output, pull_back = jax.vjp(attend, q, k, v)
        return output, *pull_back(u)

    arguments = make_arguments()
    with jax.default_matmul_precision("highest"):
        compiled = jax.jit(functools.partial(both, implementation="cudnn")).lower(*arguments).compile()
        on_xla = jax.device_put(arguments, backends.xla_device())
        answers = jax.jit(functools.partial(both, implementation="xla"))(*on_xla)
    assert "tenon.attention_gradient" in compiled.as_text()
    assert "tenon.matmul" not in compiled.as_text()
    for found, answer in zip(compiled(*arguments), answers, strict=True):
        assert_allclose(found, answer, atol=2e-5)


def test_attention_returns_its_residual():
    attend = functools.partial(jax.nn.dot_product_attention, *make_arguments()[:3], return_residual=True)
    for found, answer in zip(attend(implementation="cudnn"), attend(implementation="xla"), strict=True):
        assert_allclose(found, answer, atol=2e-5)


@pytest.mark.parametrize(
    ("dtype", "scale_dtype", "block"),
    [
        (jnp.float8_e4m3fn, jnp.float8_e8m0fnu, 32),
        (jnp.float4_e2m1fn, jnp.float8_e4m3fn, 16),
        (jnp.int8, np.float32, 8),
    ],
)
def test_scaled_matmul(dtype, scale_dtype, block):
    operands = [(3 * backends.normal(2, rows, 64)).astype(dtype) for rows in (24, 40)]
    scales = [np.exp(backends.normal(2, rows, 64 // block)).astype(scale_dtype) for rows in (24, 40)]
    left, right = (
        x.astype(np.float64) * scale.astype(np.float64).repeat(block, -1)
        for x, scale in zip(operands, scales, strict=True)
    )
    with jax.default_matmul_precision("highest"):
        found = jax.nn.scaled_matmul(*operands, *scales)
    assert_allclose(found, left @ right.mT, rtol=1e-5, atol=1e-3)
