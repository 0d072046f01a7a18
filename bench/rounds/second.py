"""The second round: fluids, optics, astronomy, economics, graphs, trees, cryptography, medicine and robots."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import ndimage
from workloads import F32, F64, Maker, Program

from rounds.table import workload


@workload(1e-8)
def shock_tube_f64(m: Maker) -> Program:
    """Euler's equations in one dimension, by fifth-order WENO, with a time step from the fastest wave."""

    def reconstruct(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array, e: jax.Array) -> jax.Array:
        guesses = jnp.array([2 * a - 7 * b + 11 * c, -b + 5 * c + 2 * d, 2 * c + 5 * d - e]) / 6
        bends = jnp.array([a - 2 * b + c, b - 2 * c + d, c - 2 * d + e])
        slopes = jnp.array([a - 4 * b + 3 * c, b - d, 3 * c - 4 * d + e])
        weights = jnp.array([0.1, 0.6, 0.3])[:, None, None] / (1e-6 + 13 / 12 * bends**2 + slopes**2 / 4) ** 2
        return (weights * guesses).sum(0) / weights.sum(0)

    def step(_: int, u: jax.Array) -> jax.Array:
        wide = jnp.pad(u, ((3, 3), (0, 0)), mode="edge")
        density, momentum, energy = wide.T
        speed = momentum / density
        pressure = 0.4 * (energy - momentum * speed / 2)
        flux = jnp.column_stack([momentum, momentum * speed + pressure, (energy + pressure) * speed])
        fastest = jnp.max(jnp.abs(speed) + jnp.sqrt(1.4 * pressure / density))
        right, left, n = (flux + fastest * wide) / 2, (flux - fastest * wide) / 2, len(u) + 1
        faces = reconstruct(*(right[i : i + n] for i in range(5))) + reconstruct(*(left[5 - i :][:n] for i in range(5)))
        return u - 0.3 / fastest * jnp.diff(faces, axis=0)

    start = np.array([1, 0, 2.5]) + m.normal(m.pick(1 << 20, 4000), 3, dtype=F64, scale=0.05)
    return (lambda u: lax.fori_loop(0, 30, step, u)), (start,)


@workload()
def maxwell_yee_grid(m: Maker) -> Program:
    """Finite differences in time for Maxwell's equations, with a point source and a probe."""

    def curl(f: jax.Array, into: slice) -> jax.Array:
        out = jnp.zeros_like(f)
        for axis in range(3):
            at, change = (slice(None),) * axis + (into,) + (slice(None),) * (2 - axis), jnp.diff(f, axis=axis)
            out = out.at[*at, (axis + 2) % 3].add(change[..., (axis + 1) % 3])
            out = out.at[*at, (axis + 1) % 3].add(-change[..., (axis + 2) % 3])
        return out

    def run(e: jax.Array, permittivity: jax.Array) -> Any:
        def step(fields: Any, t: jax.Array) -> Any:
            e = fields[0] + 0.5 * curl(fields[1], slice(1, None)) / permittivity[..., None]
            e = e.at[8, 8, 8, 2].add(jnp.sin(0.3 * t))
            return (e, fields[1] - 0.5 * curl(e, slice(None, -1))), e[12, 9, 8]

        return lax.scan(step, (e, jnp.zeros_like(e)), jnp.arange(10))

    n = m.pick(192, 48)
    return run, (m.normal(n, n, n, 3), 1 + m.normal(n, n, n) ** 2)


@workload(1e-7)
def periodogram_f64(m: Maker) -> Program:
    """Lomb and Scargle's, for a star's unevenly sampled light curve."""

    def power(omega: jax.Array, t: jax.Array, y: jax.Array) -> jax.Array:
        lag = jnp.arctan2(jnp.sin(2 * omega * t).sum(), jnp.cos(2 * omega * t).sum()) / (2 * omega)
        c, s = jnp.cos(omega * (t - lag)), jnp.sin(omega * (t - lag))
        return (jnp.dot(y, c) ** 2 / jnp.dot(c, c) + jnp.dot(y, s) ** 2 / jnp.dot(s, s)) / (2 * y.var())

    times, omegas = np.sort(m.normal(700, dtype=F64, scale=100)), np.linspace(0.1, 20, m.pick(200_000, 1000))
    return jax.vmap(power, (0, None, None)), (omegas, times, m.normal(700, dtype=F64))


@workload(1e-8)
def household_savings_f64(m: Maker) -> Program:
    """The endogenous grid method, iterated until the policy settles."""
    assets, incomes = np.linspace(0, 1, m.pick(2000, 200)) ** 2 * 50, np.geomspace(0.3, 3, 7)

    def solve(transitions: jax.Array) -> Any:
        cash = 1.03 * assets + incomes[:, None]

        def improve(state: Any) -> Any:
            wanted = (0.95 * 1.03 * jax.nn.softmax(transitions) @ state[0] ** -1.5) ** (-1 / 1.5)
            saved = jax.vmap(jnp.interp, (0, 0, None))(cash, wanted + assets, assets)
            return cash - saved, jnp.abs(cash - saved - state[0]).max()

        return lax.while_loop(lambda state: state[1] > 1e-9, improve, (0.1 * cash, 1.0))[0]

    return solve, (m.normal(7, 7, dtype=F64),)


@workload()
def shortest_paths(m: Maker) -> Program:
    """Floyd and Warshall's, with the next hop of each path."""

    def run(lengths: jax.Array) -> Any:
        def relax(k: jax.Array, state: Any) -> Any:
            lengths, hops = state
            through = lengths[:, k, None] + lengths[k]
            return jnp.minimum(lengths, through), jnp.where(through < lengths, hops[:, k, None], hops)

        return lax.fori_loop(0, len(lengths), relax, (lengths, jnp.indices(lengths.shape)[1]))

    return run, (np.abs(m.normal(*[m.pick(1500, 250)] * 2)),)


@workload()
def forest_inference(m: Maker) -> Program:
    """Each sample walks down each of a hundred complete trees."""

    def leaf(tree: Any, sample: jax.Array) -> jax.Array:
        features, cuts, values = tree
        node = jnp.int32(0)
        for _ in range(7):
            node = 2 * node + 1 + (sample[features[node]] > cuts[node])
        return values[node - 127]

    def run(forest: Any, samples: jax.Array) -> jax.Array:
        return jax.nn.softmax(jax.vmap(lambda x: jax.vmap(leaf, (0, None))(forest, x).mean(0))(samples))

    return run, (
        (m.indices(28, 100, 127), m.normal(100, 127), m.normal(100, 128, 5)),
        m.normal(m.pick(500_000, 4000), 28),
    )


@workload(0)
def chacha_stream(m: Maker) -> Program:
    """The ChaCha20 cipher, a block for each counter, applied to bytes."""
    quarters = [(i, *(4 * row + (i + row * turn) % 4 for row in (1, 2, 3))) for turn in (0, 1) for i in range(4)]

    def double_round(_: int, x: jax.Array) -> jax.Array:
        for a, b, c, d in quarters:
            for p, q, r, shift in (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7):
                x = x.at[p].add(x[q])
                x = x.at[r].set((x[r] ^ x[p]) << shift | (x[r] ^ x[p]) >> 32 - shift)
        return x

    def run(key: jax.Array, text: jax.Array) -> jax.Array:
        def block(counter: jax.Array) -> jax.Array:
            start = key.at[12].set(counter)
            return start + lax.fori_loop(0, 10, double_round, start)

        stream = jax.vmap(block)(jnp.arange(len(text) // 64, dtype=jnp.uint32))
        return text ^ lax.bitcast_convert_type(stream, jnp.uint8).ravel()

    return run, (m.indices(1 << 30, 16).astype(np.uint32), m.indices(256, m.pick(1 << 24, 1 << 17)).astype(np.uint8))


@workload(1e-3)
def filtered_back_projection(m: Maker) -> Program:
    """Computed tomography."""
    n = m.pick(512, 128)

    def run(sinogram: jax.Array) -> jax.Array:
        sharp = jnp.fft.irfft(jnp.fft.rfft(sinogram, 2 * n) * jnp.fft.rfftfreq(2 * n))[:, :n]
        x, y = jnp.meshgrid(*[jnp.arange(n) - n / 2] * 2)

        def smear(row: jax.Array, angle: jax.Array) -> jax.Array:
            return ndimage.map_coordinates(row, [x * jnp.cos(angle) + y * jnp.sin(angle) + n / 2], order=1)

        return jax.vmap(smear)(sharp, jnp.linspace(0, jnp.pi, len(sharp), endpoint=False)).mean(0)

    return run, (m.normal(m.pick(720, 90), n),)


@workload(5e-3)
def arm_inverse_kinematics(m: Maker) -> Program:
    """Damped least squares on the Jacobian of a chain of seven homogeneous transforms."""

    def tip(angles: jax.Array) -> jax.Array:
        pose = jnp.eye(4)
        for i, angle in enumerate(angles):
            c, s, twist = jnp.cos(angle), jnp.sin(angle), (-1) ** i
            pose @= jnp.array(
                [[c, 0, s * twist, 0.1 * c], [s, 0, -c * twist, 0.1 * s], [0, twist, 0, 0.3], [0, 0, 0, 1]]
            )
        return pose[:3, 3]

    def solve(angles: jax.Array, goal: jax.Array) -> jax.Array:
        def step(_: int, q: jax.Array) -> jax.Array:
            jacobian = jax.jacfwd(tip)(q)
            return q + jacobian.T @ jnp.linalg.solve(jacobian @ jacobian.T + jnp.eye(3), goal - tip(q))

        return lax.fori_loop(0, 8, step, angles)

    count = m.pick(100_000, 1000)
    return jax.vmap(solve), (m.normal(count, 7), m.normal(count, 3, scale=0.4))


@workload(1e-9)
def tree_likelihood_gradient_f64(m: Maker) -> Program:
    """Felsenstein's pruning over a phylogeny, differentiated by its branch lengths."""
    tips = 32

    def likelihood(lengths: jax.Array, letters: jax.Array, children: jax.Array) -> jax.Array:
        stay = jnp.exp(-4 / 3 * lengths)[:, None, None]
        moves = stay * jnp.eye(4) + (1 - stay) / 4
        partials = jnp.concatenate([jax.nn.one_hot(letters, 4), jnp.zeros((tips - 1, letters.shape[1], 4))])

        def prune(partials: jax.Array, node: jax.Array) -> Any:
            pair = children[node]
            joined = jnp.einsum("cij,csj->csi", moves[pair], partials[pair]).prod(0)
            scale = joined.max(-1, keepdims=True)
            return partials.at[tips + node].set(joined / scale), jnp.log(scale).sum()

        partials, scales = lax.scan(prune, partials, jnp.arange(tips - 1))
        return jnp.log(partials[-1].mean(-1)).sum() + scales.sum()

    lengths, children = (
        0.05 + np.abs(m.normal(2 * tips - 2, dtype=F64, scale=0.2)),
        np.arange(2 * tips - 2).reshape(-1, 2),
    )
    return jax.grad(likelihood), (lengths, m.indices(4, tips, m.pick(200_000, 2000)), children)


@workload(1e-2)
def tensor_decomposition(m: Maker) -> Program:
    """Alternating least squares for a CP decomposition of rank 10."""

    def run(x: jax.Array, factors: Any) -> jax.Array:
        def sweep(_: int, factors: Any) -> Any:
            for mode, spec in enumerate(["ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"]):
                p, q = factors[:mode] + factors[mode + 1 :]
                factors[mode] = jnp.linalg.solve((p.T @ p) * (q.T @ q) + jnp.eye(10), jnp.einsum(spec, x, p, q).T).T
            return factors

        return jnp.einsum("ir,jr,kr->ijk", *lax.fori_loop(0, 4, sweep, factors))

    sides = m.pick((500, 400, 300), (90, 80, 70))
    factors = [m.normal(side, 10) for side in sides]
    return run, (
        np.einsum("ir,jr,kr->ijk", *factors, optimize=True),
        [f + m.normal(*f.shape, scale=0.3) for f in factors],
    )


@workload(5e-3)
def adaptive_beamformer(m: Maker) -> Program:
    """MVDR weights for each frequency of a microphone array, and the MUSIC spectrum over directions."""
    steering = np.exp(1j * np.pi * np.outer(np.arange(8), np.sin(np.linspace(-1.5, 1.5, 181)))).astype(np.complex64)

    def band(x: jax.Array) -> Any:
        covariance = x @ x.conj().T / x.shape[1] + 5 * jnp.outer(steering[:, 40], steering[:, 40].conj())
        weights = jnp.linalg.solve(covariance, steering[:, 90])
        noise = jnp.linalg.eigh(covariance)[1][:, :-1]
        spectrum = jnp.sum(jnp.abs(noise.conj().T @ steering) ** 2, 0)
        return weights.conj() @ x / jnp.vdot(weights, steering[:, 90]), spectrum

    return jax.vmap(band), (m.normal(m.pick(4097, 257), 8, 400).view(np.complex64),)


@workload(1e-3)
def bootstrap_survival(m: Maker) -> Program:
    """Kaplan-Meier curves of resampled patients, and a confidence band from their quantiles."""

    def run(seed: jax.Array, times: jax.Array, died: jax.Array) -> jax.Array:
        def curve(key: jax.Array) -> jax.Array:
            chosen = jax.random.choice(key, len(times), times.shape)
            order = chosen[jnp.argsort(times[chosen])]
            alive = jnp.cumprod(1 - died[order] / jnp.arange(len(times), 0, -1))
            return alive[jnp.searchsorted(times[order], jnp.linspace(0, 2, 50))]

        curves = jax.vmap(curve)(jax.random.split(jax.random.key(seed), m.pick(10_000, 200)))
        return jnp.percentile(curves, jnp.array([2.5, 50, 97.5]), axis=0)

    return run, (m.indices(99), np.abs(m.normal(800)), m.indices(2, 800))


@workload(2e-2)
def spiking_network_training(m: Maker) -> Program:
    """Leaky integrate-and-fire neurons, with a surrogate gradient for the spike."""

    @jax.custom_jvp
    def spike(v: jax.Array) -> jax.Array:
        return jnp.heaviside(v - 1, 0)

    spike.defjvps(lambda change, _, v: change / (1 + 5 * jnp.abs(v - 1)) ** 2)

    def loss(weights: Any, inputs: jax.Array) -> jax.Array:
        def step(state: Any, x: jax.Array) -> Any:
            current = 0.75 * state[0] + x.astype(F32) @ weights[0]
            voltage = 0.875 * state[1] + current
            fired = spike(voltage)
            readout = 0.9 * state[2] + fired @ weights[1]
            return (current, voltage * (1 - lax.stop_gradient(fired)), readout), readout

        rest = jnp.zeros((inputs.shape[1], 200))
        outputs = lax.scan(step, (rest, rest, rest[:, :10]), inputs)[1]
        return -jax.nn.log_softmax(outputs.mean(0))[:, 0].mean()

    weights = np.round(m.normal(100, 200, scale=8)) / 64, m.normal(200, 10, scale=0.05)
    return jax.grad(loss), (weights, m.indices(10, 100, m.pick(512, 16), 100) == 0)


@workload(1e-3)
def gaussian_splatting_gradient(m: Maker) -> Program:
    """Two-dimensional Gaussians are composited front to back, and fitted to an image."""
    side, count = m.pick((256, 1000), (48, 200))
    pixels = np.array(list(itertools.product(np.linspace(-2, 2, side), repeat=2)), np.float32)

    def loss(splats: Any, image: jax.Array) -> jax.Array:
        means, shapes, colours, opacities = splats
        apart = pixels[:, None] - means
        precisions = jnp.linalg.inv(0.02 * (shapes @ shapes.mT + jnp.eye(2)))
        distance = (apart[..., :, None] * precisions * apart[..., None, :]).sum((-1, -2))
        alpha = 0.99 * jax.nn.sigmoid(opacities) * jnp.exp(-distance / 2)
        clear = jnp.exp(jnp.cumsum(jnp.log1p(-alpha), 1) - jnp.log1p(-alpha))
        return jnp.mean((((alpha * clear)[..., None] * jax.nn.sigmoid(colours)).sum(1) - image) ** 2)

    splats = m.normal(count, 2), m.normal(count, 2, 2), m.normal(count, 3), m.normal(count)
    return jax.grad(loss), (splats, m.normal(side * side, 3))
