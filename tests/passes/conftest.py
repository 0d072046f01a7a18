"""Fixtures for the tests of templates."""

import backends
import jax
import pytest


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
