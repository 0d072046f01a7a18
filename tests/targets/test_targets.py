"""`tenon compile` with the vendors' real compilers and no GPU: every template, for every generation of card."""

import functools
import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from project import ROOT

PROGRAMS = sorted((ROOT / "tests" / "programs" / "kernels").glob("*.mlir"))
INSTRUCTIONS = Path(__file__).with_name("instructions.mlir")
OLDEST_NVRTC = ROOT / ".nvrtc" / "nvidia" / "cuda_nvrtc" / "lib"
SOFTMAX = ROOT / "examples" / "softmax.mlir"

AMD_MATRIX = ["gfx908", "gfx90a", "gfx942", "gfx1100", "gfx1103", "gfx1151", "gfx1201"]
AMD = ["gfx803", "gfx900", "gfx906", "gfx1010", "gfx1030", "gfx1031", *AMD_MATRIX]
NVIDIA = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
ON_OLDEST_NVRTC = [f"{card}-oldest" for card in ["sm_52", "sm_61", "sm_70", "sm_89", "sm_90"]]
CARDS = NVIDIA + ON_OLDEST_NVRTC + AMD  # the slowest to compile come first, so that the cores finish together
LAYOUT_CARDS = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_89-oldest", "sm_90-oldest"]  # with paths of their own there
INSTRUCTION_CARDS = ["sm_89", "sm_90", *ON_OLDEST_NVRTC]

# Words that show that a path of the generator was taken.
MARKS = [
    "typedef tn_i32 tn_index",
    "typedef tn_i64 tn_index",
    "= tn_shuffle(",
    "TN_SHARED tn_f64 parts",
    "for (tn_index first_col",
    "is_done = tn_replace_u8",
    "#define TN_A_COMPUTED 1",
    "#define TN_B_COMPUTED 1",
    "#define TN_PATCHES 1",
    "#define TN_SUMS_DS 1",
]


def tenon(*arguments, **variables):
    """Its exit code, output, errors and peak memory in bytes."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = [ROOT / "build" / "tenon", *arguments]
        with subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        return os.waitstatus_to_exitcode(status), output.read(), errors.read(), usage.ru_maxrss << 10


def compile_for(target, folder, *programs, **variables):
    code, output, errors, peak_bytes = tenon(
        "compile", "--target", target, *programs, "-o", folder, "--json", **variables
    )
    if "the kernel compiler" in errors:
        pytest.skip(errors)
    assert code == 0, errors
    assert peak_bytes < 1 << 30
    return json.loads(output)["targets"]


def with_oldest_nvrtc(folder):
    """Tenon prefers version 13 wherever that is installed, so the old one goes by its name too."""
    if not OLDEST_NVRTC.is_dir():
        pytest.skip("`scripts/setup.sh targets` installs the oldest NVRTC")
    folder.mkdir()
    for library in OLDEST_NVRTC.glob("lib*"):
        (folder / library.name).symlink_to(library)
    (folder / "libnvrtc.so.13").symlink_to(OLDEST_NVRTC / "libnvrtc.so.12")
    return {"LD_LIBRARY_PATH": str(folder)}


def attention_in_f16(folder, head_dim=64):
    path = folder / "attention.mlir"
    path.write_text(
        PROGRAMS[0].with_stem("attention").read_text().replace("x64x", f"x{head_dim}x").replace("bf16", "f16")
    )
    return path


@pytest.fixture(scope="module")
def kernels_of(tmp_path_factory):
    """A card's kernels, with their sources. hiprtc compiles one at a time, so each card gets a process."""

    def build(card, folder):
        programs = [path for path in PROGRAMS if path.stem != "layouts" or card in LAYOUT_CARDS]
        if card == "sm_75":  # whose matrix units lack bf16
            programs.append(attention_in_f16(folder))
        if card in INSTRUCTION_CARDS:
            programs.append(INSTRUCTIONS)
        variables = {"TENON_DUMP": str(folder), "TENON_THREADS": "1"}
        if card in ON_OLDEST_NVRTC:
            variables |= with_oldest_nvrtc(folder / "nvrtc")
        [report] = compile_for(card.removesuffix("-oldest"), folder, *programs, **variables)
        return [k | {"source": (folder / f"{Path(k['file']).name}.cu").read_text()} for k in report["kernels"]]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        builds = {card: pool.submit(build, card, tmp_path_factory.mktemp(card)) for card in CARDS}
        yield lambda card: builds[card].result()
        pool.shutdown(cancel_futures=True)  # those that no chosen test has asked for


def files_in(kernel):
    return re.findall(r'^#line 1 "(.*)"', kernel["source"], re.MULTILINE)


def has_matrix_instructions(card, operand_type):
    card = card.removesuffix("-oldest")
    return operand_type != "BF16" if card == "sm_75" else card in AMD_MATRIX + NVIDIA


@pytest.mark.parametrize("card", CARDS)
def test_matmuls_and_attention_spill_nothing_and_use_matrix_units(card, kernels_of):
    kernels = kernels_of(card)
    assert all(kernel["registers"] > 0 for kernel in kernels)
    assert [mark for mark in MARKS if not any(mark in kernel["source"] for kernel in kernels)] == []

    templates = [kernel for kernel in kernels if files_in(kernel)[-1].startswith(("gemm", "attention"))]
    assert [kernel["name"] for kernel in templates if kernel["spills"] > 0] == []
    narrow = [(k, m[1]) for k in templates if (m := re.search("#define TN_(B?F16|INT8|F8) 1", k["source"]))]
    assert len(narrow) >= 4
    assert [
        k["name"] for k, kind in narrow if (k["matrix_instructions"] > 0) != has_matrix_instructions(card, kind)
    ] == []


@pytest.mark.parametrize("card", INSTRUCTION_CARDS)
def test_the_programs_reach_what_old_cards_and_compilers_lack(card, kernels_of):
    sources = [kernel["source"] for kernel in kernels_of(card)]
    marks = ["tn_atomic_add_1_f64(args", "tn_atomic_add_4_f32(args", "= tn_mul_f16("]
    if card.startswith("sm_90"):
        marks.append("tn_atomic_add_8_bf16(args")
    assert [mark for mark in marks if not any(mark in source for source in sources)] == []


def test_the_widest_attention_fits_the_least_shared_memory(tmp_path):
    [report] = compile_for("sm_75", tmp_path, attention_in_f16(tmp_path, head_dim=256))
    kernels = [kernel for kernel in report["kernels"] if "attention" in kernel["name"].split()[0]]
    assert [(k["matrix_instructions"] > 0, k["shared_bytes"] <= 64 << 10) for k in kernels] == [(True, True)] * 2


def test_the_programs_reach_every_template(kernels_of):
    reached = {name for card in CARDS for kernel in kernels_of(card) for name in files_in(kernel)}
    assert {path.name for path in (ROOT / "src" / "gpu").rglob("*.*") if path.suffix not in (".c", ".h")} <= reached


def test_all_is_every_card_that_the_compilers_know(tmp_path):
    built = {r["target"].removesuffix("a") for r in compile_for("all", tmp_path, SOFTMAX) if r["error"] is None}
    for family in AMD, NVIDIA:
        assert {card.removesuffix("a") for card in family} <= built or not built & set(family)


@pytest.mark.parametrize("marks", [["INT8 1"], ["F8 1"], ["B_UNALIGNED 1"], ["PATCHES 1", "A_K_MAJOR 0"]])
def test_the_programs_reach_hoppers_own_paths(marks, kernels_of):
    assert any(all(f"#define TN_{mark}" in kernel["source"] for mark in marks) for kernel in kernels_of("sm_90"))


@pytest.mark.parametrize("card", ["gfx9999", "gfx1100:xnack+", "gfx900:sramecc+", "sm_999"])
def test_a_card_that_the_compiler_does_not_know_is_an_error(card, tmp_path):
    compile_for("gfx900" if card.startswith("gfx") else "sm_80", tmp_path, SOFTMAX)
    code, _, errors, _ = tenon("compile", "--target", card, SOFTMAX, "-o", tmp_path)
    assert (code, f"does not know {card}" in errors) == (1, True)


def test_a_card_that_only_the_compiler_knows_gets_generic_kernels(tmp_path):
    [report] = compile_for("gfx1036", tmp_path, SOFTMAX)
    assert Path(report["kernels"][0]["file"]).read_bytes().startswith(b"\x7fELF")


def test_a_folder_serves_a_card_of_any_size_with_no_compiler(tmp_path):
    """The double has 132 units, runs no kernel, and claims a release of ROCm whose compiler is not there."""
    reductions = PROGRAMS[0].with_stem("reductions")
    compile_for("gfx1100", tmp_path, SOFTMAX, "--units", "2")
    np.save(tmp_path / "in.npy", np.zeros((2, 3), np.float32))
    double = {"LD_LIBRARY_PATH": str(ROOT / "build" / "doubles" / "hip"), "TENON_BACKEND": "hip"}
    run = functools.partial(tenon, "run", TENON_CACHE_DIR=str(tmp_path), **double)
    assert "or wrote nothing" in run(SOFTMAX, tmp_path / "in.npy")[2]
    assert run(SOFTMAX, tmp_path / "in.npy", TENON_SELF_TEST="off")[0] == 0
    assert "gfx1100 lacks it" in run(reductions, TENON_SELF_TEST="off")[2]

    # Every kernel loads, so what stops this run is its missing inputs.
    compile_for("gfx1100", tmp_path, reductions)
    assert "inputs" in run(reductions, TENON_SELF_TEST="off")[2]
    code, _, errors, _ = tenon("compile", "--target", "gfx1100", "--units", "3", SOFTMAX, "-o", tmp_path)
    assert (code, "holds kernels for 2 units" in errors) == (1, True)


def test_a_large_product_with_odd_sides_spills_nothing_on_hopper(tmp_path):
    left, right, result = (f"tensor<{sides}xbf16>" for sides in ("4095x4099", "4099x4097", "4095x4097"))
    program = tmp_path / "odd.mlir"
    program.write_text(f"""
        func.func @main(%a: {left}, %b: {right}) -> {result} {{
          %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({left}, {right}) -> {result}
          return %c : {result}
        }}""")
    [report] = compile_for("sm_90", tmp_path, program)
    assert {kernel["spills"] for kernel in report["kernels"]} == {0}
