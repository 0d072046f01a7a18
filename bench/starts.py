#!/usr/bin/env python3
"""Time two starts that race.py does not: a model's with a warm kernel cache, and an eager op's on a new shape.

    JAX_PLATFORMS=tenon starts.py --size gpu

A start is compiling plus the first run. Each eager op has run before at another shape of the same rank, and its time
includes JAX's tracing.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads

EAGER_OPS: dict[str, Callable[[jax.Array], Any]] = {
    "add": lambda x: x + x,
    "tanh": jnp.tanh,
    "sum": lambda x: x.sum(1),
    "transpose": jnp.transpose,
    "product": lambda x: jnp.inner(x, x),
}


def seconds_for(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - began


def start_model(size: str) -> float:
    function, arguments = workloads.WORKLOADS["model/bert_base"](workloads.Maker(size, seed=0))
    arguments = jax.block_until_ready(jax.device_put(arguments))
    lowered = jax.jit(function).lower(*arguments)
    return seconds_for(lambda: lowered.compile()(*arguments))


def time_eager_ops() -> None:
    shapes = np.random.default_rng(0).integers(64, 1024, (16, 2))
    arrays = jax.block_until_ready([jax.device_put(np.ones(shape, np.float32)) for shape in shapes])
    for name, op in EAGER_OPS.items():
        first, *rest = (1e3 * seconds_for(op, x) for x in arrays)
        median, mean = statistics.median(rest), statistics.mean(rest)
        print(f"{name:10} first shape {first:6.1f} ms; {len(rest)} more: median {median:6.1f}, mean {mean:6.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", choices=["gpu", "cpu"], required=True)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(f"bert_base, {options.worker} cache: {start_model(options.size):.2f} s")
        if options.worker == "warm":
            time_eager_ops()
        return
    with tempfile.TemporaryDirectory() as scratch:
        caches = dict.fromkeys(["XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TENON_CACHE_DIR"], scratch)
        for state in "cold", "warm":
            subprocess.run([sys.executable, *sys.argv, "--worker", state], env=os.environ | caches, check=True)


if __name__ == "__main__":
    main()
