#!/usr/bin/env python3
"""Time square sgemm and dgemm on the CPU, against another BLAS in the same run.

    blas.py libopenblas.so.0

The two take turns, and each one's best time counts. Speed is the peer's time over ours.
"""

import argparse
import ctypes
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

OURS = Path(__file__).resolve().parents[1] / "build" / "libtenon_blas.so"
TURNS, TURN_S = 4, 0.3
REST_S = 0.2  # for the other library's threads to stop spinning


def bind(library: ctypes.CDLL, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Callable[[], object]:
    gemm = library.sgemm_ if a.dtype == np.float32 else library.dgemm_
    side, one, zero = np.array(len(a), np.int32).ctypes, np.array(1, a.dtype).ctypes, np.array(0, a.dtype).ctypes
    return partial(gemm, b"N", b"N", side, side, side, one, a.ctypes, side, b.ctypes, side, zero, c.ctypes, side)


def best_seconds(call: Callable[[], object]) -> float:
    time.sleep(REST_S)
    times: list[float] = []
    while sum(times) < TURN_S:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", help="the other library")
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 1024, 4096])
    options = parser.parse_args()
    os.environ["TENON_BACKEND"] = "cpu"
    libraries = ctypes.CDLL(str(OURS)), ctypes.CDLL(options.peer)
    print("type     side  ours GFLOP/s  peer GFLOP/s  speed")
    for name in "float32", "float64":
        for side in options.sides:
            a, b, *results = (np.random.default_rng(seed).random((side, side)).astype(name) for seed in range(4))
            calls = [bind(library, a, b, c) for library, c in zip(libraries, results, strict=True)]
            ours, peer = np.min([[best_seconds(call) for call in calls] for _ in range(TURNS)], 0)
            np.testing.assert_allclose(results[0], results[1], rtol=side * float(np.finfo(name).eps))
            work = 2e-9 * side**3
            print(f"{name:8}{side:5}{work / ours:14.1f}{work / peer:14.1f}{peer / ours:7.2f}", flush=True)


if __name__ == "__main__":
    main()
