"""The ops of CHLO that reach Tenon only as text."""

import subprocess

import backends
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from project import COMMAND


def run(folder, text, *arguments):
    """Through the command, since jaxlib would decompose the ops first."""
    (folder / "program.mlir").write_text(text)
    for i, argument in enumerate(arguments):
        np.save(folder / f"{i}.npy", argument)
    inputs = [folder / f"{i}.npy" for i in range(len(arguments))]
    subprocess.run([COMMAND, "run", folder / "program.mlir", *inputs, "-o", folder], check=True)
    return [np.load(path) for path in sorted(folder.glob("result_*.npy"))]


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("sign", ["", "u"])
def test_mulhi_is_the_high_half_of_the_exact_product(sign, bits, tmp_path):
    limits = np.iinfo(f"{sign}int{bits}")
    random = np.random.default_rng(bits).integers(limits.min, limits.max, 12, limits.dtype)
    values = np.concatenate([np.array([limits.min, limits.max, 0, 1], limits.dtype), random])
    x, y = np.repeat(values, 16), np.tile(values, 16)
    text = """func.func @main(%x: T, %y: T) -> T {
      %0 = "chlo.mulhi"(%x, %y) : (T, T) -> T
      return %0 : T
    }""".replace("T", f"tensor<256x{sign}i{bits}>")
    assert run(tmp_path, text, x, y)[0].tolist() == [int(a) * int(b) >> bits for a, b in zip(x, y, strict=True)]


def scan_of(length, attributes):
    stack, carry = f"tensor<2x{length}xi32>", "tensor<2xi32>"
    return f"""func.func @main(%x: {stack}, %start: {carry}) -> ({stack}, {carry}) {{
      %0:2 = chlo.scan(%x) inits(%start) dimension=1 {attributes} {{
      ^bb0(%row: {carry}, %sum: {carry}):
        %1 = stablehlo.add %row, %sum : {carry}
        stablehlo.return %sum, %1 : {carry}, {carry}
      }} : ({stack}, {carry}) -> ({stack}, {carry})
      return %0#0, %0#1 : {stack}, {carry}
    }}"""


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("step", [1, -1])
def test_a_scan_carries_along_its_dimension(length, step, tmp_path):
    x, start = np.arange(2 * length, dtype=np.int32).reshape(2, length), np.int32([10, 20])
    earlier, total = run(tmp_path, scan_of(length, "attributes {is_reverse = true}" * (step < 0)), x, start)
    assert_array_equal(earlier, start[:, None] + x[:, ::step].cumsum(1)[:, ::step] - x)
    assert_array_equal(total, start + x.sum(1))


def test_a_scan_runs_as_jaxlib_decomposes_it():
    x, start = np.int32([[1, 2, 3], [4, 5, 6]]), np.int32([10, 20])
    assert_array_equal(backends.run_text(backends.open_device("cpu"), scan_of(3, ""), [x, start])[1], [16, 35])


def test_a_ragged_dot_multiplies_each_row_by_its_own_group(tmp_path):
    text = """func.func @main(%x: tensor<9x4xf32>, %w: tensor<3x4x5xf32>, %s: tensor<3xi32>) -> tensor<9x5xf32> {
      %y = "chlo.ragged_dot"(%x, %w, %s) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
        lhs_batching_dimensions = [], rhs_batching_dimensions = [], lhs_contracting_dimensions = [1],
        rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>,
        precision_config = [#chlo<precision HIGHEST>, #chlo<precision HIGHEST>]
      } : (tensor<9x4xf32>, tensor<3x4x5xf32>, tensor<3xi32>) -> tensor<9x5xf32>
      return %y : tensor<9x5xf32>
    }"""
    x, w = np.arange(36, dtype=np.float32).reshape(9, 4), np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    sizes = np.int32([4, 0, 5])
    assert_array_equal(run(tmp_path, text, x, w, sizes)[0], np.einsum("mk,mkn->mn", x, w.repeat(sizes, 0)))
