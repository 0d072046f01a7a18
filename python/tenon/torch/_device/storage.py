"""The device's tensors. They are plain torch tensors, whose storages have sizes and addresses but no memory."""

import array
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from .._layout import Layout
from .._tape import Node
from . import native

# Libraries tell storages apart by their addresses. No processor maps these, so a kernel that follows one just faults.
_FIRST_ADDRESS, _ADDRESS_COUNT, _ALIGN_BYTES = 1 << 61, 1 << 61, 512
_next_address = 0
lock = threading.RLock()  # held by whoever makes a tensor or uses any device
_SET = torch.ops.aten.set_.source_Storage_storage_offset._op_dk


Storage = Any  # an UntypedStorage with the `content` that _tape.py describes. torch accepts no subclass.


def _padded(size_bytes: int) -> int:
    return (size_bytes | _ALIGN_BYTES - 1) + 1


def create(index: int, size_bytes: int) -> Storage:
    """On the device of that number."""
    global _next_address
    with lock:
        address, _next_address = _FIRST_ADDRESS + _next_address, (_next_address + _padded(size_bytes)) % _ADDRESS_COUNT
    storage = torch._C._construct_storage_from_data_pointer(address, torch.device("tenon", index), size_bytes)
    storage.content = None
    return storage


def _clone(original: Storage) -> Storage:
    copy = create(original.device.index, original.nbytes())
    copy.content = original.content
    return copy


def _write_file(storage: Storage, *args: Any) -> None:
    storage.cpu()._write_file(*args)


def _set_from_file(storage: Storage, *args: Any) -> Storage:
    return storage.copy_(torch.UntypedStorage(storage.nbytes(), device="cpu")._set_from_file(*args))


def register() -> None:
    """For `copy.deepcopy` and `pickle`. torch's own methods would ask for an allocator, or follow the address."""

    def choose(ours: Any, others: Callable[..., Any]) -> Callable[..., Any]:
        return lambda storage, *args: (ours if storage.device.type == "tenon" else others)(storage, *args)

    for name, ours in {"clone": _clone, "_write_file": _write_file, "_set_from_file": _set_from_file}.items():
        setattr(torch.UntypedStorage, name, choose(ours, getattr(torch.UntypedStorage, name)))


def as_bytes(storage: Storage) -> Tensor:
    return over(storage, Layout.dense([storage.nbytes()], torch.uint8))


def place(tensor: Tensor, storage: Storage, layout: Layout) -> Tensor:
    """The CPU's kernel only sets sizes and strides."""
    return _SET(DispatchKey.CPU, tensor, storage, layout.offset, layout.shape, layout.strides)


def over(storage: Storage, layout: Layout) -> Tensor:
    return place(allocate(storage.device.index, Layout.dense((), layout.dtype)), storage, layout)


# DLPack's codes for element types. Tensors are made by importing them.
_CODES = dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], 0) | {torch.uint8: 1, torch.bfloat16: 4}
_CODES |= dict.fromkeys([torch.float16, torch.float32, torch.float64], 2) | {torch.bool: 6}
_CODES |= dict.fromkeys([torch.complex64, torch.complex128], 5)


def is_disguised(dtype: torch.dtype) -> bool:
    """Whether integers of the same width stand in for it."""
    return dtype not in _CODES


@functools.lru_cache(maxsize=1 << 14)
def describe(index: int, layout: Layout) -> bytes:
    """A `description` of src/fronts/torch/replay.c."""
    shape, strides, _, dtype = layout
    fields = index, _CODES.get(dtype, 0), 8 * dtype.itemsize, len(shape), _padded(layout.span * dtype.itemsize)
    return array.array("q", [*fields, *shape, *strides]).tobytes()


def allocate(index: int, layout: Layout, content: Node | None = None) -> Tensor:
    """On the device of that number, with an offset of 0. The caller holds the lock."""
    tensor = native.allocate(describe(index, layout), content)
    return tensor.view(layout.dtype).detach() if is_disguised(layout.dtype) else tensor


def is_shared(tensor: Tensor) -> bool:
    """Whether any other tensor has its storage."""
    lone = allocate(0, Layout.dense((), torch.uint8))
    counts = [torch._C._storage_Use_Count(x.untyped_storage()._cdata) for x in (tensor, lone)]
    return bool(counts[0] > counts[1])
