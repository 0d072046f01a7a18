"""Attention's masks, dropout, shared passes and shared keys compile for each kind of card, with no spills."""

import functools

import backends
import jax
import jax.numpy as jnp
import pytest
from test_targets import compile_for

pytestmark = pytest.mark.full

attend = jax.nn.dot_product_attention


def with_gradients(function, count=3):
    def both(*arguments):
        output, pull_back = jax.vjp(lambda *chosen: function(*chosen, *arguments[count:]), *arguments[:count])
        return pull_back(output)

    return both


def packed(q, k, v, samples):
    return attend(q, k, v, mask=(samples[:, :, None] == samples[:, None])[:, None], is_causal=True)


def with_dropout(q, k, v, bias, kept):
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32) / 8 + bias)
    return jnp.einsum("bhqk,bkhd->bqhd", jnp.where(kept, weights / 0.9, 0).astype(v.dtype), v)


def decode(q, k, v, lengths):
    return attend(q, k, v, key_value_seq_lengths=lengths)


def make_programs(dtype):
    shape = jax.ShapeDtypeStruct

    def qkv(queries, depth):
        return shape((4, queries, 32, depth), dtype), *[shape((4, 2048, 8, depth), dtype)] * 2

    causal = with_gradients(functools.partial(attend, is_causal=True))
    dropped = (
        *[shape((8, 1024, 8, 64), dtype)] * 3,
        shape((8, 1024, 1024), jnp.float32),
        shape((8, 8, 1024, 1024), bool),
    )
    return {
        "causal_64": (causal, *qkv(2048, 64)),
        "causal_128": (causal, *qkv(2048, 128)),
        "packed": (with_gradients(packed), *qkv(2048, 64), shape((4, 2048), jnp.int32)),
        "dropout": (with_gradients(with_dropout, 4), *dropped),
        "decode": (decode, *qkv(1, 128), shape((4,), jnp.int32)),
    }


@pytest.mark.parametrize("card", ["sm_75", "sm_86", "sm_90", "sm_120", "gfx90a", "gfx1030", "gfx1100", "gfx1201"])
def test_nothing_spills(card, tmp_path):
    for name, program in make_programs(jnp.float16 if card == "sm_75" else jnp.bfloat16).items():
        (tmp_path / f"{name}.mlir").write_text(backends.lower(*program))
    [report] = compile_for(card, tmp_path, *tmp_path.glob("*.mlir"))
    kernels = [kernel for kernel in report["kernels"] if kernel["name"].startswith("tenon.attention")]
    assert len(kernels) >= 12
    assert [(kernel["name"], kernel["spills"]) for kernel in kernels if kernel["spills"] > 0] == []
