"""The variables that give a process one OpenCL driver, whatever else is installed."""

from ctypes.util import find_library
from pathlib import Path

import pytest

# Oclgrind lacks the intrinsics that come of optimising a rotation or an absolute value, or of inlining a function that
# returns a struct.
UNOPTIMISED = "-cl-opt-disable -Dalways_inline="


def only(folder, library, name):
    if library is None:
        pytest.skip(f"{name} is not installed")
    (folder / "only.icd").write_text(f"{library}\n")
    return {"OCL_ICD_VENDORS": str(folder), "TENON_BACKEND": "opencl", "TENON_CACHE_DIR": "off"}


def oclgrind(folder):
    """A simulated GPU that reports races, stray accesses and missed barriers on standard error."""
    library = next(Path("/usr/lib").glob("oclgrind/liboclgrind-rt-icd.so"), None)
    variables = {"OCLGRIND_DATA_RACES": "1", "TENON_THREADS": "1"}  # its compiler is not thread-safe
    return only(folder, library, "Oclgrind") | variables


def small_oclgrind(folder):
    """Less than any GPU of today has, and too little for the kernels of scans, sorts and FFTs."""
    return oclgrind(folder) | {"OCLGRIND_MAX_WGSIZE": "64", "OCLGRIND_LOCAL_MEM_SIZE": str(16 << 10)}


def radeon_oclgrind(folder):
    """The limits under which AMD's driver presents an RX 580."""
    return oclgrind(folder) | {"OCLGRIND_MAX_WGSIZE": "256", "OCLGRIND_LOCAL_MEM_SIZE": str(32 << 10)}


def pocl(folder):
    return only(folder, find_library("pocl"), "PoCL")


def rusticl(folder):
    """Mesa's driver, on the CPU. It has no subgroups and no 64-bit atomics, and f64 only if asked."""
    return only(folder, find_library("RusticlOpenCL"), "Mesa's rusticl") | {
        "RUSTICL_ENABLE": "llvmpipe",
        "LP_CL": "1",
        "RUSTICL_FEATURES": "",
    }
