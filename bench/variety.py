"""Other kinds and spellings of program than those in workloads.py, to find cliffs.

race.py --size gpu --peer cuda --suite variety
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import field
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import F32, Maker, Program, normalize

__all__ = ["WORKLOADS", "Maker", "tolerance"]

WORKLOADS: dict[str, Callable[[Maker], Program]] = {}


def workload(build: Callable[[Maker], Program]) -> Callable[[Maker], Program]:
    return WORKLOADS.setdefault(build.__name__, build)


def tolerance(name: str, dtype: str) -> float:
    """f32 products may round their inputs to tf32."""
    if name.startswith("stacked_"):
        return field.tolerance(name.replace("stacked_", "llm/"), dtype)
    return 3e-2 if dtype == "bfloat16" else 3e-3 if name.startswith(("lstm", "small_batched", "f32_")) else 1e-4


@workload
def odd_elementwise(m: Maker) -> Program:
    x = m.normal(m.pick(8191, 1023), 4097)
    return (lambda x, b: jnp.tanh(x) * b), (x, m.normal(4097))


@workload
def total_of_squares(m: Maker) -> Program:
    return (lambda x: (x * x).sum()), (m.normal(m.pick(1 << 26, 1 << 22)),)


@workload
def channels_last(m: Maker) -> Program:
    return partial(jnp.transpose, axes=(0, 2, 3, 1)), (m.normal(m.pick(128, 4), 96, 56, 56, dtype=m.half),)


@workload
def many_parts(m: Maker) -> Program:
    return partial(jnp.concatenate, axis=1), ([m.normal(m.pick(16384, 1024), 128) for _ in range(20)],)


@workload
def row_argmax(m: Maker) -> Program:
    return partial(jnp.argmax, axis=1), (m.normal(m.pick(1024, 64), 50257),)


@workload
def complex_product(m: Maker) -> Program:
    x = m.normal(m.pick(1 << 25, 1 << 21)).view(np.complex64)
    return (lambda x, y: x * y + jnp.exp(y)), (x, x[::-1].copy())


@workload
def n_body(m: Maker) -> Program:
    def forces(x: jax.Array) -> jax.Array:
        gap = x[:, None] - x[None]
        return (gap * ((gap**2).sum(-1, keepdims=True) + 1) ** -1.5).sum(1)

    return forces, (m.normal(m.pick(8192, 1024), 3),)


@workload
def cross_entropy_gradient(m: Maker) -> Program:
    def loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    rows = m.pick(2048, 64)
    return jax.grad(loss), (m.normal(rows, 32000), m.indices(32000, rows))


@workload
def adam_step(m: Maker) -> Program:
    def update(p: jax.Array, g: jax.Array, first: jax.Array, second: jax.Array) -> tuple[jax.Array, ...]:
        first, second = 0.9 * first + 0.1 * g, 0.99 * second**2 + 0.01 * g * g
        return p - 1e-3 * first / (jnp.sqrt(second) + 1e-8), first, second

    shapes = [(768, m.pick(3072, 256)), (768,)] * 12
    return (lambda state: [update(*s) for s in state]), ([[m.normal(*s) for _ in range(4)] for s in shapes],)


@workload
def batch_norm_gradient(m: Maker) -> Program:
    x = m.normal(m.pick(64, 2), 56, 56, 128, dtype=m.half)
    return jax.grad(lambda x, y: (normalize(x, (0, 1, 2)) * y).astype(F32).sum()), (x, x[::-1].copy())


@workload
def max_pool_gradient(m: Maker) -> Program:
    def pool(x: jax.Array) -> jax.Array:
        return jnp.sum(lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME") ** 2)

    return jax.grad(pool), (m.normal(m.pick(32, 2), 112, 112, 64),)


@workload
def depthwise(m: Maker) -> Program:
    layout = ("NHWC", "HWIO", "NHWC")
    conv = partial(lax.conv_general_dilated, window_strides=(1, 1), padding="SAME", dimension_numbers=layout)
    x = m.normal(m.pick(64, 2), 56, 56, 144, dtype=m.half)
    return partial(conv, feature_group_count=144), (x, m.weight(3, 3, 1, 144))


@workload
def convolution_gradient(m: Maker) -> Program:
    def loss(filters: list[jax.Array], x: jax.Array) -> jax.Array:
        for stride, w in enumerate(filters, 1):
            x = jax.nn.relu(lax.conv(x, w, (stride, stride), "SAME"))
        return (x.astype(F32) ** 2).mean()

    filters = [m.normal(128, 128, 3, 3, dtype=m.half, scale=0.03) for _ in range(2)]
    return jax.grad(loss), (filters, m.normal(m.pick(32, 2), 128, 56, 56, dtype=m.half))


@workload
def small_batched(m: Maker) -> Program:
    x = m.normal(m.pick(65536, 4096), 12, 12)
    return jnp.matmul, (x, x[::-1].copy())


@workload
def int8_product(m: Maker) -> Program:
    x = m.indices(100, *[m.pick(2048, 512)] * 2).astype(np.int8)
    return partial(jnp.matmul, preferred_element_type=jnp.int32), (x, x.T.copy())


@workload
def f8_product(m: Maker) -> Program:
    x = m.normal(*[m.pick(8192, 512)] * 2, dtype=jnp.float8_e4m3fn)
    return partial(jnp.inner, preferred_element_type=m.half), (x, x[::-1].copy())


@workload
def lstm(m: Maker) -> Program:
    def run(w: jax.Array, xs: jax.Array) -> Any:
        def step(state: Any, x: jax.Array) -> Any:
            i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], 1) @ w, 4, 1)
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), cell

        return lax.scan(step, (xs[0], xs[0]), xs)[1]

    return run, (m.normal(1024, 2048, scale=0.03), m.normal(m.pick(128, 16), 64, 512))


@workload
def grouped_attention(m: Maker) -> Program:
    batch, length = m.pick((2, 2048), (1, 256))
    q, k, v = (m.normal(batch, length, heads, 128, dtype=m.half) for heads in (32, 8, 8))
    return partial(jax.nn.dot_product_attention, is_causal=True), (q, k, v)


@workload
def padded_attention(m: Maker) -> Program:
    def attend(q: jax.Array, k: jax.Array, v: jax.Array, lengths: jax.Array) -> jax.Array:
        bias = jnp.where(jnp.arange(k.shape[2]) < lengths[:, None], 0, jnp.finfo(q.dtype).min).astype(q.dtype)
        return jax.nn.softmax(q @ k.mT / 8 + bias[:, None, None]) @ v

    batch = m.pick(32, 2)
    return attend, (*(m.normal(batch, 12, 500, 64, dtype=m.half) for _ in range(3)), m.indices(500, batch))


def training(attend: Callable[..., jax.Array]) -> Callable[..., Any]:
    """An attention's output and its three gradients, given the output's."""

    def both(q: jax.Array, k: jax.Array, v: jax.Array, u: jax.Array) -> Any:
        output, pull_back = jax.vjp(attend, q, k, v)
        return output, pull_back(u)

    return both


@workload
def grouped_attention_gradient(m: Maker) -> Program:
    attend, (q, k, v) = grouped_attention(m)
    return training(attend), (q, k, v, m.normal(*q.shape, dtype=m.half))


@workload
def padded_attention_gradient(m: Maker) -> Program:
    attend, (q, k, v, lengths) = padded_attention(m)

    def both(lengths: jax.Array, *arrays: jax.Array) -> Any:
        return training(partial(attend, lengths=lengths))(*arrays)

    return both, (lengths, q, k, v, m.normal(*q.shape, dtype=m.half))


@workload
def sliding_attention_gradient(m: Maker) -> Program:
    arrays = tuple(m.normal(*m.pick((2, 4096), (1, 256)), 16, 64, dtype=m.half) for _ in range(4))
    return training(partial(jax.nn.dot_product_attention, local_window_size=(m.pick(511, 63), 0))), arrays


@workload
def f32_attention(m: Maker) -> Program:
    return jax.nn.dot_product_attention, tuple(m.normal(*m.pick((8, 1024), (1, 256)), 12, 64) for _ in range(3))


@workload
def f32_attention_gradient(m: Maker) -> Program:
    attend, (q, k, v) = f32_attention(m)
    return training(attend), (q, k, v, m.normal(*q.shape))


@workload
def exact_attention_gradient(m: Maker) -> Program:
    def attend(*arrays: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return jax.nn.dot_product_attention(*arrays)

    return training(attend), f32_attention_gradient(m)[1]


@workload
def cholesky_solve(m: Maker) -> Program:
    def solve(a: jax.Array, b: jax.Array) -> jax.Array:
        positive = (a + a.T) / 2 + len(a) * jnp.eye(len(a))
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(positive), True), b)

    n = m.pick(1024, 256)
    return solve, (m.normal(n, n), m.normal(n, 16))


@workload
def lu_solve(m: Maker) -> Program:
    n = m.pick(1024, 256)
    return (lambda a, b: jnp.linalg.solve(a + n * jnp.eye(n)[::-1], b)), (m.normal(n, n), m.normal(n, 16))


@workload
def qr(m: Maker) -> Program:
    return (lambda a: abs(jnp.linalg.qr(a, "r"))), (m.normal(*m.pick((2048, 1024), (512, 256))),)


@workload
def eigh(m: Maker) -> Program:
    def soften(a: jax.Array) -> jax.Array:
        values, vectors = jnp.linalg.eigh(a)
        return jnp.matmul(vectors * jnp.tanh(values), vectors.T, precision="highest")

    n = m.pick(512, 256)
    return soften, (m.normal(n, n, scale=n**-0.5),)


@workload
def prime_fft(m: Maker) -> Program:
    return jnp.fft.fft, (m.normal(m.pick(4096, 256), 2 * 1009).view(np.complex64),)


@workload
def long_fft(m: Maker) -> Program:
    return jnp.fft.rfft, (m.normal(m.pick(1 << 24, 1 << 20)),)


@workload
def f32_gram(m: Maker) -> Program:
    return (lambda x: x.T @ x), (m.normal(m.pick(1_000_003, 100_003), 64),)


@workload
def histogram(m: Maker) -> Program:
    return partial(jnp.bincount, length=256), (m.indices(256, m.pick(1 << 24, 1 << 21)),)


@workload
def grouped_convolution(m: Maker) -> Program:
    layout = ("NHWC", "HWIO", "NHWC")
    conv = partial(lax.conv_general_dilated, window_strides=(1, 1), padding="SAME", dimension_numbers=layout)
    x = m.normal(m.pick(64, 2), 28, 28, 256, dtype=m.half)
    return partial(conv, feature_group_count=32), (x, m.weight(3, 3, 8, 256))


@workload
def odd_transpose(m: Maker) -> Program:
    return (lambda x: 2 * x.transpose(0, 3, 1, 2)), (m.normal(m.pick(64, 2), 111, 113, 96, dtype=m.half),)


@workload
def column_softmax(m: Maker) -> Program:
    return partial(jax.nn.softmax, axis=0), (m.normal(*m.pick((8192, 8192), (1024, 2048))),)


@workload
def rotary(m: Maker) -> Program:
    def turn(x: jax.Array, angles: jax.Array) -> jax.Array:
        (a, b), cos, sin = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)

    return turn, (m.normal(m.pick(256, 8), 2048, 128, dtype=m.half), m.normal(2048, 64))


@workload
def segment_max(m: Maker) -> Program:
    count = m.pick(1 << 20, 1 << 17)
    return partial(jax.ops.segment_max, num_segments=1000), (m.normal(count, 32), m.indices(1000, count))


@workload
def quantised_weights(m: Maker) -> Program:
    n = m.pick(8192, 2048)
    weights, scales = m.normal(n, n, scale=30).astype(np.int8), m.normal(n, dtype=m.half, scale=0.01)
    return (lambda x, w, s: x @ (w.astype(x.dtype) * s)), (m.normal(8, n, dtype=m.half), weights, scales)


@workload
def channels_first_pool(m: Maker) -> Program:
    x = m.normal(m.pick(32, 4), 64, 112, 112)
    return (lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")), (x,)


@workload
def f32_first_layer_gradient(m: Maker) -> Program:
    def loss(filters: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.tanh(lax.conv_general_dilated(x, filters, (1, 1), "SAME", None, None, layout)).sum()

    layout = ("NHWC", "HWIO", "NHWC")
    return jax.grad(loss), (m.normal(3, 3, 1, 32), m.normal(m.pick(1024, 64), 28, 28, 1))


@workload
def last_layer(m: Maker) -> Program:
    layout = ("NHWC", "HWIO", "NHWC")
    conv = partial(lax.conv_general_dilated, window_strides=(1, 1), padding="SAME", dimension_numbers=layout)
    return conv, (m.normal(m.pick(16, 1), 256, 256, 64, dtype=m.half), m.weight(3, 3, 64, 3))


@workload
def resize(m: Maker) -> Program:
    batch = m.pick(64, 2)
    return partial(jax.image.resize, shape=(batch, 224, 224, 3), method="linear"), (m.normal(batch, 480, 640, 3),)


for decode in field.decode, field.decode_int8, field.decode_packed_int4:
    WORKLOADS[f"stacked_{decode.__name__}"] = partial(decode, is_stacked=True)
