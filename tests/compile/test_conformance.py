"""StableHLO's public test programs, and the faults that users reported of other libraries. Both live in ../shared."""

import os
import subprocess
import sys

import pytest
from project import ROOT

SUITES = ROOT.parent / "shared" / "conformance"

pytestmark = pytest.mark.skipif(not SUITES.is_dir(), reason=f"{SUITES} is missing")


def run_python(backend, *arguments):
    """Naming only Tenon as the platform makes JAX fail if the plugin does not load."""
    variables = {"TENON_BACKEND": backend, "JAX_PLATFORMS": "tenon", "PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, "-B", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.full("opencl")
def test_a_sample_of_the_programs(backend):
    run_python(backend, SUITES / "run.py", "--every", 8)


@pytest.mark.full
@pytest.mark.parametrize("share", range(1, 8))
def test_the_rest_of_the_programs(backend, share):
    run_python(backend, SUITES / "run.py", "--every", 8, "--first", share)


@pytest.mark.full("opencl")
def test_the_reported_faults(backend):
    run_python(backend, "-m", "pytest", "-q", "-p", "no:cacheprovider", SUITES / "test_reports.py")
