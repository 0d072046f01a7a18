"""A trip of a loop does only its own work: nothing invariant, no whole copies, and no matmul that could wait."""

import re

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose

pytestmark = pytest.mark.full("opencl")


@pytest.fixture
def device(backend):
    return backends.open_device(backend, resident_loops="off")


def launches(device, function, *arguments):
    """The names of the kernels before the loop and in it, once the results are checked against XLA's."""
    with jax.default_matmul_precision("highest"):
        text = backends.lower(function, *arguments)
    executable = backends.compile_text(device, text)
    expected = backends.run_text(backends.xla_device(), text, arguments)
    for found, answer in zip(backends.execute(device, executable, arguments), expected, strict=True):
        assert_allclose(found, answer, rtol=0, atol=2e-3 * np.abs(answer).max())
    steps = [line for line in executable.cost_analysis()["plan"].splitlines() if line.lstrip().startswith("launch")]
    names = [[], []]
    for step in steps:
        names[step.startswith("   ")].append(step.split("# ")[1].split()[0])
    return names


def repeat(step, x):
    return lax.fori_loop(0, 3, lambda _, x: step(x), x)


def test_a_product_of_invariants_moves(device):
    before, inside = launches(
        device, lambda x, w: repeat(lambda x: jnp.tanh(x @ (w @ w.T) / 64), x), *normal(2, 64, 64)
    )
    assert (before.count("tenon.matmul"), inside.count("tenon.matmul")) == (1, 1)


def test_a_copy_that_arranges_an_operand_moves(device):
    _, inside = launches(device, lambda x, w: repeat(lambda x: x @ w[::-1, ::2], x), normal(64, 64), normal(64, 128))
    assert len(inside) == 2  # the product and the counter


def test_it_moves_out_of_nested_loops(device):
    before, inside = launches(
        device, lambda x, w: repeat(lambda x: repeat(lambda x: x + w.sum(1), x), x), normal(50), normal(50, 300)
    )
    assert "reduce" in before
    assert "reduce" not in inside


def test_one_of_several_results_moves(device):
    def step(x, w):
        keys, places = lax.sort((w, lax.iota(np.int32, 40)), num_keys=1)
        return x[places] + keys

    before, inside = launches(device, lambda x, w: repeat(lambda x: step(x, w), x), *normal(2, 40))
    assert ("tenon.sort_rows" in before, "tenon.sort_rows" in inside) == (True, False)


def test_cheap_views_stay_views(device):
    text = backends.lower(lambda x, w: repeat(lambda x: x * w.T[::-1] + 2 * w, x), *normal(2, 300, 300))
    assert backends.compile_text(device, text).get_compiled_memory_stats().temp_size_in_bytes < 1000


def test_a_loop_that_might_not_end_stays(device):
    def guarded(x, w):
        return lax.while_loop(lambda x: x[0] > 100, lambda x: x + lax.while_loop(lambda w: w[0] < 9, jnp.sin, w), x)

    executable = backends.compile_text(device, backends.lower(guarded, *normal(2, 4)))
    assert executable.cost_analysis()["plan"].count("\n  while") == 1


@pytest.mark.parametrize(("count", "most_held"), [(1, 1), (12, 9)])
def test_only_so_much_is_held(count, most_held):
    def layers(x, weights):
        for w in weights:
            x = x @ jnp.exp(w)
        return x

    text = backends.lower(
        lambda x, ws: repeat(lambda x: layers(x, ws), x), normal(8, 1024), [normal(1024, 1024)] * count
    )
    held = backends.compile_text(backends.open_device("cpu"), text).get_compiled_memory_stats().temp_size_in_bytes
    assert held >> 22 == most_held


def copied_bytes(plan):
    """The most that a step inside a loop copies or fills."""
    steps = [line for line in plan.splitlines() if line.startswith("    ") and "update" not in line]
    steps = [line for line in steps if "scatter" not in line and "dynamic_slice" not in line and "gather" not in line]
    return max(int(size) for line in steps for size in re.findall(r":(\d+)", line.partition("#")[0])[-1:])


@pytest.mark.parametrize("how", ["where", "cond", "gradient", "lookups", "batched"])
def test_a_trip_costs_only_what_it_touches(backend, how):
    def step(a, i):
        update = lambda a: a.at[i].set(a[i - 1] * 0.5)
        if how == "cond":
            return lax.cond(i % 3 > 0, update, lambda a: a, a), None
        return (update(a) if how == "gradient" else jnp.where(a[i, 0] > 0, update(a), a)), None

    def look_up(table):
        tokens = jnp.arange(60).reshape(20, 3) // 2
        return lax.scan(lambda h, t: (jnp.tanh(h + table[t].sum(0)), None), jnp.zeros(16), tokens)[0].sum()

    walk = lambda a: lax.scan(step, a, jnp.arange(1, 21))[0]
    function = {
        "gradient": jax.grad(lambda a: walk(a)[20].sum()),
        "lookups": jax.grad(look_up),
        "batched": lambda a: jax.vmap(walk)(a.reshape(4, -1, 16)),
    }.get(how, walk)
    table = normal(4000, 16)
    text = backends.lower(function, table)
    expected = backends.run_text(backends.xla_device(), text, [table])[0]
    for resident_loops in "on", "off":
        device = backends.open_device(backend, resident_loops=resident_loops)
        executable = backends.compile_text(device, text)
        assert_allclose(backends.execute(device, executable, [table])[0], expected, rtol=1e-4, atol=1e-6)
    assert copied_bytes(executable.cost_analysis()["plan"]) < table.nbytes / 100


@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrent_layer_has_one_matmul_in_each_loop(device, reverse):
    def loss(weights, xs):
        step = lambda h, x: (jnp.tanh(x @ weights[0] + h @ weights[1]),) * 2
        return (lax.scan(step, jnp.zeros_like(xs[0]), xs, reverse=reverse)[1] ** 2).sum()

    _, inside = launches(
        device, lambda u, w, xs: jax.grad(loss)((u, w), xs), *normal(2, 96, 96) / 10, normal(12, 16, 96)
    )
    assert inside.count("tenon.matmul") == 2
