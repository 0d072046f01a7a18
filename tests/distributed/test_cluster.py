"""Two processes under jax.distributed, on loopback. Each runs this file, and in it the function that a test names."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec as P
from transformer import STRATEGIES, TOKENS, assert_close, make_weights, mesh_of, put, shard_arguments, train

TIMEOUT_S = 3


def run_pair(backend, part, *arguments, uses_mpirun=True, **settings):
    """Returns what the processes print. NCCL takes no two ranks on one card, unless they claim different hosts."""
    uses_nccl = backend in ("cuda", "hip")
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    settings |= {"backend": backend, "device_count": 1 if uses_nccl else 2, "memory_limit": "1G"}
    environment = os.environ | {f"TENON_{name.upper()}": str(value) for name, value in settings.items()}
    environment |= {"JAX_PLATFORMS": "tenon", "NCCL_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    commands = [
        ["env", f"NCCL_HOSTID={process}", sys.executable, __file__, f"{port}", f"{process}", part.__name__, *arguments]
        for process in range(2)
    ]
    if uses_mpirun and not uses_nccl:
        if not shutil.which("mpirun"):
            pytest.skip("needs Open MPI")
        # The ranks are the other way round from JAX's numbers.
        options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,tcp"]
        options += ["--mca", "btl_tcp_if_include", "lo", "--mca", "pml", "ob1"]
        commands = [["mpirun", *options, "-n", "1", *commands[1], ":", "-n", "1", *commands[0]]]
    started = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        output = "".join(process.communicate(timeout=280)[0] for process in started)
    finally:
        for process in started:
            process.terminate()
    assert [process.returncode for process in started] == [0] * len(started)
    return output


def add_all(values):
    mesh = mesh_of(jax.devices(), x=jax.device_count())
    return jax.jit(jnp.sum)(
        jax.make_array_from_callback(values.shape, jax.NamedSharding(mesh, P("x")), values.__getitem__)
    )


def train_with_each_strategy():
    assert [device.process_index for device in jax.devices()] == sorted([0, 1] * jax.local_device_count())
    step, expected = jax.jit(train), (None, make_weights())
    for _ in range(3):
        expected = step(expected[1], TOKENS)
    for strategy in STRATEGIES:
        weights, tokens = shard_arguments(jax.devices(), strategy)
        for _ in range(3):
            loss, weights = step(weights, tokens)
        assert_close(multihost_utils.process_allgather((loss, weights), tiled=True), expected)
    print("trained")


@pytest.mark.full("opencl")
def test_two_processes_train_as_one_does(backend):
    assert run_pair(backend, train_with_each_strategy).count("trained") == 2


def exchange_large_arrays():
    """Their rows are longer than what the engine carries at once, and the mesh is not in the devices' order."""
    count = jax.device_count()
    mesh = mesh_of(np.roll(jax.devices(), 1), x=count)
    x = np.arange(count * count * 300_001, dtype=np.int32).reshape(count * count, -1)

    def exchange(tile):
        passed = lax.ppermute(tile, "x", [(i, (i + 1) % count) for i in range(count)])
        return lax.psum(tile, "x"), passed, lax.all_to_all(tile, "x", 0, 0, tiled=True)

    found = jax.jit(jax.shard_map(exchange, mesh=mesh, in_specs=P("x"), out_specs=P("x")))(put(x, mesh, P("x")))
    tiles = x.reshape(count, count, -1)
    expected = np.tile(tiles.sum(0), (count, 1)), np.roll(x, count, 0), tiles.transpose(1, 0, 2).reshape(x.shape)
    for array, answer in zip(found, expected, strict=True):
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(shard.data, answer[shard.index])
    print("exchanged")


@pytest.mark.full("opencl")
def test_large_exchanges_arrive_whole(backend):
    assert run_pair(backend, exchange_large_arrays).count("exchanged") == 2


def outlast_a_stopped_process(folder):
    values, mark = np.arange(8), Path(folder, "pid")
    if jax.process_index() == 1:
        mark.write_text(str(os.getpid()))
    assert add_all(values) == 28
    if jax.process_index() == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
        return
    began = time.monotonic()
    try:
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"no answer came in {TIMEOUT_S} s.*COLLECTIVE_TIMEOUT"):
            add_all(values).block_until_ready()
        assert TIMEOUT_S <= time.monotonic() - began < 3 * TIMEOUT_S
        with pytest.raises(jax.errors.JaxRuntimeError, match="must be restarted"):
            add_all(values).block_until_ready()
        assert jnp.sum(values) == 28
    finally:
        os.kill(int(mark.read_text()), signal.SIGCONT)
    print("survived")


@pytest.mark.full("opencl")
def test_a_process_that_stops_answering_is_an_error_in_the_other(backend, tmp_path):
    assert "survived" in run_pair(backend, outlast_a_stopped_process, tmp_path, collective_timeout=TIMEOUT_S)


def work_without_a_link():
    assert jax.device_count() == 4 and jnp.sum(np.arange(8)) == 28
    with pytest.raises(jax.errors.JaxRuntimeError, match="start them with `mpirun -n 2`"):
        add_all(np.arange(8)).block_until_ready()
    print("told")


def test_without_mpirun_only_collectives_fail():
    assert run_pair("cpu", work_without_a_link, uses_mpirun=False).count("told") == 2


if __name__ == "__main__":
    port, process, name, *rest = sys.argv[1:]
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(process), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    with jax.default_matmul_precision("highest"):
        globals()[name](*rest)
