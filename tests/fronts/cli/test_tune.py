"""`tenon tune` and the tuning file, on each GPU back end."""

import json
import re

import backends
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_command import assert_fails, tenon

A, B = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32) for shape in [(72, 88), (88, 56)])
PROGRAM = """
func.func @main(%a: tensor<72x88xf32>, %b: tensor<88x56xf32>) -> tensor<72x56xf32> {
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
      : (tensor<72x88xf32>, tensor<88x56xf32>) -> tensor<72x56xf32>
  return %c : tensor<72x56xf32>
}
"""
PROBLEM = "product,f32,b1,m72,n56,k88,mk,kn"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "product.mlir").write_text(PROGRAM)
    return tmp_path


@pytest.fixture
def gpu(backend):
    if backend == "cpu":
        pytest.skip("the CPU has no variants")
    return backend


def tune(backend, folder, *options):
    return tenon("tune", folder / "product.mlir", *options, TENON_BACKEND=backend, TENON_TUNING_FILE=folder / "tuning")


def tile_in_use(backend, folder, name):
    """Runs the program, checks it, and returns its tile as variants spell it."""
    device = backends.open_device(backend, tuning_file=str(folder / "tuning"), dump=str(folder / name))
    assert_array_equal(backends.run_text(device, PROGRAM, [A, B])[0], A @ B)
    sources = "".join(path.read_text() for path in (folder / name).iterdir())
    return "x".join(re.search(rf"#define TN_{side} (\d+)", sources)[1] for side in ("ROWS", "COLS", "TILE_K"))


def test_winners_are_stored_and_legal_entries_are_used(gpu, folder):
    kept = ["# mine", "tenon tuning 1", "target=other/1 problem=future variant=new colour=red"]
    (folder / "tuning").write_text("\n".join(kept))
    done = tune(gpu, folder, folder / "product.mlir", "--json")
    assert done.returncode == 0, done.stderr
    (result,) = json.loads(done.stdout)["problems"]
    assert result["problem"] == PROBLEM
    assert all(variant["is_right"] and variant["nanoseconds"] > 0 for variant in result["variants"])
    *others, entry = (folder / "tuning").read_text().splitlines()
    key, _, winner = entry.partition(" variant=")
    assert (others, winner) == (kept, result["winner"])

    rival = next(variant["name"] for variant in result["variants"] if variant["name"] != result["model"])
    for name, wanted, used in [("legal", rival, rival), ("illegal", "portable:7x7x7:1x1", result["model"])]:
        (folder / "tuning").write_bytes(f"\ufefftenon tuning 1\r\n\r\nnew=1\t{key} variant={wanted} # so\r\n".encode())
        assert tile_in_use(gpu, folder, name) == used.split(":")[1]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"tenon tuning 2\n", 'tuning:1: expected "tenon tuning 1"'),
        (b"tenon tuning 1\ntarget=a problem=b varia", 'tuning:2: expected KEY=VALUE, but found "varia"'),
        (b"tenon tuning 1\n\ntarget=a\n", "tuning:3: expected target=, problem= and variant="),
        ("tenon tuning 1\n".encode("utf-16"), "expected UTF-8 text"),
    ],
)
def test_a_damaged_file_is_an_error_and_is_left_alone(gpu, folder, contents, words):
    (folder / "tuning").write_bytes(contents)
    assert_fails(tune(gpu, folder), 1, words)
    assert (folder / "tuning").read_bytes() == contents


def test_what_cannot_be_tuned(folder):
    assert_fails(tune("cpu", folder), 1, "the device is the CPU")
    assert_fails(tenon("tune"), 2, "name a program")
    assert_fails(tenon("tune", "--fast"), 2, '"--fast"')
