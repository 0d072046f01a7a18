"""The first round: finance, graphics, genetics, statistics, physics, codecs and radio."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats
from workloads import F32, F64, Maker, Program

from rounds.table import workload


@workload(1e-9)
def option_greeks_f64(m: Maker) -> Program:
    """Black-Scholes prices, with delta, vega and gamma by differentiation."""

    def price(spot: jax.Array, vol: jax.Array, strike: jax.Array, years: jax.Array) -> jax.Array:
        d1 = (jnp.log(spot / strike) + (0.03 + vol**2 / 2) * years) / (vol * jnp.sqrt(years))
        return spot * stats.norm.cdf(d1) - strike * jnp.exp(-0.03 * years) * stats.norm.cdf(d1 - vol * jnp.sqrt(years))

    def greeks(*option: jax.Array) -> Any:
        return jax.value_and_grad(price, (0, 1))(*option), jax.grad(jax.grad(price))(*option)

    n = m.pick(1 << 23, 1 << 18)
    return jax.vmap(greeks), tuple(mean * np.exp(m.normal(n, dtype=F64, scale=0.2)) for mean in (100, 0.3, 100, 1))


@workload(2e-3)
def sphere_tracing(m: Maker) -> Program:
    """Rays march through a signed distance field, and its gradient shades them."""
    side = m.pick(1024, 128)

    def render(centres: jax.Array) -> jax.Array:
        def distance(p: jax.Array) -> jax.Array:
            balls = jnp.linalg.norm(p - centres, axis=-1) - 0.7
            return jnp.minimum(-jax.nn.logsumexp(-8 * balls) / 8, p[1] + 2)

        def pixel(u: jax.Array, v: jax.Array) -> jax.Array:
            ray = jnp.array([u, v, 1.5])
            ray /= jnp.linalg.norm(ray)
            p = lax.fori_loop(0, 32, lambda _, p: p + jnp.minimum(distance(p), 0.5) * ray, jnp.array([0.0, 0, -5]))
            light = jnp.clip(jax.grad(distance)(p) @ jnp.array([0.5, 0.7, -0.5]), 0.1, 1)
            return (light * jnp.array([0.9, 0.6, 0.4])) ** (1 / 2.2)

        line = jnp.linspace(-1, 1, side)
        return jax.vmap(jax.vmap(pixel, (0, None)), (None, 0))(line, line).reshape(side // 8, 8, -1, 8, 3).mean((1, 3))

    return render, (m.normal(12, 3),)


@workload(0)
def local_alignment(m: Maker) -> Program:
    """Smith-Waterman scores, a row at a time, with a running maximum for the gaps."""

    def align(scores: jax.Array, query: jax.Array, target: jax.Array) -> jax.Array:
        gaps = 2 * jnp.arange(len(target))

        def row(above: jax.Array, letter: jax.Array) -> Any:
            diagonal = jnp.pad(above[:-1], (1, 0)) + scores[letter, target]
            best = lax.cummax(jnp.maximum(jnp.maximum(diagonal, above - 2), 0) + gaps) - gaps
            return best, best.max()

        return lax.scan(row, jnp.zeros_like(target), query)[1].max()

    arguments = m.indices(9, 20, 20) - 5, m.indices(20, 200), m.indices(20, m.pick(8192, 128), 300)
    return jax.vmap(align, (None, None, 0)), arguments


@workload(0)
def viterbi_paths(m: Maker) -> Program:
    def decode(transitions: jax.Array, emissions: jax.Array) -> jax.Array:
        def forward(best: jax.Array, emitted: jax.Array) -> Any:
            through = best[:, None] + transitions
            return through.max(0) + emitted, through.argmax(0)

        last, pointers = lax.scan(forward, emissions[0], emissions[1:])
        return lax.scan(lambda state, back: (back[state], state), last.argmax(), pointers, reverse=True)[1]

    return jax.vmap(decode, (None, 0)), (m.normal(45, 45), m.normal(m.pick(512, 16), 200, 45))


@workload(1e-3)
def sinkhorn_transport(m: Maker) -> Program:
    def run(x: jax.Array, y: jax.Array) -> Any:
        cost = jnp.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=-1)

        def step(_: int, potentials: Any) -> Any:
            f = -0.1 * special.logsumexp((potentials[1][None, :] - cost) / 0.1, axis=1, b=1 / len(y))
            return f, -0.1 * special.logsumexp((f[:, None] - cost) / 0.1, axis=0, b=1 / len(x))

        return lax.fori_loop(0, 20, step, (jnp.zeros(len(x)), jnp.zeros(len(y))))

    return run, (m.normal(m.pick(6000, 600), 2), m.normal(m.pick(5000, 500), 2))


@workload(1e-2)
def gaussian_mixture_fit(m: Maker) -> Program:
    """Five steps of expectation-maximisation, with full covariances."""

    def run(x: jax.Array) -> Any:
        def step(model: Any, _: None) -> Any:
            density = jax.vmap(lambda mean, cov: stats.multivariate_normal.logpdf(x, mean, cov), out_axes=1)(*model[1:])
            share = jax.nn.softmax(density + jnp.log(model[0]), axis=1)
            mass = share.sum(0)
            means = share.T @ x / mass[:, None]
            apart = x[:, None] - means
            covs = jnp.einsum("nk,nki,nkj->kij", share, apart, apart) / mass[:, None, None]
            return (mass / len(x), means, covs + 1e-3 * jnp.eye(6)), None

        return lax.scan(step, (jnp.full(10, 0.1), x[:10], jnp.tile(jnp.eye(6), (10, 1, 1))), length=5)[0]

    return run, (m.normal(m.pick(500_000, 20_000), 6),)


@workload(1e-3)
def ising_sweeps(m: Maker) -> Program:
    """Metropolis updates of a checkerboard of 8-bit spins."""

    def run(spins: jax.Array, seed: jax.Array) -> jax.Array:
        colour = jnp.indices(spins.shape).sum(0) % 2

        def sweep(i: jax.Array, spins: jax.Array) -> jax.Array:
            around = sum(jnp.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
            chance = jax.random.uniform(jax.random.fold_in(jax.random.key(seed), i), spins.shape)
            return jnp.where((chance < jnp.exp(-0.6 * spins * around)) & (colour == i % 2), -spins, spins)

        return lax.fori_loop(0, 20, sweep, spins).sum(1, dtype=F32) + len(spins)

    side = m.pick(4096, 384)
    return run, ((2 * m.indices(2, side, side) - 1).astype(np.int8), m.indices(99))


@workload(1e-3)
def particle_in_cell(m: Maker) -> Program:
    """Charges are spread on a grid, a Poisson solve gives the field, and the field pushes them."""
    side = m.pick(256, 64)

    def step(state: Any, _: None) -> Any:
        place, speed = state
        cell, part = jnp.floor(place).astype(int), place % 1
        corners = [
            (tuple(((cell + jnp.array(corner)) % side).T), jnp.where(jnp.array(corner), part, 1 - part).prod(1))
            for corner in itertools.product((0, 1), repeat=2)
        ]
        charge = jnp.zeros((side, side))
        for at, weight in corners:
            charge = charge.at[at].add(weight * side**2 / len(place))
        k = 2 * jnp.pi * jnp.fft.fftfreq(side)
        potential = jnp.fft.ifft2(jnp.fft.fft2(charge - 1) / (k[:, None] ** 2 + k**2 + 1)).real
        field = -jnp.stack(jnp.gradient(potential), -1)
        speed += 0.1 * sum(field[at] * weight[:, None] for at, weight in corners)
        return ((place + 0.1 * speed) % side, speed), None

    n = m.pick(4_000_000, 100_000)
    return (lambda *state: lax.scan(step, state, length=4)[0][1]), (m.normal(n, 2, scale=side) % side, m.normal(n, 2))


@workload(1e-2)
def hash_grid_training(m: Maker) -> Program:
    """The multiresolution hash encoding of Instant NGP, under a tiny network."""
    corners = np.array(list(itertools.product((0, 1), repeat=3)), np.uint32)

    def encode(table: jax.Array, resolution: Any, points: jax.Array) -> jax.Array:
        part, cell = jnp.modf(points * resolution)
        at = (cell.astype(jnp.uint32)[:, None] + corners) * np.array([1, 2654435761, 805459861], np.uint32)
        weights = jnp.where(corners, part[:, None], 1 - part[:, None]).prod(-1)
        return (table[(at[..., 0] ^ at[..., 1] ^ at[..., 2]) % len(table)] * weights[..., None]).sum(1)

    def loss(weights: Any, points: jax.Array) -> jax.Array:
        resolutions = np.floor(np.geomspace(16, 512, 8)).astype(np.float32)
        features = jax.vmap(encode, (0, 0, None), 1)(weights[0], resolutions, points).reshape(len(points), -1)
        return jnp.mean((jnp.tanh(features @ weights[1]) @ weights[2] - points) ** 2)

    weights = m.normal(8, m.pick(1 << 19, 1 << 14), 2), m.normal(16, 64, scale=0.2), m.normal(64, 3, scale=0.1)
    return jax.grad(loss), (weights, m.normal(m.pick(1 << 18, 1 << 13), 3) % 1)


@workload(2e-2)
def jpeg_round_trip(m: Maker) -> Program:
    """Colour conversion, the cosine transform of 8 by 8 blocks, quantising, and back."""
    colours = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
    steps = 4 + 2 * np.add.outer(np.arange(8), np.arange(8)).astype(np.float32)

    def run(images: jax.Array) -> jax.Array:
        count, height, width, _ = images.shape
        planes = images.astype(F32) @ colours.T - 128
        blocks = planes.reshape(count, height // 8, 8, width // 8, 8, 3).transpose(0, 5, 1, 3, 2, 4)
        kept = jnp.round(jax.scipy.fft.dctn(blocks, axes=(-2, -1), norm="ortho") / steps) * steps
        planes = jax.scipy.fft.idctn(kept, axes=(-2, -1), norm="ortho").transpose(0, 2, 4, 3, 5, 1)
        return jnp.clip((planes.reshape(images.shape) + 128) @ np.linalg.inv(colours).T, 0, 255).astype(jnp.uint8)

    return run, (m.indices(256, m.pick(32, 1), 480, 640, 3).astype(np.uint8),)


@workload(1e-9)
def elastic_forces_f64(m: Maker) -> Program:
    """Finite elements: the gradient of a neo-Hookean energy over tetrahedra."""

    def energy(moved: jax.Array, rest: jax.Array, cells: jax.Array) -> jax.Array:
        def element(corners: jax.Array, shape: jax.Array) -> jax.Array:
            strain = jnp.eye(3) + (corners[1:] - corners[0]).T @ jnp.linalg.inv(shape)
            swell = jnp.log(jnp.linalg.det(strain))
            return jnp.linalg.det(shape) / 6 * ((jnp.trace(strain.T @ strain) - 3) / 2 - swell + 2 * swell**2)

        return jax.vmap(element)(moved[cells], rest).sum()

    nodes = m.pick(200_000, 5000)
    cells = (np.arange(5 * nodes, dtype=np.int32)[:, None] // 5 + m.indices(200, 5 * nodes, 4)) % nodes
    rest = np.eye(3) + m.normal(5 * nodes, 3, 3, dtype=F64, scale=0.05)
    return jax.grad(energy), (m.normal(nodes, 3, dtype=F64, scale=0.02), rest, cells)


@workload()
def box_suppression(m: Maker) -> Program:
    """Non-maximum suppression of a detector's best boxes."""

    def suppress(boxes: jax.Array, scores: jax.Array) -> Any:
        scores, order = lax.top_k(scores, 500)
        low, high = boxes[order, :2], boxes[order, :2] + jnp.abs(boxes[order, 2:])
        shared = jnp.clip(jnp.minimum(high[:, None], high) - jnp.maximum(low[:, None], low), 0).prod(-1)
        areas = (high - low).prod(-1)
        overlaps = shared / (areas[:, None] + areas - shared) > 0.3

        def visit(i: jax.Array, keep: jax.Array) -> jax.Array:
            return keep & ~(keep[i] & overlaps[i] & (jnp.arange(500) > i))

        chosen = jnp.nonzero(lax.fori_loop(0, 500, visit, jnp.ones(500, bool)), size=100, fill_value=-1)[0]
        return scores[chosen], low[chosen]

    batch = m.pick(32, 4)
    return jax.vmap(suppress), (m.normal(batch, 8400, 4), m.normal(batch, 8400))


@workload()
def median_and_bilateral_filters(m: Maker) -> Program:
    def run(image: jax.Array) -> jax.Array:
        def shifts(x: jax.Array, radius: int) -> jax.Array:
            padded, span = jnp.pad(x, radius, mode="reflect"), range(2 * radius + 1)
            return jnp.stack([padded[i : i + x.shape[0], j : j + x.shape[1]] for i in span for j in span], -1)

        clean = jnp.median(shifts(image, 1), axis=-1)
        near, line = shifts(clean, 2), jnp.arange(-2, 3) ** 2
        weights = jnp.exp(-((near - clean[..., None]) ** 2) / 0.5 - (line[:, None] + line).ravel() / 4)
        return jnp.average(near, axis=-1, weights=weights)

    return run, (m.normal(*m.pick((2160, 3840), (270, 480))),)


@workload(1e-2)
def topic_model_step(m: Maker) -> Program:
    """Variational inference for latent Dirichlet allocation, with its bound."""

    def expected_log(a: jax.Array) -> jax.Array:
        return special.digamma(a) - special.digamma(a.sum(-1, keepdims=True))

    def run(topics: jax.Array, words: jax.Array, counts: jax.Array) -> Any:
        chosen = jnp.exp(expected_log(topics)).T[words]

        def refine(_: int, mix: jax.Array) -> jax.Array:
            weights = jnp.exp(expected_log(mix))
            return 0.1 + weights * jnp.einsum("dw,dwk->dk", counts / jnp.einsum("dk,dwk->dw", weights, chosen), chosen)

        mix = lax.fori_loop(0, 10, refine, jnp.ones((len(words), len(topics))))
        return mix, (special.gammaln(mix).sum(1) - special.gammaln(mix.sum(1))) / 100

    documents = m.pick(8192, 256)
    topics = 0.5 + np.abs(m.normal(50, 10_000))
    return run, (topics, m.indices(10_000, documents, 120), 1 + m.indices(4, documents, 120).astype(np.float32))


@workload(5e-3)
def mimo_detection(m: Maker) -> Program:
    """A linear MMSE equaliser for each subcarrier, and the likelihood ratios of 16-QAM's bits."""
    levels = np.array([-3, -1, 3, 1]) / 10**0.5
    symbols = (levels[:, None] + 1j * levels).ravel().astype(np.complex64)
    bits = (np.arange(16)[:, None] >> np.arange(4)) & 1 == 1

    def detect(channel: jax.Array, received: jax.Array) -> jax.Array:
        sent = jnp.linalg.solve(channel.conj().T @ channel + jnp.eye(4), channel.conj().T @ received)
        fit = -(jnp.abs(sent[..., None, None] - symbols[:, None]) ** 2) / 0.1
        return special.logsumexp(fit, -2, where=bits) - special.logsumexp(fit, -2, where=~bits)

    carriers = m.pick(65536, 1024)
    return jax.vmap(detect), (m.normal(carriers, 8, 8).view(np.complex64), m.normal(carriers, 8, 28).view(np.complex64))
