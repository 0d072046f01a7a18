"""Programs on four devices: collectives, and the partitioner on each way of writing shardings."""

import functools
import re

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.backend import get_compile_options
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import xla_client
from transformer import (
    STRATEGIES,
    TOKENS,
    assert_close,
    forward,
    make_weights,
    mesh_of,
    put,
    shard_arguments,
    specs_for,
    train,
)


@functools.cache
def four_devices(backend, **settings):
    return backends.open_device(backend, device_count="4", **settings).client.devices()


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


# A transformer.


@functools.cache
def one_device_step():
    return jax.jit(train)(*jax.device_put((make_weights(), TOKENS), backends.open_device("cpu")))


def compile_step(backend, strategy):
    arguments = shard_arguments(four_devices(backend), strategy)
    return jax.jit(train).lower(*arguments).compile(), arguments


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_training_step_gives_the_one_device_result(backend, strategy):
    step, arguments = compile_step(backend, strategy)
    loss, weights = step(*arguments)
    assert_close((loss, weights), one_device_step())
    for old, new in zip(jax.tree.leaves(arguments[0]["layers"]), jax.tree.leaves(weights["layers"]), strict=True):
        assert new.sharding.is_equivalent_to(old.sharding, old.ndim)


def test_a_data_parallel_step_communicates_only_its_gradients_and_loss():
    step, (weights, _) = compile_step("cpu", "data")
    exchanges = re.findall(r"exchange \S+:(\d+) \S+:(\d+)  # (\S+)", step.as_text())
    assert {name for _, _, name in exchanges} == {"all-reduce"}
    # A reduction is one exchange that gives more than it takes, or one that gives as much and then such a one.
    reduced, is_half_done = [], False
    for wanted, held, _ in exchanges:
        reduced += [] if is_half_done else [int(held)]
        is_half_done = wanted == held
    sizes = [leaf.nbytes for leaf in jax.tree.leaves(weights)]
    assert sorted(reduced) == sorted([4, *sizes])


def test_a_fully_sharded_model_runs_in_less_memory_than_its_weights(backend):
    weights, tokens = make_weights(layer_count=12, width=64, hidden=256), TOKENS[:4, :8]
    limit = int(0.4 * sum(leaf.nbytes for leaf in jax.tree.leaves(weights)))
    mesh = mesh_of(four_devices(backend, spill="off", memory_limit=str(limit)), data=4)
    found = jax.jit(forward)(*put((weights, tokens), mesh, (specs_for(weights, shard="data"), P("data"))))
    assert_close(found, jax.jit(forward)(*jax.device_put((weights, tokens), backends.open_device("cpu"))))
    for stats in (device.memory_stats() for device in mesh.devices.flat):
        assert stats["peak_bytes_in_use"] <= limit and stats["peak_bytes_spilled"] == 0


# Every op, under every pair of shardings.

X = np.random.default_rng(2).normal(size=(8, 4, 12)).astype(np.float32)
ROWS = np.array([3, 0, 7, 7, 1, 2, 5, 0], np.int32)
FUNCTIONS = {
    "views": lambda x, y: jnp.concatenate([x[:, 1:], jnp.pad(y, [(0, 0), (1, 0), (0, 0)])[::-1]], 1).T.reshape(6, -1),
    "products": lambda x, y: (jnp.einsum("abc,dbc->ad", x, y), jnp.einsum("abc,abd->acd", x, y).sum(0)),
    "reductions": lambda x, y: (x.max((0, 2)), jnp.argmin(y, 2), lax.reduce(x, 0.0, lax.add, (1,)), (y > 0).all(0)),
    "indexing": lambda x, y: (
        x[ROWS],
        x.at[ROWS].add(y),
        x.at[ROWS[:3]].set(y[:3]),
        lax.dynamic_slice_in_dim(x, y.argmax() % 4, 2),
    ),
    "batched_indexing": lambda x, y: jax.vmap(lambda a, b, i: (a[i % 4], a.at[i % 4].add(b[0])))(x, y, ROWS),
    "windows": lambda x, y: (jnp.cumsum(x, 2), lax.conv(x, y[..., :3], (1,), "SAME"), jnp.sort(y, 1), lax.top_k(x, 2)),
    "numeric": lambda x, y: (jnp.fft.fft(x + 1j * y).sum(0), jnp.linalg.cholesky(x @ x.mT + 9 * jnp.eye(4))),
    "loops": lambda x, y: lax.scan(lambda c, row: (lax.cond(c.sum() > 0, jnp.sin, jnp.cos, c) + row, c.sum(0)), x, y),
    "random": lambda x, y: x + jax.random.uniform(jax.random.key(0), y.shape) * jnp.arange(12),
}
SPECS = [P(), P("a"), P(("b", "a")), P("a", "b"), P(None, ("a", "b")), P("b", None, "a"), P(None, None, ("a", "b"))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops_are_right_however_their_operands_lie(name):
    function, mesh = FUNCTIONS[name], mesh_of(four_devices("cpu"), a=2, b=2)
    expected = jax.jit(function)(*jax.device_put((X, X[::-1] * 2), backends.xla_device()))
    for i, first in enumerate(SPECS):
        for second in (first, SPECS[(2 * i + 1) % len(SPECS)]):
            found = jax.jit(function)(*put((X, X[::-1] * 2), mesh, (first, second)))
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected)


def test_any_sharding_becomes_any_other():
    mesh = mesh_of(four_devices("cpu"), a=2, b=2)
    for before in SPECS:
        wanted = [NamedSharding(mesh, spec) for spec in SPECS]
        for found in jax.jit(lambda x: [x] * len(SPECS), out_shardings=wanted)(put(X, mesh, before)):
            for shard in found.addressable_shards:
                np.testing.assert_array_equal(shard.data, X[shard.index])


@pytest.mark.parametrize(
    ("sizes", "shape", "spec"),
    [({"a": 4}, (2, 4), P()), ({"a": 4}, (4, 2), P("a")), ({"a": 2, "b": 2}, (2, 4), P("a"))],
)
def test_a_result_lies_along_whole_axes(sizes, shape, spec):
    mesh = mesh_of(four_devices("cpu"), **sizes)
    found = jax.jit(lambda x: x.reshape(shape))(put(np.arange(8), mesh, P(tuple(sizes))))
    assert found.sharding.is_equivalent_to(NamedSharding(mesh, spec), 2)
    np.testing.assert_array_equal(found, np.arange(8).reshape(shape))


def test_an_op_without_a_rule_gathers_and_says_so(capfd):
    mesh = mesh_of(four_devices("cpu", log="info"), a=4)
    np.testing.assert_array_equal(jax.jit(lambda x: jnp.sort(x, 0))(put(X, mesh, P("a"))), np.sort(X, 0))
    assert "sort has no rule for tiles along dimension 0 of operand 0, which is gathered" in capfd.readouterr().err


# Collectives.


def collectives(x):
    ring = [(i, (i + 1) % 4) for i in range(3)]
    return (
        lax.psum(x, "a"),
        lax.pmax(x.astype(jnp.bfloat16), "a", axis_index_groups=[[0, 3], [2, 1]]),
        lax.pmax(-abs(x), "a", axis_index_groups=[[3], [2, 0, 1]]),
        lax.psum(jnp.tile(x, 500)[..., 1:].astype(jnp.int32), "a"),
        lax.all_gather(x * 1j, "a", axis=2, tiled=True),
        lax.psum_scatter(x, "a", scatter_dimension=2, tiled=True),
        lax.all_to_all(x, "a", 2, 1, tiled=True),
        lax.all_to_all(x, "a", 1, 1, tiled=True),
        lax.ppermute(x, "a", ring),
        x + lax.axis_index("a"),
    )


def expected_collectives():
    x = X.reshape(4, 2, 4, 12)
    each = lambda value: np.stack([value] * 4)
    rounded = x.astype(jnp.bfloat16)
    return (
        each(x.sum(0)),
        np.maximum(rounded, rounded[::-1]),
        np.concatenate([each(-abs(x[:3]).min(0))[:3], -abs(x[3:])]),
        each(np.tile(x, 500)[..., 1:].astype(np.int32).sum(0)),
        each(np.concatenate(x * 1j, 2)),
        np.stack(np.split(x.sum(0), 4, 2)),
        np.stack([np.concatenate(part, 1) for part in np.split(x, 4, 3)]),
        x.transpose(2, 1, 0, 3),
        np.concatenate([0 * x[:1], x[:3]]),
        x + np.arange(4).reshape(4, 1, 1, 1),
    )


def assert_collectives(found):
    for a, b in zip(found, expected_collectives(), strict=True):
        np.testing.assert_allclose(
            np.asarray(a).reshape(b.shape).astype(np.complex64), b.astype(np.complex64), atol=1e-5
        )


def test_collectives_under_shard_map(backend):
    mesh = mesh_of(four_devices(backend), a=4)
    assert_collectives(
        jax.jit(jax.shard_map(collectives, mesh=mesh, in_specs=P("a"), out_specs=P("a"), check_vma=False))(X)
    )


def test_collectives_under_pmap():
    assert_collectives(jax.pmap(collectives, "a", devices=four_devices("cpu"))(X.reshape(4, 2, 4, 12)))


CONTROLS = {
    "branch": (lambda f, x: lax.cond(x[0] >= 2, f, lambda x: x, x), [2, 3]),
    "loop": (lambda f, x: lax.while_loop(lambda x: x[0] < 3, lambda x: f(x) + 2, x), [0, 1, 2, 2]),
    "counted loop": (lambda f, x: lax.fori_loop(0, 2, lambda _, x: f(x), x), [0, 0, 1, 1, 2, 2, 3, 3]),
}


@pytest.mark.parametrize("control", CONTROLS)
def test_callbacks_inside_control_flow_under_shard_map(control):
    run, expected = CONTROLS[control]
    seen = []

    def note(x):
        jax.debug.callback(lambda x: seen.append(int(x[0])), x)
        return x

    mesh = mesh_of(four_devices("cpu"), a=4)
    jax.jit(jax.shard_map(functools.partial(run, note), mesh=mesh, in_specs=P("a"), out_specs=P("a")))(np.arange(4))
    jax.effects_barrier()
    assert sorted(seen) == expected


def run_on_four(text, arguments, replicas=1, partitions=4):
    """Each argument and result is a list with an entry for each device."""
    devices = four_devices("cpu")
    options = get_compile_options(replicas, partitions, np.arange(4).reshape(replicas, partitions))
    executable = devices[0].client.compile_and_load(text, xla_client.DeviceList(tuple(devices)), options)
    sharding = NamedSharding(mesh_of(devices, a=4), P("a"))
    arrays = [jax.device_put(np.concatenate(parts), sharding) for parts in arguments]
    return [
        [np.array(part) for part in parts]
        for parts in executable.execute_sharded(arrays).disassemble_into_single_device_arrays()
    ]


REPLICAS = """
func.func @main(%x: tensor<1xf32>) -> (tensor<1xf32>, tensor<1xf32>, tensor<ui32>) {
  %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>} : (tensor<1xf32>) -> tensor<1xf32>
  %sent = "stablehlo.collective_broadcast"(%x) {replica_groups = dense<[[2, 0, 1]]> : tensor<1x3xi64>}
      : (tensor<1xf32>) -> tensor<1xf32>
  %id = stablehlo.replica_id : tensor<ui32>
  return %sum, %sent, %id : tensor<1xf32>, tensor<1xf32>, tensor<ui32>
}"""


def test_replicas():
    found = run_on_four(REPLICAS, [np.float32([[1], [2], [4], [8]])], replicas=4, partitions=1)
    assert [np.ravel(parts).tolist() for parts in found] == [[3, 3, 12, 12], [4, 4, 4, 0], [0, 1, 2, 3]]


ACROSS_BOTH = """
func.func @main(%x: tensor<4xi32>) -> (tensor<16xi32>, tensor<1xi32>) {
  %all = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64, GROUPS} : (tensor<4xi32>) -> tensor<16xi32>
  %share = "stablehlo.reduce_scatter"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
  }) {scatter_dimension = 0 : i64, GROUPS} : (tensor<4xi32>) -> tensor<1xi32>
  return %all, %share : tensor<16xi32>, tensor<1xi32>
}"""


@pytest.mark.parametrize(("group", "order"), [([0, 1], [0, 2, 1, 3]), ([1, 0], [2, 0, 3, 1])])
def test_a_group_of_replicas_is_listed_for_each_partition(group, order):
    groups = f"replica_groups = dense<[{group}]> : tensor<1x2xi64>"
    text = ACROSS_BOTH.replace("GROUPS", groups + ", channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>")
    x = np.arange(16, dtype=np.int32).reshape(4, 4)
    gathered, shares = run_on_four(text, [x], replicas=2, partitions=2)
    assert [part.tolist() for part in gathered] == [x[order].ravel().tolist()] * 4
    assert np.ravel(shares)[order].tolist() == x.sum(0).tolist()


def test_a_collective_that_some_never_reach_is_an_error():
    def lopsided(x):
        return lax.cond(lax.axis_index("a") == 0, lambda: lax.psum(x, "a"), lambda: x)

    mesh = mesh_of(four_devices("cpu"), a=4)
    with pytest.raises(jax.errors.JaxRuntimeError, match="never entered"):
        jax.jit(jax.shard_map(lopsided, mesh=mesh, in_specs=P("a"), out_specs=P("a"), check_vma=False))(
            X
        ).block_until_ready()


# The other ways of writing shardings. Each sums the rows of each of two halves, and doubles that.

SUM = """"stablehlo.all_reduce"(%local) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>, use_global_device_ids,
      channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (tensor<1x2xf32>) -> tensor<1x2xf32>"""
ENCODINGS = {
    "shardy": """
module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=4]>
  func.func @main(%x: tensor<4x2xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
      -> (tensor<2x2xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x":(2)2}]>}) {
    %halves = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x":(1)2}, {}]>]
        manual_axes={"x"} (%local: tensor<1x2xf32>) {
      %sum = SUM
      sdy.return %sum : tensor<1x2xf32>
    } : (tensor<4x2xf32>) -> tensor<2x2xf32>
    %moved = sdy.sharding_constraint %halves <@mesh, [{?}, {"x":(1)2, ?}p1]> : tensor<2x2xf32>
    %twice = stablehlo.add %moved, %halves : tensor<2x2xf32>
    return %twice : tensor<2x2xf32>
  }
}""",
    "xla": """
func.func @main(%x: tensor<4x2xf32> {mhlo.sharding = "{devices=[4,1]<=[4]}"})
    -> (tensor<2x2xf32> {mhlo.sharding = "{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}"}) {
  %0 = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{devices=[4,1]0,1,2,3}"} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %local = stablehlo.custom_call @SPMDFullToShardShape(%0) {mhlo.sharding = "{manual}"} : (tensor<4x2xf32>) -> tensor<1x2xf32>
  %sum = SUM
  %1 = stablehlo.custom_call @Sharding(%sum) {mhlo.sharding = "{manual}"} : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %halves = stablehlo.custom_call @SPMDShardToFullShape(%1) {mhlo.sharding = "{devices=[2,1,2]<=[4] last_tile_dim_replicate}"}
      : (tensor<1x2xf32>) -> tensor<2x2xf32>
  %twice = stablehlo.add %halves, %halves : tensor<2x2xf32>
  return %twice : tensor<2x2xf32>
}""",
    "exported": r"""
module attributes {mhlo.frontend_attributes = {xla.sdy.meshes = "{mesh = #sdy.mesh<[\"x\"=2, \"y\"=2]>}"}} {
  func.func @main(%x: tensor<4x2xf32>
      {mhlo.frontend_attributes = {xla.sdy.sharding = "#sdy.sharding<@mesh, [{\"x\", \"y\"}, {}]>"}})
      -> (tensor<2x2xf32> {mhlo.sharding = "{devices=[1,2,2]0,2,1,3 last_tile_dim_replicate}"}) {
    %tile = stablehlo.custom_call @xla.sdy.GlobalToLocalShape(%x) {mhlo.frontend_attributes = {
        xla.sdy.in_shardings = "#sdy.sharding_per_value<[<@mesh, [{\"x\", \"y\"}, {}]>]>",
        xla.sdy.manual_axes = "#sdy<manual_axes{\"x\", \"y\"}>"}} : (tensor<4x2xf32>) -> tensor<1x2xf32>
    %sum = call @xla.sdy.manual_computation_body(%tile) : (tensor<1x2xf32>) -> tensor<1x2xf32>
    %halves = stablehlo.custom_call @xla.sdy.LocalToGlobalShape(%sum) {mhlo.frontend_attributes = {
        xla.sdy.manual_axes = "#sdy<manual_axes{\"x\", \"y\"}>",
        xla.sdy.out_shardings = "#sdy.sharding_per_value<[<@mesh, [{\"x\"}, {}]>]>"}} : (tensor<1x2xf32>) -> tensor<2x2xf32>
    %twice = stablehlo.add %halves, %halves : tensor<2x2xf32>
    %result = stablehlo.custom_call @xla.sdy.FuncResultSharding(%twice) {mhlo.frontend_attributes = {
        xla.sdy.sharding = "#sdy.sharding_per_value<[<@mesh, [{}, {\"y\"}]>]>"}} : (tensor<2x2xf32>) -> tensor<2x2xf32>
    return %result : tensor<2x2xf32>
  }
  func.func @xla.sdy.manual_computation_body(%local: tensor<1x2xf32>) -> tensor<1x2xf32> {
    %sum = SUM
    return %sum : tensor<1x2xf32>
  }
}""",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_of_shardings(encoding):
    rows = np.arange(8, dtype=np.float32).reshape(4, 1, 2)
    (found,) = run_on_four(ENCODINGS[encoding].replace("SUM", SUM), [rows])
    assert [part.ravel().tolist() for part in found] == [[4, 20], [8, 24]] * 2


def explicit_mesh():
    return jax.set_mesh(jax.make_mesh((4,), ("a",), (jax.sharding.AxisType.Explicit,), devices=four_devices("cpu")))


def test_an_explicit_mesh_annotates_combiners_and_comparators_too():
    def function(x, i):
        return jnp.argmax(x, 1), jnp.sort(x, 1), x.at[:, i].max(0.5, out_sharding=P("a")), jax.lax.cummax(x, 1)

    x, i = np.random.default_rng(0).random((8, 6), np.float32), np.int32([1, 4, 1])
    expected = np.argmax(x, 1), np.sort(x, 1), np.where(np.isin(range(6), i), np.maximum(x, 0.5), x)
    with explicit_mesh():
        assert_close(jax.jit(function)(jax.device_put(x, P("a")), i), (*expected, np.maximum.accumulate(x, 1)))


def test_special_functions_algorithms_and_layouts_keep_their_tiles():
    def function(x):
        y = with_layout_constraint(lax.digamma(x), Layout((1, 0)))
        return jnp.dot(y, np.eye(8, dtype=np.float32), precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X6)

    mesh, x = mesh_of(four_devices("cpu"), a=4), np.abs(backends.normal(8, 8))
    tiles = jax.device_put(x, NamedSharding(mesh, P("a")))
    for spread in function, jax.shard_map(function, mesh=mesh, in_specs=P("a"), out_specs=P("a")):
        compiled = jax.jit(spread).lower(tiles).compile()
        np.testing.assert_allclose(compiled(tiles), lax.digamma(x), rtol=1e-6)
        assert compiled.cost_analysis()["bytes received"] == 0


def test_tiles_become_addends_where_they_lie():
    x = np.arange(1, 9, dtype=np.float32)
    with explicit_mesh():
        tiles = jax.device_put(x, P("a"))
        step = jax.jit(lambda x: x, out_shardings=P(unreduced={"a"})).lower(tiles).compile()
        addends = [shard.data for shard in step(tiles).addressable_shards]
    np.testing.assert_array_equal(addends, x * np.eye(4).repeat(2, 1))
    assert step.cost_analysis()["bytes received"] == 0
