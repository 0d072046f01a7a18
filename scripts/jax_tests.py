"""Runs JAX's own tests on XLA's CPU back end and on Tenon, and counts how many that pass on XLA pass on Tenon.

CHECKOUT is JAX's repository at the tag of the installed version. Only its tests are used, and they need pytest,
absl-py and hypothesis. Outcomes are kept, and a run takes up only the tests that have none. A test that crashes or
hangs is recorded as such, and a new process goes on with the next.
"""

import argparse
import faulthandler
import importlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[1]
PLATFORMS = {"xla": "cpu", "tenon": "tenon,cpu"}
MISSES = ["failed", "skipped", "crashed", "hung", "not run"]
FILES = [
    "lax",
    "lax_numpy",
    "lax_numpy_indexing",
    "lax_numpy_reducers",
    "lax_control_flow",
    "lax_autodiff",
    "lax_scipy",
    "linalg",
    "fft",
    "random_lax",
    "nn",
    "api",
]
Outcomes = dict[str, tuple[str, str]]  # by test: what happened, and why


class Journal:
    """The outcomes of one file on one side, a line each. A later line replaces an earlier one."""

    def __init__(self, results: Path, side: str, file: str) -> None:
        self.path = results / side / f"{file}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def read(self) -> Outcomes:
        return {test: (outcome, why) for test, outcome, why in map(json.loads, self.path.read_text().splitlines())}

    def add(self, test: str, outcome: str, why: str = "") -> None:
        with self.path.open("a") as file:
            print(json.dumps([test, outcome, why]), file=file)

    def keep(self, outcomes: set[str]) -> None:
        kept = [json.dumps([test, *entry]) + "\n" for test, entry in self.read().items() if entry[0] in outcomes]
        self.path.write_text("".join(kept))


class Recorder:
    """A pytest plugin that runs the tests that are not settled yet, and writes the journal."""

    def __init__(self, journal: Journal, settled: set[str], timeout_s: int) -> None:
        self.journal, self.settled, self.timeout_s = journal, settled, timeout_s
        self.outcome = ("passed", "")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if name_of(item) not in self.settled]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self.journal.add(name_of(item), "started")
        self.outcome = ("passed", "")
        faulthandler.dump_traceback_later(self.timeout_s, exit=True, file=sys.__stderr__ or 2)
        result = yield
        faulthandler.cancel_dump_traceback_later()
        self.journal.add(name_of(item), *self.outcome)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.outcome = ("failed", str(crash.message if crash else report.longrepr)[:2000])
        elif report.skipped and self.outcome[0] == "passed":
            self.outcome = ("skipped", report.longrepr[2] if isinstance(report.longrepr, tuple) else "")


def name_of(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2]


def work(arguments: argparse.Namespace, side: str, file: str) -> int:
    """The body of a child process. Tenon is spared the tests that XLA is known not to pass."""
    import jax

    if jax.default_backend() != PLATFORMS[side].split(",")[0]:
        sys.exit(f"JAX chose the platform {jax.default_backend()}; run `make` first")
    if arguments.cpu_tests or arguments.gpu_tests:
        importlib.import_module("jax._src.test_util")  # which defines the flag
        jax.config.update("jax_test_dut", "cpu" if arguments.cpu_tests or side == "xla" else "gpu")
    journal = Journal(arguments.results, side, file)
    reference = Journal(arguments.results, "xla", file).read()
    settled = set(journal.read()) | {test for test in reference if reference[test][0] not in ("passed", "started")}
    path = arguments.checkout / "tests" / f"{file}_test.py"
    options = ["-qs", "--tb=line", "--assert=plain", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    return pytest.main([str(path), *options], plugins=[Recorder(journal, settled, arguments.timeout)])


def run(arguments: argparse.Namespace, side: str, file: str) -> None:
    """Starts child processes until one reaches the end of the file."""
    journal = Journal(arguments.results, side, file)
    if side == "tenon" and arguments.again:
        journal.keep({"passed"} if arguments.again == "misses" else set())
    journal.keep({"passed", *MISSES})  # not what an interrupted run had started
    variables = {"JAX_PLATFORMS": PLATFORMS[side], "JAX_NUM_GENERATED_CASES": "1", "PYTHONHASHSEED": "0"}
    if arguments.devices:
        variables |= dict.fromkeys(["JAX_NUM_CPU_DEVICES", "TENON_DEVICE_COUNT"], str(arguments.devices))
    if side == "tenon":
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, __file__, *sys.argv[1:], "--child", side, file]
    log = journal.path.with_suffix(".log")
    with log.open("w") as output:
        while True:
            child = subprocess.run(command, env=os.environ | variables, stdout=output, stderr=output, check=False)
            unfinished = [test for test, (outcome, _) in journal.read().items() if outcome == "started"]
            if not unfinished:
                break
            has_hung = time.time() - journal.path.stat().st_mtime >= arguments.timeout
            journal.add(unfinished[0], "hung" if has_hung else "crashed", f"exit status {child.returncode}")
    is_complete = child.returncode in (
        pytest.ExitCode.OK,
        pytest.ExitCode.TESTS_FAILED,
        pytest.ExitCode.NO_TESTS_COLLECTED,
    )
    if not is_complete or not journal.read():
        sys.exit(f"{file} on {side} ended with status {child.returncode}; see {log}")


def report(arguments: argparse.Namespace) -> bool:
    """Prints the table, and says whether 99% pass and none crashes or hangs."""
    rows: dict[str, Counter[str]] = {}
    for file in arguments.files:
        reference, found = (Journal(arguments.results, side, file).read() for side in PLATFORMS)
        rows[file] = Counter()
        for test in (test for test, (outcome, _) in reference.items() if outcome == "passed"):
            outcome, why = found.get(test, ("not run", ""))
            rows[file][outcome] += 1
            if arguments.list and outcome not in ("passed", "not run"):
                print(f"{file}: {test}: {outcome}: {' '.join(why.split())[:300]}")
    total = rows["all"] = sum(rows.values(), Counter())
    print(f"{'':20}{'XLA passes':>11}{'Tenon too':>11}{'share':>9}" + "".join(f"{miss:>9}" for miss in MISSES))
    for file, row in rows.items():
        misses = "".join(f"{row[miss]:9}" for miss in MISSES)
        print(f"{file:20}{row.total():11}{row['passed']:11}{row['passed'] / max(row.total(), 1):9.2%}{misses}")
    return total["passed"] >= 0.99 * total.total() > 0 and total["crashed"] + total["hung"] == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--files", nargs="+", default=FILES, metavar="NAME", help="tests/NAME_test.py")
    parser.add_argument("--sides", nargs="*", default=list(PLATFORMS), choices=PLATFORMS, help="none only reports")
    parser.add_argument("--again", choices=["misses", "all"], help="forget these outcomes of Tenon's first")
    parser.add_argument("--list", action="store_true", help="print each miss and its reason")
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "jax-tests", help="where outcomes are kept")
    parser.add_argument("--devices", type=int, help="how many each side has")
    parser.add_argument("--timeout", type=int, default=300, help="seconds after which a test counts as hung")
    parser.add_argument(
        "--cpu-tests",
        action="store_true",
        help="have JAX choose tests and tolerances as for a CPU, though Tenon runs them; give other --results too",
    )
    parser.add_argument("--gpu-tests", action="store_true", help="the same, but as for a GPU on Tenon's side")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return work(arguments, *arguments.child)
    for file in arguments.files:
        for side in arguments.sides:
            run(arguments, side, file)
    return 0 if report(arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
