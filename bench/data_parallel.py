#!/usr/bin/env python3
"""Time a transformer's data-parallel training step on one CPU device and on several, with one thread a device.

    PYTHONPATH=python data_parallel.py --devices 2

The two take turns, and each one's best time counts.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import workloads
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

LAYERS, WIDTH, LENGTH, ROWS_PER_DEVICE = 4, 256, 128, 8
TURNS = 15


def train(layers: Any, x: jax.Array) -> Any:
    gradients = jax.grad(lambda layers: (workloads.encode(layers, x) ** 2).mean())(layers)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, layers, gradients)


def bind(devices: list[Any], layers: Any, x: np.ndarray) -> Callable[[], Any]:
    mesh = Mesh(np.array(devices), ("data",))
    arguments = jax.device_put((layers, x), (NamedSharding(mesh, P()), NamedSharding(mesh, P("data"))))
    return partial(jax.jit(train), *arguments)


def seconds_for(step: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(step())
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--devices", type=int, default=2)
    count = parser.parse_args().devices
    os.environ |= {"TENON_BACKEND": "cpu", "TENON_DEVICE_COUNT": str(count), "TENON_THREADS": str(count)}
    maker = workloads.Maker("cpu", seed=0)
    layers = [workloads.block_weights(maker, WIDTH) for _ in range(LAYERS)]
    x = maker.normal(ROWS_PER_DEVICE * count, LENGTH, WIDTH)
    steps = [bind(jax.devices("tenon")[:n], layers, x) for n in (1, count)]
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-6), *(step() for step in steps))
    one, several = np.min([[seconds_for(step) for step in steps] for _ in range(TURNS)], 0)
    print(f"one device {one * 1e3:.1f} ms, {count} devices {several * 1e3:.1f} ms: {one / several:.2f} times as fast")


if __name__ == "__main__":
    main()
