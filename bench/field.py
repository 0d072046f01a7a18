"""Whole jobs from the fields that use JAX, spelt as their users spell them.

    race.py --suite field --size gpu --peer cuda

`ode_ensemble_f64` needs diffrax, and `nuts_f64` needs numpyro.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import F32, F64, Maker, Program, conv, normalize

__all__ = ["WORKLOADS", "Maker", "tolerance"]

WORKLOADS: dict[str, Callable[[Maker], Program]] = {}
TOLERANCES: dict[str, float] = {}


def workload(group: str, tolerance: float = 1e-4) -> Callable[[Any], Any]:
    def add(build: Any) -> Any:
        TOLERANCES[f"{group}/{build.__name__}"] = tolerance
        return WORKLOADS.setdefault(f"{group}/{build.__name__}", build)

    return add


def tolerance(name: str, dtype: str) -> float:
    return TOLERANCES[name] if dtype == "bfloat16" else min(TOLERANCES[name], 2e-2)


# Language models.


def rms(x: jax.Array) -> jax.Array:
    return x * lax.rsqrt(jnp.square(x.astype(F32)).mean(-1, keepdims=True) + 1e-6).astype(x.dtype)


def rotate(x: jax.Array, positions: jax.Array) -> jax.Array:
    half = x.shape[-1] // 2
    angle = positions[..., None, None] * 1e4 ** (-jnp.arange(half) / half)
    a, b = x[..., :half], x[..., half:]
    cos, sin = jnp.cos(angle).astype(x.dtype), jnp.sin(angle).astype(x.dtype)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def llama_shapes(width: int) -> dict[str, tuple[int, int]]:
    square, narrow, wide = (width, width), (width, width // 4), (width, 4 * width)
    return {"q": square, "k": narrow, "v": narrow, "o": square, "gate": wide, "up": wide, "down": wide[::-1]}


def stacked(m: Maker, layers: int, width: int) -> dict[str, np.ndarray]:
    return {k: m.normal(layers, *s, dtype=m.half, scale=s[0] ** -0.5) for k, s in llama_shapes(width).items()}


def llama_layer(x: jax.Array, linear: Any, positions: jax.Array, attention: Any) -> jax.Array:
    q, k, v = (linear(rms(x), name).reshape(*x.shape[:2], -1, 64) for name in "qkv")
    x = x + linear(attention(rotate(q, positions), rotate(k, positions), v).reshape(x.shape), "o")
    return x + linear(jax.nn.silu(linear(rms(x), "gate")) * linear(rms(x), "up"), "down")


def decoder(m: Maker, batch: int, store: Any, load: Any, is_stacked: bool) -> Program:
    """Sixteen tokens through a Llama with a cache of keys and values. `store` and `load` are its weights' format."""
    width, layers, context = m.pick((2048, 8, 2048), (512, 4, 256))

    def run(weights: Any, caches: Any, lengths: jax.Array, inputs: jax.Array) -> jax.Array:
        def step(state: Any, x: jax.Array) -> Any:
            caches, lengths = state

            def layer(x: jax.Array, item: Any) -> Any:
                own, cache = item[0], list(item[1])

                def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
                    cache[:] = [
                        c.at[jnp.arange(batch), lengths].set(new[:, 0]) for c, new in zip(cache, (k, v), strict=True)
                    ]
                    return jax.nn.dot_product_attention(q, *cache, key_value_seq_lengths=lengths + 1)

                return llama_layer(x, lambda x, name: load(x, own[name]), lengths[:, None], attention), cache

            if is_stacked:
                x, updated = lax.scan(layer, x, (weights, caches))
            else:
                updated = []
                for item in zip(weights, caches, strict=True):
                    x, cache = layer(x, item)
                    updated.append(cache)
            return (updated, lengths + 1), x

        return lax.scan(step, (caches, lengths), inputs)[1]

    weights = [{name: store(*shape) for name, shape in llama_shapes(width).items()} for _ in range(layers)]
    caches = [[m.normal(batch, context, width // 256, 64, dtype=m.half) for _ in "kv"] for _ in range(layers)]
    if is_stacked:
        weights, caches = (jax.tree.map(lambda *parts: np.stack(parts), *each) for each in (weights, caches))
    lengths = m.indices(context // 2, batch) + context // 8
    return run, (weights, caches, lengths, m.normal(16, batch, 1, width, dtype=m.half))


@workload("llm", 5e-2)
def decode(m: Maker, is_stacked: bool = False) -> Program:
    return decoder(m, 1, m.weight, jnp.matmul, is_stacked)


@workload("llm", 5e-2)
def decode_batch(m: Maker) -> Program:
    return decoder(m, m.pick(32, 8), m.weight, jnp.matmul, is_stacked=False)


@workload("llm", 5e-2)
def decode_int8(m: Maker, is_stacked: bool = False) -> Program:
    def store(rows: int, cols: int) -> Any:
        return m.normal(rows, cols, dtype=np.int8, scale=20), np.full(cols, rows**-0.5 / 20, m.half)

    return decoder(m, 1, store, lambda x, w: x @ (w[0].astype(x.dtype) * w[1]), is_stacked)


@workload("llm", 5e-2)
def decode_packed_int4(m: Maker, is_stacked: bool = False) -> Program:
    def store(rows: int, cols: int) -> Any:
        scales = np.full((rows // 64, 1, cols), rows**-0.5 / 5, m.half)
        return m.rng.integers(0, 256, (rows // 2, cols), np.uint8), scales

    def load(x: jax.Array, w: Any) -> jax.Array:
        nibbles = jnp.stack([w[0] & 15, w[0] >> 4], 1).reshape(-1, 64, w[0].shape[1])
        return x @ ((nibbles.astype(x.dtype) - 7.5) * w[1]).reshape(x.shape[-1], -1)

    return decoder(m, 4, store, load, is_stacked)


def language_loss(weights: Any, table: jax.Array, tokens: jax.Array, attention: Any, adapters: Any = None) -> jax.Array:
    def layer(x: jax.Array, item: Any) -> Any:
        def linear(x: jax.Array, name: str) -> jax.Array:
            plain = x @ item[0][name]
            return plain + x @ item[1][name][0] @ item[1][name][1] if item[1] and name in item[1] else plain

        return llama_layer(x, linear, jnp.arange(x.shape[1]), attention), None

    x = lax.scan(layer, table[tokens[:, :-1]], (weights, adapters))[0]
    logits = (rms(x) @ table.T).astype(F32) * x.shape[-1] ** -0.5
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None], -1).mean()


@workload("llm", 8e-2)
def train_scanned_layers(m: Maker) -> Program:
    width, layers, vocabulary, batch, length = m.pick((1024, 6, 32000, 4, 2048), (256, 2, 4000, 1, 256))
    loss = partial(language_loss, attention=partial(jax.nn.dot_product_attention, is_causal=True))
    table = m.normal(vocabulary, width, dtype=m.half)
    return jax.grad(loss, (0, 1)), (stacked(m, layers, width), table, m.indices(vocabulary, batch, length + 1))


@workload("llm", 8e-2)
def lora_packed_samples(m: Maker) -> Program:
    width, layers, vocabulary, batch, length = m.pick((2048, 4, 128256, 2, 2048), (256, 2, 8000, 1, 256))

    def loss(adapters: Any, weights: Any, table: jax.Array, tokens: jax.Array, samples: jax.Array) -> jax.Array:
        mask = (samples[:, :, None] == samples[:, None])[:, None]
        attention = partial(jax.nn.dot_product_attention, mask=mask, is_causal=True)
        return language_loss(weights, table, tokens, attention, adapters)

    small = partial(m.normal, layers, dtype=m.half, scale=0.03)
    adapters = {name: (small(width, 16), small(16, llama_shapes(width)[name][1])) for name in "qvo"}
    table, tokens = m.normal(vocabulary, width, dtype=m.half), m.indices(vocabulary, batch, length + 1)
    return jax.grad(loss), (adapters, stacked(m, layers, width), table, tokens, np.sort(m.indices(6, batch, length)))


@workload("llm", 5e-2)
def attention_dropout_bias_gradient(m: Maker) -> Program:
    batch, length = m.pick((16, 1024), (1, 256))

    def loss(q: jax.Array, k: jax.Array, v: jax.Array, bias: jax.Array, seed: jax.Array) -> jax.Array:
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k).astype(F32) / 8 + bias).astype(q.dtype)
        kept = jax.random.bernoulli(jax.random.key(seed), 0.9, weights.shape)
        return (jnp.einsum("bhqk,bkhd->bqhd", jnp.where(kept, weights / 0.9, 0), v).astype(F32) ** 2).sum()

    qkv = [m.normal(batch, length, 12, 64, dtype=m.half) for _ in range(3)]
    return jax.grad(loss, (0, 1, 2, 3)), (*qkv, m.normal(12, length, length), m.indices(99))


@workload("llm", 3e-2)
def mixture_of_experts(m: Maker) -> Program:
    tokens, width, experts = m.pick((8192, 1024, 16), (256, 256, 8))

    def run(x: jax.Array, scores: jax.Array, up: jax.Array, down: jax.Array) -> jax.Array:
        gates, chosen = lax.top_k(scores, 2)
        order = jnp.argsort(chosen.ravel())
        sizes = jnp.bincount(chosen.ravel(), length=experts)
        y = lax.ragged_dot(jax.nn.gelu(lax.ragged_dot(x[order // 2], up, sizes)), down, sizes)
        return jnp.einsum(
            "tkd,tk->td", y[jnp.argsort(order)].reshape(tokens, 2, -1), jax.nn.softmax(gates).astype(x.dtype)
        )

    weights = m.weight(experts, width, 2 * width), m.weight(experts, 2 * width, width)
    return run, (m.normal(tokens, width, dtype=m.half), m.normal(tokens, experts), *weights)


@workload("llm")
def selective_scan(m: Maker) -> Program:
    def run(x: jax.Array, step: jax.Array, a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
        step = jax.nn.softplus(step)[..., None]
        pairs = jnp.exp(-step * jnp.abs(a)), step * b[:, :, None] * x[..., None]
        states = lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), pairs, axis=1)[1]
        return (states * c[:, :, None]).sum(-1)

    batch, length, width = m.pick((4, 2048, 1024), (1, 256, 256))
    wide, narrow = partial(m.normal, batch, length, width), partial(m.normal, batch, length, 16)
    return run, (wide(), wide(), m.normal(width, 16), narrow(), narrow())


@workload("llm", 2e-2)
def nucleus_filter(m: Maker) -> Program:
    def run(logits: jax.Array) -> jax.Array:
        falling = jnp.sort(logits)[:, ::-1]
        cut = (jnp.cumsum(jax.nn.softmax(falling), -1) < 0.9).sum(-1, keepdims=True)
        return jax.nn.softmax(jnp.where(logits < jnp.take_along_axis(falling, cut, -1), -jnp.inf, logits))

    return run, (m.normal(m.pick(16, 2), 128256, scale=3),)


# Images and sound.


def batch_norm(x: jax.Array) -> jax.Array:
    return normalize(x, (0, 1, 2))


def grouped(x: jax.Array, w: jax.Array) -> jax.Array:
    layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // w.shape[2]
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=groups)


def training(forward: Any) -> Any:
    return jax.grad(lambda weights, x: jnp.sin(forward(weights, x).astype(F32)).mean())


@workload("vision", 3e-1)  # in bf16, XLA's gradient and ours each lie 0.36 from the f32 one
def resnet_training(m: Maker) -> Program:
    def forward(weights: Any, x: jax.Array) -> jax.Array:
        x = jax.nn.relu(batch_norm(conv(x, weights[0], 2)))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for stride, (a, b, c, skip) in zip((1, 2, 2, 2), weights[1], strict=True):
            y = jax.nn.relu(batch_norm(conv(jax.nn.relu(batch_norm(conv(x, a))), b, stride)))
            x = jax.nn.relu(batch_norm(conv(y, c)) + batch_norm(conv(x, skip, stride)))
        return x

    def block(fed: int, c: int) -> Any:
        return m.weight(1, 1, fed, c), m.weight(3, 3, c, c), m.weight(1, 1, c, 4 * c), m.weight(1, 1, fed, 4 * c)

    blocks = [block(*sizes) for sizes in ((64, 64), (256, 128), (512, 256), (1024, 512))]
    return training(forward), (
        (m.weight(7, 7, 3, 64), blocks),
        m.normal(*m.pick((128, 224, 224), (4, 96, 96)), 3, dtype=m.half),
    )


@workload("vision", 5e-2)
def convnext_training(m: Maker) -> Program:
    def forward(weights: Any, x: jax.Array) -> jax.Array:
        for depthwise, up, down in weights:
            x = x + jax.nn.gelu(normalize(grouped(x, depthwise)) @ up) @ down
        return x

    weights = [(m.weight(7, 7, 1, 96), m.weight(96, 384), m.weight(384, 96)) for _ in range(2)]
    return training(forward), (weights, m.normal(m.pick(64, 1), 56, 56, 96, dtype=m.half))


@workload("vision", 3e-2)
def resnext_inference(m: Maker) -> Program:
    def run(weights: Any, x: jax.Array) -> jax.Array:
        for a, b, c in weights:
            x = jax.nn.relu(x + conv(jax.nn.relu(grouped(jax.nn.relu(conv(x, a)), b)), c))
        return x

    weights = [(m.weight(1, 1, 512, 256), m.weight(3, 3, 8, 256), m.weight(1, 1, 256, 512)) for _ in range(3)]
    return run, (weights, m.normal(m.pick(64, 2), 28, 28, 512, dtype=m.half))


@workload("vision", 5e-2)
def latent_decoder(m: Maker) -> Program:
    def group_norm(x: jax.Array) -> jax.Array:
        return jax.nn.silu(normalize(x.reshape(len(x), -1, 32, x.shape[-1] // 32), (1, 3)).reshape(x.shape))

    def run(qkv: jax.Array, stages: Any, x: jax.Array) -> jax.Array:
        q, k, v = jnp.split(group_norm(x).reshape(len(x), -1, 1, 512) @ qkv, 3, -1)
        x = x + jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
        for inner, outer in stages:
            x = x + conv(group_norm(x), inner)
            x = conv(jax.image.resize(x, (len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), "nearest"), outer)
        return x

    stages = [(m.weight(3, 3, a, a), m.weight(3, 3, a, b)) for a, b in ((512, 512), (512, 256), (256, 128))]
    return run, (m.weight(512, 1536), stages, m.normal(*m.pick((2, 64, 64), (1, 8, 8)), 512, dtype=m.half))


@workload("vision", 2e-3)
def warp_and_resize(m: Maker) -> Program:
    def one(image: jax.Array, flow: jax.Array) -> jax.Array:
        places = list(jnp.indices(image.shape[:2]) + flow)
        warped = jax.vmap(lambda plane: jax.scipy.ndimage.map_coordinates(plane, places, 1), 2, 2)(image)
        return jax.image.resize(warped, (224, 224, 3), "bilinear")

    count = m.pick(64, 2)
    return jax.vmap(one), (m.normal(count, 480, 640, 3), m.normal(count, 2, 480, 640))


@workload("vision", 3e-3)
def mel_spectrogram(m: Maker) -> Program:
    def run(sound: jax.Array, bands: jax.Array) -> jax.Array:
        spectrum = jax.scipy.signal.stft(sound, nperseg=400, noverlap=240)[2]
        return jnp.log(jnp.einsum("bft,fm->bmt", jnp.abs(spectrum) ** 2, jnp.abs(bands)) + 1e-6)

    return run, (m.normal(m.pick(32, 2), 480000), m.normal(201, 80))


# Loops of small steps: solvers, samplers, filters and agents.


@workload("loop", 1e-6)
def ode_ensemble_f64(m: Maker) -> Program:
    import diffrax

    def solve(start: jax.Array, mu: jax.Array) -> jax.Array:
        term = diffrax.ODETerm(lambda t, y, mu: jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]))
        control = diffrax.PIDController(rtol=1e-8, atol=1e-8)
        return diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 10, 0.1, start, mu, stepsize_controller=control, throw=False
        ).ys

    count = m.pick(8192, 128)
    return jax.vmap(solve), (m.normal(count, 2, dtype=F64), 1 + m.normal(count, dtype=F64, scale=0.1))


@workload("loop", 1e-6)
def nuts_f64(m: Maker) -> Program:
    from numpyro.infer.hmc import hmc

    def run(x: jax.Array, y: jax.Array) -> jax.Array:
        start, step = hmc(lambda w: jax.nn.softplus(-jnp.sign(y) * (x @ w)).sum() + w @ w / 2, algo="NUTS")
        state = start(jnp.zeros(25), 0, step_size=0.01, adapt_step_size=False, rng_key=jax.random.key(0))
        return lax.scan(lambda state, _: (step(state), state.z), state, length=40)[1]

    return run, (m.normal(1000, 25, dtype=F64), m.normal(1000, dtype=F64))


@workload("loop", 1e-8)
def kalman_likelihood_gradient_f64(m: Maker) -> Program:
    def likelihood(a: jax.Array, h: jax.Array, ys: jax.Array) -> jax.Array:
        def step(state: Any, y: jax.Array) -> Any:
            mean, cov = a @ state[0], a @ state[1] @ a.T + jnp.eye(6)
            spread = h @ cov @ h.T + jnp.eye(3)
            gain = jnp.linalg.solve(spread, h @ cov).T
            density = jax.scipy.stats.multivariate_normal.logpdf(y, h @ mean, spread)
            return (mean + gain @ (y - h @ mean), cov - gain @ spread @ gain.T), density

        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), ys)[1].sum()

    return jax.grad(likelihood, (0, 1)), (
        m.normal(6, 6, dtype=F64, scale=0.3),
        m.normal(3, 6, dtype=F64),
        m.normal(500, 3, dtype=F64),
    )


@workload("loop", 2e-2)
def policy_rollout(m: Maker) -> Program:
    def run(w: Any, start: jax.Array, seed: jax.Array) -> jax.Array:
        def step(state: jax.Array, key: jax.Array) -> Any:
            push = jnp.tanh(jnp.tanh(state @ w[0]) @ w[1]) @ w[2] + 0.1 * jax.random.normal(key, (len(state), 2))
            place, speed = state[:, :2], 0.9 * state[:, 2:] + 0.05 * (push - 4 * jnp.sin(state[:, :2]))
            return jnp.concatenate([place + 0.05 * speed, speed], 1), -(place**2).sum(1)

        return lax.scan(step, start, jax.random.split(jax.random.key(seed), 256))[1]

    weights = [m.normal(*shape, scale=shape[0] ** -0.5 / 2) for shape in ((4, 64), (64, 64), (64, 2))]
    return run, (weights, m.normal(m.pick(4096, 64), 4, scale=0.3), m.indices(99))


@workload("loop", 5e-3)
def gru_training(m: Maker) -> Program:
    def loss(w: Any, xs: jax.Array) -> jax.Array:
        def step(h: jax.Array, x: jax.Array) -> Any:
            (xr, xz, xn), (hr, hz, hn) = jnp.split(x @ w[0], 3, -1), jnp.split(h @ w[1], 3, -1)
            z = jax.nn.sigmoid(xz + hz)
            h = (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn) + z * h
            return h, h

        return (lax.scan(step, jnp.zeros_like(xs[0]), xs)[1] ** 2).mean()

    return jax.grad(loss), ([m.normal(256, 768, scale=0.06) for _ in "xh"], m.normal(m.pick(256, 32), 32, 256))


@workload("loop", 1e-8)
def sparse_conjugate_gradients_f64(m: Maker) -> Program:
    from jax.experimental import sparse

    n = m.pick(200_000, 10_000)

    def run(values: jax.Array, places: jax.Array, b: jax.Array) -> jax.Array:
        a = sparse.BCOO((values, places), shape=(n, n))
        return jax.scipy.sparse.linalg.cg(lambda x: a.T @ (a @ x) + x, b, tol=0, maxiter=60)[0]

    places = np.stack([np.arange(9 * n, dtype=np.int32) // 9, m.indices(n, 9 * n)], 1)
    return run, (m.normal(9 * n, dtype=F64, scale=0.3), places, m.normal(n, dtype=F64))


@workload("loop", 2e-2)
def gamma_and_poisson_draws(m: Maker) -> Program:
    def run(seed: jax.Array, shape: jax.Array) -> jax.Array:
        first, second = jax.random.split(jax.random.key(seed))
        rates = 5 * jax.random.gamma(first, jnp.abs(shape) + 0.5)
        return jax.random.poisson(second, rates).reshape(16, -1).mean(1)

    return run, (m.indices(99), m.normal(m.pick(1 << 20, 1 << 15)))


# Simulation and numerical linear algebra.


@workload("science")
def lattice_boltzmann(m: Maker) -> Program:
    moves = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])
    shares = np.array([4 / 9 / 4 ** (i * i + j * j) for i, j in moves], np.float32)[:, None, None]

    def step(_: int, f: jax.Array) -> jax.Array:
        density = f.sum(0)
        u = jnp.einsum("qd,qxy->dxy", np.float32(moves), f, precision="highest") / density
        along = 3 * jnp.einsum("qd,dxy->qxy", np.float32(moves), u, precision="highest")
        f = f + 1.2 * (shares * density * (1 + along + along**2 / 2 - 1.5 * (u**2).sum(0)) - f)
        return jnp.stack([jnp.roll(plane, tuple(move), (0, 1)) for plane, move in zip(f, moves, strict=True)])

    n = m.pick(2048, 256)
    return (lambda f: lax.fori_loop(0, 20, step, f) - shares), (shares * (1 + m.normal(9, n, n, scale=0.1)),)


@workload("science", 1e-3)
def spectral_navier_stokes(m: Maker) -> Program:
    n = m.pick(1024, 256)

    def run(vorticity: jax.Array) -> jax.Array:
        kx, ky = jnp.meshgrid(jnp.fft.fftfreq(n, 1 / n), jnp.fft.rfftfreq(n, 1 / n), indexing="ij")
        square = jnp.maximum(kx**2 + ky**2, 1)

        def step(_: int, w: jax.Array) -> jax.Array:
            u, v, wx, wy = (jnp.fft.irfft2(1j * k * w) for k in (ky / square, -kx / square, kx, ky))
            return (w - 0.01 * jnp.fft.rfft2(u * wx + v * wy) * (square < n * n / 9)) / (1 + 1e-6 * square)

        return jnp.fft.irfft2(lax.fori_loop(0, 20, step, jnp.fft.rfft2(vorticity)))

    return run, (m.normal(n, n),)


@workload("science")
def neighbour_list_forces(m: Maker) -> Program:
    def energy(places: jax.Array, neighbours: jax.Array) -> jax.Array:
        apart = (places[:, None] - places[neighbours] + 2) % 4 - 2
        inverse = 1 / ((apart**2).sum(-1) + 0.8) ** 3
        return (inverse**2 - inverse).sum()

    n = m.pick(200_000, 8000)
    return jax.grad(energy), (m.normal(n, 3), (np.arange(n, dtype=np.int32)[:, None] + m.indices(500, n, 64)) % n)


@workload("science", 1e-2)
def message_passing_training(m: Maker) -> Program:
    nodes, edges = m.pick((50_000, 800_000), (2000, 20_000))

    def loss(weights: Any, h: jax.Array, senders: jax.Array, receivers: jax.Array) -> jax.Array:
        for edge, node in weights:
            messages = jax.nn.silu(jnp.concatenate([h[senders], h[receivers]], -1) @ edge)
            h = h + normalize(jax.ops.segment_sum(messages, receivers, nodes) @ node)
        return jnp.sin(h).mean()

    weights = [(m.normal(256, 128, scale=0.06), m.normal(128, 128, scale=0.09)) for _ in range(2)]
    return jax.grad(loss), (weights, m.normal(nodes, 128), m.indices(nodes, edges), np.sort(m.indices(nodes, edges)))


@workload("science", 1e-2)
def physics_informed_training(m: Maker) -> Program:
    def field(weights: Any, point: jax.Array) -> jax.Array:
        for w in weights[:-1]:
            point = jnp.tanh(point @ w)
        return point @ weights[-1]

    def loss(weights: Any, points: jax.Array) -> jax.Array:
        laplacian = jax.vmap(lambda point: jnp.trace(jax.hessian(field, 1)(weights, point)))(points)
        return ((laplacian - jnp.sin(points).prod(1)) ** 2).mean()

    shapes = (3, 64), (64, 64), (64, 64), (64, 64), (64,)
    return jax.grad(loss), ([m.normal(*s, scale=s[0] ** -0.5) for s in shapes], m.normal(m.pick(32768, 1024), 3))


@workload("science", 1e-8)
def gaussian_process_gradient_f64(m: Maker) -> Program:
    def likelihood(scales: jax.Array, x: jax.Array, y: jax.Array) -> Any:
        gram = jnp.exp(-(((x[:, None] - x) * scales) ** 2).sum(-1)) + 0.1 * jnp.eye(len(x))
        return jax.scipy.stats.multivariate_normal.logpdf(y, jnp.zeros_like(y), gram)

    n = m.pick(4096, 512)
    return jax.grad(likelihood), (m.normal(4, dtype=F64), m.normal(n, 4, dtype=F64), m.normal(n, dtype=F64))


@workload("science", 2e-3)
def small_polar_decompositions(m: Maker) -> Program:
    def run(a: jax.Array) -> jax.Array:
        u, _, vt = jnp.linalg.svd(a + jnp.eye(3))
        return jnp.matmul(u, vt, precision="highest") * jnp.linalg.det(a + jnp.eye(3))[:, None, None]

    return run, (m.normal(m.pick(200_000, 10_000), 3, 3, scale=0.1),)


@workload("science", 1e-7)
def least_squares_f64(m: Maker) -> Program:
    rows, cols = m.pick((4096, 1024), (1024, 256))
    return (lambda a, b: jnp.linalg.lstsq(a, b)[0]), (m.normal(rows, cols, dtype=F64), m.normal(rows, dtype=F64))


@workload("science", 1e-8)
def spectrum_f64(m: Maker) -> Program:
    n = m.pick(128, 128)
    return (lambda a: jnp.sort(jnp.abs(jnp.linalg.eigvals(a)))), (m.normal(n, n, dtype=F64),)


@workload("science", 1e-3)
def quantum_circuit(m: Maker) -> Program:
    qubits = m.pick(24, 16)

    def run(angles: jax.Array) -> jax.Array:
        state = jnp.zeros((2,) * qubits, jnp.complex64).at[(0,) * qubits].set(1)
        for i, angle in enumerate(angles):
            turn = jnp.cos(angle) * jnp.eye(2) - 1j * jnp.sin(angle) * (1 - jnp.eye(2))
            gate = (jnp.kron(turn, turn)[np.array([0, 1, 3, 2])]).reshape(2, 2, 2, 2)
            wires = i % qubits, (i + 1) % qubits
            state = jnp.moveaxis(jnp.tensordot(gate, state, ((2, 3), wires), precision="highest"), (0, 1), wires)
        return (jnp.abs(state) ** 2).reshape(256, -1).sum(1)

    return run, (m.normal(qubits),)


@workload("science", 2e-3)
def nearest_neighbours(m: Maker) -> Program:
    def run(queries: jax.Array, points: jax.Array) -> jax.Array:
        distances = (queries**2).sum(1)[:, None] + (points**2).sum(1) - 2 * queries @ points.T
        return lax.top_k(-distances, 10)[0]

    return run, (m.normal(m.pick(2048, 128), 96), m.normal(m.pick(200_000, 20_000), 96))
