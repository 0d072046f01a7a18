"""Programs on arrays of four times the device's limit. The numbers are whole, so sums are exact in any order."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib import xla_client
from numpy.testing import assert_allclose, assert_array_equal

SIDE = 521  # a prime, so that blocks are uneven
LIMIT_BYTES = SIDE * SIDE


@pytest.fixture
def small_devices(backend, tmp_path):
    """The CPU has nowhere to spill but a folder."""
    options = {"backend": backend, "log": "off", "memory_limit": str(LIMIT_BYTES), "device_count": "2"}
    return xla_client.make_c_api_client(
        "tenon", options | ({"spill_dir": str(tmp_path)} if backend == "cpu" else {})
    ).devices()


def whole(seed, shape=(SIDE, SIDE)):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


PROGRAMS = {
    "sine": lambda x, y: jnp.sin(x) + y,
    "reductions": lambda x, y: (x.sum(), (x * y).sum(0), y.max(1)),
    "matmul": lambda x, y: jnp.matmul(x, y, precision="highest"),
    "gram": pytest.param(lambda x, y: x[:200] @ y.T + 1, marks=pytest.mark.full("opencl")),
    "transpose": pytest.param(lambda x, y: x.T - y, marks=pytest.mark.full("opencl")),
    "softmax": lambda x, _: jax.nn.softmax(x),
    "differences": lambda x, y: (jnp.diff(x.ravel()), y[::3, 5], jnp.concatenate([x, y])),
    "unchanged": lambda x, _: (x, x, jnp.zeros_like(x), jnp.arange(SIDE * SIDE, dtype=np.int32).reshape(x.shape)),
}


@pytest.mark.parametrize("function", PROGRAMS.values(), ids=PROGRAMS)
def test_blocks_give_the_whole_result(small_devices, function):
    found, expected = (
        backends.run(place, function, whole(0), whole(1)) for place in (small_devices[0], backends.xla_device())
    )
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, rtol=1e-6, atol=1e-6)
    assert small_devices[0].memory_stats()["peak_bytes_in_use"] <= LIMIT_BYTES


def test_they_are_copied_donated_and_used_again(small_devices):
    first, second = small_devices
    x = jax.device_put(jax.device_put(whole(0), first), second)
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    assert_array_equal(double(double(jax.device_put(x, second, may_alias=False))), 4 * whole(0))
    assert_array_equal(x, whole(0))


def test_an_op_with_no_blocks_is_refused(small_devices):
    x = jax.device_put(whole(0, SIDE * SIDE), small_devices[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*Spilling cannot help"):
        jnp.sort(x)
    assert_array_equal(x, whole(0, SIDE * SIDE))
