"""Fixtures for the tests of passes."""

import re

import backends
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from plans import Plan


@pytest.fixture(params=["own", pytest.param("shared", marks=pytest.mark.full("opencl")), "sm_89", "sm_80"])
def card(request, backend):
    """Each device with the kernels that large products get, and a GPU also with those that small ones share. A CUDA
    card also runs those of older ones."""
    if request.param == "own":
        return backends.open_device(backend, share_kernels="off")
    if request.param == "shared" and backend != "cpu":
        return backends.open_device(backend)
    if backend != "cuda":
        pytest.skip("the back end has no such kernels")
    try:
        return backends.open_device(backend, target=request.param, share_kernels="off")
    except jax.errors.JaxRuntimeError as error:
        if "TENON_TARGET" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def dump_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dump")


@pytest.fixture
def plan_of(backend, dump_folder):
    """Runs a function, checks its results against XLA's, and returns its plan."""
    device = backends.open_device(backend, dump=str(dump_folder), share_kernels="off")

    def run(function, *arguments, donated=()):
        for path in dump_folder.iterdir():
            path.unlink()
        with jax.default_matmul_precision("highest"):
            text = backends.lower(function, *arguments, donated=donated)
        found, expected = (backends.run_text(place, text, arguments) for place in (device, backends.xla_device()))
        for a, b in zip(found, expected, strict=True):
            assert_allclose(a, b, rtol=1e-5, atol=1e-5 * np.abs(b).max())
        (path,) = dump_folder.glob("*.plan.txt")
        first, *steps, last = path.read_text().splitlines()
        kernels, temporary_bytes = re.search(r"(\d+) kernels, (\d+) bytes of temporaries", first).groups()
        copies = sum(step.split()[0] == "copy" for step in steps)
        return Plan(int(kernels), int(temporary_bytes), copies, re.findall(r"(\w+):", last))

    return run
