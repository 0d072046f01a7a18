"""Programs that reach back to the host: callbacks, and arrays that live in its memory."""

import copy
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from numpy.testing import assert_array_equal
from project import run_python

JaxError = jax.errors.JaxRuntimeError


@pytest.fixture(autouse=True, scope="module")
def _tenon_is_in_use():
    assert jax.default_backend() == "tenon"


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def notes_of(function, *arguments, ordered):
    """What a jitted function passes to its first argument, in order."""
    notes = []

    def note(*values):
        jax.debug.callback(lambda *got: notes.append(tuple(x.tolist() for x in got)), *values, ordered=ordered)

    jax.block_until_ready(jax.jit(lambda *rest: function(note, *rest))(*arguments))
    jax.effects_barrier()
    return notes


def test_debug_print(capsys):
    jax.jit(lambda x: jax.debug.print("{} and {y}", x, y=x * 2))(jnp.arange(3))
    jax.effects_barrier()
    assert capsys.readouterr().out == "[0 1 2] and [0 2 4]\n"


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8, jnp.int4, np.complex64, np.bool_])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (0, 2), (700, 300)])
def test_pure_callback_takes_and_gives_arrays(dtype, shape):
    numbers = np.arange(np.prod(shape)).reshape(shape) % 7 - 3
    x = (numbers * (1 + 2j) if dtype == np.complex64 else numbers).astype(dtype)

    def flip(a, b):
        return np.asarray(b).T, np.asarray(a)[::-1]

    first, second = jax.jit(lambda x: jax.pure_callback(flip, (like(x), like(x)), x, x.T))(x)
    assert_array_equal(first, x)
    assert_array_equal(second, x[::-1])


@pytest.mark.parametrize("ordered", [False, True])
def test_equal_and_unused_effects_all_happen_in_order(ordered):
    def program(note, x):
        note(jnp.sum(x * x))
        note()
        note(x[0])
        note(x[0])
        note(x[:0])

    assert notes_of(program, jnp.arange(4), ordered=ordered) == [(14,), (), (0,), (0,), ([],)]


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("trips", [0, 1, 3])
def test_effects_in_a_loop_whose_results_are_unused(ordered, trips):
    def program(note, start):
        lax.scan(lambda total, x: (note(total) or total + x, None), start, jnp.arange(1, trips + 1))
        lax.fori_loop(0, trips, lambda i, _: note(i), None)

    assert notes_of(program, 10, ordered=ordered) == [(10,), (11,), (13,)][:trips] + [(i,) for i in range(trips)]


@pytest.mark.parametrize("ordered", [False, True])
def test_effects_in_a_condition_happen_once_more_than_the_body(ordered):
    def program(note):
        lax.while_loop(lambda i: note(i) or i < 2, lambda i: i + 1, 0)

    assert notes_of(program, ordered=ordered) == [(0,), (1,), (2,)]


@pytest.mark.parametrize("ordered", [False, True])
def test_effects_in_branches_without_results(ordered):
    def program(note, xs):
        lax.map(lambda x: lax.cond(x % 2 == 0, lambda: note(x, x), lambda: note(x)), xs)

    assert notes_of(program, jnp.arange(3), ordered=ordered) == [(0, 0), (1,), (2, 2)]


def test_a_loop_without_state_runs_until_the_host_says_stop():
    answers = [True, True, False]

    def goes_on(_):
        return jax.pure_callback(lambda: np.bool_(answers.pop(0)), jax.ShapeDtypeStruct((), bool))

    def program(note):
        lax.while_loop(goes_on, lambda _: note(), None)

    assert notes_of(program, ordered=False) == [(), ()]


def test_ordered_io_callbacks_feed_a_scan():
    source = iter(range(100))

    def step(total, _):
        number = io_callback(lambda: np.int32(next(source)), like(total), ordered=True)
        return total + number, number

    read_five = jax.jit(lambda: lax.scan(step, jnp.int32(0), length=5))
    (first, _), (second, numbers) = read_five(), read_five()
    assert (first, second, numbers.tolist()) == (10, 35, [5, 6, 7, 8, 9])


def test_an_error_in_a_callback_reaches_the_caller_and_spoils_nothing_else():
    def check(x):
        if x < 0:
            raise ValueError("no negative numbers")
        return x

    checked = jax.jit(lambda x: jax.pure_callback(check, like(x), x) + 1)
    with pytest.raises(JaxError, match="ValueError: no negative numbers"):
        checked(-1.0).block_until_ready()
    assert checked(1.0) == 2


def test_a_callback_may_compute_on_the_device_that_called_it():
    weights = jnp.arange(4.0)
    device = weights.device

    def weigh(x):
        return np.asarray(jnp.dot(jax.device_put(x, device), weights * 2))

    program = jax.jit(lambda xs: lax.map(lambda x: jax.pure_callback(weigh, like(x[0]), x), xs))
    assert_array_equal(program(jnp.eye(4)), [0, 2, 4, 6])


def test_a_callback_that_needs_its_own_program_gets_an_error():
    run_python("""
        import jax, numpy as np, pytest
        one = jax.device_put(1.0, jax.devices()[0])
        program = jax.jit(lambda x: jax.pure_callback(lambda _: np.asarray(program(one)), x, x)).lower(one).compile()
        with pytest.raises(jax.errors.JaxRuntimeError, match="inside its own callback"):
            program(one).block_until_ready()
    """)


def test_a_callback_that_needs_a_later_result_gets_an_error():
    run_python("""
        import queue, jax, numpy as np, pytest
        later = queue.Queue()
        result = jax.jit(lambda x: jax.pure_callback(lambda _: np.asarray(later.get()), x, x))(np.float32(1))
        later.put(result + 1)
        with pytest.raises(jax.errors.JaxRuntimeError, match="computed only after it returns"):
            result.block_until_ready()
    """)


def test_a_process_may_end_while_callbacks_are_pending():
    done = run_python("""
        import time, jax
        slow = jax.jit(lambda x: jax.debug.callback(lambda x: time.sleep(0.05) or print(x), x))
        for i in range(3):
            slow(i)
    """)
    assert done.stdout.split() == ["0", "1", "2"]


def test_as_text_shows_the_plan():
    compiled = jax.jit(lambda x: jax.pure_callback(np.sin, x, x * 2)).lower(jnp.ones(4)).compile()
    assert [line.split()[0] for line in compiled.as_text().splitlines()] == [
        "plan",
        "launch",
        "send",
        "receive",
        "return",
    ]
    assert compiled.cost_analysis()["kernels"] == 1
    on_xla = jax.device_put(1.0, jax.devices("xla_cpu")[0])
    assert jax.jit(jnp.sin).lower(on_xla).compile().as_text().startswith("HloModule")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (),
        lambda x: x.T,
        lambda x: jax.debug.print("{}", x, ordered=True),
        lambda x: [x.sum(), x[:0], *(x.astype(t) for t in ("bool", "int4", "uint2", "bfloat16", "complex64"))],
        lambda x: [x.astype(f"float8_{t}") for t in ("e5m2", "e4m3fn", "e4m3fnuz", "e5m2fnuz", "e3m4", "e8m0fnu")],
    ],
)
def test_xla_reads_the_outline_of_a_program(function):
    """Reactant asks XLA's client for this after every compile."""

    def signature(device):
        lowered = jax.jit(function, keep_unused=True).lower(jax.device_put(np.ones((2, 3), np.float32), device))
        [module] = lowered.compile().runtime_executable().hlo_modules()
        return re.findall(r"(\w+\[[\d,]*\])", re.search("^ENTRY.*", module.to_string(), re.MULTILINE)[0])

    assert signature(jax.devices()[0]) == signature(jax.devices("xla_cpu")[0])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_have_values_of_their_own(duplicate):
    x = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
    other = duplicate(x)
    jax.jit(lambda x: x + 1, donate_argnums=0)(x).block_until_ready()
    assert (other.tolist(), other.dtype, other.devices()) == ([[0, 1, 2], [3, 4, 5]], x.dtype, {jax.devices()[0]})


def memory(kind):
    return jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind=kind)


@pytest.mark.parametrize("source", ["device", "pinned_host"])
@pytest.mark.parametrize("target", ["device", "pinned_host"])
@pytest.mark.parametrize("donates", [False, True])
def test_jit_takes_and_gives_either_kind_of_memory(source, target, donates):
    x = jax.device_put(np.arange(5.0), memory(source))
    options = {
        "out_shardings": (memory(target), memory("device")),
        "donate_argnums": [0] * (donates and source == target),
    }
    doubled, total = jax.jit(lambda x: (x * 2, jax.device_put(x, memory("device")).sum()), **options)(x)
    assert (doubled.sharding.memory_kind, total.sharding.memory_kind) == (target, "device")
    assert (doubled.tolist(), total) == ([0, 2, 4, 6, 8], 10)
    assert x.is_deleted() == (donates and source == target)


@pytest.mark.parametrize("place", [lambda: memory("pinned_host"), lambda: jax.memory.Space.Host])
def test_device_put_inside_jit_leaves_a_result_on_the_host(place):
    x = jnp.ones(1 << 18).block_until_ready()
    before = x.device.memory_stats()["bytes_in_use"]
    parked = jax.jit(lambda x: jax.device_put(x + 1, place()))(x).block_until_ready()
    assert parked.sharding.memory_kind == "pinned_host"
    assert x.device.memory_stats()["bytes_in_use"] < before + x.nbytes
    assert_array_equal(parked, 2)
