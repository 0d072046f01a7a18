"""The device's tensors. They are plain torch tensors, whose storages have sizes and addresses but no memory."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from .._layout import Layout

DEVICE = torch.device("tenon", 0)

# Libraries tell storages apart by their addresses. No processor maps these, so a kernel that follows one just faults.
_FIRST_ADDRESS, _ADDRESS_COUNT, _ALIGN_BYTES = 1 << 61, 1 << 61, 512
_next_address, _address_lock = 0, threading.Lock()
_SET = torch.ops.aten.set_.source_Storage_storage_offset._op_dk


Storage = Any  # an UntypedStorage with the `content` that _tape.py describes. torch accepts no subclass.


def create(size_bytes: int) -> Storage:
    global _next_address
    with _address_lock:
        address = _next_address
        _next_address = (address + size_bytes + _ALIGN_BYTES) // _ALIGN_BYTES * _ALIGN_BYTES % _ADDRESS_COUNT
    storage: Storage = torch._C._construct_storage_from_data_pointer(_FIRST_ADDRESS + address, DEVICE, size_bytes)
    storage.content, storage.clone = None, functools.partial(_clone, weakref.ref(storage))
    return storage


def _clone(original: Callable[[], Storage]) -> Storage:
    """For `copy.deepcopy`. torch's own method would ask for an allocator."""
    copy = create(original().nbytes())
    copy.content = original().content
    return copy


def as_bytes(storage: Storage) -> Tensor:
    return over(storage, Layout.dense([storage.nbytes()], torch.uint8))


def place(tensor: Tensor, storage: Storage, layout: Layout) -> Tensor:
    """The CPU's kernel only sets sizes and strides."""
    return _SET(DispatchKey.CPU, tensor, storage, layout.offset, layout.shape, layout.strides)


def over(storage: Storage, layout: Layout) -> Tensor:
    return place(torch._C._acc.create_empty_tensor((0,), layout.dtype), storage, layout)


def allocate(layout: Layout) -> Tensor:
    return over(create(layout.span * layout.dtype.itemsize), layout)


def is_shared(tensor: Tensor) -> bool:
    """Whether any other tensor has its storage."""
    lone = allocate(Layout.dense((), tensor.dtype))
    counts = [torch._C._storage_Use_Count(x.untyped_storage()._cdata) for x in (tensor, lone)]
    return bool(counts[0] > counts[1])
