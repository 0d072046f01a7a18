"""When the system's C compiler is started, and on what."""

import os
import shutil
import time

import backends
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from numpy.testing import assert_allclose
from project import python_prints

KERNELS = 12


def many_kernels(*arrays):
    return [jnp.sin(x) * x.size for x in arrays]


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Puts a `cc` on the path that notes how many kernels each file has, and refuses more than $MOST_KERNELS."""
    log, script = tmp_path / "log", tmp_path / "bin" / "cc"
    script.parent.mkdir()
    script.write_text(f"""#!/bin/sh
        for word; do case $word in *.c) count=$(grep -c tn_main $word);; esac; done
        [ $count -le ${{MOST_KERNELS:-99}} ] && {shutil.which("cc")} "$@" && echo $count >> {log}
    """)
    script.chmod(0o755)
    log.touch()
    monkeypatch.setenv("PATH", str(script.parent), os.pathsep)
    return lambda: sorted(map(int, log.read_text().split()))


def run_many(tmp_path, sizes, when, goes_on=lambda: False):
    arrays = [normal(size) for size in sizes]
    text = backends.lower(many_kernels, *arrays)
    expected = backends.run_text(backends.open_device("cpu", cpu_compile="never"), text, arrays)
    device = backends.open_device.__wrapped__("cpu", cpu_compile=when, cache_dir=str(tmp_path / "cache"), threads=1)
    executable = backends.compile_text(device, text)
    deadline = time.monotonic() + 120
    while True:
        is_last = not goes_on() or time.monotonic() > deadline
        found = backends.execute(device, executable, arrays)
        assert all(x.tobytes() == y.tobytes() for x, y in zip(found, expected, strict=True))
        if is_last:
            return


def test_kernels_with_the_same_preludes_share_a_compile(tmp_path, compiles):
    run_many(tmp_path, [*range(100, 105), *range(9000, 9007)], "always")
    assert compiles() == [5, 7]


def test_kernels_are_compiled_alone_if_their_batch_fails(tmp_path, compiles, monkeypatch):
    monkeypatch.setenv("MOST_KERNELS", "1")
    run_many(tmp_path, range(100, 103), "always")
    assert compiles() == [1, 1, 1]


def test_warm_kernels_are_compiled_in_batches(tmp_path, compiles):
    run_many(tmp_path, range(2000, 2000 + KERNELS), "hot", lambda: sum(compiles()) < KERNELS)
    assert sum(compiles()) == KERNELS
    assert len(compiles()) < KERNELS


def test_kernels_whose_library_left_the_cache_are_compiled_again(tmp_path, compiles):
    run_many(tmp_path, range(100, 103), "always")
    max(tmp_path.glob("cache/kernels/*/*"), key=lambda path: path.stat().st_size).unlink()
    run_many(tmp_path, range(101, 103), "always")
    run_many(tmp_path, range(101, 103), "always")
    assert compiles() == [2, 3]


def test_a_second_process_compiles_nothing_that_the_first_did(tmp_path):
    """Its kernel calls the maths library, which the second process has at other addresses."""
    program = """
        import os, sys
        os.environ |= {"TENON_BACKEND": "cpu", "TENON_CACHE_DIR": sys.argv[1], "TENON_CPU_COMPILE": "always"}
        os.environ["PATH"] = sys.argv[2]
        import jax, numpy as np
        print(*jax.jit(lambda x: jax.numpy.arctan2(x, 2) * 3)(np.float32([1, 5])).tolist())
    """
    first = python_prints(program, tmp_path, os.environ["PATH"])
    assert_allclose(np.float32(first), np.arctan2([1, 5], 2) * 3, rtol=1e-6)
    assert python_prints(program, tmp_path, tmp_path / "no cc here") == first
