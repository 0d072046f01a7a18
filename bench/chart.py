#!/usr/bin/env python3
"""Turn race.py's output on an H100 into the table and the chart of docs/performance.md.

    race.py --size gpu --peer cuda | chart.py docs/speed.svg

A row's floor is the longer of two times, at the data sheet's rates: that of its matmuls' arithmetic, and that of
reading its arguments and writing its results once. A loop reads its inputs once a trip.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import workloads

BYTES_PER_S = 3.35e12
FLOPS = {"bfloat16": 989e12, "tf32": 495e12, "float32": 67e12, "float64": 67e12}
NEEDED_SHARES = {"model/causal_attention": 0.5}  # of the arithmetic that a program spells out; the rest is masked


class Row(NamedTuple):
    name: str
    ours_ms: float
    peer_ms: float
    speed: float
    others: list[str]
    share: float
    bound: str


def size_bytes(variables: Any) -> int:
    return sum(variable.aval.size * variable.aval.dtype.itemsize for variable in variables)


def equations(jaxpr: Any, trips: int = 1) -> Iterator[tuple[Any, int]]:
    for equation in jaxpr.eqns:
        yield equation, trips
        if "jaxpr" in equation.params:
            yield from equations(equation.params["jaxpr"].jaxpr, trips * equation.params.get("length", 1))


def arithmetic_s(equation: Any) -> float:
    if equation.primitive.name not in ("dot_general", "conv_general_dilated"):
        return 0
    left, right = (variable.aval for variable in equation.invars)
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        k = math.prod(left.shape[dim] for dim in numbers[0][0])
    else:
        k = right.size // right.shape[numbers.rhs_spec[0]]
    kind = min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize).name
    rate = FLOPS["tf32" if kind == "float32" and equation.params["precision"] is None else kind]
    return float(2 * equation.outvars[0].aval.size * k / rate)


def find_floor(name: str) -> tuple[float, str]:
    """In seconds, and what sets it."""
    with jax.enable_x64("f64" in name):
        function, arguments = workloads.WORKLOADS[name](workloads.ShapeMaker("gpu", seed=0))
        jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    arithmetic, moved_bytes = 0.0, size_bytes([*jaxpr.invars, *jaxpr.outvars])
    for equation, trips in equations(jaxpr):
        arithmetic += trips * arithmetic_s(equation)
        if equation.primitive.name == "scan":
            moved_bytes += (trips * equation.params["length"] - 1) * size_bytes(equation.params["jaxpr"].jaxpr.invars)
    return max((arithmetic * NEEDED_SHARES.get(name, 1), "arithmetic"), (moved_bytes / BYTES_PER_S, "memory"))


def read_row(line: str) -> Row:
    name, ours_ms, peer_ms, speed, ours_s, peer_s, _, ours_mib, peer_mib, *_ = line.split()
    floor_s, bound = find_floor(name)
    others = [f"{ours_s} / {peer_s}", f"{ours_mib} / {peer_mib}"]
    return Row(name, float(ours_ms), float(peer_ms), float(speed), others, floor_s * 1e3 / float(ours_ms), bound)


def print_table(rows: list[Row]) -> None:
    print("| Workload | Tenon, ms | XLA, ms | Speed | Share of the limit | Starts, s | Temporaries, MiB |")
    print("| --- | --: | --: | --: | --- | --: | --: |")
    for row in rows:
        times = f"{row.ours_ms:.3f} | {row.peer_ms:.3f} | {row.speed:.2f}"
        mark = " †" if row.name.startswith("model/") and row.name != "model/conv_3x3" else ""  # it has attention
        print(f"| `{row.name}`{mark} | {times} | {row.share:.0%} of {row.bound} | {' | '.join(row.others)} |")


def draw(rows: list[Row]) -> str:
    """Speeds are bars from 1 on a logarithmic scale, and shares are bars from 0."""
    top, pitch, level, doubling, shares_left, shares_width = 44, 17, 250, 70, 640, 160
    bottom = top + pitch * len(rows)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{words}</text>'

    def bar(x: float, y: int, width: float, colour: str) -> str:
        return f'<rect x="{min(x, x + width):.1f}" y="{y + 2}" width="{abs(width):.1f}" height="13" fill="{colour}"/>'

    parts = [text(level, 16, "Speed: XLA's time over Tenon's"), text(shares_left, 16, "Share of the H100's limit")]
    marks = [(level + doubling * power, f"{2**power}x") for power in range(5)]
    marks += [(shares_left + shares_width * half // 2, f"{50 * half}%") for half in range(3)]
    for x, label in marks:
        parts += [f'<path d="M{x} {top}V{bottom}" stroke="#ccc"/>', text(x, top - 6, label, "middle")]
    for y, row in zip(range(top, bottom, pitch), rows, strict=True):
        width = doubling * math.log2(row.speed)
        parts += [text(8, y + 13, row.name), text(level + max(width, 0) + 4, y + 13, f"{row.speed:.2f}")]
        parts += [bar(level, y, width, "#2a6fb0" if width > 0 else "#c8402c")]
        parts += [bar(shares_left, y, shares_width * row.share, "#888")]
    size = f'width="{shares_left + shares_width + 30}" height="{bottom + 8}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    rows = [read_row(line) for line in sys.stdin if line.partition(" ")[0] in workloads.WORKLOADS]
    print_table(rows)
    options.chart.write_text(draw(rows))


if __name__ == "__main__":
    main()
