"""A device: it records ops in a batch, decides when to run that, and moves values to and from the host."""

from ctypes import byref, sizeof
from typing import Any

import torch
from torch import Tensor

from ... import _library
from .. import _runtime
from .._layout import Layout
from .._recorder import Recorder, hide_from_dynamo
from .._runtime import Buffer, library
from .._tape import Node, Plan, covers
from . import storage
from .batch import Batch, Verdicts, computed

# A batch that nothing else ends is cut between these lengths, so that the card works while the host records. The cut
# comes after the same op as the one before it if it can. So a model's layers, or the trips of a loop, share programs.
LEAST_STEPS, _MOST_STEPS = 128, 256
_MOST_UNCHECKED_RUNS = 64
_MOST_WASTED_BYTES = 1 << 16  # that a download may bring along, to save compiling a view


def mixed_devices(a: Any, b: Any) -> RuntimeError:
    return RuntimeError(f"Expected all tensors to be on the same device, but found {a} and {b}")


class Device(Recorder):
    """Its methods take only its own tensors, and serve one thread at a time."""

    tape: Batch

    def __init__(self, index: int, generator: torch.Generator) -> None:
        self.index, self._client, self._generator = index, _library.client(), generator
        self._verdicts: list[Verdicts] = []
        self._last_cut: Plan | None = None
        self.tape = Batch(self._client, index, self._verdicts)

    # Recording.

    def allocate(self, layout: Layout) -> Tensor:
        return storage.allocate(self.index, layout)

    def hold(self, slot: int, layout: Layout) -> Tensor:
        return storage.allocate(self.index, layout, self.tape.node(slot, layout))

    def resize(self, tensor: Tensor, layout: Layout) -> None:
        own, layout = tensor.untyped_storage(), layout._replace(offset=tensor.storage_offset())
        size_bytes = (layout.offset + layout.span) * tensor.itemsize
        if layout.size and size_bytes > own.nbytes():
            if own.nbytes() and storage.is_shared(tensor):
                raise RuntimeError("Tenon cannot grow a storage that other tensors share; clone() the tensor first")
            old, own = own, storage.create(self.index, size_bytes)
            if old.content is not None:
                self.tape.write(storage.as_bytes(own)[: old.nbytes()], self.tape.read(storage.as_bytes(old)))
        storage.place(tensor, own, layout)

    def add_seed(self, generator: torch.Generator | None) -> int:
        seed = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator or self._generator)
        self.tape.seeds.append(self.tape.add_number(seed.item()))
        return self.tape.seeds[-1]

    def read(self, tensor: Tensor) -> int:
        try:
            return self.tape.read(tensor)
        except AttributeError:  # its storage has no content
            pass
        if tensor.dim() > 0 or not tensor.is_cpu:
            raise mixed_devices(f"tenon:{self.index}", tensor.device)
        return self.tape.slot_of(Node(Layout.of(tensor), self._upload(tensor)))

    # Running.

    def flush(self) -> None:
        """Starts all that has been recorded."""
        batch, self.tape, self._last_cut = self.tape, Batch(self._client, self.index, self._verdicts), None
        batch.run()
        if len(self._verdicts) > _MOST_UNCHECKED_RUNS:
            self._verdicts.pop(0).check()

    @hide_from_dynamo
    def flush_at_a_cut(self) -> None:
        steps = self.tape.steps
        if self._last_cut in (None, steps[-1][0]) or len(steps) >= _MOST_STEPS:
            self.flush()
            self._last_cut = steps[-1][0]

    def synchronize(self) -> None:
        self.flush()
        _runtime.call(library.tn_device_wait, self._client, self.index)
        self._check()

    def _check(self) -> None:
        while self._verdicts:
            self._verdicts.pop(0).check()

    # Transfers.

    def _upload(self, host: Tensor) -> Buffer:
        return Buffer.upload(self._client, self.index, host.resolve_conj().resolve_neg())

    def upload(self, tensor: Tensor, host: Tensor) -> None:
        """The host's tensor may have any type, and any shape that broadcasts."""
        layout = Layout.of(tensor)
        layout = layout if layout.is_dense else Layout.dense(layout.shape, layout.dtype)
        node = Node(layout, self._upload(host.to(tensor.dtype).expand(tensor.shape).permute(layout.order)))
        if covers(Layout.of(tensor), tensor.untyped_storage().nbytes()) and not (tensor.is_conj() or tensor.is_neg()):
            tensor.untyped_storage().content = node
        else:
            self.tape.write(tensor, self.tape.slot_of(node))

    def receive(self, tensor: Tensor, sender: "Device") -> Tensor:
        """A copy of another device's tensor."""
        layout = Layout.dense(tensor.shape, tensor.dtype)
        node = sender.tape.node(sender.read(tensor), layout)
        sender.flush()
        return storage.allocate(self.index, layout, Node(layout, computed(node).copy_to(self.index)))

    def download(self, tensor: Tensor) -> Tensor:
        """A tensor on the host with the same value, and any strides."""
        own = tensor.untyped_storage()
        if own.content is None or tensor.numel() == 0:
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
        if own.nbytes() > tensor.nbytes + _MOST_WASTED_BYTES or tensor.is_conj() or tensor.is_neg():
            return self.download(self.hold(self.tape.read(tensor), Layout.dense(tensor.shape, tensor.dtype)))
        node, held = own.content, own.content.layout
        if node.tape is self.tape:
            self.flush()
        whole = torch.empty_strided(held.shape, held.strides, dtype=held.dtype, device="cpu")
        computed(node).download(whole.permute(held.order))
        self._check()
        shape, strides, offset, dtype = Layout.of(tensor)
        return whole.new_empty(0, dtype=dtype).set_(whole.untyped_storage(), offset, shape, strides)

    # Memory.

    def describe(self) -> Any:
        info = _library.DeviceInfo(sizeof(_library.DeviceInfo))
        _runtime.call(library.tn_device_describe, self._client, self.index, out=[byref(info)])
        return info

    def trim_memory(self) -> None:
        """On every device."""
        _runtime.call(library.tn_client_trim_memory, self._client)
