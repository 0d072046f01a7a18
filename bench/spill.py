"""Holds more pairs of arrays than the device has room for, checks sin(x) + y for each, and reports the traffic.

    PYTHONPATH=python python bench/spill.py
    TENON_DEVICE_COUNT=4 TENON_MEMORY_LIMIT=18G PYTHONPATH=python python bench/spill.py

The figures come from the run's own trace. A rate is bytes over the time spent in the copies of that kind.
"""

import argparse
import collections
import json
import os
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

CHECKED_BY_NUMPY = 20  # pairs; the device checks all of them, against values that it makes afresh


def hold_and_check(pair_count: int, element_count: int) -> None:
    base = jnp.linspace(0, 1, element_count)
    make = jax.jit(lambda base, i: (base + i, base * i))
    combine = jax.jit(lambda x, y: jnp.sin(x) + y)
    count_wrong = jax.jit(lambda total, found, base, i: total + jnp.sum(found != combine(*make(base, i))))

    began = time.perf_counter()
    pairs = jax.block_until_ready([make(base, float(i)) for i in range(pair_count)])
    stats = jax.devices()[0].memory_stats()
    print(f"made {2 * pair_count * base.nbytes / 1e9:.1f} GB in {time.perf_counter() - began:.1f} s: ", end="")
    print(f"{stats['bytes_in_use'] / 1e9:.1f} on the device and {stats['bytes_spilled'] / 1e9:.1f} spilled")

    began = time.perf_counter()
    wrong = jnp.zeros((), int)
    for i, pair in enumerate(pairs):
        wrong = count_wrong(wrong, combine(*pair), base, float(i))
    print(f"{int(wrong)} wrong elements in {pair_count} pairs, checked in {time.perf_counter() - began:.1f} s")
    if wrong:
        raise SystemExit(1)
    on_host = np.array(base)
    for i in range(0, pair_count, max(pair_count // CHECKED_BY_NUMPY, 1)):
        np.testing.assert_allclose(combine(*pairs[i]), np.sin(on_host + i) + on_host * i, rtol=1e-14, atol=1e-15)


def report_traffic(trace: Path) -> None:
    sizes: dict[str, float] = collections.defaultdict(float)
    seconds: dict[str, float] = collections.defaultdict(float)
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event.get("cat") == "memory":
            sizes[event["name"]] += event["args"]["bytes"] / 1e9
            seconds[event["name"]] += event["dur"] / 1e6
    for name in sorted(sizes):
        print(f"{name:16}{sizes[name]:8.1f} GB{seconds[name]:8.1f} s{sizes[name] / seconds[name]:8.1f} GB/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--elements", type=int, default=1_000_000)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "tenon")
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        os.environ["TENON_TRACE"] = str(trace)
        hold_and_check(options.pairs, options.elements)
        report_traffic(trace)


if __name__ == "__main__":
    main()
