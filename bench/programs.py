#!/usr/bin/env python3
"""Time whole StableHLO programs on two JAX platforms, with random weights, and compare their first results.

    programs.py --peer cuda FOLDER/NAME.mlir...

NAME.json lists each argument's name, type and shape, as elixir/bench/export.exs writes it. Every program compiles
at once on both platforms, each in a process of its own. Then they take turns to run.
"""

import argparse
import functools
import json
import math
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import ml_dtypes
import numpy as np

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "u32": np.uint32, "s64": np.int64}
SPARE_ELEMENTS = 1 << 16
TIMED_RUNS = 3


@functools.cache
def noise(count: int, mean: float, deviation: float, type_name: str) -> np.ndarray:
    normal = np.random.default_rng(count).standard_normal(count + SPARE_ELEMENTS, np.float32)
    return np.asarray(normal * deviation + mean, TYPES[type_name])


def make_argument(index: int, name: str, type_name: str, shape: list[int]) -> np.ndarray:
    """Weights keep their layers' outputs near 1. Those of one size are different windows on the same noise."""
    count = math.prod(shape)
    if type_name[0] in "us":
        return np.random.default_rng(index).integers(1, 1000, shape).astype(TYPES[type_name])
    if name.endswith("gamma"):
        mean, deviation = 1.0, 0.1
    elif name.endswith("token_embedding.kernel"):
        mean, deviation = 0.0, 8.0  # or deep layers drown the last token, and a decoder repeats itself
    elif name.endswith("kernel") and "_embedding.kernel" not in name:
        mean, deviation = 0.0, (count // shape[-1]) ** -0.5
    else:
        mean, deviation = 0.0, 0.1 if len(shape) == 1 else 1.0
    return noise(count, mean, deviation, type_name)[index * 7 % SPARE_ELEMENTS :][:count].reshape(shape)


def work(platform: str, path: Path, parent: Connection) -> None:
    os.environ |= {"JAX_PLATFORMS": platform, "JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    import jax
    from jax.extend.backend import get_compile_options
    from jax.extend.mlir import ir
    from jax.interpreters.mlir import make_ir_context
    from jaxlib.xla_client import DeviceList

    def make_arguments() -> list[jax.Array]:
        listed = json.loads(path.with_suffix(".json").read_bytes())
        return [jax.device_put(make_argument(i, a["name"], a["type"], a["shape"])) for i, a in enumerate(listed)]

    device = jax.devices()[0]
    with ThreadPoolExecutor() as pool:
        made = pool.submit(make_arguments)
        module = ir.Module.parse(path.read_text(), make_ir_context())
        began = time.perf_counter()
        options = get_compile_options(1, 1, device_assignment=[[device.id]])
        program = device.client.compile_and_load(module, DeviceList((device,)), options)
        compiling = time.perf_counter() - began
    arguments = jax.block_until_ready(made.result())
    parent.send(compiling)
    parent.recv()
    times = []
    for _ in range(1 + TIMED_RUNS):
        began = time.perf_counter()
        result = np.asarray(program.execute_sharded(arguments).disassemble_into_single_device_arrays()[0][0])
        times.append(time.perf_counter() - began)
    parent.send((min(times[1:]), result))


def compare(found: np.ndarray, answer: np.ndarray) -> str:
    if answer.dtype == np.uint8:
        gap = np.abs(found.astype(int) - answer)
        return f"pixels differ by {gap.mean():.2f} on average, {gap.max()} at most; their spread is {answer.std():.0f}"
    same = int(np.cumprod(found == answer).sum())
    return f"the first {same} of {answer.size} tokens are the same; {len(np.unique(answer))} are distinct"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="+", type=Path)
    parser.add_argument("--ours", default="tenon")
    parser.add_argument("--peer", required=True, help="cuda or cpu")
    parser.add_argument("--patience", type=float, default=3600, help="the seconds for which compiling may go on")
    options = parser.parse_args()
    deadline = time.monotonic() + options.patience
    workers = {}
    for path in options.programs:
        for platform in options.ours, options.peer:
            pipe, theirs = multiprocessing.Pipe()
            process = multiprocessing.Process(target=work, args=(platform, path, theirs), daemon=True)
            process.start()
            theirs.close()
            workers[path, platform] = process, pipe

    ready = {}
    for (path, platform), (process, pipe) in workers.items():
        try:
            if not pipe.poll(max(deadline - time.monotonic(), 0)):
                raise EOFError
            ready[path, platform] = pipe.recv(), pipe
        except EOFError:
            process.kill()
            print(f"{path.stem} on {platform}: failed, or did not compile in time", flush=True)

    results = {}
    for (path, platform), (compiling, pipe) in ready.items():
        pipe.send("run")
        seconds, _ = results[path, platform] = pipe.recv()
        print(f"{path.stem} on {platform}: {seconds * 1e3:.1f} ms, compiled in {compiling:.1f} s", flush=True)
        if platform == options.peer and (path, options.ours) in results:
            (ours, found), (peer, answer) = results[path, options.ours], results[path, platform]
            print(f"{path.stem}: speed {peer / ours:.2f}; {compare(found, answer)}", flush=True)
    return int(len(results) < len(workers))


if __name__ == "__main__":
    sys.exit(main())
