"""Checks every symbol of librocblas against rocBLAS's own header. tests/c/rocblas/ checks what they do."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from project import ROOT, compile_c

LIBRARY = ROOT / "build/rocblas/librocblas.so"
ROOTS = [Path(os.environ.get("ROCM_PATH", "/opt/rocm")), ROOT / ".rocm-headers/usr", Path("/usr")]


def kind_of(parameter):
    if re.search(r"[*[]|rocblas_handle|hipStream_t", parameter):
        return "address"
    return "64 bits" if re.search(r"int64_t|size_t|rocblas_stride", parameter) else "32 bits"


def prototypes(text, *flags):
    """What each function's parameters are to the calling convention."""
    found = re.findall(r"\b(rocblas_\w+) *\(([^()]*)\)\s*[;{]", compile_c(text, "-E", "-P", *flags))
    declared = [
        (name, own) for name, own in found if re.match(r"\s*(\w+[\s*]|rocblas_handle|rocblas_status|void)", own)
    ]
    return {name: [kind_of(parameter) for parameter in own.split(",")] for name, own in declared}


def test_parameters_match_the_upstream_header():
    root = next((root for root in ROOTS if (root / "include/rocblas/rocblas.h").exists()), None)
    if not root:
        pytest.skip("rocBLAS's header is not installed")
    theirs = prototypes("#include <rocblas/rocblas.h>", f"-I{root}/include")
    ours = {}
    for name in ("symbols", "handle", "device"):
        ours |= prototypes(f'#include "fronts/rocblas/{name}.c"', "-D_GNU_SOURCE")
    symbols = subprocess.run(["nm", "-D", "--defined-only", LIBRARY], capture_output=True, text=True, check=True)
    exported = {line.split()[-1] for line in symbols.stdout.splitlines()}
    assert exported == ours.keys()
    too_new = r".*(_64|math_mode)|rocblas_(hsh|hss|tst|tss)gemv.*"  # for ROCm 5
    assert not [name for name in exported - theirs.keys() if not re.fullmatch(too_new, name)]
    assert not [name for name in exported & theirs.keys() if ours[name] != theirs[name]]


def test_preloading_leaves_room_for_the_real_library():
    dynamic = subprocess.run(["readelf", "-d", LIBRARY], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"SONAME.*\[(.*)\]", dynamic) == ["libtenon_rocblas.so"]
    assert all(LIBRARY.with_suffix(f".so.{version}").samefile(LIBRARY) for version in (0, 3, 4, 5))
