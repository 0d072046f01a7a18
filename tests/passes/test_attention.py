"""Attention and its gradient, however they are spelt, are a few kernels on a GPU, and agree with the unfused ops."""

import functools
import re

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytestmark = pytest.mark.parametrize("backend", ["opencl", "cuda", "hip"], indirect=True)

BF16, F16, F32 = jnp.bfloat16, jnp.float16, jnp.float32
LENGTHS = [1, 63, 65, 1500]
KEYS_AND_VALUES = "5"  # the index of an op that gives both gradients


def attend(q, k, v, extra, modify=lambda s, _: s, softmax=jax.nn.softmax, precision=None):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=F32, precision=precision)
    weights = softmax(modify(scores / 8, extra)).astype(v.dtype)
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v, precision=precision)


def causal(scores, k=0):
    return jnp.tri(*scores.shape[-2:], k=k, dtype=bool)


def library(q, k, v, _, **options):
    return jax.nn.dot_product_attention(q, k[:, :, :2], v[:, :, :2], **options)


def softmax_by_hand(scores):
    powers = jnp.exp(scores - scores.max(-1, keepdims=True))
    return powers * (1 / powers.sum(-1, keepdims=True))


def softmax_with_own_rule(scores):
    with jax.softmax_custom_jvp(True):
        return jax.nn.softmax(scores)


def heads_as_batch(q, k, v, extra):
    """Regroups its scores, and keeps them in the operands' type."""
    batch, length, heads, _ = q.shape
    q, k, v = (x.swapaxes(1, 2).reshape(batch * heads, x.shape[1], -1) for x in (q, k, v))
    scores = (q @ k.mT).reshape(batch, heads, length, -1) / 8 + jnp.where(extra[0] < 1, 0, -1e4).astype(q.dtype)
    return (
        (jax.nn.softmax(scores).reshape(batch * heads, length, -1) @ v).reshape(batch, heads, length, -1).swapaxes(1, 2)
    )


def keys_first(q, k, v, _):
    weights = jax.nn.softmax(jnp.einsum("bkd,bqhd->bkqh", k[:, :, 0], q / 8), axis=1)
    return jnp.einsum("bkqh,bkd->bqhd", weights, v[:, :, 0])


MODIFIERS = {
    "plain": lambda s, _: s,
    "peaked": lambda s, _: s * 40,
    "causal": lambda s, _: jnp.where(causal(s), s, -1e30),
    "causal_by_adding": lambda s, _: s + (1 - jnp.tril(jnp.ones(s.shape[-2:], s.dtype))) * -1e9,
    "causal_inverted": lambda s, _: jnp.where(~causal(s), -jnp.inf, s),
    "first_row_fully_masked": lambda s, _: jnp.where(causal(s, -1), s, -1e30),
    "bias": lambda s, extra: s + extra,
    "masked_rows": lambda s, extra: jnp.where((extra > 0) & (extra[:, :1] > 0), s, -1e30),
    "capped": lambda s, _: 5 * jnp.tanh(s / 5),
}
SPELLINGS = {name: functools.partial(attend, modify=modify) for name, modify in MODIFIERS.items()} | {
    "grouped": functools.partial(library, is_causal=True),
    "sliding": functools.partial(library, local_window_size=(20, 3)),
    "by_hand": functools.partial(attend, modify=MODIFIERS["causal"], softmax=softmax_by_hand),
    "own_rule": functools.partial(attend, softmax=softmax_with_own_rule),
    "recomputed": jax.checkpoint(attend),
    "heads_as_batch": heads_as_batch,
    "keys_first": keys_first,
}
BANDED = {"causal", "causal_by_adding", "causal_inverted", "grouped", "sliding", "by_hand"}


def make_arguments(queries, keys=None, dtype=BF16, depth=64, value_depth=64):
    """q, k, v, a number for each score, and the output's gradient."""
    rng, keys = np.random.default_rng(queries), keys or queries
    shapes = (queries, depth), (keys, depth), (keys, value_depth), (queries, value_depth)
    q, k, v, u = (rng.standard_normal((2, length, 4, cols)).astype(dtype) for length, cols in shapes)
    return q, k, v, rng.standard_normal((queries, keys), np.float32), u


def with_gradients(function):
    def both(q, k, v, extra, u):
        output, pull_back = jax.vjp(lambda *inputs: function(*inputs, extra), q, k, v)
        return output, *pull_back(u)

    return both


def run_fused(backend, folder, function, arguments):
    """The results, and the graph that was left to fuse."""
    results = backends.run(backends.open_device(backend, dump=str(folder)), function, *arguments)
    (graph,) = folder.glob("*.arranged.txt")
    return results, graph.read_text()


def run_unfused(function, arguments):
    return backends.run(backends.open_device("cpu", fuse="off"), function, *arguments)


def check(backend, folder, function, arguments, tolerance):
    """Holds each result to that of the unfused ops in f32, as a whole and row by row. Returns the graph."""
    results, graph = run_fused(backend, folder, function, arguments)
    for found, expected in zip(results, run_unfused(function, [x.astype(F32) for x in arguments]), strict=True):
        gaps, sizes = (np.linalg.norm(x, axis=-1) for x in (found.astype(F32) - expected, expected))
        typical = max(np.sqrt(np.mean(sizes**2)), 1)
        assert np.sqrt(np.mean(gaps**2)) <= tolerance * typical
        assert np.all(gaps <= 10 * tolerance * (sizes + typical))
    return graph


def assert_fused(graph, gradients):
    assert "tenon.matmul" not in graph
    ops = re.findall(r"tenon.attention_gradient .*index = \[(\d)\]", graph)
    assert len(ops) + ops.count(KEYS_AND_VALUES) == gradients
    assert graph.count("tenon.attention") > len(ops)


def cases(quick):
    """Every spelling at every length. A device that may be a CPU takes only a few, unless the run is full."""
    return [
        pytest.param(name, length, marks=[] if name in quick and length == 65 else pytest.mark.full("opencl"))
        for name in SPELLINGS
        for length in LENGTHS
    ]


@pytest.mark.parametrize(("spelling", "length"), cases(quick=set()))
def test_attention_matches_the_unfused_ops(backend, spelling, length, tmp_path):
    arguments = make_arguments(length)[:4]
    (found,), graph = run_fused(backend, tmp_path, SPELLINGS[spelling], arguments)
    (expected,) = run_unfused(SPELLINGS[spelling], arguments)
    np.testing.assert_allclose(found.astype(F32), expected.astype(F32), rtol=2e-2, atol=2e-2)
    if length > 1:
        assert_fused(graph, 0)
    if length > 64 and spelling in BANDED:
        assert "tenon.scores" not in graph


@pytest.mark.full("opencl")
@pytest.mark.parametrize("spelling", ["plain", "bias", "heads_as_batch", "keys_first"])
def test_one_query_with_many_keys(backend, spelling, tmp_path):
    graph = check(backend, tmp_path, SPELLINGS[spelling], make_arguments(1, 200)[:4], 1e-2)
    assert backend != "cuda" or "tenon.attention" in graph


@pytest.mark.parametrize(("spelling", "length"), cases(quick={"sliding"}))
def test_gradient_matches_the_unfused_ops(backend, spelling, length, tmp_path):
    tolerance = 2e-2 if spelling == "peaked" else 1e-2
    graph = check(backend, tmp_path, with_gradients(SPELLINGS[spelling]), make_arguments(length), tolerance)
    if length > 1:
        assert_fused(graph, 3)
    if length > 64 and spelling in BANDED:
        assert "tenon.scores" not in graph


@pytest.mark.full("opencl")
@pytest.mark.parametrize("spelling", ["causal", "bias"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(BF16, 1e-2), (F16, 2e-3), (F32, 2e-3)])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "value_depth"), [(100, 700, 40, 72), (333, 77, 128, 128), (130, 130, 256, 8)]
)
def test_other_types_and_shapes(backend, spelling, dtype, tolerance, queries, keys, depth, value_depth, tmp_path):
    arguments = make_arguments(queries, keys, dtype, depth, value_depth)
    graph = check(backend, tmp_path, with_gradients(SPELLINGS[spelling]), arguments, tolerance)
    if dtype != F32 or depth <= 128:
        assert_fused(graph, 3)


@pytest.mark.full("opencl")
@pytest.mark.parametrize("spelling", ["causal", "masked_rows"])
def test_highest_precision_keeps_f32(backend, spelling, tmp_path):
    function = with_gradients(functools.partial(SPELLINGS[spelling], precision="highest"))
    assert_fused(check(backend, tmp_path, function, make_arguments(70, 200, F32, 21, 35), 2e-6), 3)


@jax.custom_vjp
def clip_gradient(x):
    return x


clip_gradient.defvjp(lambda x: (x, None), lambda _, gradient: (jnp.clip(gradient, -0.5, 0.5),))

# The last has a hook for its slopes, though its scores need none.
HUGE_FORMS = {name: MODIFIERS[name] for name in ("plain", "causal", "bias")} | {
    "clipped": lambda s, extra: clip_gradient(MODIFIERS["causal"](s, extra))
}
HUGE_TYPES = {
    "bf16": (BF16, None, 1e-2),
    "f16": (F16, None, 2e-3),
    "tf32": (F32, None, 2e-3),
    "f32": (F32, "highest", 1e-5),
}


@pytest.mark.full("opencl")
@pytest.mark.parametrize("form", HUGE_FORMS)
@pytest.mark.parametrize("kind", HUGE_TYPES)
def test_gradient_with_huge_scores(backend, form, kind, tmp_path):
    """Scores reach 1e8 in every row of one head, and in a few rows of two others. Keys are multiples of 1/16 and
    those queries of 2^12, so every type has their scores exactly, and agrees on which is the greatest."""
    dtype, precision, tolerance = HUGE_TYPES[kind]
    q, k, v, extra, u = make_arguments(300, dtype=dtype)
    k[:] = np.round(k.astype(F32) * 16) / 16
    for rows in np.s_[:, :, 0], np.s_[:, 5::37, 1], np.s_[:, -1, 2]:
        q[rows] = np.round(q[rows].astype(F32) * 2) * 4096
    k[:, :, 0] *= 4096
    arguments = q, k, v, np.zeros_like(extra), u
    function = with_gradients(functools.partial(attend, modify=HUGE_FORMS[form], precision=precision))
    found, graph = run_fused(backend, tmp_path, function, arguments)
    expected = run_unfused(function, [x.astype(F32) for x in arguments])
    assert_fused(graph, 3)
    # A slope is a difference of terms about 8 in size, and is then scaled by 1/8 and multiplied by a key or a query.
    units = v, k, q, u
    for result, right, unit in zip(found, expected, units, strict=True):
        gaps, sizes = (np.abs(x).max((0, 1, 3)) for x in (result.astype(F32) - right, right))
        np.testing.assert_array_less(gaps, 2 * tolerance * np.maximum(sizes, np.abs(unit.astype(F32)).max((0, 1, 3))))


@pytest.mark.full("opencl")
@pytest.mark.parametrize("argument", [0, 1, 2])
def test_only_the_gradients_in_use_are_computed(backend, argument, tmp_path):
    def gradient(q, k, v, extra, _):
        return jax.grad(lambda *inputs: (attend(*inputs).astype(F32) ** 2).sum(), argument)(q, k, v, extra)

    assert_fused(check(backend, tmp_path, gradient, make_arguments(65), 1e-2), 1)


@pytest.mark.full("opencl")
def test_gradient_of_a_plain_sum(backend, tmp_path):
    """The output's gradient is a constant, and nothing uses the output itself."""

    def gradient(q, k, v, extra, _):
        return jax.grad(lambda *inputs: attend(*inputs).astype(F32).sum(), (0, 1, 2))(q, k, v, extra)

    assert_fused(check(backend, tmp_path, gradient, make_arguments(65), 1e-2), 3)


@pytest.mark.full("opencl")
def test_gradient_of_recomputed_layers_in_a_loop(backend, tmp_path):
    def layers(q, k, v, extra):
        layer = jax.checkpoint(lambda x, _: (SPELLINGS["causal"](x, k, v, extra), None))
        return jax.lax.scan(layer, q, length=2)[0]

    assert_fused(check(backend, tmp_path, with_gradients(layers), make_arguments(65), 1e-2), 3)


@pytest.mark.full("opencl")
def test_gradient_has_the_same_bits_each_time(backend):
    device, arguments = backends.open_device(backend), make_arguments(700)
    executable = backends.compile_text(device, backends.lower(with_gradients(SPELLINGS["grouped"]), *arguments))
    first, second = (backends.execute(device, executable, arguments) for _ in range(2))
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


def with_dropout(q, k, v, extra, u):
    def softmax(scores):
        return jnp.where(extra < 1, jax.nn.softmax(scores) / 0.84, 0)

    return with_gradients(functools.partial(attend, softmax=softmax))(q, k, v, extra, u)


def with_learnt_bias(q, k, v, extra, u):
    return jax.vjp(SPELLINGS["bias"], q, k, v, extra)[1](u)


@pytest.mark.full("opencl")
@pytest.mark.parametrize(("function", "gradients"), [(with_dropout, 3), (with_learnt_bias, 4)])
def test_dropout_and_a_learnt_bias(backend, function, gradients, tmp_path):
    assert_fused(check(backend, tmp_path, function, make_arguments(65), 1e-2), gradients)


def with_tangents(q, k, v, extra, u):
    return jax.jvp(lambda q: attend(q * 8, k, v, extra), (q / 8,), (u / 8,))


def with_other_keys(q, k, v, extra, u):
    """The gradient's ops, but for the keys in the last product."""
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q / 8, k, preferred_element_type=F32))
    gradients = jnp.einsum("bqhd,bkhd->bhqk", u, v, preferred_element_type=F32)
    slopes = weights * (gradients - (weights * gradients).sum(-1, keepdims=True))
    return jnp.einsum("bhqk,bkhd->bqhd", slopes.astype(k.dtype), k[:, ::-1])


@pytest.mark.full("opencl")
@pytest.mark.parametrize("function", [with_tangents, with_other_keys])
def test_what_the_kernels_do_not_compute_stays_right(backend, function, tmp_path):
    assert "tenon.attention_gradient" not in check(backend, tmp_path, function, make_arguments(65), 1e-2)


@pytest.mark.full("opencl")
def test_training_keeps_nothing_as_large_as_the_scores(backend):
    length = 4096
    shapes = [jax.ShapeDtypeStruct((1, length, 8, 64), BF16)] * 3

    def loss(q, k, v):
        return (SPELLINGS["causal"](SPELLINGS["grouped"](q, k, v, None), k, v, None).astype(F32) ** 2).sum()

    executable = backends.compile_text(
        backends.open_device(backend), backends.lower(jax.grad(loss, (0, 1, 2)), *shapes)
    )
    assert executable.get_compiled_memory_stats().temp_size_in_bytes < 8 * length * length // 2
