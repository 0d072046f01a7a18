"""The third round: weather, chemistry, proteins, coding, games, signals, vision, evolution and recommending."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import signal, special
from workloads import F32, F64, Maker, Program

from rounds.table import workload


@workload(1e-8)
def ensemble_weather_filter_f64(m: Maker) -> Program:
    """An ensemble Kalman filter on Lorenz's model of 1996, with a localised covariance."""
    n = m.pick(400, 40)
    near = np.exp(-((np.abs((np.arange(n)[:, None] - np.arange(0, n, 2) + n // 2) % n - n // 2) / 4) ** 2))

    def tendency(x: jax.Array) -> jax.Array:
        return (jnp.roll(x, -1, -1) - jnp.roll(x, 2, -1)) * jnp.roll(x, 1, -1) - x + 8

    def cycle(x: jax.Array, seen: jax.Array) -> Any:
        k1 = tendency(x)
        k2 = tendency(x + 0.025 * k1)
        k3 = tendency(x + 0.025 * k2)
        x += 0.05 / 6 * (k1 + 2 * k2 + 2 * k3 + tendency(x + 0.05 * k3))
        cross = jnp.cov(x, rowvar=False)[:, ::2] * near
        x += jax.scipy.linalg.solve(cross[::2] + jnp.eye(n // 2), (seen - x[:, ::2]).T, assume_a="pos").T @ cross.T
        return x, x.mean(0)

    members = m.pick(200, 30)
    return (lambda x, seen: lax.scan(cycle, x, seen)[1]), (
        m.normal(members, n, dtype=F64),
        m.normal(50, members, n // 2, dtype=F64),
    )


@workload(1e-6)
def slater_local_energy_f64(m: Maker) -> Program:
    """Variational Monte Carlo: the Laplacian of a determinant times a Jastrow factor, at each walker."""
    pairs = np.triu_indices(6, 1)

    def energy(centres: jax.Array, flat: jax.Array) -> jax.Array:
        def gaps(x: jax.Array) -> jax.Array:
            return jnp.linalg.norm(x.reshape(6, 3)[pairs[0]] - x.reshape(6, 3)[pairs[1]], axis=1)

        def log_amplitude(x: jax.Array) -> jax.Array:
            orbitals = jnp.exp(-jnp.linalg.norm(x.reshape(6, 1, 3) - centres, axis=-1))
            return jnp.linalg.slogdet(orbitals)[1] + jnp.sum(gaps(x) / (2 + gaps(x)))

        slope, curve = jax.linearize(jax.grad(log_amplitude), flat)
        return jnp.sum(1 / gaps(flat)) - (jnp.trace(jax.vmap(curve)(jnp.eye(18))) + slope @ slope) / 2

    return jax.vmap(energy, (None, 0)), (m.normal(6, 3, dtype=F64), m.normal(m.pick(32768, 512), 18, dtype=F64))


@workload(1e-9)
def ewald_forces_f64(m: Maker) -> Program:
    """Coulomb forces in a periodic box: a screened sum over pairs, and a sum over waves."""
    waves = 2 * np.pi * (np.indices((7, 7, 7)).reshape(3, -1).T[:171] - 3)

    def energy(places: jax.Array, charges: jax.Array) -> jax.Array:
        apart = places[:, None] - places
        apart -= jnp.round(apart)
        distance = jnp.sqrt(jnp.sum(apart**2, -1) + jnp.eye(len(places)))
        direct = jnp.triu(jnp.outer(charges, charges) * special.erfc(5 * distance) / distance, 1).sum()
        structure, square = charges @ jnp.exp(1j * places @ waves.T), (waves**2).sum(1)
        return direct + 4 * jnp.pi * jnp.sum(jnp.exp(-square / 100) / square * jnp.abs(structure) ** 2)

    n = m.pick(8000, 500)
    return jax.grad(energy), (m.normal(n, 3, dtype=F64) % 1, m.normal(n, dtype=F64))


@workload(5e-3)
def protein_frame_loss(m: Maker) -> Program:
    """The gradient of AlphaFold's frame aligned point error, with frames from three atoms of each residue."""

    def local(atoms: jax.Array) -> jax.Array:
        first, second = atoms[:, 2] - atoms[:, 1], atoms[:, 0] - atoms[:, 1]
        first /= jnp.linalg.norm(first, axis=-1, keepdims=True)
        second -= first * jnp.vecdot(first, second)[:, None]
        second /= jnp.linalg.norm(second, axis=-1, keepdims=True)
        frames = jnp.stack([first, second, jnp.cross(first, second)], -1)
        return jnp.einsum("fij,fpi->fpj", frames, atoms.reshape(-1, 3) - atoms[:, None, 1])

    def loss(found: jax.Array, true: jax.Array) -> jax.Array:
        return jnp.minimum(jnp.sqrt(jnp.square(local(found) - local(true)).sum(-1) + 1e-4), 30).mean()

    shape = m.pick((16, 768), (2, 200))
    return jax.vmap(jax.grad(loss)), (m.normal(*shape, 3, 3, scale=2), m.normal(*shape, 3, 3, scale=2))


@workload(1e-3)
def ldpc_decoding(m: Maker) -> Program:
    """Min-sum belief propagation on a regular parity check code."""
    bits = 1200

    def decode(edges: jax.Array, evidence: jax.Array) -> jax.Array:
        def beliefs(messages: jax.Array) -> jax.Array:
            return evidence.at[edges].add(messages)

        def step(_: int, messages: jax.Array) -> jax.Array:
            asked = beliefs(messages)[edges] - messages
            signs, sizes = jnp.where(asked < 0, -1, 1), jnp.abs(asked)
            others = jnp.where(jnp.eye(6, dtype=bool), jnp.inf, sizes[:, None]).min(-1)
            return 0.75 * signs.prod(1, keepdims=True) * signs * others

        return beliefs(lax.fori_loop(0, 8, step, jnp.zeros(edges.shape)))

    edges = (m.rng.permutation(3 * bits) % bits).astype(np.int32).reshape(-1, 6)
    return jax.vmap(decode, (None, 0)), (edges, 2 + m.normal(m.pick(8192, 64), bits, scale=2))


@workload(0)
def connect_four_playouts(m: Maker) -> Program:
    def has_four(own: jax.Array) -> jax.Array:
        lines = [
            [own[:, i : i + 4] for i in range(4)],
            [own[i : i + 3] for i in range(4)],
            [own[i : i + 3, i : i + 4] for i in range(4)],
            [own[3 - i : 6 - i, i : i + 4] for i in range(4)],
        ]
        return jnp.array([(a & b & c & d).any() for a, b, c, d in lines]).any()

    def play(key: jax.Array) -> Any:
        def move(state: Any) -> Any:
            board, turn, _ = state
            wishes = jax.random.uniform(jax.random.fold_in(key, turn), (7,))
            column, player = jnp.argmax(jnp.where(board[-1] == 0, wishes, -1)), (1 + turn % 2).astype(jnp.int8)
            board = board.at[jnp.count_nonzero(board[:, column]), column].set(player)
            return board, turn + 1, has_four(board == player)

        return lax.while_loop(lambda state: ~state[2] & (state[1] < 42), move, (jnp.zeros((6, 7), jnp.int8), 0, False))[
            :2
        ]

    games = m.pick(1 << 18, 2048)
    return (lambda seed: jax.vmap(play)(jax.random.split(jax.random.key(seed), games))), (m.indices(99),)


@workload(5e-3)
def wavelet_denoising(m: Maker) -> Program:
    """Four levels of Daubechies's transform, a soft threshold from the finest level's median, and back."""
    low = np.array([1 + 3**0.5, 3 + 3**0.5, 3 - 3**0.5, 1 - 3**0.5], np.float32) / 32**0.5
    high = low[::-1] * np.array([1, -1, 1, -1], np.float32)

    def denoise(x: jax.Array) -> jax.Array:
        details = []
        for _ in range(4):
            x, detail = (jnp.correlate(jnp.pad(x, (0, 2), "wrap"), taps)[::2] for taps in (low, high))
            details.append(detail)
        cut = 2 * jnp.median(jnp.abs(details[0]))
        for detail in reversed(details):
            kept = jnp.sign(detail) * jax.nn.relu(jnp.abs(detail) - cut)
            spread = [jnp.pad(jnp.zeros(2 * len(x)).at[::2].set(part), (3, 0), "wrap") for part in (x, kept)]
            x = jnp.convolve(spread[0], low, "valid") + jnp.convolve(spread[1], high, "valid")
        return x

    return jax.vmap(denoise), (m.normal(m.pick(2048, 32), 8192).cumsum(1),)


@workload(1e-2)
def optical_flow(m: Maker) -> Program:
    """Horn and Schunck's iteration, between two smoothed frames."""
    blur: Any = np.outer(*[np.array([1, 4, 6, 4, 1], np.float32) / 16] * 2)
    around: Any = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]], np.float32) / 12

    def run(before: jax.Array, after: jax.Array) -> jax.Array:
        before, after = (signal.convolve2d(frame.astype(F32) / 255, blur, "same") for frame in (before, after))
        slopes = jnp.array(jnp.gradient(before + after)) / 2

        def step(_: int, flow: jax.Array) -> jax.Array:
            mean = jax.vmap(lambda plane: signal.convolve2d(plane, around, "same"))(flow)
            return mean - slopes * ((slopes * mean).sum(0) + after - before) / (0.01 + (slopes**2).sum(0))

        return lax.fori_loop(0, 20, step, jnp.zeros_like(slopes))

    return run, tuple(m.indices(256, *m.pick((1080, 1920), (180, 240))).astype(np.uint8) for _ in range(2))


@workload(1e-9)
def multigrid_cycle_f64(m: Maker) -> Program:
    """A V-cycle for Poisson's equation, with red-black smoothing."""

    def neighbours(u: jax.Array) -> jax.Array:
        return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]

    def smooth(u: jax.Array, f: jax.Array) -> jax.Array:
        is_red = jnp.add.outer(*[jnp.arange(len(u) - 2)] * 2) % 2 == 0
        for mask in is_red, ~is_red:
            u = u.at[1:-1, 1:-1].set(jnp.where(mask, (neighbours(u) + f[1:-1, 1:-1]) / 4, u[1:-1, 1:-1]))
        return u

    def cycle(u: jax.Array, f: jax.Array, levels: int = 4) -> jax.Array:
        u = smooth(u, f)
        if levels == 0:
            return u
        rest = jnp.pad(f[1:-1, 1:-1] + neighbours(u) - 4 * u[1:-1, 1:-1], 1)
        coarse = cycle(jnp.zeros_like(rest[::2, ::2]), 2 * rest[::2, ::2], levels - 1)
        fine = jnp.zeros_like(u).at[::2, ::2].set(coarse).at[1::2, ::2].set((coarse[1:] + coarse[:-1]) / 2)
        return smooth(u + fine.at[:, 1::2].set((fine[:, 2::2] + fine[:, :-2:2]) / 2), f)

    side = m.pick(4097, 513)
    return cycle, (m.normal(side, side, dtype=F64), m.normal(side, side, dtype=F64))


@workload(1e-2)
def ptychography_gradient(m: Maker) -> Program:
    """Overlapping patches of a specimen are lit by a probe, and their far fields are fitted to a detector's."""
    side, count, width = m.pick((1024, 2000, 128), (200, 100, 48))

    def loss(specimen: jax.Array, probe: jax.Array, corners: jax.Array, seen: jax.Array) -> jax.Array:
        patches = jax.vmap(lambda corner: lax.dynamic_slice(specimen, corner, probe.shape))(corners)
        far = jnp.fft.fftshift(jnp.fft.fft2(patches * probe, norm="ortho"), (1, 2))
        return jnp.mean((jnp.sqrt(jnp.abs(far) ** 2 + 1e-3) - seen) ** 2)

    specimen, probe = (m.normal(n, 2 * n).view(np.complex64) for n in (side, width))
    return jax.grad(loss, (0, 1)), (
        specimen,
        probe,
        m.indices(side - width, count, 2),
        np.abs(m.normal(count, width, width)),
    )


@workload(1e-2)
def spline_flow_training(m: Maker) -> Program:
    """A coupling layer of rational quadratic splines, with eight bins."""

    def spline(x: jax.Array, raw: jax.Array) -> jax.Array:
        xs, ys = (jnp.append(-5, 10 * jnp.cumsum(jax.nn.softmax(part)) - 5) for part in (raw[:8], raw[8:16]))
        slopes, k = jax.nn.softplus(raw[16:]), jnp.clip(jnp.sum(x >= xs) - 1, 0, 7)
        t, rise = (x - xs[k]) / (xs[k + 1] - xs[k]), ys[k + 1] - ys[k]
        s = rise / (xs[k + 1] - xs[k])
        below = s + (slopes[k + 1] + slopes[k] - 2 * s) * t * (1 - t)
        y = ys[k] + rise * (s * t**2 + slopes[k] * t * (1 - t)) / below
        return y**2 / 2 - jnp.log(
            s**2 * (slopes[k + 1] * t**2 + 2 * s * t * (1 - t) + slopes[k] * (1 - t) ** 2) / below**2
        )

    def loss(weights: Any, x: jax.Array) -> jax.Array:
        raw = (jax.nn.elu(x[:, :4] @ weights[0]) @ weights[1]).reshape(-1, 4, 25)
        return jax.vmap(jax.vmap(spline))(jnp.clip(x[:, 4:], -4.9, 4.9), raw).mean()

    return jax.grad(loss), (
        (m.normal(4, 64, scale=0.5), m.normal(64, 100, scale=0.05)),
        m.normal(m.pick(1 << 18, 4096), 8),
    )


@workload(0)
def ring_polynomial_products(m: Maker) -> Program:
    """Products modulo a prime by the number theoretic transform, as in lattice cryptography."""
    prime, root = 12289, pow(11, 12288 // 256, 12289)

    def transform(x: jax.Array, root: int) -> jax.Array:
        x = x[:, None, :]
        while x.shape[2] > 1:
            twiddles = np.array([pow(root, k * x.shape[2] // 2, prime) for k in range(x.shape[1])], np.int32)
            even, odd = jnp.split(x, 2, 2)
            odd = odd * twiddles[:, None] % prime
            x = jnp.concatenate([even + odd, even - odd], 1) % prime
        return x[..., 0]

    def run(a: jax.Array, b: jax.Array) -> jax.Array:
        product = transform(a, root) * transform(b, root) % prime
        return transform(product, pow(root, -1, prime)) * pow(256, -1, prime) % prime

    return run, tuple(m.indices(prime, m.pick(65536, 512), 256) for _ in range(2))


@workload(1e-3)
def travelling_salesman_evolution(m: Maker) -> Program:
    """A genetic algorithm with tournaments, and mutations that reverse a part of a tour."""
    population, cities = m.pick(32768, 512), 100

    def run(distances: jax.Array, seed: jax.Array) -> jax.Array:
        def generation(tours: jax.Array, key: jax.Array) -> Any:
            lengths, (pick, cut) = distances[tours, jnp.roll(tours, 1, 1)].sum(1), jax.random.split(key)
            rivals = jax.random.randint(pick, (population, 3), 0, population)
            parents = tours[rivals[jnp.arange(population), lengths[rivals].argmin(1)]]
            start, end = jnp.sort(jax.random.randint(cut, (2, population, 1), 0, cities), 0)
            at = jnp.arange(cities)
            return jnp.take_along_axis(
                parents, jnp.where((start <= at) & (at <= end), start + end - at, at), 1
            ), lengths.mean()

        first, rest = jax.random.split(jax.random.key(seed))
        tours = jax.random.permutation(first, jnp.tile(jnp.arange(cities), (population, 1)), 1, independent=True)
        return lax.scan(generation, tours, jax.random.split(rest, 30))[1]

    return run, (m.indices(1000, cities, cities), m.indices(99))


@workload(1e-8)
def garch_fits_f64(m: Maker) -> Program:
    """The likelihood of each asset's returns under GARCH with Student's errors, and its gradient."""

    def likelihood(p: jax.Array, returns: jax.Array) -> jax.Array:
        floor, shock, memory = jax.nn.sigmoid(p[:3]) / 2
        variances = lax.scan(lambda v, r: (floor + shock * r**2 + memory * v, v), returns.var(), returns)[1]
        return jax.scipy.stats.t.logpdf(returns, 4 + jnp.exp(p[3]), scale=jnp.sqrt(variances)).sum()

    assets = m.pick(3000, 20)
    return jax.vmap(jax.value_and_grad(likelihood)), (m.normal(assets, 4, dtype=F64), m.normal(assets, 2500, dtype=F64))


@workload(2e-2)
def click_model_step(m: Maker) -> Program:
    """A recommender in the manner of DLRM: bags of embeddings, their pairwise products, and a step of Adagrad."""
    rows, batch = m.pick((200_000, 16384), (10_000, 512))
    pairs = np.tril_indices(13, -1)

    def loss(weights: Any, dense: jax.Array, items: jax.Array) -> jax.Array:
        bags = [jnp.take(table, items[:, i], 0).mean(1) for i, table in enumerate(weights[0])]
        features = jnp.stack([jnp.tanh(dense @ weights[1]), *bags], 1)
        products = (features @ features.mT)[:, *pairs]
        logits = jnp.tanh(jnp.hstack([features[:, 0], products]) @ weights[2]) @ weights[3]
        return jnp.mean(jnp.logaddexp(0, logits) - logits * (dense[:, 0] > 0))

    def step(weights: Any, *examples: jax.Array) -> Any:
        return jax.tree.map(
            lambda w, g: w - 0.1 * g / jnp.sqrt(1e-4 + g**2), weights, jax.grad(loss)(weights, *examples)
        )

    tables = [m.normal(rows, 16, scale=0.3) for _ in range(12)]
    weights = tables, m.normal(13, 16, scale=0.3), m.normal(94, 128, scale=0.1), m.normal(128, scale=0.1)
    return step, (weights, m.normal(batch, 13), m.indices(rows, batch, 12, 5))
