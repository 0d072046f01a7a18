"""Resident and step-by-step plans of random loops agree with each other and with XLA."""

import backends
import pytest
from numpy.testing import assert_array_equal
from random_loops import make_program

QUICK_SEEDS = 6


@pytest.mark.full("opencl")
@pytest.mark.parametrize("seed", [pytest.param(i, marks=[pytest.mark.full] * (i >= QUICK_SEEDS)) for i in range(120)])
def test_every_plan_gives_the_same_bits(backend, seed):
    function, arguments = make_program(seed)
    text = backends.lower(function, *arguments)
    expected = backends.run_text(backends.xla_device(), text, arguments)
    plans = [{"resident_loops": "off"}, {}] + [{"cpu_compile": "always"}] * (backend == "cpu" and seed % 3 == 0)
    for settings in plans:
        found = backends.run_text(backends.open_device(backend, **settings), text, arguments)
        for ours, answer in zip(found, expected, strict=True):
            assert_array_equal(ours, answer, err_msg=str(settings))
