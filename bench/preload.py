#!/usr/bin/env python3
"""Time NumPy and SciPy with libtenon_blas.so preloaded, against the same program without it.

    preload.py [--python PYTHON]

Every run is a new process that times each case once, so first calls are included. The two kinds of run take turns, and
each case's best time counts. Cost is the time with the preload over the time without.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.linalg

OURS = Path(__file__).resolve().parents[1] / "build" / "libtenon_blas.so"


def cases() -> dict[str, Callable[[], object]]:
    random = np.random.default_rng(0).random
    short, tiny, wide, long, large = (
        random(10),
        random((3, 3)),
        random((1500, 1500)),
        random(1500),
        random((2048, 2048)),
    )
    a, b = random((500, 500)), random(500)
    positive = a + a.T + 500 * np.eye(500)
    return {
        "5,000 dots of 10": lambda: [short @ short for _ in range(5000)],
        "5,000 products of 3 by 3": lambda: [tiny @ tiny for _ in range(5000)],
        "gemv at 1,500": lambda: wide @ long,
        "solve at 500": lambda: scipy.linalg.solve(a, b),
        "cholesky at 500": lambda: scipy.linalg.cholesky(positive),
        "qr at 500": lambda: scipy.linalg.qr(a),
        "eigh at 500": lambda: scipy.linalg.eigh(positive),
        "eig at 500": lambda: scipy.linalg.eig(a),
        "svd at 500": lambda: scipy.linalg.svd(a),
        "lstsq at 500": lambda: scipy.linalg.lstsq(a, b),
        "product at 2,048": lambda: large @ large,
    }


def time_cases(clock: Callable[[], float]) -> dict[str, float]:
    seconds = {}
    for name, case in cases().items():
        began = clock()
        case()
        seconds[name] = clock() - began
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="the interpreter whose NumPy and SciPy are timed")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    parser.add_argument("--once", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        print(json.dumps(time_cases(getattr(time, options.clock))))
        return
    command = [options.python, __file__, "--once", "--clock", options.clock]
    environments = dict(os.environ), os.environ | {"LD_PRELOAD": str(OURS)}
    turns = [[json.loads(subprocess.check_output(command, env=e)) for e in environments] for _ in range(options.turns)]
    print(f"{'case':26}  without ms     with ms   cost")
    for name in turns[0][0]:
        plain, preloaded = (1e3 * min(turn[i][name] for turn in turns) for i in (0, 1))
        print(f"{name:26}{plain:12.2f}{preloaded:12.2f}{preloaded / plain:7.2f}")


if __name__ == "__main__":
    main()
