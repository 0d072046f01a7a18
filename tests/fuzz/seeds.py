"""Usage: seeds.py FOLDER. Writes the fuzzer's first inputs, into a folder for each reader.

The programs are those of the C tests, a small one for each kind of op, so that a mutation often hits what matters, and
those of giants.py.
"""

import io
import struct
import sys
import warnings
from pathlib import Path

import giants
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.interpreters.mlir import make_ir_context
from jax.extend.backend import get_compile_options
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

PROGRAMS = Path(__file__).parent.parent / "programs"


def array(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (2, 1), ((1, 0), (4, 4)))


def attend(q, k, v):
    return jax.nn.softmax(jnp.where(jnp.tri(128, dtype=bool), q @ k.T, -jnp.inf)) @ v


def convolve(x, w):
    return lax.conv_general_dilated(x, w, (1, 2), ((1, 1), (0, 2)), (1, 1), (2, 1), feature_group_count=2)


matrix, square, indices = array(5, 7), array(6, 6), array(3, dtype="int32")
number, waves = array(dtype="int32"), array(3, 12, dtype="complex64")

FUNCTIONS = {
    "arithmetic": (lambda x, y: jnp.tanh(x * y + 3) / y, matrix, matrix),
    "integers": (lambda x: (x << 2) % 5 ^ lax.clz(x), indices),
    "folded": (lambda: jnp.sum(lax.exp(lax.iota("float32", 9))[2:7] * np.float32([1, 2, 3, 4, 5])),),
    "folded_integers": (lambda: lax.rem(lax.iota("int32", 4) << 3, np.int32([7, 0, -1, 2])),),
    "convert": (lambda x: lax.reduce_precision(x, 4, 3).astype("bfloat16").astype("int8"), matrix),
    "bitcast": (lambda x: lax.bitcast_convert_type(x, "uint8"), matrix),
    "special": (lambda x: lax.erf_inv(x) + lax.lgamma(x), matrix),
    "complex": (lambda z: jnp.abs(lax.sqrt(z) * z), waves),
    "views": (lambda x: lax.rev(x.T, (0,)).reshape(35)[1:30:3] + 1, matrix),
    "broadcast": (lambda x, y: x[:, None, :] + y[:, :, None], matrix, array(5, 3)),
    "pad": (lambda x: lax.pad(x, 1.0, ((2, -1, 3), (0, 4, 0))), matrix),
    "concatenate": (lambda x: jnp.concatenate([x, -x], 1), matrix),
    "dynamic_slice": (lambda x, i: lax.dynamic_slice(x, (i, i), (2, 3)), matrix, number),
    "dynamic_update": (lambda x, y, i: lax.dynamic_update_slice(x, y, (i, i)), matrix, array(2, 3), number),
    "gather": (lambda x, i: x.at[i].get(mode="clip"), matrix, indices),
    "batched_gather": (lambda x, i: jnp.take_along_axis(x, i, 1, mode="clip"), matrix, array(5, 2, dtype="int32")),
    "scatter_add": (lambda x, i, y: x.at[i].add(y), matrix, indices, array(3, 7)),
    "scatter_set": (lambda x, i, y: x.at[:, i].set(y), matrix, indices, array(5, 3)),
    "sum": (lambda x: x.sum((0, 2)), array(5, 7, 300)),
    "softmax": (jax.nn.softmax, matrix),
    "argmax": (lambda x: jnp.argmax(x, 0), matrix),
    "pool": (pool, matrix),
    "pool_gradient": (jax.grad(lambda x: pool(x).sum()), matrix),
    "cumulative": (lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 7), (1, 1), ((0, 0), (6, 0))), matrix),
    "product": (lambda x, y: jax.nn.relu(x @ y), array(64, 96, dtype="float16"), array(96, 200, dtype="float16")),
    "batched_product": (lambda x, y: jnp.einsum("bik,kbj->bij", x, y), array(2, 5, 7), array(7, 2, 9)),
    "attention": (attend, *[array(128, 64, dtype="bfloat16")] * 3),
    "convolution": (convolve, array(3, 16, 9, 11), array(32, 8, 3, 2)),
    "convolution_gradient": (
        lambda x, w: jax.grad(lambda w: convolve(x, w).sum())(w),
        array(3, 4, 9, 7),
        array(6, 2, 3, 3),
    ),
    "sort": (lambda x: jnp.argsort(x), matrix),
    "sort_keys": (lambda x: lax.sort((x, -x), 0, num_keys=2), indices),
    "top_k": (lambda x: lax.top_k(x, 3), matrix),
    "approximate_top_k": (lambda x: lax.approx_max_k(x, 3), matrix),
    "fft": (jnp.fft.fft, waves),
    "real_fft": (lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x)), array(5, 14)),
    "cholesky": (lambda x: lax.linalg.cholesky(x, symmetrize_input=False), square),
    "solve": (lambda x, y: lax.linalg.triangular_solve(x, y, left_side=True), square, array(6, 3)),
    "qr": (jnp.linalg.qr, array(7, 5)),
    "random_bits": (lambda key: lax.rng_bit_generator(key, (5, 7)), array(4, dtype="uint32")),
    "scan": (lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x), matrix),
    "while": (lambda x, n: lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x), (0, x)), matrix, number),
    "switch": (lambda i, x: lax.switch(i, [jnp.sin, jnp.flip, jnp.negative], x), number, matrix),
}


def sharded_functions():
    """On four devices, with the parameter cut both ways."""
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
    rows, tiles = PartitionSpec("a"), PartitionSpec("a", "b")
    x = jax.ShapeDtypeStruct((4, 8), "float32", sharding=NamedSharding(mesh, tiles))

    def collectives(x):
        x = lax.all_to_all(lax.all_gather(x, "b", tiled=True), "a", 0, 1, tiled=True)
        return lax.psum_scatter(lax.ppermute(lax.pmax(x, "a"), "b", [(0, 1)]), "b", tiled=True) + lax.axis_index("a")

    yield "collectives", jax.shard_map(collectives, mesh=mesh, in_specs=tiles, out_specs=tiles, check_vma=False), x
    yield "constraint", lambda x: lax.with_sharding_constraint(x.T @ x, NamedSharding(mesh, rows)).argmax(0), x
    for name in ("views", "scan", "sort", "softmax", "pool_gradient", "concatenate"):
        yield name, (lambda x: x.T.reshape(32)[1:]) if name == "views" else FUNCTIONS[name][0], x


def both_forms(name, function, *arguments):
    # For a TPU, JAX uses XLA's own custom calls, as it does for us.
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    yield f"{name}.mlir", text.encode()
    with make_ir_context():
        yield f"{name}.mlirbc", stablehlo.serialize_portable_artifact(ir.Module.parse(text), "1.13.0", True)


def programs():
    """Each program's name and its text or bytecode."""
    for path in PROGRAMS.glob("**/*.mlir*"):
        yield f"{path.parent.name}-{path.name}", path.read_bytes()
    for name, entry in FUNCTIONS.items():
        yield from both_forms(name, *entry)
    for entry in giants.functions(360):
        yield from both_forms(*entry)
    for uses_shardy in (False, True):
        jax.config.update("jax_use_shardy_partitioner", uses_shardy)
        for name, *entry in sharded_functions():
            yield from both_forms(f"sharded-{uses_shardy}-{name}", *entry)


def compile_options():
    options = get_compile_options(2, 1, device_assignment=[[1], [0]], env_options_overrides={"xla_any": True})
    return [b"", b"\x20\x01", b"\x1a\x07\x4a\x05\x1a\x03\x0a\x01\x00", options.SerializeAsString()]


def npy_files():
    for dtype, order, version in [("<f4", "C", 1), (">c8", "F", 2), ("?", "C", 3), ("V2", "F", 1), (">i8", "C", 1)]:
        for shape in [(), (0, 3), (2, 3)]:
            file = io.BytesIO()
            np.lib.format.write_array(file, np.zeros(shape, dtype, order), (version, 0))
            yield file.getvalue()


def main():
    def write(reader, name, contents):
        folder = Path(sys.argv[1], reader)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(name)).write_bytes(contents)

    warnings.simplefilter("ignore")  # JAX has much to say of the giants' sizes
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_num_cpu_devices", 4)
    options = compile_options()
    for i, (name, program) in enumerate(programs()):
        write("bytecode" if name.endswith("bc") else "text", name, program)
        chosen = options[i % len(options)]
        write("saved", name, struct.pack("<24sQ", b"tenon executable 1", len(chosen)) + chosen + program)
    for reader, inputs in [("options", options), ("npy", npy_files())]:
        for i, contents in enumerate(inputs):
            write(reader, i, contents)


if __name__ == "__main__":
    main()
