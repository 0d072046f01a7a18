"""Several of Tenon's back ends in one process, each with settings of its own, and XLA's CPU to compare them with.

A program is StableHLO text, so that every back end compiles the same thing and none can stand in for another.
"""

import functools
import os
import warnings

import jax
import numpy as np
from jax.extend.backend import get_compile_options
from jaxlib import xla_client

# XLA's simplifier drops the inner clamp of nested dynamic slices, and its YNN library gets sums of bytes wrong.
PLAIN_XLA = {
    "xla_disable_hlo_passes": "algsimp,constant_folding",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 0,
}


class MissingBackend(Exception):
    """This machine has no device for a back end."""


@functools.cache
def open_device(backend, **settings):
    """The first device of a new client. A back end that TENON_BACKEND names must be there."""
    assert jax.default_backend() == "tenon", "the plugin did not load"
    try:
        return xla_client.make_c_api_client("tenon", {"backend": backend, **settings}).devices()[0]
    except jax.errors.JaxRuntimeError as error:
        if backend in ("cpu", os.environ.get("TENON_BACKEND")) or "UNAVAILABLE" not in str(error):
            raise
        raise MissingBackend(str(error)) from error


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def xla_device():
    return jax.devices("xla_cpu")[0]


def lower(function, *arguments, donated=()):
    with jax.enable_x64(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        return jax.jit(function, donate_argnums=donated, keep_unused=True).lower(*arguments).as_text()


def compile_text(device, text):
    options = get_compile_options(1, 1, device_assignment=[[device.id]])
    if device.client.platform == "cpu":
        options.env_option_overrides = list(PLAIN_XLA.items())
    return device.client.compile_and_load(text, xla_client.DeviceList((device,)), options)


def execute(device, executable, arguments):
    with jax.enable_x64():
        buffers = [jax.device_put(np.array(argument), device) for argument in arguments]
        return [np.array(result) for result in executable.execute(buffers)]


def run_text(device, text, arguments):
    return execute(device, compile_text(device, text), arguments)


def run(device, function, *arguments):
    """The function's results, as a flat list."""
    return run_text(device, lower(function, *arguments), arguments)
