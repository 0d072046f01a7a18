"""Random attention programs, with masks, biases, dropout, grouped heads and few queries, agree with XLA in f64."""

import dataclasses
import functools
import re

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytestmark = pytest.mark.parametrize("backend", ["cpu", "opencl", "cuda", "hip"], indirect=True)

BF16, F16, F32, F64 = jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64
TOLERANCES = {BF16: 1.2e-2, F16: 3e-3, F32: 3e-3}
MASKS = ["causal", "window", "lengths", "padding_on_the_left", "packed", "scattered", "short_queries"]


@dataclasses.dataclass(frozen=True)
class Program:
    queries: int
    keys: int
    batch: int = 2
    heads: int = 2  # of keys and values
    group: int = 2
    depth: int = 32
    dtype: type = BF16
    masks: tuple[str, ...] = ()
    masks_by: str = "select"  # or "add", "argument" for an added array from outside, or "where" for the softmax's own
    caps: bool = False
    bias: str | None = None  # the axes of bhgqk that it varies along
    dropout: str | None = None  # "select" or "multiply"
    gradients: tuple[int, ...] = ()  # of q, k, v and the bias

    def make_mask(self, lengths, samples, scattered):
        """As [batch or 1, 1, 1, queries or 1, keys or 1]."""
        query, key = jnp.arange(self.queries)[:, None] + max(self.keys - self.queries, 0), jnp.arange(self.keys)
        lengths = lengths[:, None, None]
        kinds = {
            "causal": lambda: (key <= query)[None],
            "window": lambda: (abs(key - query) < 70)[None],
            "lengths": lambda: key < lengths,
            "padding_on_the_left": lambda: key >= lengths // 2,
            "packed": lambda: samples[:, -self.queries :, None] == samples[:, None, -self.keys :],
            "scattered": lambda: scattered[:, None],
            "short_queries": lambda: query < lengths + 50,
        }
        return functools.reduce(jnp.logical_and, [kinds[name]() for name in self.masks])[:, None, None]

    def attend(self, q, k, v, bias, lengths, samples, scattered, kept, addend):
        wide = jnp.promote_types(q.dtype, F32)
        scores = jnp.einsum("bqhgd,bkhd->bhgqk", q, k, preferred_element_type=wide) * self.depth**-0.5
        if self.caps:
            scores = 3 * jnp.tanh(scores / 3)
        if self.bias:
            scores += bias
        mask = self.make_mask(lengths, samples, scattered) if self.masks else None
        if self.masks and self.masks_by == "select":
            scores = jnp.where(mask, scores, -1e30)
        elif self.masks and self.masks_by != "where":
            scores += addend if self.masks_by == "argument" else jnp.where(mask, 0, -1e30).astype(wide)
        weights = jax.nn.softmax(scores, where=mask if self.masks_by == "where" else None).astype(v.dtype)
        if self.dropout == "select":
            weights = jnp.where(kept, weights / 0.75, 0)
        elif self.dropout:
            weights *= kept[:1, :1].astype(v.dtype) * 1.25
        return jnp.einsum("bhgqk,bkhd->bqhgd", weights, v)

    def run(self, u, *arguments):
        def of_chosen(*chosen):
            given = dict(enumerate(arguments)) | dict(zip(self.gradients, chosen, strict=True))
            return self.attend(*given.values())

        output, pull_back = jax.vjp(of_chosen, *(arguments[i] for i in self.gradients))
        return output, *pull_back(u)

    def make_arguments(self, rng):
        sizes = self.batch, self.heads, self.group, self.queries, self.keys, self.depth
        extents = dict(zip("bhgqkd", sizes, strict=True))
        u, q, k, v = (
            rng.standard_normal([extents[axis] for axis in axes]).astype(self.dtype)
            for axes in ("bqhgd", "bqhgd", "bkhd", "bkhd")
        )
        bias = rng.standard_normal([extents[axis] if axis in (self.bias or "") else 1 for axis in "bhgqk"], np.float32)
        lengths = rng.choice([0, 1, 64, self.keys, *rng.integers(self.keys, size=8)], self.batch).astype(np.int32)
        samples = np.sort(rng.integers(3, size=(self.batch, max(self.queries, self.keys)), dtype=np.int32))
        scattered = rng.random((self.batch, self.keys)) < 0.995
        kept = rng.random([extents[axis] if self.dropout else 1 for axis in "bhgqk"]) < 0.75
        addend = np.float32(0)
        if self.masks:
            with jax.default_device(backends.xla_device()):
                addend = np.where(self.make_mask(lengths, samples, scattered), 0, -1e30).astype(np.float32)
        return u, q, k, v, bias, lengths, samples, scattered, kept, addend


def draw_program(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    decodes = rng.random() < 0.3
    keys = pick(130, 600, 1100, 2048) if decodes else pick(16, 49, 160, 256, 333, 544)
    bias = pick(None, None, None, "hgqk", "qk", "hk", "bk", "bhgqk")
    gradients = () if decodes else pick((), (0, 1, 2), (0, 1, 2), (0, 1, 2, 3), (0, 1, 2, 3), (1,), (2,), (0, 3))
    return Program(
        queries=pick(1, 1, 3, 40) if decodes else pick(keys, keys, 70, 200),
        keys=keys,
        batch=pick(1, 2, 3, 9),
        heads=pick(1, 2, 4),
        group=pick(1, 2, 4),
        depth=pick(24, 32, 64, 64, 128),
        dtype=pick(BF16, BF16, BF16, F16, F32),
        masks=tuple(rng.choice(MASKS, pick(0, 1, 1, 2, 2), replace=False).tolist()),
        masks_by=pick("select", "select", "add", "argument", "where"),
        caps=pick(False, False, True),
        bias=bias,
        dropout=None if decodes else pick(None, None, None, "select", "multiply"),
        gradients=tuple(i for i in gradients if i < 3 or bias),
    )


def check(backend, folder, program, arguments):
    """Holds each result to the reference, as a whole and row by row. Returns the graph."""
    results = backends.run(backends.open_device(backend, dump=str(folder)), program.run, *arguments)
    wide = [x.astype(F64) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in arguments]
    tolerance = TOLERANCES[program.dtype]
    for found, expected in zip(results, backends.run(backends.xla_device(), program.run, *wide), strict=True):
        gaps, sizes = (np.linalg.norm(x, axis=-1) for x in (found.astype(F64) - expected, expected))
        typical = max(np.sqrt(np.mean(sizes**2)), 1)
        assert np.sqrt(np.mean(gaps**2)) <= tolerance * typical, program
        assert np.all(gaps <= 10 * tolerance * (sizes + typical)), program
    (graph,) = folder.glob("*.arranged.txt")
    return graph.read_text()


@pytest.mark.full("cpu", "opencl")
@pytest.mark.parametrize("seed", range(120))
def test_random_programs(backend, seed, tmp_path):
    rng = np.random.default_rng(seed)
    program = draw_program(rng)
    graph = check(backend, tmp_path, program, program.make_arguments(rng))
    if min(program.queries, program.keys) >= 32 and not (backend == "cpu" and program.gradients):
        assert "tenon.matmul" not in graph, program


FEATURES = {
    "packed_samples": Program(200, 200, masks=("causal", "packed"), gradients=(0, 1, 2)),
    "capped_window": Program(200, 200, masks=("window",), caps=True, gradients=(0, 1, 2)),
    "padded_rows": Program(150, 200, masks=("causal", "padding_on_the_left"), masks_by="add", gradients=(0, 1, 2)),
    "empty_rows": Program(
        96, 160, masks=("causal", "short_queries", "padding_on_the_left"), masks_by="where", gradients=(0, 1, 2)
    ),
    "decoding": Program(1, 700, group=4, masks=("lengths",)),
    "dropout_and_learnt_bias": Program(64, 96, bias="hgqk", dropout="select", gradients=(0, 1, 2, 3)),
    "many_grouped_heads": Program(300, 300, 12, 4, 3, 64, masks=("causal",), gradients=(0, 1, 2)),
    "small_windows": Program(16, 16, 40, bias="hgqk", gradients=(0, 1, 2, 3)),
}


QUICK = {"decoding": [], "packed_samples": pytest.mark.full("opencl")}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=QUICK.get(name, pytest.mark.full("cpu", "opencl"))) for name in FEATURES]
)
def test_features_stay_fused(backend, name, tmp_path):
    program = FEATURES[name]
    graph = check(backend, tmp_path, program, program.make_arguments(np.random.default_rng(1)))
    skips_keys = program.masks and program.masks_by in ("select", "where")
    if skips_keys or backend == "cuda" or (backend != "cpu" and program.queries >= 32):
        assert "tenon.matmul" not in graph
        assert "tenon.attention" in graph


@pytest.mark.full
@pytest.mark.parametrize(
    "program",
    [
        Program(1030, 1030, depth=8, group=4, dtype=F32, bias="hgqk", dropout="select", gradients=(0, 1, 2, 3)),
        Program(2200, 1000, depth=8, masks=("causal",), caps=True, bias="bk", dropout="multiply", gradients=(1, 3)),
    ],
    ids=["learnt_bias", "capped"],
)
def test_long_attention_with_dropout_is_fused(backend, program, tmp_path):
    assert "tenon.matmul" not in check(backend, tmp_path, program, program.make_arguments(np.random.default_rng(2)))


@pytest.mark.full
@pytest.mark.parametrize(
    "program",
    [
        Program(2100, 2100, 1, 2, 2, 512, masks=("causal",), gradients=(0, 1, 2)),
        Program(4100, 4201, 1, 1, 1, 264, F32, masks=("window", "lengths"), caps=True, bias="qk", gradients=(0, 1, 2)),
        Program(700, 900, 3, 5, 2, 320, F16, masks=("packed",), dropout="select", gradients=(1, 2)),
    ],
    ids=["grouped", "hooked", "dropout"],
)
def test_wide_heads_run_in_slices(backend, program, tmp_path):
    assert "while" in check(backend, tmp_path, program, program.make_arguments(np.random.default_rng(2)))


@pytest.mark.full("opencl")
def test_the_gradient_of_a_small_bias_fills_the_device(backend, tmp_path):
    """It has one tile for each head, so the windows are added up in parts, which then need a reduction."""
    shapes = [jax.ShapeDtypeStruct((8192, 49, 1, 32), BF16)] * 3 + [jax.ShapeDtypeStruct((1, 1, 49, 49), F32)]
    gradient = jax.grad(lambda *x: (jax.nn.dot_product_attention(*x).astype(F32) ** 2).sum(), 3)
    backends.compile_text(backends.open_device(backend, dump=str(tmp_path)), backends.lower(gradient, *shapes))
    (graph,) = tmp_path.glob("*.arranged.txt")
    (summed,) = re.findall(r"summed_batches = \[(\d+),", graph.read_text())
    assert 1 < int(summed) < 8192


@pytest.mark.full("opencl")
def test_wide_heads_never_store_their_scores(backend):
    def loss(*qkv):
        return (jax.nn.dot_product_attention(*qkv, is_causal=True).astype(F32) ** 2).sum()

    length = 32768
    text = backends.lower(jax.grad(loss, (0, 1, 2)), *[jax.ShapeDtypeStruct((1, length, 1, 512), BF16)] * 3)
    device = backends.open_device(backend)
    assert backends.compile_text(device, text).get_compiled_memory_stats().temp_size_in_bytes < length * length // 2


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(Program(1, 1024, group=4, masks=("lengths",)), id="decoding"),
        pytest.param(
            Program(64, 1024, masks=("lengths",), caps=True, bias="hgqk", gradients=(0,)),
            id="gradient",
            marks=pytest.mark.full("opencl"),
        ),
    ],
)
def test_keys_past_the_lengths_are_not_read(backend, program):
    """A weight of 0 would make NaN of these values."""
    u, q, k, v, bias, _, *others = program.make_arguments(np.random.default_rng(0))
    device, lengths = backends.open_device(backend), np.array([300, 7], np.int32)
    run = functools.partial(backends.execute, device)
    executable = backends.compile_text(device, backends.lower(program.run, u, q, k, v, bias, lengths, *others))
    expected = run(executable, (u, q, k, v, bias, lengths, *others))
    v[:, 512:] = np.nan
    for found, right in zip(run(executable, (u, q, k, v, bias, lengths, *others)), expected, strict=True):
        assert found.tobytes() == right.tobytes()


@pytest.mark.full("opencl")
def test_a_bias_may_mask_all_that_a_mask_keeps(backend, tmp_path):
    """Those rows attend to the keys that the mask leaves out, which score higher."""
    program = Program(200, 200, batch=1, masks=("causal",), bias="hgqk", gradients=(0, 1, 2))
    arguments = program.make_arguments(np.random.default_rng(0))
    arguments[4][0, 1, 0, :, :20] = -1e35
    assert "tenon.matmul" not in check(backend, tmp_path, program, arguments)
