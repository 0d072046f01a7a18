"""A batch is the ops that the device has been given and has not run. It runs as one program.

The program's results are the values that some tensor can still read, and it may overwrite the inputs that none can.
Programs are cached by their steps. A Python number is a constant until the same steps come with another, as an
optimiser's do; from then on it is an argument.
"""

import weakref
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

import torch

from .._builder import Builder, Value, Varying, exact
from .._cache import Cache
from .._recorder import isolated
from .._runtime import Buffer, Executable
from .._tape import Node, Tape


class Verdicts(NamedTuple):
    """Which of a run's requirements were met."""

    messages: list[str]
    met: Buffer

    def check(self) -> None:
        met = torch.empty(len(self.messages), dtype=torch.bool, device="cpu")
        self.met.download(met)
        if not all(flags := met.tolist()):
            raise RuntimeError(self.messages[flags.index(False)])


class _Program(NamedTuple):
    executable: Executable
    parameters: list[int | torch.dtype]  # an input's slot, or the varying numbers as a vector of that type
    constants: dict[int, Any]  # the numbers that it was compiled for, by slot
    varying: list[int]
    messages: list[str]


_programs: Cache[_Program] = Cache(512)


class Batch(Tape):
    def __init__(self, client: c_void_p, device: int, verdicts: list[Verdicts]) -> None:
        """Each run adds to `verdicts`."""
        super().__init__()
        self._client, self._device, self._verdicts = client, device, verdicts
        self._slots: dict[Buffer, int] = {}
        self._inputs: dict[int, tuple[Buffer, weakref.ref[Node]]] = {}
        self._kept: list[Node | None] = []
        self.seeds: list[int] = []  # the slots of numbers that are sure to vary

    def slot_of(self, node: Node) -> int:
        if node.tape is self:
            return node.slot
        slot = self._slots.get(buffer := computed(node))
        if slot is None:
            slot = self._slots[buffer] = self.add_input()
            self._inputs[slot] = buffer, weakref.ref(node)
        return slot

    def run(self) -> None:
        """If this fails, each of its values is tried again when it is needed, so its inputs must stay as they are."""
        try:
            self.compute([node for ref in self.nodes if (node := ref()) is not None and node.tape], may_donate=True)
        except BaseException:
            self._kept = [ref() for _, ref in self._inputs.values()]
            raise

    def compute(self, nodes: Sequence[Node], may_donate: bool) -> None:
        wanted = tuple([node.slot for node in nodes])
        if not wanted and all(plan.results for plan, _, _ in self.steps):
            return
        donated = tuple([slot for slot, (_, ref) in self._inputs.items() if may_donate and ref() is None])
        key = tuple(self.steps), wanted, donated, self._device
        program = _programs.get(key)
        changed = [slot for slot, x in program.constants.items() if exact(self.numbers[slot]) != x] if program else []
        if program is None or changed:
            varying = program.varying + changed if program else self.seeds
            with isolated():
                program = _programs.put(key, self._compile(wanted, set(donated), varying))
        arguments = [
            self._inputs[own][0] if isinstance(own, int) else self._upload_numbers(program.varying, own)
            for own in program.parameters
        ]
        results = program.executable.run(arguments, len(wanted) + bool(program.messages))
        for node, buffer in zip(nodes, results, strict=False):
            node.buffer, node.tape = buffer, None
        if program.messages:
            self._verdicts.append(Verdicts(program.messages, results[-1]))

    def _upload_numbers(self, slots: list[int], dtype: torch.dtype) -> Buffer:
        """Integers are read from the vector of int64, and floats from one of the others."""
        numbers = [x if isinstance(x := self.numbers[slot], int) == (dtype == torch.int64) else 0 for slot in slots]
        exactly = torch.tensor(numbers, dtype=dtype if dtype == torch.int64 else torch.float64, device="cpu")
        return Buffer.upload(self._client, self._device, exactly.to(dtype))

    def _compile(self, wanted: Sequence[int], donated: set[int], varying: list[int]) -> _Program:
        builder, places = Builder(), {slot: place for place, slot in enumerate(varying)}
        parameters: list[int | torch.dtype] = []
        vectors: dict[torch.dtype, Value] = {}
        constants: dict[int, Any] = {}

        def fetch(slot: int, dtype: torch.dtype) -> Value:
            if dtype not in vectors:
                parameters.append(dtype)
                vectors[dtype] = builder.parameter(dtype, [len(varying)])
            return vectors[dtype].narrow(0, places[slot], 1).reshape(())

        def given(slot: int) -> Any:
            if slot in places:
                return Varying(self.numbers[slot], lambda dtype: fetch(slot, dtype))
            if slot in self.numbers:
                constants[slot] = exact(self.numbers[slot])
                return self.numbers[slot]
            parameters.append(slot)
            return builder.parameter(*self._inputs[slot][0].type(), is_donated=slot in donated)

        results = self.emit(builder, wanted, given)
        messages, verdicts = builder.take_verdicts()
        executable = Executable(self._client, builder.finish(results + verdicts), self._device)
        return _Program(executable, parameters, constants, varying, messages)


def computed(node: Node) -> Buffer:
    """The value of a node that is not of the open batch. If its own batch failed, that may succeed for it alone."""
    if isinstance(batch := node.tape, Batch):
        batch.compute([node], may_donate=False)
    return node.buffer  # type: ignore[no-any-return]
