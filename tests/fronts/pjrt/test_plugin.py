"""The plugin as JAX sees it, on whichever back end TENON_BACKEND picks."""

import gc
import os
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax_plugins.tenon import _jax_internals
from numpy.testing import assert_array_equal
from project import run_python

JaxError = jax.errors.JaxRuntimeError


@pytest.fixture(autouse=True, scope="module")
def _tenon_is_in_use():
    """JAX only logs a plugin that fails to load, and many of these tests would pass on its own CPU."""
    assert jax.default_backend() == "tenon"


def used_bytes():
    gc.collect()
    return jax.devices()[0].memory_stats()["bytes_in_use"]


@jax.jit
def count_up(x, steps):
    """Adds `steps` to x, slowly."""
    return jax.lax.while_loop(lambda state: state[0] < steps, lambda state: (state[0] + 1, state[1] + 1), (0, x))[1]


add_one = jax.jit(lambda x: x + 1)
add_one_in_place = jax.jit(lambda x: x + 1, donate_argnums=0)


def test_tenon_is_the_default_platform_and_loads_quietly():
    done = run_python("import jax; print(jax.default_backend(), jax.devices()[0])", JAX_PLATFORMS="")
    assert done.stdout == f"tenon {jax.devices()[0]}\n"
    assert "experimental" not in done.stderr


def test_a_device_shows_its_hardware():
    device = jax.devices()[0]
    assert repr(device) == f"TenonDevice(id=0, backend={device.backend}, kind='{device.device_kind}')"


@pytest.mark.parametrize(
    ("backend", "rival", "expected"),
    [("auto", "make_cpu_client", "cpu"), ("auto", "lambda: None", "tenon"), ("cpu", "make_cpu_client", "tenon")],
)
def test_tenon_on_the_cpu_yields_to_a_plugin_that_works_unless_it_was_asked_for(backend, rival, expected, tmp_path):
    """The rival is JAX's own CPU at the priority of its CUDA plugin, registered once before Tenon and once after."""
    program = f"""
        import jax
        import jax_plugins.tenon
        from jax._src.xla_bridge import make_cpu_client, register_backend_factory
        register_backend_factory("earlier", {rival}, priority=400)
        jax_plugins.tenon.initialize()
        register_backend_factory("later", {rival}, priority=500)
        print(jax.default_backend(), jax.devices()[0].client is jax._src.xla_bridge.backends().get("later"))
    """
    no_cards = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "OCL_ICD_VENDORS": str(tmp_path)}
    done = run_python(program, JAX_PLATFORMS="", TENON_BACKEND=backend, **no_cards)
    assert done.stdout == f"{expected} {expected == 'cpu'}\n"


def test_a_library_named_in_the_environment_takes_the_packages_place():
    from jax_plugins import tenon

    program = "import jax; print(jax.default_backend())"
    assert run_python(program, PJRT_NAMES_AND_LIBRARY_PATHS=f"tenon:{tenon.library_path()}").stdout == "tenon\n"


def test_a_jax_that_does_not_fit_is_named(monkeypatch):
    from jax._src.interpreters import mlir
    from jax_plugins import tenon

    monkeypatch.delattr(mlir, "_platforms_with_donation")
    with pytest.raises(RuntimeError, match=f"does not fit JAX {jax.__version__}.*_platforms_with_donation"):
        tenon.initialize()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TENON_VISIBLE_DEVICES": "99"}, "names device 99"),
        ({"TENON_VISIBLE_DEVICES": "0,x"}, "TENON_VISIBLE_DEVICES is '0,x'"),
        ({"JAX_PJRT_CLIENT_CREATE_OPTIONS": "backend:abacus"}, "abacus"),
    ],
)
def test_a_bad_setting_is_named(variables, message):
    program = """
        import jax
        try:
            jax.devices()
        except RuntimeError as error:
            print(error)
    """
    assert message in run_python(program, **variables).stdout


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int4",
        "uint4",
        "int8",
        "uint16",
        "int32",
        "uint64",
        "float8_e4m3fn",
        "bfloat16",
        "float16",
        "float32",
        "float64",
        "complex128",
    ],
)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (600, 600)], ids=str)
def test_values_come_back_from_the_device(dtype, shape):
    host = np.random.default_rng(0).integers(-8, 8, shape).astype(jnp.dtype(dtype))
    with jax.enable_x64(True):
        array = jax.device_put(host)
    assert array.device.client.platform == "tenon"
    assert np.asarray(array).tobytes() == host.tobytes()


VIEWS = {
    "transposed": lambda x: x.T,
    "permuted": lambda x: x.transpose(1, 0, 2),
    "reversed": lambda x: x[::-1, :, ::-1],
    "stepped": lambda x: x[::2, 1::3, 5:],
    "column": lambda x: x[:, 3, 4],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], (2, *x.shape)),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float32, np.complex64])
def test_strided_arrays_are_read_in_order(view, dtype):
    host = VIEWS[view](np.arange(5 * 37 * 70).astype(dtype).reshape(5, 37, 70))
    assert_array_equal(jax.device_put(host), host)


def test_the_spare_bits_of_a_narrow_type_are_cleared():
    host = np.array([0xFF, 0x71], np.uint8).view(jnp.int4)
    assert list(np.asarray(jax.device_put(host)).view(np.uint8)) == [0xF, 0x1]


def test_the_host_may_reuse_its_array_while_the_device_is_busy():
    busy = count_up(0, 20_000)
    host = np.ones(1 << 18, np.float32)
    array = jax.device_put(host)
    host[:] = 0
    assert np.asarray(array).sum() == host.size
    assert busy == 20_000


def test_arrays_move_to_and_from_jaxs_own_cpu():
    if "cpu" not in (os.environ.get("JAX_PLATFORMS") or "cpu"):
        pytest.skip("JAX_PLATFORMS leaves out cpu")
    there = jax.device_put(add_one(np.arange(5)), jax.devices("xla_cpu")[0])
    assert_array_equal(add_one(jax.device_put(there, jax.devices()[0])), np.arange(5) + 2)


def test_arrays_can_be_parked_in_the_hosts_memory():
    on_device = jax.device_put(0).sharding
    on_host = on_device.with_memory_kind("pinned_host")
    host = np.arange(1 << 20, dtype=np.float32)
    before = used_bytes()
    for parked in (jax.device_put(host, on_host), jax.device_put(jax.device_put(host), on_host)):
        assert parked.block_until_ready().sharding.memory_kind == "pinned_host"
        assert_array_equal(parked, host)
    assert used_bytes() == before
    assert_array_equal(add_one(jax.device_put(parked, on_device)), host + 1)


def test_a_copy_outlives_its_original():
    original = add_one(np.arange(5))
    copy = jax.device_put(original, jax.devices()[0], may_alias=False)
    original.delete()
    assert_array_equal(copy, np.arange(5) + 1)


def test_a_call_returns_before_its_work_is_done():
    count_up(0, 1).block_until_ready()
    steps = 1000
    while (result := count_up(0, steps)).is_ready():
        steps *= 4
        assert steps < 2**30, "every call was finished when it returned"
    assert add_one(result).block_until_ready() == steps + 1
    assert result.is_ready()


def test_donation_deletes_the_argument_and_reuses_its_memory():
    x = jax.device_put(np.zeros(1 << 16, np.float32))
    assert add_one_in_place.lower(x).compile().memory_analysis().alias_size_in_bytes == x.nbytes
    y = add_one_in_place(x)
    assert x.is_deleted()
    assert_array_equal(y, 1)


def test_donation_spares_a_view_that_the_host_holds():
    x = jax.device_put(np.zeros(100, np.float32))
    view = np.asarray(x)
    assert_array_equal(add_one_in_place(x), 1)
    del x
    assert_array_equal(add_one(np.full(100, 7, np.float32)), 8)  # would take the view's memory, were it free
    assert_array_equal(view, 0)


def test_donation_waits_for_earlier_readers():
    x = jax.device_put(np.zeros(100, np.int32))
    read = count_up(x, 2000)
    written = add_one_in_place(x)
    assert_array_equal(read, 2000)
    assert_array_equal(written, 1)


@pytest.mark.parametrize("donated", [0, 1, (0, 1)])
def test_a_donated_buffer_cannot_be_passed_twice(donated):
    x = jax.device_put(np.ones(4, np.float32))
    with pytest.raises((JaxError, ValueError), match="donat"):
        jax.jit(lambda a, b: (a + b, a - b), donate_argnums=donated)(x, x)
    assert_array_equal(add_one(x), 2)


def test_an_unsupported_op_is_named_and_the_next_call_works():
    with pytest.raises(JaxError, match="no_such_target"):
        jax.ffi.ffi_call("no_such_target", jax.ShapeDtypeStruct((4,), np.float32))(np.ones(4, np.float32))
    assert add_one(1) == 2


def test_a_failed_run_fails_its_readers_and_the_next_call_works():
    spread = jax.jit(lambda x: jnp.broadcast_to(x, (1 << 23, 1 << 23)))
    corner = jax.jit(lambda x: x[0, 0])
    with pytest.raises(JaxError, match="RESOURCE_EXHAUSTED"):
        corner(spread(1.0)).block_until_ready()
    assert add_one(1) == 2


def test_memory_is_counted_and_given_back():
    before = used_bytes()
    x = jax.device_put(np.zeros(1 << 20, np.float32)).block_until_ready()
    assert used_bytes() == before + x.nbytes
    x.delete()
    assert used_bytes() == before


def test_memory_analysis_reports_sizes():
    stats = jax.jit(lambda x: x[:100] * 2).lower(np.zeros(1000, np.float32)).compile().memory_analysis()
    assert (stats.argument_size_in_bytes, stats.output_size_in_bytes, stats.temp_size_in_bytes) == (4000, 400, 0)


def test_an_executable_can_be_saved_and_loaded():
    saved = serialize_executable.serialize(add_one.lower(np.arange(3)).compile())
    assert_array_equal(serialize_executable.deserialize_and_load(*saved)(np.arange(3)), [1, 2, 3])


def test_the_persistent_cache_is_written_and_read(tmp_path):
    program = """
        import jax
        jax.monitoring.register_event_listener(lambda name, **_: name.endswith("cache_hits") and print("hit"))
        print(jax.jit(lambda x: x * 3)(2))
    """
    variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [run_python(program, **variables).stdout.split() for _ in range(2)] == [["6"], ["hit", "6"]]


def test_the_persistent_cache_may_ask_a_client_for_more_than_its_name():
    """As it does from JAX 0.12.2 on."""
    cache = types.SimpleNamespace(is_cache_used=lambda client: (client.platform, client.runtime_type))
    _jax_internals._allow_persistent_cache(cache, "tenon")
    client = jax.devices()[0].client
    assert cache.is_cache_used(client) == ("gpu", client.runtime_type)


def test_threads_compile_and_run_at_once():
    shared = jax.device_put(np.arange(50, dtype=np.int32))

    def work(seed):
        step = jax.jit(lambda total, x: total + x * seed, donate_argnums=0)
        total = jax.device_put(np.zeros(50, np.int32))
        for _ in range(100):
            total = step(total, shared)
        return np.array(count_up(total, 10))

    with ThreadPoolExecutor(8) as pool:
        for seed, total in enumerate(pool.map(work, range(16))):
            assert_array_equal(total, np.arange(50) * seed * 100 + 10)


def test_a_forked_child_is_refused_and_its_parent_carries_on():
    program = """
        import os, signal, jax
        double = jax.jit(lambda x: x * 2)
        x = double(1)
        if os.fork() == 0:
            signal.alarm(30)
            for call in (lambda: double(x), lambda: jax.device_put(1.5), x.device.memory_stats):
                try:
                    call()
                except Exception as error:
                    print("fork" in str(error), flush=True)
            del x
            os._exit(0)  # a full exit would hang or crash in JAX's own thread pools
        print(os.wait()[1], double(x))
    """
    assert run_python(program).stdout.split() == ["True", "True", "True", "0", "4"]


def test_a_process_may_exit_with_work_outstanding():
    program = """
        import jax, numpy as np
        square = jax.jit(lambda x: x @ x)
        results = [square(np.ones((300, 300), np.float32)) for _ in range(200)]
        print(len(results))
    """
    assert run_python(program).stdout == "200\n"


def test_collectives_among_one_device():
    def exchange(x):
        return (
            jax.lax.psum(x, "i"),
            jax.lax.all_gather(x, "i", tiled=True),
            jax.lax.psum_scatter(x, "i", tiled=True),
            jax.lax.all_to_all(x, "i", 0, 0, tiled=True),
            jax.lax.ppermute(x, "i", [(0, 0)]),
            x + jax.lax.ppermute(x, "i", []),
        )

    x = np.float32([[1, 2, 3]])
    for result in jax.pmap(exchange, axis_name="i")(x):
        assert_array_equal(result, x)


def test_compiler_options_are_xlas_or_an_error():
    lowered = add_one.lower(1.0)
    assert lowered.compile({"xla_gpu_autotune_level": 0})(1.0) == 2
    with pytest.raises(JaxError, match="No such compile option: 'fast'"):
        lowered.compile({"fast": True})
