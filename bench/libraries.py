"""Loops as other people's libraries write them.

    race.py --suite libraries --size gpu --peer cuda

They need diffrax, optimistix, optax and mujoco-mjx.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import F64, Maker, Program

__all__ = ["WORKLOADS", "Maker", "tolerance"]

WORKLOADS: dict[str, Callable[[Maker], Program]] = {}


def workload(build: Callable[[Maker], Program]) -> Callable[[Maker], Program]:
    return WORKLOADS.setdefault(build.__name__, build)


def tolerance(name: str, dtype: str) -> float:
    return 1e-5 if dtype == "float64" else 2e-3


@workload
def stiff_kinetics_f64(m: Maker) -> Program:
    """Robertson's reactions, by an implicit Runge-Kutta method."""
    import diffrax

    def rates(t: Any, y: jax.Array, k: jax.Array) -> jax.Array:
        first, second = 0.04 * k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return jnp.stack([-first, first - second, second])

    def solve(k: jax.Array) -> jax.Array:
        control, start = diffrax.PIDController(rtol=1e-7, atol=1e-9), jnp.array([1.0, 0, 0])
        term, solver = diffrax.ODETerm(rates), diffrax.Kvaerno5()
        return diffrax.diffeqsolve(term, solver, 0, 100, 1e-4, start, k, stepsize_controller=control, throw=False).ys

    return jax.vmap(solve), (1 + m.normal(m.pick(1024, 16), dtype=F64, scale=0.1),)


@workload
def curve_fits_f64(m: Maker) -> Program:
    """Many small fits by BFGS, with a backtracking line search."""
    import optimistix

    times = np.linspace(0, 3, 24)

    def fit(noise: jax.Array) -> jax.Array:
        def misfit(p: jax.Array, _: Any) -> jax.Array:
            return ((p[0] * jnp.exp(-p[1] * times) + p[2] - 2 * np.exp(-1.3 * times) - 0.5 - noise) ** 2).sum()

        return optimistix.minimise(misfit, optimistix.BFGS(1e-9, 1e-9), jnp.ones(3), max_steps=200, throw=False).value

    return jax.vmap(fit), (m.normal(m.pick(2048, 32), 24, dtype=F64, scale=0.02),)


@workload
def lbfgs_regression_f64(m: Maker) -> Program:
    """Logistic regression by L-BFGS, with a zoom line search."""
    import optax

    def run(x: jax.Array, y: jax.Array) -> jax.Array:
        def loss(w: jax.Array) -> jax.Array:
            return optax.sigmoid_binary_cross_entropy(x @ w, y > 0).mean() + 1e-3 * w @ w

        def step(state: Any, _: None) -> Any:
            w, memory = state
            value, slope = optax.value_and_grad_from_state(loss)(w, state=memory)
            change, memory = solver.update(slope, memory, w, value=value, grad=slope, value_fn=loss)
            return (w + change, memory), None

        solver, start = optax.lbfgs(), jnp.zeros(x.shape[1])
        return lax.scan(step, (start, solver.init(start)), length=25)[0][0]

    return run, (m.normal(500, 30, dtype=F64) * np.geomspace(0.1, 3, 30), m.normal(500, dtype=F64))


@workload
def ctc_loss_gradient(m: Maker) -> Program:
    import optax

    batch, frames, letters = m.pick((32, 400, 60), (4, 100, 20))

    def loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.ctc_loss(logits, jnp.zeros((batch, frames)), labels, jnp.zeros((batch, letters))).sum()

    return jax.grad(loss), (m.normal(batch, frames, 32), 1 + m.indices(31, batch, letters))


@workload
def adjoint_predator_prey_f64(m: Maker) -> Program:
    """The gradient through JAX's own adaptive solver."""
    from jax.experimental.ode import odeint

    def misfit(rates: jax.Array, seen: jax.Array) -> jax.Array:
        def change(y: jax.Array, t: jax.Array, p: jax.Array) -> jax.Array:
            return y * jnp.stack([p[0] - p[1] * y[1], p[2] * y[0] - p[3]])

        return ((odeint(change, jnp.ones(2), jnp.linspace(0, 10, len(seen)), rates) - seen) ** 2).sum()

    return jax.grad(misfit), (np.array([1.5, 1, 1, 3]) + m.normal(4, dtype=F64, scale=0.05), m.normal(20, 2, dtype=F64))


@workload
def humanoid_steps(m: Maker) -> Program:
    import mujoco
    from etils import epath
    from mujoco import mjx

    path = epath.resource_path("mujoco.mjx") / "test_data/humanoid/humanoid.xml"
    model = mjx.put_model(mujoco.MjModel.from_xml_path(str(path)))

    def run(torques: jax.Array) -> jax.Array:
        data = mjx.make_data(model).replace(ctrl=torques)
        return lax.scan(lambda data, _: (mjx.step(model, data), None), data, length=4)[0].qpos

    return jax.vmap(run), (m.normal(m.pick(1024, 4), model.nu, scale=0.1),)
