"""The peer of compiled.jl: mlp.py CALLS BATCH SIZE...

For each line that it reads, it prints the best time of that many training steps in JAX.
"""

import sys
import time
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

Layers = list[tuple[jax.Array, jax.Array]]


def loss(layers: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
    for w, b in layers[:-1]:
        x = jax.nn.relu(x @ w + b)
    w, b = layers[-1]
    return jnp.mean((x @ w + b - y) ** 2)


@partial(jax.jit, donate_argnums=0)
def train(layers: Layers, x: jax.Array, y: jax.Array) -> tuple[jax.Array, Layers]:
    value, gradient = jax.value_and_grad(loss)(layers, x, y)
    return value, jax.tree.map(lambda p, g: p - 0.01 * g, layers, gradient)


def normal(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def main() -> None:
    calls, batch, *sizes = map(int, sys.argv[1:])
    jax.config.update("jax_default_matmul_precision", "highest")  # as Julia's products are
    if jax.default_backend() != "tenon":
        sys.exit("JAX is not running on Tenon")
    layers = [(normal(m, n) / m**0.5, jnp.zeros(n)) for m, n in pairwise(sizes)]
    x, y = normal(batch, sizes[0]), normal(batch, sizes[-1])
    for _ in sys.stdin:
        times = []
        for _ in range(calls):
            began = time.perf_counter()
            value, layers = train(layers, x, y)
            float(value)
            times.append(time.perf_counter() - began)
        print(min(times), flush=True)


if __name__ == "__main__":
    main()
