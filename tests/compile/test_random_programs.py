"""A sample of the random programs. PoCL is slow to compile, so OpenCL gets few of them unless the run is full."""

import pytest
import random_programs


def seeds(first, end, *marks):
    return [pytest.param(seed, marks=marks) for seed in range(first, end)]


@pytest.mark.parametrize(
    "seed",
    seeds(0, 12) + seeds(12, 150, pytest.mark.full("opencl")) + seeds(150, 1000, pytest.mark.full),
)
def test_fusion_changes_no_result(backend, seed):
    random_programs.check(random_programs.generate(seed), backend)


@pytest.mark.parametrize("seed", seeds(0, 20) + seeds(20, 400, pytest.mark.full))
def test_compiled_cpu_kernels_give_the_interpreters_bits(seed):
    random_programs.check_cpu_tiers(random_programs.generate(seed))
