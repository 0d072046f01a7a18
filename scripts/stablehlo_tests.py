"""Runs StableHLO's own test programs on Tenon, on the back end that TENON_BACKEND chooses.

CHECKOUT is the repository openxla/stablehlo. Two of its folders are used:

  testdata   Programs with recorded inputs and answers. They run through JAX, with the inputs as arguments, so
             folding constants cannot pass them.
  interpret  The specification's examples, whose own checks `tenon run` applies. Their operands are constants, so they
             test the readers and the meaning of each op more than a device's kernels.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]

# A case is left out if the pattern is found in its name or its text.
EXCLUSIONS = {
    r"interpreter\.run_parallel": "only StableHLO's interpreter has run_parallel; tests/distributed covers collectives",
    r"interpreter\.probe|^interpret/(printing|api_input_arguments)\b": "it tests the interpreter's own input or output",
    r"stablehlo\.dynamic_(broadcast_in_dim|conv|gather|iota|pad|reshape)\b": "dynamic shapes are refused",
    r"!quant\.": "quantized types are refused",
    r"f6E\dM\d": "6-bit floats are refused",
    r"reduce_precision_op_test_f64_zero_mantissa_bits": "a NaN stays a NaN here; the specification does not say",
}

TENSOR = r"tensor<(?:[^<>]|<[^<>]*>)*>"
MAIN = re.compile(r"^  func\.func public @main\(\).*?\n(.*?)^    return[^\n]*\n  }\n", re.MULTILINE | re.DOTALL)
INPUTS = re.compile(r"^ *(%\S+) = call @inputs\(\) : \(\) -> (.*)\n", re.MULTILINE)
EXPECTED = re.compile(r"^ *%\S+ = call @expected\(\) : \(\) -> .*\n", re.MULTILINE)
CHECK = re.compile(rf"^ *stablehlo\.custom_call @check\.\w+\((%\S+), (%\S+)\).* : \(({TENSOR}),.*\n", re.MULTILINE)
Values = list[tuple[str, str]]  # the name and the type of each


class Case(NamedTuple):
    name: str
    text: str
    check: Callable[[str], None]  # raises if the case fails


# Recorded answers.


def with_main(text: str, parameters: Values, body: str, results: Values) -> str:
    names, types = (", ".join(column) for column in zip(*results, strict=True))
    signature = f"({', '.join(map(': '.join, parameters))}) -> ({types})"
    main = f"  func.func public @main{signature} {{\n{body}    return {names} : {types}\n  }}\n"
    return MAIN.sub(lambda _: main, text, count=1)


def split(text: str) -> tuple[str, str, int]:
    """The program under test, a program that yields its inputs and then its answers, and the number of inputs."""
    body = MAIN.findall(text)[0]
    data_body = EXPECTED.findall(body)[0]
    answers = [(answer, kind) for _, answer, kind in CHECK.findall(body)]
    inputs: Values = []
    if call := INPUTS.search(body):
        name, _, several = call[1].partition(":")
        inputs = [(f"{name}#{i}" if several else name, kind) for i, kind in enumerate(re.findall(TENSOR, call[2]))]
        data_body += call[0]
        body = body.replace(call[0], "")
    for i, (value, _) in enumerate(inputs):
        body = re.sub(rf"{value}(?![\w#])", f"%input{i}", body)
    parameters = [(f"%input{i}", kind) for i, (_, kind) in enumerate(inputs)]
    results = [(result, kind) for result, _, kind in CHECK.findall(body)]
    program = with_main(text, parameters, EXPECTED.sub("", CHECK.sub("", body)), results)
    return program, with_main(text, [], data_body, inputs + answers), len(inputs)


def execute(platform: str, program: str, arguments: list[np.ndarray]) -> list[np.ndarray]:
    import jax
    from jax.extend.backend import get_compile_options
    from jaxlib.xla_client import DeviceList

    device = jax.devices(platform)[0]
    assignment: Any = [[device.id]]
    loaded = device.client.compile_and_load(program, DeviceList((device,)), get_compile_options(1, 1, assignment))
    return [np.asarray(result) for result in loaded.execute([jax.device_put(x, device) for x in arguments])]


def agrees(found: np.ndarray, answer: np.ndarray) -> bool:
    """Integers match exactly. Floats are within 64 roundings, or 4 in 16 bits, of the answer or of a typical one."""
    import jax.numpy as jnp

    if (found.shape, found.dtype) != (answer.shape, answer.dtype):
        return False
    if not jnp.issubdtype(answer.dtype, jnp.inexact):
        return np.array_equal(found, answer)
    tolerance = float(jnp.finfo(answer.dtype).eps) * (4 if answer.itemsize <= 2 else 64)
    found, answer = found.astype(complex), answer.astype(complex)
    finite = np.abs(answer[np.isfinite(answer)])
    typical = np.median(finite) if finite.size else 0
    return np.allclose(found, answer, tolerance, tolerance * typical, equal_nan=True)


def check_recorded(text: str) -> None:
    program, data, input_count = split(text)
    values = execute("cpu", data, [])  # XLA only turns the constants into arrays
    results = execute("tenon", program, values[:input_count])
    if not all(agrees(*pair) for pair in zip(results, values[input_count:], strict=True)):
        raise ValueError("wrong result")


def recorded_cases(checkout: Path) -> Iterator[Case]:
    """The folders inside this one, of dynamic shapes and of quantized types, hold only what Tenon refuses."""
    for path in sorted((checkout / "stablehlo" / "testdata").glob("*.mlir")):
        yield Case(f"testdata/{path.stem}", path.read_text(), check_recorded)


# The specification's examples.


def check_example(text: str) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        print(text, file=file, flush=True)
        command = [str(ROOT / "build" / "tenon"), "run", file.name]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    if done.returncode != 0:
        raise ValueError(done.stderr or f"exit status {done.returncode}")


def example_cases(checkout: Path) -> Iterator[Case]:
    """A file holds several modules. Each function of one that has no @main is a case."""
    folder = checkout / "stablehlo" / "tests"
    for path in sorted((folder / "interpret").rglob("*.mlir")):
        for index, module in enumerate(re.split(r"^// -----.*", path.read_text(), flags=re.MULTILINE)):
            name = f"{path.relative_to(folder).with_suffix('')}:{index}"
            functions = re.findall(r"^\s*func\.func (?:public )?@(\w+)", module, re.MULTILINE)
            for function in ["main"] if "main" in functions else functions:
                yield Case(f"{name}:{function}", re.sub(rf"@{function}\b", "@main", module), check_example)


def run(case: Case) -> str:
    """Returns what came of it."""
    for pattern, reason in EXCLUSIONS.items():
        if re.search(pattern, f"{case.name}\n{case.text}"):
            return f"left out: {reason}"
    try:
        case.check(case.text)
    except Exception as error:  # noqa: BLE001 - one failure must not hide the others
        print(f"FAIL {case.name}: {str(error).strip().splitlines()[0][:200]}", flush=True)
        return "failed"
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", default="", help="parts of names, with commas between: interpret/,fft")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run every Nth case")
    parser.add_argument("--verbose", action="store_true", help="name each case as it starts, in case one crashes")
    options = parser.parse_args()
    if not (options.checkout / "stablehlo" / "testdata").is_dir():
        parser.error(f"{options.checkout} has no folder stablehlo/testdata")
    sys.path.insert(0, str(ROOT / "python"))
    os.environ.update(JAX_PLATFORMS="tenon,cpu", JAX_ENABLE_X64="1", NVIDIA_TF32_OVERRIDE="0")

    cases = [*recorded_cases(options.checkout), *example_cases(options.checkout)]
    chosen = [case for case in cases if any(word in case.name for word in options.only.split(","))]
    counts: Counter[tuple[str, str]] = Counter()
    for case in chosen[:: options.every]:
        if options.verbose:
            print(case.name, flush=True)
        counts[case.name.partition("/")[0], run(case)] += 1
    for (folder, outcome), count in sorted(counts.items()):
        print(f"{folder:10}{count:5} {outcome}")
    outcomes = {outcome for _, outcome in counts}
    return 0 if "passed" in outcomes and "failed" not in outcomes else 1


if __name__ == "__main__":
    sys.exit(main())
