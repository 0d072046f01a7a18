"""Work that is the same on every trip of a loop is done once, before it."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose

pytestmark = pytest.mark.full("opencl")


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
