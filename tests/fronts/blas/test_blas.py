"""libtenon_blas.so under Netlib's test programs and in Julia, and what those leave out, through ctypes."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import opencl_drivers
import pytest
from project import ROOT

LIBRARY = ROOT / "build/libtenon_blas.so"
NETLIB = next(Path("/usr/lib").glob("*/blas/xblat3d"), Path("/missing/xblat3d")).parent
JULIA = shutil.which("julia", path=f"{ROOT / '.julia/bin'}:{os.environ['PATH']}")
FAILURE = r"FAIL|FATAL|SUSPECT|ILLEGAL|\*\*\*\*"

needs_netlib = pytest.mark.skipif(not NETLIB.exists(), reason="Netlib's test programs (libblas-test) are missing")
each_precision = pytest.mark.parametrize("precision", "sdcz")


def run(command, backend, folder, text=None, **settings):
    """Its standard output and error. Every call goes to the back end."""
    settings = {"TENON_BACKEND": backend, "TENON_BLAS_THRESHOLD": "1", "TENON_LOG": "debug", **settings}
    done = subprocess.run(
        command, input=text, cwd=folder, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    return done.stdout, done.stderr


def calls_in(log):
    return set(re.findall(r"tenon debug: (\w+) ran on (\w+)", log))


def run_netlib(program, backend, folder, text=None):
    """Its report, and the routines that Tenon ran. Oclgrind builds a kernel twenty times as fast as PoCL, so
    it stands for OpenCL unless a driver has been chosen."""
    is_simulated = backend == "opencl" and "OCL_ICD_VENDORS" not in os.environ
    driver = opencl_drivers.oclgrind(folder) if is_simulated else {}
    report, log = run([NETLIB / program], backend, folder, text, LD_PRELOAD=str(LIBRARY), **driver)
    assert all(line.startswith(("tenon ", "Note: ")) for line in log.splitlines()), log[-2000:]
    report += "".join(path.read_text() for path in folder.glob("*.out"))
    assert not re.search(FAILURE, report), report
    assert {place for _, place in calls_in(log)} == {backend}
    return report, {routine for routine, _ in calls_in(log)}


@needs_netlib
@each_precision
@pytest.mark.full("opencl", "cuda", "hip")
@pytest.mark.parametrize("program", ["xblat1{}", "x{}cblat1"])
def test_netlib_level_1(backend, program, precision, tmp_path):
    report, routines = run_netlib(program.format(precision), backend, tmp_path)
    assert report.count("PASS") >= 10
    assert len(routines) >= 8


def netlib_input(level, is_cblas, precision, sizes):
    """Level 3, or the GEMV of level 2, on Netlib's own sizes unless others are given."""
    text = (NETLIB / (f"{precision}in{level}" if is_cblas else f"{precision}blat{level}.in")).read_text()
    if sizes:
        lines = f"{len(sizes)} \n{' '.join(map(str, sizes))} "
        text = re.sub(r"\d+ +NUMBER OF VALUES OF N\n[\d ]+", lines, text)
    if level == 2:
        text = re.sub(r"(?im)^((?!\w*gemv)\w+ +)T PUT", r"\1F PUT", text)
    return text


def check_level(backend, level, is_cblas, precision, folder, sizes=None):
    text = netlib_input(level, is_cblas, precision, sizes)
    wanted = {name.lower().removeprefix("cblas_") for name in re.findall(r"(?m)^(\w+) +T PUT", text)}
    program = f"x{precision}cblat{level}" if is_cblas else f"xblat{level}{precision}"
    report, routines = run_netlib(program, backend, folder, text)
    assert routines == wanted
    assert report.count("PASSED THE TESTS OF ERROR-EXITS") == len(wanted)
    assert len(re.findall(r"PASSED THE [\w -]*COMPUTATIONAL TESTS", report)) == len(wanted) * (1 + is_cblas)


@needs_netlib
@each_precision
@pytest.mark.full("opencl", "cuda", "hip")
@pytest.mark.parametrize(("level", "is_cblas", "sizes"), [(2, False, [3]), (3, False, [3]), (3, True, [2])])
def test_netlib_briefly(backend, level, is_cblas, sizes, precision, tmp_path):
    check_level(backend, level, is_cblas, precision, tmp_path, sizes)


@needs_netlib
@each_precision
@pytest.mark.full
@pytest.mark.parametrize("is_cblas", [False, True])
@pytest.mark.parametrize("level", [2, 3])
def test_netlib_in_full(level, is_cblas, precision, tmp_path):
    """A device compiles hundreds of kernels for each, so it gets these only if TENON_BACKEND names it."""
    check_level(os.environ.get("TENON_BACKEND", "cpu"), level, is_cblas, precision, tmp_path)


@needs_netlib
@each_precision
@pytest.mark.parametrize("has_peer", [False, True])
def test_small_calls_make_no_plan(has_peer, precision, tmp_path):
    """They go to Netlib's own BLAS, or are plain loops if the one behind ours has none of our routines."""
    if not has_peer:
        others = exports(NETLIB / "libblas.so.3") - exports(LIBRARY) - {"lsame_"}
        source = "int lsame_(char *a, char *b) { return (*a | 32) == (*b | 32); }"
        source += "".join(f"void {name}(void) {{}}" for name in others if name.endswith("_"))
        run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "libblas.so.3"], "cpu", tmp_path, source)
    settings = {"LD_PRELOAD": str(LIBRARY), "LD_LIBRARY_PATH": str(tmp_path), "TENON_BLAS_THRESHOLD": ""}
    for level in 1, 2, 3:
        text = netlib_input(level, False, precision, [0, 1, 2, 5]) if level > 1 else None
        report, log = run([NETLIB / f"xblat{level}{precision}"], "cpu", tmp_path, text, **settings)
        report += "".join(path.read_text() for path in tmp_path.glob(f"*{level}.out"))
        assert "PASS" in report and not re.search(FAILURE, report), report
        assert "tenon" not in log


PRELUDE = f"""
import ctypes, os, numpy as np
blas = ctypes.CDLL({str(LIBRARY)!r})
wide, double = ctypes.c_int64, ctypes.c_double

def at(x):
    return ctypes.c_void_p(x.ctypes.data)

def square(a):
    c, n = np.full_like(a, np.nan), wide(len(a))
    blas.cblas_dgemm64_(101, 111, 111, n, n, n, double(1), at(a), n, at(a), n, double(0), at(c), n)
    return c

def check(n):
    a = np.arange(n * n, dtype=float).reshape(n, n) % 7
    assert np.array_equal(square(a), a @ a)
"""


def run_python(script, folder, backend="cpu", **settings):
    return run([sys.executable, "-c", PRELUDE + textwrap.dedent(script)], backend, folder, **settings)[1]


def test_only_large_calls_go_to_the_device(backend, tmp_path):
    log = run_python("check(15), check(16)", tmp_path, backend, TENON_BLAS_THRESHOLD="16")
    assert re.findall(r"dgemm ran on (\w+)", log) == ["cpu", backend]
    assert backend == "cpu" or log.index("ran on cpu") < log.index(f"through {backend}")


def test_pips_numpy_and_scipy_bring_only_large_gemms(tmp_path):
    script = """
        import scipy.linalg
        for n in 3, 63, 64:
            a = np.arange(n * n).reshape(n, n) % 7
            x, z = a.astype(float), a * 1j
            assert np.array_equal(x @ x, a @ a) and np.array_equal(scipy.linalg.blas.sgemm(1, x, x), a @ a)
            assert np.array_equal(x @ x[0], a @ a[0]) and np.array_equal(x @ x.T, a @ a.T)
            assert scipy.linalg.blas.zdotc(z[0], z[0]) == x[0] @ x[0] == a[0] @ a[0]
    """
    log = run_python(script, tmp_path, LD_PRELOAD=str(LIBRARY), TENON_BLAS_THRESHOLD="64")
    assert re.findall(r"(\w+) ran on", log) == ["dgemm", "sgemm"]


@needs_netlib
def test_the_reference_blas_keeps_only_small_calls(tmp_path):
    script = f"""
        ctypes.CDLL("{NETLIB}/libblas.so.3")
        for n in 100, 200:
            a, c = np.ones((2, n, n))
            blas.cblas_dsyrk(101, 121, 111, n, n, double(1), at(a), n, double(0), at(c), n)
            assert c[0, -1] == n
    """
    assert run_python(script, tmp_path, TENON_BLAS_THRESHOLD="").count("dsyrk ran on") == 1


@pytest.mark.parametrize(
    "variables", [{"OMP_NUM_THREADS": "1,4"}, {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "2"}]
)
def test_the_usual_thread_variables_apply(variables, tmp_path):
    assert "BLAS threads: 1" in run_python("check(4)", tmp_path, TENON_THREADS="", **variables)


@pytest.mark.parametrize("failure", [{"TENON_MEMORY_LIMIT": "64K"}, {"TENON_VISIBLE_DEVICES": "63"}])
def test_a_failing_device_leaves_the_call_to_the_cpu(failure, tmp_path):
    log = run_python("check(200), check(200)", tmp_path, "opencl", TENON_LOG="", **failure)
    assert log.count("dgemm runs on the CPU, because the GPU failed") == 1


def test_a_call_that_cannot_run_gives_nans(tmp_path):
    script = """
        x = np.ones(4)
        blas.cblas_daxpy(2, double(2), None, 1, at(x), 2)
        assert np.isnan(x).tolist() == [True, False, True, False]
    """
    assert "null pointer" in run_python(script, tmp_path)


@pytest.mark.parametrize(
    ("name", "value", "notice_count"),
    [
        ("TENON_THREADS", "0", 1),
        ("TENON_LOG", "verbose", 1),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", "most", 1),
        ("TENON_SPILL_DIR", "/dev/null/spill", 1),
        ("TENON_TRACE", "/dev/null/trace", 1),
        ("TENON_TARGET", "sm_90", 0),
        ("TENON_CPU_COMPILE", "always", 0),
    ],
)
def test_a_setting_that_the_call_does_not_need_cannot_fail_it(name, value, notice_count, tmp_path):
    log = run_python("check(4), check(5)", tmp_path, PATH="/dev/null", **{name: value})
    assert log.count("going on without") == notice_count


def test_the_settings_beside_a_mistake_still_apply(tmp_path):
    (tmp_path / "tenon").mkdir()
    (tmp_path / "tenon/config").write_text("nonsense\nlog = debug\n")
    log = run_python("check(4)", tmp_path, TENON_LOG="", XDG_CONFIG_HOME=str(tmp_path))
    assert "config:1" in log
    assert "dgemm ran on cpu" in log


def test_arrays_need_not_be_aligned(tmp_path):
    script = """
        x, y = (np.frombuffer(bytearray(41), offset=1) for _ in range(2))
        x[:], y[:] = range(5), 1
        blas.cblas_daxpy(3, double(2), at(x), -1, at(y), 2)
        assert y.tolist() == [5, 1, 3, 1, 1]
    """
    run_python(script, tmp_path)


def test_it_works_after_a_fork_and_at_exit(backend, tmp_path):
    script = """
        import atexit
        atexit.register(check, 9)
        check(9)
        if os.fork() == 0:
            check(300)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    log = run_python(script, tmp_path, backend)
    assert re.findall(r"dgemm ran on (\w+)", log) == [backend, "cpu", backend]


def test_the_callers_floating_point_flags_stay_clear(tmp_path):
    script = """
        libm, x, every_flag = ctypes.CDLL("libm.so.6"), np.array([np.inf, 1e308]), 0xFF
        libm.feclearexcept(every_flag)
        blas.cblas_dscal(2, double(0), at(x), 1)
        assert libm.fetestexcept(every_flag) == 0 and np.isnan(x[0])
    """
    run_python(script, tmp_path)


def test_new_factors_make_no_new_plan(tmp_path):
    script = """
        x, y = np.ones(3), np.zeros(3)
        for alpha in range(2, 12):
            blas.cblas_daxpy(3, double(alpha), at(x), 1, at(y), 1)
        assert y.tolist() == [65] * 3
    """
    assert run_python(script, tmp_path).count("planned") == 1


def test_what_netlib_does_not_try(tmp_path):
    script = """
        x, y = np.array([1, np.nan, 3]), np.zeros(1)
        blas.cblas_daxpy(2, double(2), at(x), 2, at(y), 0)
        blas.cblas_dswap(3, at(x), 1, at(x), 1)
        blas.cblas_dscal(3, double(0), at(x), 1)
        assert y[0] == 8 and np.array_equal(x, [0, np.nan, 0], equal_nan=True)
        a, b, c, s = np.array([3j]), np.array([4 + 0j]), np.zeros(1), np.zeros(1, complex)
        blas.zrotg_(at(a), at(b), at(c), at(s))
        assert np.allclose([a[0], c[0], s[0]], [5j, 0.6, 0.8j])
        blas.cblas_dgemm(101, 111, 111, -1, 0, 0, double(1), None, 1, None, 1, double(0), None, 1)
    """
    assert "cblas_dgemm parameter number 4 had an illegal value" in run_python(script, tmp_path)


@pytest.mark.full
@pytest.mark.skipif(not JULIA, reason="julia is missing")
def test_julia_forwards_to_it(tmp_path):
    script = f"""
        using LinearAlgebra
        A, B, x, z = rand(100, 100), rand(100, 100), rand(100), rand(ComplexF64, 100)
        compute() = (A * x, A * B, A' * A, dot(z, z), UpperTriangular(A + 100I) \\ B)
        before = compute()
        BLAS.lbt_forward("{LIBRARY}"; suffix_hint="64_")
        exit(all(isapprox.(compute(), before; rtol=1e-13)) ? 0 : 1)
    """
    log = run([JULIA, "--startup-file=no", "-e", script], "cpu", tmp_path)[1]
    assert {"dgemv", "dgemm", "dsyrk", "zdotc"} <= {routine for routine, _ in calls_in(log)}
    log = run([JULIA, "--startup-file=no", "-e", script], "cpu", tmp_path, TENON_BLAS_THRESHOLD="100")[1]
    assert calls_in(log) == {("dgemm", "cpu")}


def exports(library):
    listing = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True)
    return {line.split()[-1] for line in listing.stdout.splitlines()}


def test_each_library_exports_only_its_own():
    headers = "".join(path.read_text() for path in (ROOT / "include/tenon").glob("*.h"))
    for_python = "".join(
        path.read_text() for path in (ROOT / "src/fronts/pjrt/shim.h", *(ROOT / "src/fronts/torch").glob("*.c"))
    )
    declared = re.findall(r"(?m)^TN_(?:SHIM_)?API .*?(tn_\w+)\(", headers + for_python)
    assert exports(ROOT / "build/libtenon.so") == {"GetPjrtApi", *declared}
    names = exports(LIBRARY) - {"tenon_blas_version"}
    assert {name + "64_" for name in names if not name.endswith("64_")} == {n for n in names if n.endswith("64_")}
