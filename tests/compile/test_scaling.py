"""Ten times the ops may cost at most 15 times the processor time and memory, whatever the program's structure.

Each program goes through `tenon run`, on arrays so small that compiling is all the work.
"""

import subprocess
import sys

import numpy as np
import pytest
from project import COMMAND

MATRIX, ROW, COLUMN, SCALAR = "tensor<8x8xf32>", "tensor<1x8xf32>", "tensor<8xf32>", "tensor<f32>"

# A child's peak memory starts at its parent's, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Writer:
    """The body of a function of the matrix %x."""

    def __init__(self, op_count):
        self.lines, self.op_count = [], op_count

    def has_room(self, share=1.0):
        return len(self.lines) < self.op_count * share

    def op(self, text):
        self.lines.append(f"%{len(self.lines)} = stablehlo.{text}")
        return f"%{len(self.lines) - 1}"

    def map(self, name, *operands, type=MATRIX):
        return self.op(f"{name} {', '.join(operands)} : {type}")

    def number(self, type=MATRIX):
        """A new constant, so that no two steps are alike."""
        return self.op(f"constant dense<{len(self.lines)}.5> : {type}")

    def dot(self, x, y):
        return self.op(f"dot_general {x}, {y}, contracting_dims = [1] x [0] : ({MATRIX}, {MATRIX}) -> {MATRIX}")

    def transpose(self, x):
        return self.op(f"transpose {x}, dims = [1, 0] : ({MATRIX}) -> {MATRIX}")

    def row_sums(self, x):
        zero = self.op(f"constant dense<0.0> : {SCALAR}")
        types = f"({MATRIX}, {SCALAR}) -> {COLUMN}"
        sums = self.op(f"reduce({x} init: {zero}) applies stablehlo.add across dimensions = [1] : {types}")
        return self.op(f"broadcast_in_dim {sums}, dims = [0] : ({COLUMN}) -> {MATRIX}")

    def text(self, result):
        return "\n".join(
            [f"func.func @main(%x: {MATRIX}) -> {MATRIX} {{", *self.lines, f"return {result} : {MATRIX}", "}"]
        )


def chain(w, x):
    while w.has_room():
        x = w.map("tanh", w.map("add", x, w.number()))
    return x


def diamonds(w, x):
    while w.has_room():
        x = w.map("add", w.transpose(x), w.map("negate", x))
    return x


def views(w, x):
    while w.has_room():
        x = w.op(f"reverse {w.transpose(x)}, dims = [0] : {MATRIX}")
    return x


def layers(w, x):
    while w.has_room():
        scores = w.map("exponential", w.dot(x, "%x"))
        x = w.map("add", x, w.map("divide", scores, w.row_sums(scores)))
    return x


def fan(w, x):
    """Many readers of one value, all written before the ops that add them up."""
    terms = []
    while w.has_room(5 / 6):
        terms.append(w.row_sums(w.map("multiply", x, w.number())))
    for term in terms:
        x = w.map("add", x, term)
    return x


def gradient(w, x):
    """Every value of the first half stays alive until the second half reads it."""
    saved = []
    while w.has_room(2 / 5):
        saved.append(x := w.map("tanh", w.dot(x, "%x")))
    for value in reversed(saved):
        x = w.dot(w.map("multiply", x, value), w.transpose("%x"))
    return x


def updates(w, x):
    zero = w.op("constant dense<0> : tensor<i32>")
    while w.has_room():
        i = len(w.lines) % 7
        row = w.map("sine", w.op(f"slice {x} [{i}:{i + 1}, 0:8] : ({MATRIX}) -> {ROW}"), type=ROW)
        start = w.op(f"constant dense<{i + 1}> : tensor<i32>")
        types = f"({MATRIX}, {ROW}, tensor<i32>, tensor<i32>) -> {MATRIX}"
        x = w.op(f"dynamic_update_slice {x}, {row}, {start}, {zero} : {types}")
    return x


def loop_state(w, x):
    """One loop that carries a quarter as many values as there are ops."""
    starts = []
    while w.has_room(1 / 2):
        starts.append(w.map("add", x, w.number()))
    state = [f"%state{i}" for i in range(len(starts))]
    bindings = ", ".join(f"{name} = {start}" for name, start in zip(state, starts, strict=True))
    types = ", ".join([MATRIX] * len(state))
    w.lines.append(f"%loop:{len(state)} = stablehlo.while({bindings}) : {types} cond {{")
    corner = w.op(f"slice %state0 [0:1, 0:1] : ({MATRIX}) -> tensor<1x1xf32>")
    corner = w.op(f"reshape {corner} : (tensor<1x1xf32>) -> {SCALAR}")
    is_nan = w.op(f"compare NE, {corner}, {corner} : ({SCALAR}, {SCALAR}) -> tensor<i1>")
    w.lines.append(f"stablehlo.return {is_nan} : tensor<i1> }} do {{")
    w.lines.append(f"stablehlo.return {', '.join([w.map('sine', name) for name in state])} : {types} }}")
    for i in range(len(state)):
        x = w.map("add", x, f"%loop#{i}")
    return x


def measure(folder, structure, op_count):
    """Seconds and KiB."""
    writer = Writer(op_count)
    (folder / "program.mlir").write_text(writer.text(structure(writer, "%x")))
    np.save(folder / "x.npy", np.zeros((8, 8), np.float32))
    command = [sys.executable, "-S", "-c", MEASURE, COMMAND, "run", folder / "program.mlir", folder / "x.npy"]
    return np.array(subprocess.check_output(command, env={"TENON_BACKEND": "cpu"}, timeout=120).split(), float)


@pytest.mark.parametrize("structure", [chain, diamonds, views, layers, fan, gradient, updates, loop_state])
def test_compiling_is_linear(tmp_path, structure):
    runs = []
    for _ in range(8):  # other processes can only slow a run, so the best of each size counts
        runs.append([measure(tmp_path, structure, op_count) for op_count in (10_000, 100_000)])
        small, large = np.min(runs, axis=0)
        growth = large / small
        if (growth <= 15).all():
            return
    pytest.fail(f"time grew {growth[0]:.1f} times, and memory {growth[1]:.1f} times")
