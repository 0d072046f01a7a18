"""A batch is the ops that the device has been given and has not run. It runs as one program.

The program's results are the values that some tensor can still read, and it may overwrite the inputs that none can.
A buffer has its node's elements in the order of the node's layout, so channels that torch has last are last.
Programs are cached by their steps. A Python number is a constant until the same steps come with another, as an
optimiser's do; from then on it is an argument.
"""

import sys
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

import torch

from .._builder import Builder, Value, Varying, exact
from .._cache import Cache
from .._layout import Layout, from_memory, to_memory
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

# Only storages and batches hold nodes, so a node with this many references has no tensor left that can read it. Counting
# costs far less than a weak reference to each.
[_UNREAD_REFERENCES] = map(sys.getrefcount, [object()])


class Batch(Tape):
    def __init__(self, client: c_void_p, device: int, verdicts: list[Verdicts]) -> None:
        """Each run adds to `verdicts`."""
        super().__init__()
        self._client, self._device, self._verdicts = client, device, verdicts
        self.inputs: dict[int, Node] = {}
        self.results: list[Node] = []
        self.seeds: list[int] = []  # the slots of numbers that are sure to vary

    def node(self, slot: int, layout: Layout) -> Node:
        self.results.append(node := Node(layout, None, self, self.mark, slot))
        return node

    def slot_of(self, node: Node) -> int:
        if node.mark is self.mark:
            return node.slot
        if node.tape:
            computed(node)
        slot = node.slot = self.slot_count
        node.mark, self.inputs[slot], self.slot_count = self.mark, node, slot + 1
        return slot

    def run(self) -> None:
        """If this fails, each of its values is tried again when it is needed. It goes on holding its inputs until then,
        so no other batch overwrites them."""
        results, self.results = self.results, []
        counts = [*map(sys.getrefcount, results)]
        wanted = [node for node, count in zip(results, counts, strict=True) if count > _UNREAD_REFERENCES]
        counts = [*map(sys.getrefcount, self.inputs.values())]
        donated = [slot for slot, count in zip(self.inputs, counts, strict=True) if count == _UNREAD_REFERENCES]
        self.compute(wanted, tuple(donated))

    def compute(self, nodes: Sequence[Node], donated: tuple[int, ...] = ()) -> None:
        wanted = tuple([node.slot for node in nodes])
        if not wanted and all(step[0].results for step in self.steps):
            return
        forms = tuple([node.form for node in (*self.inputs.values(), *nodes)])
        key = tuple(self.steps), wanted, forms, donated, self._device
        program = _programs.get(key)
        changed = [slot for slot, x in program.constants.items() if exact(self.numbers[slot]) != x] if program else []
        if program is None or changed:
            varying = program.varying + changed if program else self.seeds
            with isolated():
                program = _programs.put(key, self._compile(nodes, set(donated), varying))
        arguments = [
            self.inputs[own].buffer if isinstance(own, int) else self._upload_numbers(program.varying, own)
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

    def _compile(self, wanted: Sequence[Node], donated: set[int], varying: list[int]) -> _Program:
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
            layout = self.inputs[slot].layout
            return from_memory(builder.parameter(layout.dtype, layout.memory_shape, is_donated=slot in donated), layout)

        values = self.emit(builder, [node.slot for node in wanted], given)
        results = [to_memory(x, node.layout) for x, node in zip(values, wanted, strict=True)]
        messages, verdicts = builder.take_verdicts()
        executable = Executable(self._client, builder.finish(results + verdicts), self._device)
        return _Program(executable, parameters, constants, varying, messages)


def computed(node: Node) -> Buffer:
    """The value of a node that is not of the open batch. If its own batch failed, that may succeed for it alone."""
    if isinstance(batch := node.tape, Batch):
        batch.compute([node])
    return node.buffer  # type: ignore[no-any-return]
