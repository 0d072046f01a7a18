#!/usr/bin/env python3
"""Measure what it costs to open a GPU and run a first 16x16 product, on Tenon and on XLA.

    first_product.py [--ours tenon] [--peer cuda]

Each platform runs in a process of its own with empty kernel caches. The host's memory is the process's peak, JAX
included, and the card's is what nvidia-smi sees it gain. JAX starts every plugin that is installed, whatever the
platform, and XLA's loads 300 MiB of libraries as it starts. So ours is measured twice: as if it were installed alone,
and beside the others.
"""

import argparse
import importlib.metadata
import os
import resource
import subprocess
import sys
import tempfile
import time
import types


def card_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query, text=True).split()[0])


def hide_other_plugins(platform: str) -> None:
    for plugin in importlib.metadata.entry_points(group="jax_plugins"):
        if platform not in plugin.module:
            sys.modules[plugin.module] = types.ModuleType(plugin.module)
            vars(sys.modules[plugin.module])["initialize"] = lambda: None


def work(company: str) -> None:
    import jax
    import numpy as np

    if company == "alone":
        hide_other_plugins(os.environ["JAX_PLATFORMS"])
    matrix = np.arange(256, dtype=np.float32).reshape(16, 16) % 7
    card_before = card_mib()
    began = time.perf_counter()
    device = jax.devices()[0]
    opened = time.perf_counter() - began
    product = np.asarray(jax.numpy.matmul(matrix, matrix))
    seconds = time.perf_counter() - began
    np.testing.assert_array_equal(product, matrix @ matrix)
    host_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{device.client.platform} ({company}), {device.device_kind}: {seconds:.2f} s ({opened:.2f} to open), "
        f"{host_mib} MiB of the host, {card_mib() - card_before} MiB of the card"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ours", default="tenon")
    parser.add_argument("--peer", default="cuda")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.worker)
        return
    for platform, company in (options.ours, "as installed"), (options.peer, "as installed"), (options.ours, "alone"):
        with tempfile.TemporaryDirectory() as scratch:
            cold = dict.fromkeys(["XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TENON_CACHE_DIR"], scratch)
            command = [sys.executable, __file__, "--worker", company]
            subprocess.run(command, env=os.environ | cold | {"JAX_PLATFORMS": platform}, check=True)


if __name__ == "__main__":
    main()
