"""Foreign code as steps of a plan: handlers for jax.ffi, and `buffer_callback`."""

import ctypes
import gc
import shutil
import subprocess
from pathlib import Path

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.buffer_callback import buffer_callback
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from project import run_python

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
SCALAR = jax.ShapeDtypeStruct((), np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    has_gpu = jax.devices()[0].backend == "cuda" and shutil.which("nvcc")
    compiler = ["nvcc", "-x", "cu", "-Xcompiler"] if has_gpu else ["c++"]
    if not shutil.which(compiler[0]):
        pytest.skip("needs a C++ compiler")
    path, source = tmp_path_factory.mktemp("ffi") / "handlers.so", Path(__file__).with_name("handlers.cc")
    options = ["-fPIC", "-shared", "-std=c++17", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run([*compiler, *options, source, "-o", path], check=True)
    library, wrap = ctypes.CDLL(path), jax.ffi.pycapsule
    for name in "copy", "describe", "accumulate", "scatter":
        jax.ffi.register_ffi_target(name, wrap(library[name]))
    if has_gpu:
        jax.ffi.register_ffi_target("accumulate", wrap(library.accumulate_on_gpu), platform="CUDA")
    library.counter_id.restype = ctypes.c_void_p
    jax.ffi.register_ffi_type(
        "counter", {"type_id": wrap(library.counter_id()), "type_info": wrap(library.counter_info)}
    )
    jax.ffi.register_ffi_target("count", {"instantiate": wrap(library.start_counting), "execute": wrap(library.count)})
    return library


@pytest.fixture
def cpu(library):
    with jax.default_device(backends.open_device("cpu")):
        yield


def accumulate(x, y):
    call = jax.ffi.ffi_call("accumulate", y, input_output_aliases={1: 0}, vmap_method="broadcast_all")
    return call(x, y, scale=np.float32(3))


def test_a_handler_runs_between_kernels_and_in_a_loop(library, device):
    def program(x, call):
        first = jnp.tanh(x @ x.T)
        looped = jax.lax.fori_loop(0, 5, lambda _, y: call(first, y) / 2, call(first, first))
        return looped @ first, first

    x = jax.device_put(backends.normal(96, 8) / 4, device)
    if device.backend not in ("cpu", jax.devices()[0].backend) or device.backend in ("opencl", "hip"):
        with pytest.raises(jax.errors.JaxRuntimeError, match="test_ffi.py.*only for other hardware.*TENON_BACKEND"):
            accumulate(x, x)
        return
    with jax.default_matmul_precision("highest"):
        compiled = jax.jit(lambda x: program(x, accumulate)).lower(x).compile()
        expected = program(x, lambda x, y: y + 3 * x)
    assert compiled.as_text().count("# @accumulate") == 2
    for _ in range(3):
        assert_allclose(compiled(x), expected, rtol=1e-4, atol=1e-4)


def test_an_aliased_operand_is_overwritten_only_if_it_may_be(cpu):
    x, y = jnp.array(X), jnp.array(X)
    assert_array_equal(jax.jit(accumulate)(x, y), 4 * X)
    assert_array_equal(y, X)
    in_place = jax.jit(accumulate, donate_argnums=1)
    assert "copy" not in in_place.lower(x, y).compile().as_text()
    assert_array_equal(in_place(x, y), 4 * X)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_handler_gets_its_attributes_and_shapes(cpu, as_text):
    def describe(x):
        call = jax.ffi.ffi_call("describe", jax.ShapeDtypeStruct((64,), np.uint8), input_layouts=[(2, 0, 1)])
        inner = {"depth": np.float32(1.5)}
        return call(x, small=np.int8(-3), real=0.25, flag=True, name="a\0b", list=np.int32([7, 7]), inner=inner)

    x = X.astype(np.complex64)
    found = backends.run(backends.open_device("cpu"), describe, x)[0] if as_text else jax.jit(describe)(x)
    assert np.asarray(found).tobytes().strip() == b"2x3x4x -3 0.25 1 a\0b 1.5 7 7"


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.bool_])
def test_arrays_lie_as_their_layouts_say(cpu, dtype):
    x = (X % 5 + 1j * (X % 5) ** 2).astype(dtype) if dtype == np.complex64 else (X % 5).astype(dtype)
    flat = jax.ffi.ffi_call("copy", jax.ShapeDtypeStruct((24,), dtype), input_layouts=[(2, 0, 1)])(x)
    assert_array_equal(flat, x.transpose(2, 0, 1).ravel())
    assert_array_equal(jax.ffi.ffi_call("copy", x, output_layouts=(2, 0, 1))(flat), x)


def test_failures_come_back_with_the_place_of_the_call(cpu):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"INVALID_ARGUMENT.*test_ffi.py.*@copy.*the sizes differ"):
        jax.ffi.ffi_call("copy", SCALAR)(X).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"@nobody is not supported.*jax\.ffi"):
        jax.ffi.ffi_call("nobody", SCALAR)(X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="packed"):
        jax.ffi.ffi_call("copy", SCALAR)(jnp.zeros(8, jnp.int4))


def test_a_handler_may_finish_on_other_threads(cpu):
    assert_array_equal(jax.ffi.ffi_call("scatter", jnp.zeros(40))(), range(40))
    with pytest.raises(jax.errors.JaxRuntimeError, match="too long"):
        jax.ffi.ffi_call("scatter", jnp.zeros(50))().block_until_ready()


def test_state_lives_as_long_as_its_program(cpu, library):
    live = ctypes.c_int.in_dll(library, "live_counters")
    count = jax.jit(lambda: jax.ffi.ffi_call("count", SCALAR, has_side_effect=True)(start=np.float32(5)))
    assert [float(count()) for _ in range(3)] == [5, 6, 7]
    assert live.value == 1
    jax.effects_barrier()
    jax.clear_caches()
    del count
    gc.collect()
    assert live.value == 0


def test_an_untyped_function_gets_its_opaque_bytes(cpu, library):
    jax.ffi.register_ffi_target("untyped", jax.ffi.pycapsule(library.untyped), api_version=0)
    call = jax.ffi.ffi_call("untyped", SCALAR, custom_call_api_version=3, legacy_backend_config="\0\7")
    assert call(np.float32(2)) == 9


def test_handlers_from_before_the_plugins_start_are_found(library):
    """Even if a plugin that starts first takes them, as CUDA's does."""
    program = """
        import ctypes, sys, jax, jaxlib.xla_client, numpy as np
        jax.ffi.register_ffi_target("copy", jax.ffi.pycapsule(ctypes.CDLL(sys.argv[1]).copy))
        jaxlib.xla_client.register_custom_call_handler("cpu", lambda *_: None)
        print(jax.ffi.ffi_call("copy", np.int32(0))(np.int32(7)), jax.default_backend())
    """
    assert run_python(program, library._name, TENON_BACKEND="cpu").stdout.split() == ["7", "tenon"]


@pytest.mark.parametrize("has_batch", [False, True])
def test_a_sharded_call_is_cut_only_along_its_batch(library, has_batch):
    primitive = jax.extend.core.Primitive("copy")
    primitive.def_abstract_eval(lambda x: x)

    def lower(ctx, x):
        batch = jax.interpreters.mlir.ir_attribute({"num_batch_dims": str(int(has_batch))})
        return jax.ffi.ffi_lowering("copy", extra_attributes={"mhlo.frontend_attributes": batch})(ctx, x)

    jax.interpreters.mlir.register_lowering(primitive, lower, platform="cpu")
    mesh = Mesh(backends.open_device("cpu", device_count=2).client.devices(), "a")
    x = jax.device_put(X, NamedSharding(mesh, PartitionSpec("a")))
    compiled = jax.jit(primitive.bind).lower(x).compile()
    assert (compiled.cost_analysis()["bytes received"] == 0) == has_batch
    assert_array_equal(compiled(x), X)


def test_a_buffer_callback_works_in_place_and_outlives_its_function(device):
    def double(context, out, x):
        if device.backend == "cpu":
            np.from_dlpack(out)[...] = 2 * np.asarray(x)
            return
        with cupy.cuda.ExternalStream(context.stream):
            cupy.multiply(cupy.asarray(x), 2, out=cupy.from_dlpack(out))

    def program(x):
        return buffer_callback(double, x)(x + 1) - 1

    x = jax.device_put(X, device)
    if device.backend == "opencl":
        with pytest.raises(NotImplementedError, match="pure_callback"):
            jax.jit(program)(x)
        return
    cupy = device.backend == "cpu" or pytest.importorskip("cupy")
    found = jax.jit(program)(x)
    jax.clear_caches()
    assert_array_equal(found, 2 * X + 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        buffer_callback(lambda *_: 1 / 0, x)(x).block_until_ready()
