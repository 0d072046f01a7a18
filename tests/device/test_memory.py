"""Limits, spilling through each tier, running out, and several devices in one client."""

import gc
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_plugins import tenon
from jaxlib import xla_client

MIB = 1 << 20


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64():
        yield


@pytest.fixture
def open_devices(backend):
    """Makes a client of the test's own, so that its figures start from nothing."""

    def open_with(**settings):
        options = {name: str(value) for name, value in {"backend": backend, "log": "off", **settings}.items()}
        return xla_client.make_c_api_client("tenon", options).devices()

    return open_with


def compile_for(device, function, *arguments, donated=()):
    executable = backends.compile_text(device, backends.lower(function, *arguments, donated=donated))
    return lambda *buffers: executable.execute(list(buffers))


def traffic(trace):
    """Bytes by the name of each kind of move."""
    totals = {}
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event.get("cat") == "memory":
            totals[event["name"]] = totals.get(event["name"], 0) + event["args"]["bytes"]
    return totals


TIERS = {
    "host": ({}, {"host"}),
    "peer": ({"device_count": 10, "spill": "peer"}, {"peer"}),
    "disk": ({"spill": "off", "spill_dir": True}, {"disk"}),
    "all": ({"device_count": 3, "host_memory_limit": "4M", "spill_dir": True}, {"peer", "host", "disk"}),
    "preallocated": ({"preallocate": "on"}, {"host"}),
}


@pytest.mark.parametrize("tiers", TIERS)
def test_pairs_of_several_times_the_limit_are_held_and_right(open_devices, tmp_path, tiers):
    settings, expected = TIERS[tiers]
    settings = {name: tmp_path / "spill" if value is True else value for name, value in settings.items()}
    device = open_devices(memory_limit="2M", trace=tmp_path / "trace.json", **settings)[0]
    base = np.linspace(0, 1, 10_000)
    pairs = [(jax.device_put(base + i, device), jax.device_put(base * i, device)) for i in range(90)]
    stats = device.memory_stats()
    assert stats["bytes_limit"] == 2 * MIB and stats["pool_bytes"] <= 2 * MIB
    assert stats["bytes_spilled"] >= 180 * base.nbytes - 2 * MIB
    add = compile_for(device, lambda x, y: jnp.sin(x) + y, base, base)
    for _ in range(3):
        for i, pair in enumerate(pairs):
            np.testing.assert_allclose(add(*pair)[0], np.sin(base + i) + base * i, rtol=1e-14, atol=1e-15)
    assert device.memory_stats()["peak_bytes_in_use"] <= 2 * MIB
    assert {name.split()[-1] for name in traffic(tmp_path / "trace.json") if name.startswith("spill")} == expected
    del pairs, pair
    assert device.memory_stats()["bytes_spilled"] == 0
    assert not list((tmp_path / "spill").glob("*"))


def test_a_lender_takes_its_memory_back(open_devices):
    first, second = open_devices(memory_limit="4M", device_count=2)
    held = [jax.device_put(np.full(50_000, i, np.int32), first) for i in range(40)]
    assert second.memory_stats()["pool_bytes"] > 2 * MIB
    whole = jax.device_put(np.arange(MIB - 64, dtype=np.int32), second)
    np.testing.assert_array_equal(whole, np.arange(MIB - 64))
    for i, array in enumerate(held):
        np.testing.assert_array_equal(jax.device_put(array, second), np.full(50_000, i))


def test_idle_memory_goes_back_on_request(open_devices):
    device = open_devices()[0]
    jax.device_put(np.zeros(5 * MIB, np.int8), device).block_until_ready().delete()
    assert device.memory_stats()["pool_bytes"] >= 5 * MIB
    tenon.trim_memory(device)
    assert device.memory_stats()["pool_bytes"] == 0


def test_ram_between_live_arrays_goes_back_by_itself():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    device = xla_client.make_c_api_client("tenon", {"backend": "cpu"}).devices()[0]
    arrays = jax.block_until_ready([jax.device_put(np.full(MIB, i, np.int32), device) for i in range(100)])
    full_bytes, deadline = resident_bytes(), time.monotonic() + 60
    arrays = arrays[::10]
    while resident_bytes() > full_bytes - 256 * MIB:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    for i, array in enumerate(arrays):
        assert (np.asarray(array) == 10 * i).all()


def layers(x, *weights):
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return x


def training_step(x, *weights):
    gradients = jax.grad(lambda weights: layers(x, *weights).sum())(weights)
    return [weight - 0.1 * gradient for weight, gradient in zip(weights, gradients, strict=True)]


def control_flow(x, *weights):
    def body(state):
        trip, x, y = state
        x = jax.lax.cond(trip % 2 == 0, lambda: layers(x, *weights[:6]), lambda: layers(y, *weights[6:]))
        return trip + 1, y.T.T + x[::-1], x

    _, x, y = jax.lax.while_loop(lambda state: state[0] * state[0] < 9, body, (0, x, x))
    return jax.lax.fori_loop(0, 3, lambda _, pair: (pair[1] @ weights[0], pair[0][::-1]), (x, y))


def model_arrays():
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.06, (256, 256)).astype(np.float32) for _ in range(24)]
    return [random.normal(size=(96, 256)).astype(np.float32), *weights]


@pytest.mark.parametrize("function", [layers, training_step, control_flow, "constants"])
def test_weights_of_three_times_the_limit_give_the_same_bits(open_devices, function):
    arrays = model_arrays()
    donated = tuple(range(1, len(arrays))) if function is training_step else ()
    if function == "constants":
        function, arrays = (lambda x, weights=arrays[1:]: layers(x, *weights)), arrays[:1]
    results = []
    for limit in ({}, {"memory_limit": "2M"}):
        device = open_devices(resident_loops="off", **limit)[0]  # or a loop's one kernel would need all its weights
        run = compile_for(device, function, *arrays, donated=donated)
        results.append([np.array(result) for result in run(*(jax.device_put(array, device) for array in arrays))])
    assert device.memory_stats()["peak_bytes_in_use"] <= 2 * MIB
    for whole, spilled in zip(*results, strict=True):
        assert whole.tobytes() == spilled.tobytes()


def test_weights_that_keep_coming_back_are_not_sent_again(open_devices, tmp_path):
    device = open_devices(memory_limit="2M", trace=tmp_path / "trace.json")[0]
    arrays = model_arrays()
    run, buffers = compile_for(device, layers, *arrays), [jax.device_put(array, device) for array in arrays]
    sent = []
    for _ in range(5):
        run(*buffers)[0].block_until_ready()
        sent.append(traffic(tmp_path / "trace.json")["spill to host"])
    assert sent[-1] - sent[-2] < arrays[1].nbytes


def test_a_kernel_may_need_the_whole_limit(open_devices):
    device = open_devices(memory_limit=3 * MIB)[0]
    crumbs = [jax.device_put(np.full(1000 + i, i), device) for i in range(200)]
    x, y = (jax.device_put(np.full(MIB // 4, value, np.float32), device) for value in (1, 2))
    assert (np.array(compile_for(device, jnp.add, x, y)(x, y)[0]) == 3).all()
    assert all((np.array(crumb) == i).all() for i, crumb in enumerate(crumbs))


@pytest.mark.parametrize("settings", [{"spill": "off"}, {"host_memory_limit": "1M", "device_count": 2}], ids=str)
def test_running_out_raises_and_loses_nothing(open_devices, settings):
    device = open_devices(memory_limit="4M", **settings)[0]
    x = jax.device_put(np.arange(65_536, dtype=np.float32), device)
    step = compile_for(device, lambda x: x + 1, x)
    held = [x]
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED") as raised:
        for _ in range(100):
            held.append(step(held[-1])[0])
    message = str(raised.value)
    assert len(message.splitlines()) <= 10
    lifted_by = "TENON_SPILL=host" if "spill" in settings else "TENON_HOST_MEMORY_LIMIT"
    for words in ("512.00 KiB", "other devices:", "host memory:", "TENON_MEMORY_LIMIT", "TENON_SPILL_DIR", lifted_by):
        assert words in message
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.device_put(np.zeros(MIB, np.int8), device)

    grow = compile_for(device, lambda x: (x * 2, jnp.tile(x, 4)), x, donated=(0,))
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        grow(held[-1])
    for i, array in enumerate(held):
        np.testing.assert_array_equal(array, np.arange(65_536) + i)
    last = len(held) - 1
    del held[2:-1], array
    np.testing.assert_array_equal(grow(held[-1])[0], 2 * (np.arange(65_536) + last))
    np.testing.assert_array_equal(held[1], np.arange(65_536) + 1)


def test_one_array_over_the_limit_is_refused_if_it_cannot_spill(open_devices):
    device = open_devices(memory_limit="1M", spill="off")[0]
    small = jax.device_put(np.ones(1000), device)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)2\.00 MiB.*TENON_SPILL_DIR would name"):
        jax.device_put(np.zeros(2 * MIB, np.int8), device)
    assert device.memory_stats()["peak_bytes_spilled"] == 0 and np.array(small).sum() == 1000


def test_threads_share_small_devices(open_devices):
    devices = open_devices(memory_limit="1M", device_count=2)
    start = np.arange(20_000, dtype=np.int32)
    steps = [compile_for(device, lambda x: x + 1, start, donated=(0,)) for device in devices]
    results = {}

    def work(number):
        held = [jax.device_put(start * number + i, devices[0]) for i in range(4)]
        for turn in range(10):
            held = [steps[turn % 2](jax.device_put(array, devices[turn % 2]))[0] for array in held]
        results[number] = [np.array(array) for array in held]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(8):
        np.testing.assert_array_equal(results[number], [start * number + i + 10 for i in range(4)])
    gc.collect()
    assert all(device.memory_stats()["bytes_spilled"] == 0 for device in devices)


def test_checked_launches_give_the_same_bits(open_devices):
    arrays = model_arrays()[:9]
    plain, checked = (
        backends.run(open_devices(**settings)[0], control_flow, *arrays)
        for settings in ({"resident_loops": "off"}, {"check": "on"})
    )
    assert [result.tobytes() for result in plain] == [result.tobytes() for result in checked]


def test_a_trace_has_every_stage(open_devices, tmp_path):
    device = open_devices(trace=tmp_path / "trace.json", memory_limit="1G")[0]
    backends.run(device, lambda x: jnp.exp(x).sum(), np.ones(1000))
    del device
    gc.collect()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"compile", "load", "run", "kernel", "transfer"} <= {event.get("cat") for event in events}
    assert all(event["dur"] >= 0 for event in events if event["ph"] == "X")


SPILLING_SCRIPT = """
import jax, jax.numpy as jnp
held = [jnp.full(100_000, i, jnp.int32) for i in range(30)]
assert [int(array[-1]) for array in held] == list(range(30))
print(len(jax.devices()), jax.devices()[0].memory_stats()["bytes_limit"])
"""


def test_variables_reach_jax_and_spilling_says_so_once():
    variables = {"TENON_BACKEND": "cpu", "TENON_MEMORY_LIMIT": "2 mb", "TENON_DEVICE_COUNT": "2"}
    environment = {**os.environ, **variables, "XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}
    done = subprocess.run(
        [sys.executable, "-c", SPILLING_SCRIPT], env=environment, capture_output=True, text=True, check=False
    )
    assert done.stdout.split() == ["2", str(2 * MIB)], done.stderr
    assert len([line for line in done.stderr.splitlines() if line.startswith("tenon")]) == 1
