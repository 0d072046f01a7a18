"""Tenon as people install it, used from outside the checkout: under a prefix, as a wheel, and from git.

The last two build the library from nothing, and download JAX or Nx. Git sees only what is committed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from project import ROOT

LIBRARY_EXAMPLE, LIBRARY_OUTPUT = ROOT / "examples/library.c", "3.50 3.33\n2.50 3.50\n"
ELIXIR = shutil.which("elixir", path=f"{ROOT / '.elixir/bin'}:{os.environ['PATH']}")


def run(folder, *command, **variables):
    """Its standard output. Nothing in its environment leads back to the checkout."""
    ours = ("TENON_", "JAX_", "PYTHON", "VIRTUAL_ENV", "LD_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    done = subprocess.run(command, cwd=folder, env=environment | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved once installed, as packagers do."""
    folder = tmp_path_factory.mktemp("installed")
    run(folder, "cmake", "--install", ROOT / "build", "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


def link_flags(prefix, package):
    [folder] = prefix.glob("**/pkgconfig")
    flags = run(prefix, "pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=str(folder))
    return [*shlex.split(flags), f"-Wl,-rpath,{folder.parent}"]


def test_a_program_builds_through_pkg_config(prefix, tmp_path):
    run(tmp_path, "cc", LIBRARY_EXAMPLE, *link_flags(prefix, "tenon"), "-o", "library")
    assert run(tmp_path, "./library") == LIBRARY_OUTPUT
    assert "[libtenon.so.0]" in run(tmp_path, "readelf", "--dynamic", "library")


def test_a_blas_program_builds_through_pkg_config(prefix, tmp_path):
    (tmp_path / "sum.c").write_text("""
        double cblas_dasum(int count, const double *x, int stride);
        int main(void) { return cblas_dasum(2, (double[]){3, -4}, 1) != 7; }
    """)
    run(tmp_path, "cc", "sum.c", *link_flags(prefix, "tenon-blas"), "-o", "sum")
    run(tmp_path, "./sum")


def test_a_program_builds_through_cmake(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user C)
        find_package(tenon 0.1 REQUIRED)
        add_executable(library "{LIBRARY_EXAMPLE}")
        target_link_libraries(library tenon::tenon tenon::blas)
    """)
    run(tmp_path, "cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    run(tmp_path, "cmake", "--build", ".")
    assert run(tmp_path, "./library") == LIBRARY_OUTPUT


def test_the_library_is_small(prefix, tmp_path):
    [library] = prefix.glob("**/libtenon.so")
    run(tmp_path, "strip", library, "-o", "stripped")
    assert (tmp_path / "stripped").stat().st_size < 5e6
    assert run(tmp_path, prefix / "bin/tenon", "--version").startswith("tenon ")


@pytest.mark.skipif(not ELIXIR, reason="elixir is missing")
def test_a_mix_project_runs_the_readme_from_git(tmp_path):
    """Nx and the rest come from Hex, or from the folder that TENON_DEPS names."""
    variables = {"PATH": f"{Path(ELIXIR).parent}:{os.environ['PATH']}", "ELIXIR_ERL_OPTIONS": "+fnu"}
    tools = ["mix", "do", "local.hex", "--force", "--if-missing"]
    deps = [f'{{:tenon, git: "{ROOT.as_uri()}", subdir: "elixir"}}']
    if folder := os.environ.get("TENON_DEPS"):
        names = ("nx", "complex", "telemetry", "elixir_make")
        deps += [f'{{:{name}, path: "{folder}/{name}", override: true}}' for name in names]
    else:
        tools += ["+", "local.rebar", "--force", "--if-missing"]
    if subprocess.run(tools, env=os.environ | variables, capture_output=True, check=False).returncode != 0:
        pytest.skip("Hex cannot be installed")
    (tmp_path / "mix.exs").write_text(f"""
        defmodule User.MixProject do
          use Mix.Project
          def project, do: [app: :user, version: "1.0.0", deps: [{", ".join(deps)}]]
        end
    """)
    example = (ROOT / "elixir/README.md").read_text().split("```elixir")[1].split("```")[0]
    run(tmp_path, "mix", "do", "deps.get", "+", "compile", **variables)
    assert run(tmp_path, "mix", "run", "--no-compile", "-e", example, **variables).endswith("[0.5, 0.5]\n")


JAX_PROGRAM = """
import sys, jax, jax.numpy as jnp
from jax_plugins.tenon import library_path
x = jax.jit(lambda x: jnp.tanh(x @ x.T).sum())(jnp.eye(8))
print(x.device.client.platform, f"{x:.3f}", library_path().is_relative_to(sys.prefix))
"""


@pytest.fixture
def environment(tmp_path):
    run(tmp_path, sys.executable, "-m", "venv", "environment")
    return tmp_path / "environment"


def check_installed(environment):
    assert run(environment, "bin/python", "-c", JAX_PROGRAM) == "tenon 6.093 True\n"
    assert "norm_error" in run(environment, "bin/tenon", "bench", "--verify")


def test_the_wheel_runs_jax(environment):
    run(environment, "bin/pip", "wheel", "--no-deps", ROOT)
    [wheel] = environment.glob("jax_tenon-*-py3-none-*.whl")
    sources = {str(path.relative_to(ROOT / "python")) for path in (ROOT / "python").rglob("*.py")}
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
    run(environment, "bin/pip", "install", "--no-compile", f"{wheel}[cuda]")
    check_installed(environment)
    compile_it = ["tenon", "compile", "--target", "sm_61", ROOT / "examples/softmax.mlir", "-o", "kernels"]
    run(environment, *compile_it, PATH=str(environment / "bin"))  # NVRTC 13 has no such target, and the extra's has


def test_an_install_from_git_runs_jax(environment):
    run(environment, "bin/pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    check_installed(environment)


TORCH_PROGRAM = """
import importlib.util, sys, torch, tenon
x = torch.eye(8)
compiled = torch.compile(lambda x: (x @ x.T).tanh().sum(), backend="tenon")
print(importlib.util.find_spec("jax"), tenon.__file__.startswith(sys.prefix), f"{compiled(x):.3f}")
"""


@pytest.mark.skipif(not (ROOT / ".venv-torch").exists(), reason="scripts/setup.sh torch has not been run")
def test_the_wheel_for_pytorch_needs_no_jax(tmp_path):
    """PyPI's PyTorch is gigabytes, so the environment borrows that of .venv-torch."""
    run(tmp_path, ROOT / ".venv-torch/bin/python", "-m", "venv", "--system-site-packages", ".")
    run(tmp_path, "bin/pip", "install", "--no-compile", ROOT / "python/tenon-torch")
    assert run(tmp_path, "bin/python", "-c", TORCH_PROGRAM) == "None True 6.093\n"
    [example] = re.findall(r'python -c "(import torch.*)"', (ROOT / "README.md").read_text())
    assert "device='tenon:0'" in run(tmp_path, "bin/python", "-c", example)
