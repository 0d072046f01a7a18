"""The `tenon` command, as a user runs it."""

import json
import os
import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from project import ROOT

SOFTMAX = ROOT / "examples" / "softmax.mlir"
LOGITS = np.float32([[1, 2, 3], [0, 0, 0]])


def tenon(*arguments, **variables):
    command = [ROOT / "build" / "tenon", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120, check=False)


def assert_fails(done, code, words):
    assert done.returncode == code, done.stderr
    assert words in done.stderr


def pass_through(folder, array, element_type, version=None):
    """What comes out of a program that returns its input."""
    tensor = "tensor<" + "".join(f"{extent}x" for extent in array.shape) + element_type + ">"
    (folder / "same.mlir").write_text(f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}")
    with open(folder / "in.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    done = tenon("run", folder / "same.mlir", folder / "in.npy", "-o", folder)
    assert done.returncode == 0, done.stderr
    return np.load(folder / "result_0.npy")


def test_every_command_has_help_and_json():
    commands = re.findall(r"(?m)^  (\w+) ", tenon("-h").stdout)
    assert {"info", "run", "bench"} < set(commands)
    for command in commands:
        done = tenon(command, "--help")
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith(f"Usage: tenon {command}") and "\n  --json " in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Commands:"),
        (["fly"], 'no command "fly"'),
        (["info", "--xml"], '"--xml"'),
        (["run"], "name a program"),
        (["run", "a.mlir", "-o"], "-o needs a folder"),
        (["run", "a.mlir", "--fast"], '"--fast"'),
    ],
)
def test_bad_usage(arguments, words):
    assert_fails(tenon(*arguments), 2, words)


def test_info_gives_each_back_end_devices_or_a_reason():
    report = json.loads(tenon("info", "--json", TENON_BACKEND="cpu", TENON_CACHE_DIR='/no/"such"\tfolder').stdout)
    assert (report["backend"], report["cache_dir"]) == ("cpu", '/no/"such"\tfolder')
    assert [backend["name"] for backend in report["backends"]] == ["cuda", "hip", "opencl", "cpu"]
    for backend in report["backends"]:
        assert bool(backend["devices"]) != bool(backend["error"])
    assert report["backends"][2]["devices"][0]["name"] in tenon("info").stdout


def test_info_explains_a_back_end_that_was_named_and_is_missing():
    done = tenon("info", TENON_BACKEND="cuda", CUDA_VISIBLE_DEVICES="")
    assert_fails(done, 1, "cannot use cuda")
    assert "cuda\n  unavailable: " in done.stdout


def test_the_example(tmp_path):
    np.save(tmp_path / "logits.npy", LOGITS)
    done = tenon("run", SOFTMAX, tmp_path / "logits.npy", "-o", tmp_path / "new" / "folder")
    assert done.returncode == 0, done.stderr
    weights = np.exp(LOGITS.astype(np.float64))
    assert_allclose(np.load(tmp_path / "new/folder/result_0.npy"), weights / weights.sum(1, keepdims=True), rtol=1e-6)
    assert done.stdout.endswith("result_1.npy: tensor<2xf32> [3, 0]\n")
    report = json.loads(tenon("run", "--json", SOFTMAX, tmp_path / "logits.npy").stdout)
    assert report["results"][1] == {"type": "tensor<2xf32>", "file": None, "first_elements": ["3", "0"]}


@pytest.mark.parametrize(
    ("dtype", "element_type"),
    [
        ("?", "i1"),
        ("i1", "i8"),
        (">u2", "ui16"),
        (">i8", "i64"),
        ("<f2", "f16"),
        (">f4", "f32"),
        (">c8", "complex<f32>"),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_element_types_and_orders(tmp_path, dtype, element_type, order):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    result = pass_through(tmp_path, array, element_type)
    assert result.dtype == array.dtype.newbyteorder("=")
    assert_array_equal(result, array)


@pytest.mark.parametrize(("shape", "version"), [((), (1, 0)), ((5,), (2, 0)), ((3, 0), (3, 0))])
def test_shapes_and_versions(tmp_path, shape, version):
    array = np.full(shape, -7, np.int32)
    assert_array_equal(pass_through(tmp_path, array, "i32", version), array, strict=True)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_every_oddity_at_once(tmp_path, version):
    array = np.arange(24).reshape(2, 3, 4).astype(">f8", order="F")
    assert_array_equal(pass_through(tmp_path, array, "f64", version), array)


@pytest.mark.parametrize("carrier", [ml_dtypes.bfloat16, np.uint16])
def test_types_that_numpy_lacks_travel_as_bits(tmp_path, carrier):
    array = np.array([1.5, -2, 300], ml_dtypes.bfloat16)
    assert_array_equal(pass_through(tmp_path, array.view(carrier), "bf16").view(ml_dtypes.bfloat16), array)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (LOGITS.astype(np.float64), "holds float64 of shape (2, 3), but the program takes tensor<2x3xf32>: float32"),
        (LOGITS.ravel(), "shape (6,)"),
        (np.array(["a"]), "'<U1', are not plain numbers"),
        (np.zeros(2, [("x", "f4")]), "are not plain numbers"),
    ],
)
def test_a_wrong_array_is_named(tmp_path, array, words):
    np.save(tmp_path / "wrong.npy", array)
    done = tenon("run", SOFTMAX, tmp_path / "wrong.npy")
    assert_fails(done, 1, words)
    assert "wrong.npy" in done.stderr


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda good: b"", "not an .npy file"),
        (lambda good: b"PK\3\4" + good, ".npz archive"),
        (lambda good: good[:9], "ends inside its header"),
        (lambda good: good[:40], "ends inside its header"),
        (lambda good: good[:-1], "promises 24 bytes of elements, but it has 23"),
        (lambda good: good.replace(b"NUMPY\1", b"NUMPY\4"), "format version 4"),
        (lambda good: good.replace(b"shape", b"shope"), "not a dictionary"),
        (lambda good: good.replace(b"(2, 3), }" + b" " * 20, b"(99999999999, 99999999999), }"), "too many elements"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, words):
    path = tmp_path / "damaged.npy"
    np.save(path, LOGITS)
    path.write_bytes(damage(path.read_bytes()))
    assert_fails(tenon("run", SOFTMAX, path), 1, words)


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("latin-1", "\r"), ("utf-8", " // é\n\xa0")])
def test_a_program_may_come_from_any_editor(tmp_path, encoding, line_end):
    np.save(tmp_path / "logits.npy", LOGITS)
    (tmp_path / "saved.mlir").write_bytes(("// café\n" + SOFTMAX.read_text()).replace("\n", line_end).encode(encoding))
    done = tenon("run", tmp_path / "saved.mlir", tmp_path / "logits.npy")
    assert (done.stdout, done.stderr) == (tenon("run", SOFTMAX, tmp_path / "logits.npy").stdout, "")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named(tmp_path, encoding):
    (tmp_path / "wide.mlir").write_text(SOFTMAX.read_text(), encoding)
    assert_fails(tenon("run", tmp_path / "wide.mlir"), 1, "UTF-16 or UTF-32; save it as UTF-8")


def test_missing_things_are_named(tmp_path):
    assert_fails(tenon("run", tmp_path / "absent.mlir"), 1, "absent.mlir: No such file")
    assert_fails(tenon("run", SOFTMAX), 1, "takes 1 input (tensor<2x3xf32>), but got 0")
    assert_fails(tenon("run", SOFTMAX, tmp_path / "absent.npy"), 1, "absent.npy: No such file")
    np.save(tmp_path / "logits.npy", LOGITS)
    assert_fails(tenon("run", SOFTMAX, tmp_path / "logits.npy", "-o", SOFTMAX), 1, "cannot make the folder")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("func.func @main() {\n  ???\n}", "bad.mlir:2:3"),
        ("\033[1mfunc.func", "bad.mlir:1:1: expected an op, found a terminal's colour code"),
        ("", "bad.mlir is empty"),
    ],
)
def test_a_malformed_program_is_located(tmp_path, text, words):
    (tmp_path / "bad.mlir").write_text(text)
    assert_fails(tenon("run", tmp_path / "bad.mlir"), 1, words)


@pytest.mark.parametrize(("is_host", "words"), [("true", "channels to the host"), ("false", "between devices")])
def test_a_send_with_no_one_to_receive_it_is_an_error(tmp_path, is_host, words):
    (tmp_path / "send.mlir").write_text(f"""func.func @main() {{
      %x = stablehlo.constant dense<1> : tensor<i32>
      %token = stablehlo.create_token : !stablehlo.token
      %sent = "stablehlo.send"(%x, %token) {{
        channel_handle = #stablehlo.channel_handle<handle = 7, type = 2>, is_host_transfer = {is_host}
      }} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
      return
    }}""")
    assert_fails(tenon("run", tmp_path / "send.mlir"), 1, words)


def test_a_plan_is_also_json():
    text = tenon("plan", "--target", "sm_86", SOFTMAX).stdout
    report = json.loads(tenon("plan", SOFTMAX, "--json", "--target", "sm_86").stdout)
    assert (report["kernels"], report["temporary_bytes"], report["plan"]) == (1, 0, text)
    assert_fails(tenon("plan", SOFTMAX, "--target"), 2, "a card with --target")


def test_the_library_exports_only_its_own_names():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", ROOT / "build" / "libtenon.so"], text=True)
    names = {line.split()[-1] for line in listing.splitlines()}
    assert {name for name in names if not name.startswith("tn_")} == {"GetPjrtApi"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "gfx1100", "-o", "out"], "name a program"),
        ([SOFTMAX, "-o", "out"], "name a card"),
        ([SOFTMAX, "--target", "gfx1100"], "name a folder"),
        ([SOFTMAX, "--target"], "--target needs a value"),
        ([SOFTMAX, "--target", "gfx1100,radeon"], '"radeon" is not `all`'),
        ([SOFTMAX, "--target", "gfx11-generic"], "not the name of an AMD card"),
        ([SOFTMAX, "--target", "sm_8"], "not the name of an NVIDIA card"),
        ([SOFTMAX, "--units", "0"], "expected a number from 1"),
    ],
)
def test_compile_refuses_bad_usage(arguments, words):
    assert_fails(tenon("compile", *arguments), 2, words)
