"""What fusion promises: how many kernels a program has and how much memory it needs, as well as its values."""

import functools

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose
from plans import Plan


def test_a_table_is_computed_before_it_is_gathered(plan_of):
    places = np.arange(1 << 16, dtype=np.int32) * 7 % 99
    assert plan_of(lambda x, i: (x[1:] - x[:-1] * 3)[i], normal(100), places).kernels == 2


def layer_norm(x, scale, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale + bias


ONE_KERNEL = Plan(kernels=1, temporary_bytes=0, copies=0, results=["result0"])
IN_PLACE = Plan(kernels=1, temporary_bytes=0, copies=0, results=["arg0"])
row_shapes = pytest.mark.parametrize("shape", [(7, 33), (4, 64, 768), (16, 20000)], ids=str)


@row_shapes
def test_softmax_is_one_kernel(plan_of, shape):
    assert plan_of(jax.nn.softmax, normal(*shape)) == ONE_KERNEL


@row_shapes
def test_layer_norm_is_one_kernel(plan_of, shape):
    assert plan_of(layer_norm, normal(*shape), normal(shape[-1]), normal(shape[-1]) + 1) == ONE_KERNEL


def test_softmax_down_columns_is_one_kernel(plan_of):
    assert plan_of(lambda x: jax.nn.softmax(x, axis=0), normal(100, 300)) == ONE_KERNEL


def test_a_gpu_does_not_store_the_weights_of_long_columns(plan_of, backend):
    x = normal(20_000, 40)
    plan = plan_of(lambda x: jax.nn.softmax(x, axis=0), x)
    assert backend == "cpu" or plan.temporary_bytes < x.nbytes // 8


def test_a_gather_wraps_its_negative_indices_itself(plan_of):
    assert plan_of(lambda x, i: x[i], normal(50, 8), np.arange(20_000, dtype=np.int32) % 100 - 50) == ONE_KERNEL


def test_both_parts_of_a_tiny_complex_matmul_share_a_kernel(plan_of):
    def multiply(a, b, x, y):
        product = lax.complex(a, b) @ lax.complex(x, y)
        return product.real, product.imag

    assert plan_of(multiply, *normal(2, 4, 4), *normal(2, 4, 9000)).kernels == 1


def test_the_gradient_of_softmax_is_one_kernel(plan_of):
    x = normal(64, 500)
    assert plan_of(lambda x, weights: jax.vjp(jax.nn.softmax, x)[1](weights), x, x[::-1]) == ONE_KERNEL


@pytest.mark.parametrize("approximate", [True, False])
def test_a_product_with_bias_and_gelu_is_one_kernel(plan_of, approximate):
    def layer(x, weights, bias):
        return jax.nn.gelu(x @ weights + bias, approximate)

    assert plan_of(layer, normal(96, 64), normal(64, 136), normal(136)) == ONE_KERNEL


def test_views_cost_no_kernel(plan_of):
    def shuffle(x, rows):
        x = jnp.pad(x.T[::-1, 1::2], 3).reshape(-1, 2)
        return jnp.take(jnp.concatenate([x, x * 2]), rows, axis=0, mode="clip")

    assert plan_of(shuffle, normal(40, 30), np.arange(-5, 1000, dtype=np.int32)[::-1]) == ONE_KERNEL


def test_results_that_share_their_work_share_a_kernel(plan_of):
    plan = plan_of(lambda x: (jnp.exp(x) + 1, jnp.exp(x).sum(1), jnp.exp(x).max(1)), normal(300, 500))
    assert (plan.kernels, plan.temporary_bytes) == (1, 0)


def test_the_parts_of_complex_results_share_their_work(plan_of):
    x, y = normal(2, 300, 140).view(np.complex64)
    assert plan_of(lambda x, y: x * y + jnp.exp(y), x, y) == ONE_KERNEL


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sixteen_equal_parts_are_joined_by_one_kernel(plan_of, axis):
    parts = normal(16, 70, 130)
    assert plan_of(lambda *parts: jnp.stack([jnp.exp(x) for x in parts], axis), *parts) == ONE_KERNEL


def test_equal_parts_are_joined_by_the_kernels_that_make_them(plan_of):
    assert plan_of(lambda x: jnp.stack([x.max(1), x.sum(1)], 1), normal(70, 130)) == ONE_KERNEL
    assert plan_of(lambda x: jnp.concatenate([x @ x.T, -(x @ x.T)], 1), normal(72, 136)) == ONE_KERNEL


def test_parts_that_are_joined_and_narrowed_are_stored_from_one_point(plan_of, dump_folder):
    def turn(x, y):
        return jnp.concatenate([x + y, x - y], 1).astype(np.float16)

    assert plan_of(turn, *normal(2, 50, 64)) == ONE_KERNEL
    (kernels,) = dump_folder.glob("*.kernels.txt")
    assert "select" not in kernels.read_text()


def test_joined_parts_are_read_only_once_they_are_stored(plan_of):
    def join(*parts):
        joined = jnp.stack(parts, 1)
        return joined, joined.sum(1), joined + 1

    plan_of(join, *normal(12, 70))


UPDATES = {
    "dynamic update": lambda x, i, row: lax.dynamic_update_slice(x, row[None], (i, i * 0)),
    "scatter": lambda x, i, row: x.at[i].set(row),
    "scatter-add": lambda x, i, row: x.at[i].add(row),
    "elementwise": lambda x, i, row: x * row + i,
}


@pytest.mark.parametrize("update", UPDATES)
def test_a_donated_array_is_updated_in_place(plan_of, update):
    assert plan_of(UPDATES[update], normal(1000, 64), np.int32(17), normal(64), donated=0) == IN_PLACE


def test_a_row_at_a_known_place_is_updated_in_place(plan_of):
    row = normal(64)
    plan = plan_of(lambda x, row: x.at[3].add(row), normal(1000, 64), row, donated=0)
    assert (plan.results, plan.copies) == (["arg0"], 0)
    assert plan.temporary_bytes <= row.nbytes


def test_an_array_that_is_not_donated_is_copied_once(plan_of):
    plan = plan_of(UPDATES["scatter"], normal(1000, 64), np.int32(17), normal(64))
    assert plan == Plan(kernels=1, temporary_bytes=0, copies=1, results=["result0"])


def test_a_donated_array_is_not_overwritten_while_it_is_read_elsewhere(plan_of):
    assert plan_of(lambda x: x + x.T, normal(400, 400), donated=0).results == ["result0"]


def test_a_loop_updates_its_state_in_place(plan_of):
    def fill(x):
        return lax.fori_loop(1, 50, lambda i, x: x.at[i].set(x[i - 1] * 0.5 + 1), x)

    x = normal(1000, 64)
    plan = plan_of(fill, x, donated=0)
    assert plan.results == ["arg0"]
    assert plan.temporary_bytes < x.nbytes / 100


def test_temporaries_share_memory(plan_of):
    def layers(x, weights):
        for _ in range(8):
            x = jnp.tanh(x @ weights)
        return x

    x = normal(128, 64)
    plan = plan_of(layers, x, normal(64, 64) / 8)
    assert (plan.kernels, plan.temporary_bytes) == (8, 2 * x.nbytes)


EAGER_OPS = {
    "add": lambda x: x + x,
    "add a row": lambda x: x + x[0],
    "transpose": lambda x: x.T,
    "sum": lambda x: x.sum(1),
}


@pytest.mark.parametrize("op", EAGER_OPS)
def test_an_op_at_another_shape_needs_no_new_gpu_kernel(backend, plan_of, dump_folder, op):
    if backend == "cpu":
        pytest.skip("the CPU compiles no source")
    sources = []
    for shape in [(37, 50), (21, 64), (100, 131)]:
        plan_of(EAGER_OPS[op], normal(*shape))
        sources.append({path.read_text() for path in dump_folder.iterdir() if "tn_main" in path.read_text()})
    assert len(sources[0]) == 1
    assert sources[1] | sources[2] <= sources[0]


@pytest.mark.parametrize("shape", [(5, 7), (4096, 64), (64, 4096)], ids=str)
def test_every_schedule_applies_a_reductions_initial_value(plan_of, shape):
    def at_least_two(x):
        return lax.reduce(x, np.float32(2), lambda a, b: lax.select(a > b, a, b), [1])

    assert plan_of(at_least_two, normal(*shape) / 2).copies == 0


def test_interleaved_arrays_are_computed_and_reduced_in_one_kernel(plan_of):
    def interleave(a, b):
        even = lax.pad(jnp.exp(a), np.float32(0), ((0, 1, 1), (0, 0, 0), (0, 0, 0)))
        return even + lax.pad(a * b, np.float32(0), ((1, 0, 1), (0, 0, 0), (0, 0, 0)))

    halves = normal(2, 128, 520, 8)
    assert plan_of(interleave, *halves) == ONE_KERNEL
    assert plan_of(lambda a, b: interleave(a, b).max(2), *halves) == ONE_KERNEL


def test_scatters_into_the_same_zeros_copy_nothing(plan_of):
    def two_sums(x, places):
        return [jnp.zeros(5000, np.float32).at[places].add(terms) for terms in (x, x * x)]

    assert plan_of(two_sums, normal(300), np.arange(300, dtype=np.int32) ** 2 % 5000).copies == 0


def test_wrapping_an_index_stores_nothing(backend, plan_of):
    def lookup(x, pairs):
        return x.at[pairs[:, [1, 0]][:, [1, 0]][:, 0]].get(mode="fill", fill_value=0)

    pairs = np.arange(-3000, 3000, dtype=np.int32).reshape(-1, 2)
    assert plan_of(lookup, normal(2000), pairs) == ONE_KERNEL or backend == "cpu"


def test_small_updates_share_a_kernel_unless_one_reads_what_the_other_overwrites(backend, plan_of):
    def append(keys, values, x, at):
        return keys.at[at].set(x), lax.dynamic_update_index_in_dim(values, 2 * x, at, 0)

    def shift(keys, values, x, at):
        return keys.at[at].set(values[3] + x), values.at[at].set(keys[at])

    arguments = normal(9, 40), 3 * normal(9, 40), normal(40), np.uint32(3)
    plan = plan_of(append, *arguments, donated=(0, 1))
    assert (plan.kernels, plan.copies) == (2 if backend == "cpu" else 1, 0)
    assert plan_of(shift, *arguments, donated=(0, 1)).copies == 0


def test_a_depthwise_convolution_is_one_kernel(plan_of):
    def depthwise(x, w):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=12)

    assert plan_of(depthwise, normal(2, 9, 10, 12), normal(3, 3, 1, 12)) == ONE_KERNEL


def test_transposes_between_convolutions_with_channels_first_cancel(plan_of):
    def layers(count, x, w):
        for _ in range(count):
            x = jax.nn.relu(lax.conv(x, w, (1, 1), "SAME") + w[:, :1, 0, :1])
        return x

    arguments = normal(2, 16, 12, 12), normal(16, 16, 3, 3)
    two, three = (plan_of(functools.partial(layers, count), *arguments) for count in (2, 3))
    assert three.kernels == two.kernels + 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_deep_product_of_bytes_is_exact(device, dtype):
    limits = np.iinfo(dtype)
    a = np.random.default_rng(0).choice(np.array([limits.min, limits.max, limits.max], dtype), (9, 5001))
    (found,) = backends.run(device, lambda a: jnp.matmul(a, a.T, preferred_element_type=jnp.int32), a)
    np.testing.assert_array_equal(found, a.astype(np.int32) @ a.T.astype(np.int32))


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_unaligned_slices_and_pads_of_a_large_array(device, dtype):
    x = (np.arange(601 * 503) % 32749).astype(dtype).reshape(601, 503)
    (shifted,) = backends.run(device, lambda x: x[1:, 3:] + x[:-1, 1:-2] // 4096, x)
    np.testing.assert_array_equal(shifted, x[1:, 3:] + x[:-1, 1:-2] // 4096)
    (padded,) = backends.run(device, lambda x: jnp.pad(x, ((0, 0), (0, 9))), x)
    np.testing.assert_array_equal(padded, np.pad(x, ((0, 0), (0, 9))))


def test_a_gpus_kernels_make_the_small_copies_of_a_loop(backend, tmp_path):
    """The state is also stacked, as it is both before and after each trip."""

    def run(w, x):
        return lax.scan(lambda h, _: (new := jnp.tanh(h @ w), (h, new)), x, length=5)[1]

    device = backends.open_device(backend, dump=str(tmp_path), resident_loops="off")
    arguments = normal(8, 8), normal(4, 8)
    for a, b in zip(*(backends.run(place, run, *arguments) for place in (device, backends.xla_device())), strict=True):
        assert_allclose(a, b, atol=1e-4)
    (path,) = tmp_path.glob("*.plan.txt")
    assert backend == "cpu" or "copy" not in path.read_text().partition("region 1")[2]


def test_complex_stacks_of_a_loop_stay_in_pairs(plan_of):
    x = normal(50, 4096).view(np.complex64)
    assert plan_of(lambda x: lax.scan(lambda c, x: (0.5j * c + x, c), x[0], x)[1], x).temporary_bytes < x.nbytes // 8
