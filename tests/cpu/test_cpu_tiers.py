"""A kernel that goes to the system's C compiler gives the interpreter's bits."""

import re

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def compile_alike(tmp_path):
    """Checks both tiers against each other and against XLA, and returns the sources that were compiled."""

    def run(function, *arguments, **settings):
        text = backends.lower(function, *arguments)
        devices = (
            backends.open_device("cpu", cpu_compile="always", dump=str(tmp_path), **settings),
            backends.open_device("cpu", cpu_compile="never", **settings),
            backends.xla_device(),
        )
        results = (backends.run_text(device, text, arguments) for device in devices)
        for compiled, interpreted, expected in zip(*results, strict=True):
            assert compiled.tobytes() == interpreted.tobytes()
            assert_allclose(compiled, expected, rtol=1e-5, atol=1e-5 * np.abs(expected[np.isfinite(expected)]).max())
        return "".join(path.read_text() for path in tmp_path.glob("*.c"))

    return run


@pytest.mark.parametrize("settings", [{}, {"target": "portable"}], ids=str)
def test_a_reduction_that_prefetches(compile_alike, settings):
    assert "prefetch" in compile_alike(jnp.matmul, normal(700, 3001), normal(3001), **settings)


SCATTERS = {
    "counts": lambda x, i: jnp.bincount(i, length=40),
    "sums": lambda x, i: jnp.zeros(50, x.dtype).at[i].add(jnp.exp(x)),
    "sparse products": lambda x, i: jnp.zeros(50, x.dtype).at[i].add(x * x.at[i[::-1]].get(mode="fill", fill_value=0)),
    "maxima": lambda x, i: jnp.zeros(50, x.dtype).at[i].max(x),
    "maxima of sines": lambda x, i: jnp.zeros(50, x.dtype).at[i].max(jnp.sin(x)),
    "last values": lambda x, i: jnp.zeros(50, x.dtype).at[i].set(x),
    "shifted places": lambda x, i: jnp.zeros(50, x.dtype).at[jnp.pad(i, 3)[:-6]].add(x),
    "batches": lambda x, i: jax.vmap(lambda k: jnp.zeros(50, x.dtype).at[i + k].add(x * k))(jnp.arange(3)),
}


@pytest.mark.parametrize("count", [33, 1001, 4352, 5003])
@pytest.mark.parametrize("name", SCATTERS)
def test_colliding_stores_keep_their_order(compile_alike, name, count):
    places = np.random.default_rng(0).integers(-60, 60, count, np.int32)
    places[count // 4 : -count // 4] %= 40
    assert ("staged" if count > 4096 else "vector_prelude") in compile_alike(SCATTERS[name], normal(count), places)


@pytest.mark.parametrize("name", SCATTERS)
def test_long_segments_keep_their_order(compile_alike, name):
    """Some parts of the row have one segment or a few, some have many, and some have an index that is out of range."""
    random = np.random.default_rng(0)
    places = np.repeat(random.integers(0, 40, 200, np.int32), random.choice([1, 2, 40, 300], 200))
    places[::3000] = 60
    assert ("segments" in compile_alike(SCATTERS[name], normal(places.size), places)) == (name != "last values")


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.float16, jnp.bfloat16], ids=lambda t: t.__name__)
def test_long_segments_of_each_type(compile_alike, dtype):
    def combine(x, i):
        start = jnp.zeros(50, dtype).at[i]
        return (start.max if dtype is np.bool_ else start.add)(x).astype(np.float32)

    values = np.random.default_rng(0).integers(0, 2, 5000).astype(dtype)
    assert "segments" in compile_alike(combine, values, np.arange(5000, dtype=np.int32) // 111)


PAIRS = {
    "distances": lambda x, y: ((x[:, None] - y) ** 2).sum(-1),
    "nearest coordinate": lambda x, y: jnp.abs(x[:, None] - y[::-1]).argmin(-1),
    "two phases": lambda x, y: jax.nn.logsumexp(x[:, None] * y, -1),
}


@pytest.mark.parametrize(("rows", "cols"), [(4, 64), (37, 150)])
@pytest.mark.parametrize("name", PAIRS)
def test_rows_share_what_they_gather(compile_alike, name, rows, cols):
    assert "tn_move_records" in compile_alike(PAIRS[name], normal(rows, 23), normal(cols, 23))
    assert "staged" in compile_alike(lambda x, y: PAIRS[name](x, y[:, ::5]), normal(rows + 2, 23), normal(cols, 115))


RECORDS = {
    "softmax": jax.nn.softmax,
    "search": lambda x: x.argmax(-1),
    "gathered rows": lambda x: jnp.exp(x[jnp.arange(150) * 7 % 203]).sum(-1),
    "padded rows": lambda x: jnp.pad(x, ((3, 2), (1, 1)))[:, ::-1].sum(-1),
    "matrices by vectors": lambda x: (x[:, :, None] * x[::-1, None] * x[:, ::-1, None]).sum(-1),
    "transpose": lambda x: x[:192].T + 1,
    "stack": lambda x: jnp.stack([x[:, 0] * i for i in range(x.shape[1])], -1),
    "bytes": lambda x: ((x > 0).T.astype(np.int8) + 1).T.sum(-1),
}


@pytest.mark.parametrize(("width", "dtype"), [(5, np.float32), (7, np.float64), (20, np.float32)])
def test_records_are_transposed(compile_alike, width, dtype):
    x = np.random.default_rng(0).normal(size=(203, width)).astype(dtype)
    assert "tn_move_records" in compile_alike(
        lambda *xs: [f(x) for f, x in zip(RECORDS.values(), xs, strict=True)], *[x] * len(RECORDS)
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
def test_records_of_narrow_types(compile_alike, dtype):
    x = np.random.default_rng(0).integers(0, 120, (203, 21)).astype(dtype)
    assert "tn_move_records" in compile_alike(lambda x, y: (x - x.max(-1, keepdims=True), y[:192].T + 1), x, x)


def test_what_leads_to_a_call_is_computed_once(compile_alike):
    def call(x):
        y = jnp.polyval(np.linspace(0.1, 1, 7, dtype=np.float32), jnp.exp(-abs(x)))
        return y + jnp.sin(y) * jnp.cos(y + 1)

    assert compile_alike(call, normal(20011)).count("tn_exp_f32") == 1


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_integer_division_is_exact(compile_alike, dtype):
    edges = np.array([0, 1, 2, 3, 7, -1, -2, 46341, 2**31 - 1, 2**31 - 2, -(2**31), 1 - 2**31]).astype(dtype)
    compile_alike(lambda x, y: (lax.div(x, y), lax.rem(x, y)), *np.meshgrid(edges, edges))


def test_what_no_step_changes_is_hoisted(compile_alike):
    def scale(x, i):
        picked = jnp.take_along_axis(jnp.pad(x, ((0, 0), (1, 0))), i[:, None], 1)
        return (x * jnp.sin(jnp.exp(picked / 9) + x.max(1, keepdims=True))).sum(1)

    assert "hoisted" in compile_alike(scale, normal(900, 9), np.arange(900, dtype=np.int32) % 10)


def test_an_epilogue_calls_the_library_on_blocks_wider_than_its_tiles(compile_alike):
    assert "tn_call_all" in compile_alike(lambda a, b: jnp.sin(a @ b / 9), normal(20, 30), normal(30, 260))


def test_counting_bits(compile_alike):
    x = np.random.default_rng(0).integers(0, 1 << 64, 99, np.uint64)
    x[:2] = 0, (1 << 64) - 1
    compile_alike(lambda x: (lax.population_count(x), lax.population_count(x.astype(np.uint32))), x)


@pytest.mark.parametrize("settings", [{}, {"target": "portable"}], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tiny_kernel_calls_the_interpreters_library(compile_alike, dtype, settings):
    def call(x, y):
        unary = lax.sin, lax.cos, lax.tan, lax.expm1, lax.cbrt, lax.erf, lax.tanh
        return [f(x) for f in unary] + [lax.log(y), lax.log1p(y), lax.atan2(x, y), lax.pow(y, x), lax.rem(x, y)]

    x, y = np.array([[-0.0, 0.3, -2.5, 11, 1e-20], [3, 0.7, 1.5, 2, 1e20]], dtype)
    assert "tn_call" in compile_alike(call, x, y, **settings)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 1031), (701, 5), (20011,)])
def test_a_large_kernel_calls_that_library_on_whole_vectors(compile_alike, dtype, shape):
    def call(x):
        y = lax.atan2(lax.sin(x), lax.cos(x * 3))
        bins = jnp.zeros(8, dtype).at[jnp.abs(y).astype(int)].add(lax.tan(x))
        return y, jnp.sum(lax.cbrt(x), -1), jnp.sum(lax.erf(x), 0), jax.nn.softmax(lax.sin(x + 1)), bins

    assert "tn_call_all" in compile_alike(call, np.random.default_rng(0).normal(size=shape).astype(dtype))


@pytest.mark.parametrize("when", ["always", "never"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact(dtype, when):
    """Near whole quotients, up to and past those that the type can count. One hard lane sends its vector to libm."""
    y = normal(64, 16, 3).astype(dtype) / 3
    quotients = np.rint(2.0 ** np.arange(64)[:, None, None] * np.linspace(-1, 1, 16)[:, None])
    x = np.nextafter((quotients * y).astype(dtype), (quotients * y + [-np.inf, 0, np.inf]).astype(dtype))
    found = backends.run(backends.open_device("cpu", cpu_compile=when), lax.rem, x, y)
    assert np.asarray(found).tobytes() == np.fmod(x, y).tobytes()


def apply_gates(x):
    state, gate = lax.complex(*x.ravel()[:4096].reshape(2, *[2] * 11)), lax.complex(*x[:2, :4, :2].reshape(2, 2, 2, 2))
    for wire in (0, 7, 9, 10):
        state = jnp.moveaxis(jnp.tensordot(gate[wire % 2], state, (1, wire)), 0, wire)
    return state.real, state.imag


SHORT_AXES = {
    "several phases": lambda x: (jax.nn.softmax(x), x.max(-1)),
    "searches": lambda x: (jnp.rint(x).argmax(-1), jnp.rint(x).argmin(1)),
    "two reduced axes": lambda x: x.reshape(20, 2, 25, 2, 3).max((1, 3)),
    "sums of vectors": lambda x: (x.sum(1), x - x.mean(1, keepdims=True), x[:, :7].prod(1)),
    "forces": lambda x: jax.grad(lambda x: (1 / (((x[:, 0, None] - x[::-1]) % 1.7) ** 2 + 1).sum(-1)).sum())(x),
    "gates": apply_gates,
    "short rows": lambda x: [x.reshape(-1, n)[jnp.arange(300) * 7 % 300] + x.ravel()[:n] for n in (5, 8, 15)],
}


@pytest.mark.parametrize("name", SHORT_AXES)
def test_short_axes(compile_alike, name):
    compile_alike(SHORT_AXES[name], normal(40, 50, 3))


MOVEMENTS = {
    "rolls": lambda x: jnp.roll(x, 1, 0) + jnp.roll(x, -1, 1) - jnp.roll(x, 5, 2),
    "reflections": lambda x: jnp.pad(x, ((0, 1), (3, 2), (2, 30)), "reflect"),
    "a row longer than its source": lambda x: jnp.pad(x[0, 0], (2000, 2000)) * 2,
    "strided windows": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3), (1, 2, 2), "SAME"),
    "long strides": lambda x: jnp.pad(x.ravel(), 500)[::-11] + 1,
    "repeats": lambda x: jnp.repeat(jnp.repeat(x, 2, 1), 3, 2),
    "pixels": lambda x: x.reshape(-1, 3)[:, ::-1] * x[0, 0, :3],
    "masks": lambda x: x * (x > 0),
}


@pytest.mark.parametrize("name", MOVEMENTS)
def test_rows_move_alike(name):
    x = normal(9, 37, 70)
    expected = backends.run(backends.xla_device(), MOVEMENTS[name], x)
    for when in "always", "never":
        assert np.array_equal(backends.run(backends.open_device("cpu", cpu_compile=when), MOVEMENTS[name], x), expected)


LOOKUPS = {
    "two entries": lambda table, i: table[:2][i],
    "two rows": lambda table, i: table.reshape(2, 4)[i, 1],
    "a comparison": lambda table, i: table[(i > 0).astype(np.int32)],
    "a position": lambda table, i: table[(jnp.arange(i.size) > 0).astype(np.int32)] * i,
    "two halves": lambda table, i: jnp.repeat(table[:2], i.size // 2) * i[: i.size // 2 * 2],
    "alternately": lambda table, i: jnp.tile(table[:2], i.size)[: i.size] * i,
    "a sign": lambda table, i: table[jnp.where(i < 0, 1, 0)],
}


@pytest.mark.parametrize("target", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("count", [2, 1003])
def test_an_index_that_is_zero_or_one(compile_alike, count, target):
    """GCC 12 takes such an index for a mask, which is 0 or -1."""
    skip_unless_it_runs(target)
    for look_up in LOOKUPS.values():
        compile_alike(look_up, normal(8), np.resize(np.int32([1, 0, 5, -3]), count), target=target)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.float16, np.int32, np.float32, np.float64])
def test_rows_of_padding_take_no_branch(compile_alike, dtype):
    def shifted(x):
        shifts = [lax.pad(x, dtype(1), ((0, 0, 0), (k, -k, 0), (0, 0, 0))) for k in (-2, 1, 3)]
        return sum(shift.astype(np.float32) for shift in shifts)

    x = (np.abs(normal(3, 20, 96)) * 9).astype(np.int32).astype(dtype)
    with jax.enable_x64():
        assert "tn_blend" in compile_alike(shifted, x)


def skip_unless_it_runs(target):
    try:
        backends.open_device("cpu", target=target)
    except jax.errors.JaxRuntimeError as error:
        pytest.skip(str(error))


def step_of_everything(x, i):
    """Each kind of access and of reduction, beside masks and numbers of several widths."""
    rows, cols = x.shape
    picked = (
        x.ravel()[i % x.size] + jnp.pad(x, ((0, 0), (2, 0)))[:, :-2] + x[:, ::-1] + jnp.tile(x[:, ::2], 2)[:, :cols]
    )
    added = jnp.zeros(rows * cols, x.dtype).at[i % 7].add(x).reshape(rows, cols)
    mixed = jnp.where((i & 3 == 0) ^ (x > 0), jnp.sin(picked), jnp.exp(-jnp.abs(added))) + x.max(0) - x.sum(1)[:, None]
    narrow = i.astype(np.int8) + (x > 1).any(1)[:, None] + (i.astype(np.uint64) * 5 >> 33).astype(np.int8)
    return jnp.tanh(mixed / cols), i * 3 + narrow


@pytest.mark.parametrize("target", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize(("dtype", "cols"), [(np.float32, 5), (np.float32, 75), (np.float64, 32), (np.float64, 21)])
def test_vectors_that_are_written_out(compile_alike, dtype, cols, target):
    def run(x, i):
        return lax.fori_loop(0, 5, lambda _, state: step_of_everything(*state), (x, i))

    skip_unless_it_runs(target)
    i = np.random.default_rng(0).integers(-999, 999, (3, cols), np.int32)
    assert "tn_instance" in compile_alike(run, normal(3, cols).astype(dtype), i, target=target)


@pytest.mark.parametrize("target", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("wide", [np.int32, np.int64])
def test_vectors_of_narrow_types(compile_alike, wide, target):
    """They wrap, change width, and are loaded and stored in part. With 64 bits beside them they have half the lanes."""

    def step(x):
        y = (x + jnp.roll(x, (1, -2), (0, 1))) * x // 3 if x.dtype != bool else x ^ jnp.roll(x, (1, -2), (0, 1))
        return jnp.where((y.astype(wide) * 77777 + 5) % 7 < 3, y, jnp.roll(x, 3, 1))

    def run(*xs):
        return [x.astype(wide) for x in lax.fori_loop(0, 50, lambda _, xs: tuple(map(step, xs)), xs)]

    skip_unless_it_runs(target)
    x = np.random.default_rng(0).integers(-40000, 40000, (5, 37))
    xs = [x > 0, *(x.astype(dtype) for dtype in (np.int8, np.uint8, np.int16, np.uint16))]
    with jax.enable_x64():
        assert "tn_instance" in compile_alike(run, *xs, target=target)


def test_a_gather_sees_the_stores_of_the_trip_before(compile_alike):
    def step(_, x):
        return jnp.pad(x[::-1], (5, 0))[3:43] + x

    assert "TN_GATHER" in compile_alike(lambda x: lax.fori_loop(0, 200, lambda *a: step(*a) % 7, x), np.arange(40))


@pytest.mark.parametrize("count", [16, 37, 256])
def test_the_lanes_of_a_loop_are_neighbours(compile_alike, count):
    """Only the arguments and the results have strides, and so no kernel of a trip moves an element at a time."""

    def run(y, a):
        def step(_, state):
            y, a = state
            return jnp.stack([y[1], -y[0], y.sum() / 9]) + a @ y / 9, a.T / 2 + y[:, None] * y / 99

        return lax.fori_loop(0, 99, step, (y, a))

    source = compile_alike(jax.vmap(run), normal(count, 3) / 9, normal(count, 3, 3) / 9, threads=1)
    body = source.rpartition("while (")[2].partition("}")[0]
    functions = [
        re.search(rf"void TN_OWN\({name}\)\(.*?\n}}\n}}", source, re.DOTALL)[0]
        for name in re.findall(r"tn_function\d+", body)
    ]
    assert functions
    assert not any(re.search(r"int lane|TN_GATHER|\){\(b\d", function) for function in functions)


def test_a_loop_multiplies_a_tall_matrix_along_its_columns(compile_alike):
    def run(x, w):
        return lax.fori_loop(0, 50, lambda _, w: w - jnp.tanh(x @ w) @ x / 999, w)

    source = compile_alike(run, normal(320, 24), normal(24), threads=1)
    assert "tn_instance" in source
    assert not re.search(r"TN_GATHER|\){\(b\d", source)


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_the_rows_of_a_loops_matmul_share_their_operand(compile_alike, target):
    def run(w, x):
        return lax.fori_loop(0, 200, lambda _, x: x @ w / 9 @ w / 9 + 1, x)

    skip_unless_it_runs(target)
    source = compile_alike(run, normal(16, 16), normal(32, 16), threads=1, target=target)
    assert "tn_instance" in source
    assert source.count("for (tn_index step") == len(re.findall(r"tn_f32x\d+ parts3\[", source)) > 0


@pytest.mark.parametrize("target", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_vectors_convert_every_16_bit_float(tmp_path, dtype, target):
    """And they round what lies on, beside and halfway between those."""
    skip_unless_it_runs(target)
    narrow = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    half_step = 1 << 22 - jnp.finfo(dtype).nmant
    with np.errstate(invalid="ignore"):
        exact = narrow.astype(np.float32).view(np.uint32)
    wide = [(exact + np.uint32(offset)).view(np.float32) for offset in (0, 1, half_step - 1, half_step, half_step + 1)]
    wide.append((np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32))

    def convert(x, y):
        return x.astype(np.float32), y.astype(dtype), jnp.minimum(y.astype(dtype), np.inf)

    text = backends.lower(convert, narrow[:1024], wide[0][:1024])
    devices = (
        backends.open_device("cpu", cpu_compile=t, dump=str(tmp_path), target=target) for t in ("always", "never")
    )
    tiers = [(device, backends.compile_text(device, text)) for device in devices]
    assert "tn_f32x" in "".join(path.read_text() for path in tmp_path.glob("*.c"))
    for pair in zip(np.tile(narrow, len(wide)).reshape(-1, 1024), np.reshape(wide, (-1, 1024)), strict=True):
        compiled, interpreted = (backends.execute(*tier, pair) for tier in tiers)
        assert [x.tobytes() for x in compiled] == [x.tobytes() for x in interpreted]
        with np.errstate(invalid="ignore", over="ignore"):
            assert_array_equal(compiled[2].astype(np.float32), pair[1].astype(dtype).astype(np.float32))
