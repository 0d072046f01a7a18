"""What programs ask of cuDNN through `jax.nn`, in ordinary ops that Tenon fuses into its own kernels."""

from typing import Any

import jax
import jax.numpy as jnp


def attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    bias: jax.Array | None,
    mask: jax.Array | None,
    query_lengths: jax.Array | None,
    key_lengths: jax.Array | None,
    *,
    scale: float,
    mask_type: Any,
    sliding_window_length: int | None,
    return_residual: bool = False,
) -> Any:
    """Takes and gives what `jax.nn.dot_product_attention` expects of cuDNN."""
    found: Any = jax.nn.dot_product_attention(  # type: ignore[call-overload]
        query,
        key,
        value,
        bias,
        mask,
        scale=scale,
        is_causal="CAUSAL" in mask_type.name,
        key_value_seq_lengths=key_lengths,
        local_window_size=None if sliding_window_length is None else (sliding_window_length - 1, 0),
        implementation="xla",
        **({"return_residual": True} if return_residual else {}),
    )
    output = found[0] if return_residual else found
    if query_lengths is not None:  # not by masking, since a query with no key left would attend to them all
        output = jnp.where((jnp.arange(query.shape[1]) < query_lengths[:, None])[..., None, None], output, 0)
    return (output, found[1].swapaxes(1, 2)) if return_residual else output


def scaled_matmul(
    lhs: jax.Array, rhs: jax.Array, lhs_scales: jax.Array, rhs_scales: jax.Array, *, preferred_element_type: Any
) -> list[jax.Array]:
    """Operands are [batch, rows, k], with a scale for each block of k. bf16 holds MXFP8's and NVFP4's values exactly."""
    pairs = (lhs, lhs_scales), (rhs, rhs_scales)
    is_exact = all(_significant_bits(x) + _significant_bits(scales) <= 8 for x, scales in pairs)
    dtype = jnp.bfloat16 if is_exact else jnp.float32
    left, right = (
        (x.astype(dtype).reshape(*scales.shape, -1) * scales.astype(dtype)[..., None]).reshape(x.shape)
        for x, scales in pairs
    )
    return [jnp.einsum("bmk,bnk->bmn", left, right, preferred_element_type=jnp.float32).astype(preferred_element_type)]


def _significant_bits(x: jax.Array) -> int:
    return int(jnp.finfo(x.dtype).nmant) + 1 if jnp.issubdtype(x.dtype, jnp.floating) else 8 * x.dtype.itemsize
