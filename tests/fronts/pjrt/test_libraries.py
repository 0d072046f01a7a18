"""What JAX's libraries take for granted around the compiler: platform names, Pallas, DLPack, costs and the profiler."""

import gzip
import json

import backends
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.sparse.linalg import spsolve
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from project import python_prints, run_python

X = np.arange(12, dtype=np.float32).reshape(4, 3)
XLA_NAMES = {"cpu": "cpu", "cuda": "cuda", "hip": "rocm"}

# Platforms


def test_the_usual_names_find_tenons_devices(backend):
    program = """
        import sys, jax
        jax.config.update("jax_num_cpu_devices", 3)
        jax.config.update("jax_platform_name", "cpu" if sys.argv[1] == "cpu" else "gpu")
        device = jax.devices()[0]
        print(device.platform, jax.devices(device.platform) == jax.devices("tenon"), len(jax.devices("cpu")))
        print(jax.devices("xla_cpu")[0].client.platform, str(device))
    """
    words = run_python(program, backend, TENON_BACKEND=backend, JAX_PLATFORMS="").stdout.split()
    assert words == ["cpu" if backend == "cpu" else "gpu", "True", "3", "cpu", f"{XLA_NAMES.get(backend, backend)}:0"]


def test_a_name_that_is_listed_stays_xlas():
    program = "import jax; print(*(jax.devices(name)[0].client.platform for name in (None, 'cpu')))"
    assert run_python(program, TENON_BACKEND="cpu", JAX_PLATFORMS="tenon,cpu").stdout.split() == ["tenon", "cpu"]


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_listed_gpu_is_tenons_if_xla_has_no_plugin_for_it(backend):
    program = """
        import sys, jax
        sys.modules.update({f"jax_plugins.xla_cuda{version}": None for version in (12, 13)})
        print(jax.devices()[0].client.platform, jax.devices("gpu") == jax.devices("tenon"), jax.numpy.ones(2).sum())
    """
    assert run_python(program, JAX_PLATFORMS="cuda").stdout.split() == ["tenon", "True", "2.0"]


def test_a_branch_is_chosen_by_the_hardware(device):
    branches = {name: lambda x, i=i: x + i for i, name in enumerate(["cpu", "cuda", "rocm", "default"])}
    found = jax.jit(lambda x: lax.platform_dependent(x, **branches))(jax.device_put(0, device))
    assert found == ["cpu", "cuda", "hip", "opencl"].index(device.backend)


def test_an_export_for_the_usual_platforms_runs(device):
    exported = jax.export.export(jax.jit(jnp.cumsum), platforms=["cpu", "cuda", "rocm", "tpu"])(X)
    assert_array_equal(exported.call(jax.device_put(X, device)), X.cumsum())


def test_a_factorisation_is_exported_with_symbolic_shapes():
    exported = jax.export.export(jax.jit(jnp.linalg.svdvals))(
        jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, n"), X.dtype)
    )
    found = exported.call(jax.device_put(X, backends.open_device("cpu")))
    assert_allclose(found, np.linalg.svd(X, compute_uv=False), atol=1e-4)


def test_a_rule_for_the_same_hardware_is_borrowed(device):
    primitive = jax.extend.core.Primitive("twice")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: x * 2, multiple_results=False), platform="cpu")
    twice, x = jax.jit(primitive.bind), jax.device_put(X, device)
    if device.backend == "cpu":
        assert_array_equal(twice(x), 2 * X)
        return
    with pytest.raises(NotImplementedError, match="only for cpu.*TENON_BACKEND"):
        twice(x)


def test_a_borrowed_rule_may_call_back():
    operands = np.float32([2, 4]), np.arange(2), np.arange(3), np.ones(2, np.float32)
    assert_allclose(spsolve(*jax.device_put(operands, backends.open_device("cpu"))), [0.5, 0.25])


def test_a_pallas_kernel_runs_without_asking_for_the_interpreter(device):
    def kernel(x, out):
        out[...] = x[...] * pallas.program_id(0)

    block = pallas.BlockSpec((2, 3), lambda i: (i, 0))
    call = pallas.pallas_call(
        kernel, jax.ShapeDtypeStruct(X.shape, X.dtype), grid=(2,), in_specs=[block], out_specs=block
    )
    assert_array_equal(jax.jit(call)(jax.device_put(X, device)), X * [[0], [0], [1], [1]])


# Several devices


def sharded(x):
    mesh = Mesh(backends.open_device("cpu", device_count=2).client.devices(), "a")
    return jax.device_put(x, NamedSharding(mesh, PartitionSpec("a")))


def test_a_custom_partitioned_function_is_cut_by_tenon():
    sums = custom_partitioning(lambda x: x.cumsum(1))
    sums.def_partition(lambda *_: None, sharding_rule="i j -> i j")
    found = jax.jit(sums)(sharded(X))
    assert found.addressable_shards[0].data.shape == (2, 3)
    assert_array_equal(found, X.cumsum(1))


def test_shard_alike_spreads_a_sharding():
    shard_alike = pytest.importorskip("jax.experimental.shard_alike").shard_alike  # newer JAX has none
    made = jax.jit(lambda x: [shard_alike(x, y)[1] for y in (jnp.ones_like(x), jnp.sqrt(X))] + [x])(sharded(X))
    assert [y.addressable_shards[0].data.shape for y in made] == [(2, 3)] * 3
    assert_allclose(made, [np.ones_like(X), np.sqrt(X), X], rtol=1e-6)


# Memory


def test_unpinned_host_memory_is_kept_apart(device):
    x = jax.device_put(X, device)
    pinned, unpinned = (x.sharding.with_memory_kind(kind) for kind in ("pinned_host", "unpinned_host"))
    parked = jax.device_put(jax.device_put(x, pinned), unpinned)
    found = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) + 1, out_shardings=unpinned)(parked)
    assert parked.sharding.memory_kind == found.addressable_data(0).sharding.memory_kind == "unpinned_host"
    assert_array_equal(found, X + 1)


def test_dlpack_shares_with_numpy():
    program = """
        import jax, jax.numpy as jnp, numpy as np
        x = np.arange(12, dtype="f4").reshape(3, 4)
        ours = jnp.from_dlpack(x)
        back = np.from_dlpack(ours)
        print(ours.device.client.platform, ours.unsafe_buffer_pointer() == x.ctypes.data == back.ctypes.data)
        print(jax.jit(lambda x: x + 1, donate_argnums=0)(ours).sum(), x.sum())
        made = jnp.arange(1 << 16)
        view = np.from_dlpack(made)
        jax.jit(lambda x: x * 0, donate_argnums=0)(made).block_until_ready()
        print(view[-1], jnp.from_dlpack(x.T)[1] @ jnp.ones(3))
    """
    words = run_python(program, TENON_BACKEND="cpu").stdout.split()
    assert words == ["tenon", "True", "78.0", "66.0", "65535", "15.0"]


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_dlpack_shares_with_other_libraries(name):
    device = jax.devices()[0]
    if device.backend != "cuda" and (name, device.backend) != ("torch", "cpu"):
        pytest.skip("they have no device in common")
    other = pytest.importorskip(name, "2")
    x = jax.jit(lambda x: x @ x.T)(jnp.ones((1024, 1024)))
    theirs = other.from_dlpack(x)
    assert (theirs.data_ptr() if name == "torch" else theirs.data.ptr) == x.unsafe_buffer_pointer()
    for _ in range(10):
        theirs = theirs @ theirs / 2**20
    back = jnp.from_dlpack(theirs)
    assert back.devices() == {device}
    assert (theirs.data_ptr() if name == "torch" else theirs.data.ptr) == back.unsafe_buffer_pointer()
    del theirs
    assert_array_equal(back + 1, 1025)
    if device.backend == "cuda":
        assert_array_equal(jnp.asarray(other.from_dlpack(jnp.asarray(X)).T * 2), 2 * X.T)
    if name == "cupy":
        assert other.asarray(x).data.ptr == x.unsafe_buffer_pointer()


def test_a_forked_child_reads_what_was_finished():
    program = """
        import os, backends, jax, numpy as np
        x = jax.jit(lambda x: x * 2)(jax.device_put(np.arange(1000), backends.open_device("cpu"))).block_until_ready()
        if os.fork() == 0:
            print(np.asarray(x)[21], flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert python_prints(program) == ["42", "0"]


# Costs and profiles


def test_costs_count_operations_and_bytes():
    x = jax.device_put(np.ones((64, 64), np.float32), backends.open_device("cpu"))
    lowered = jax.jit(lambda x, y: jnp.tanh(x @ y + x)).lower(x, x)
    for costs in lowered.cost_analysis(), lowered.compile().cost_analysis():
        assert (costs["flops"], costs["transcendentals"]) == (2 * 64**3 + 64**2, 64**2)
    assert 3 * x.nbytes <= costs["bytes accessed"] <= 4 * x.nbytes


def test_a_profile_shows_kernels_under_jaxs_names(device, tmp_path):
    @jax.jit
    def square(x):
        return x @ x

    @jax.jit
    def model(x):
        for name in "first", "second":
            with jax.named_scope(name):
                x = square(x)
        return x

    x = jax.device_put(np.ones((64, 64), np.float32), device)
    model(x).block_until_ready()
    with jax.profiler.trace(tmp_path, create_perfetto_trace=True):
        for _ in range(3):
            model(x).block_until_ready()
    (path,) = tmp_path.rglob("perfetto_trace.json.gz")
    events = [e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "kernel" in e.get("args", {})]
    names = [f"jit(model)/{name}/jit(square)/dot_general" for name in ("first", "second")]
    assert [e["name"] for e in events if "matmul" in e["args"]["kernel"]] == names * 3
    assert all(0 <= e["ts"] < 60e6 and e["dur"] > 0 and "test_libraries.py" in e["args"]["kernel"] for e in events)
