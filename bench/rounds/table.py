"""The table that each round adds its programs to."""

from collections.abc import Callable

from workloads import Maker, Program

Build = Callable[[Maker], Program]
WORKLOADS: dict[str, Build] = {}
TOLERANCES: dict[str, float] = {}


def workload(tolerance: float = 1e-4) -> Callable[[Build], Build]:
    """Names a program after its round's module. A GPU may round the inputs of an f32 matmul to tf32."""

    def add(build: Build) -> Build:
        name = f"{build.__module__.rpartition('.')[2]}/{build.__name__}"
        TOLERANCES[name] = tolerance
        return WORKLOADS.setdefault(name, build)

    return add
