"""Where the project is, and ways to run other processes on it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src"
COMMAND = ROOT / "build" / "tenon"
BACKENDS = ["cpu", "opencl", "cuda", "hip"]
COMPILER = os.environ.get("CC", "cc")


def run_python(program, *arguments, **variables):
    """Runs a program in a fresh process, which must end well."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(program), *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done


def python_prints(program, *arguments):
    """The words that such a program prints."""
    return run_python(program, *arguments).stdout.split()


def compile_c(text, *flags):
    command = [COMPILER, f"-I{SOURCE}", f"-I{ROOT / 'include'}", *flags, "-xc", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
