"""Tenon's arrays as DLPack capsules. jaxlib makes those only for its own platforms."""

import ctypes
import weakref
from typing import Any

import numpy as np

_CPU = 1
DEVICE_TYPES = {"cpu": _CPU, "cuda": 2, "hip": 10}  # by back end

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "rank")),
        *((name, ctypes.c_uint8) for name in ("code", "bits")),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.c_void_p) for name in ("shape", "strides")),
        ("offset_bytes", ctypes.c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", ctypes.c_void_p), ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)))


class _Error(ctypes.Structure):
    _fields_ = (("status", ctypes.c_int), ("message", ctypes.c_char * 1020))


def locate(array: Any) -> tuple[int, int]:
    """DLPack's type and number for where an array on one device lies."""
    (device,) = array.devices()
    if device.backend == "cpu" or array.sharding.memory_kind != "device":
        return _CPU, 0
    if device.backend not in DEVICE_TYPES:
        raise BufferError("DLPack needs an address, and OpenCL's memory has none; copy the array with np.asarray")
    return DEVICE_TYPES[device.backend], device.ordinal


def export(library: ctypes.CDLL, array: Any) -> Any:
    """Waits for the value, so that it is there for any stream. Its memory stays in place until the consumer is done,
    even if the array is deleted or donated."""
    library.tn_pjrt_yield_buffers(True)
    try:
        buffer = ctypes.c_void_p(array.unsafe_buffer_pointer())
    finally:
        library.tn_pjrt_yield_buffers(False)
    error, managed = _Error(), ctypes.POINTER(_Managed)()
    if library.tn_buffer_to_dlpack(buffer, False, ctypes.byref(error), ctypes.byref(managed)):
        raise BufferError(error.message.decode(errors="replace"))
    # A capsule's destructor must be C, and we link no Python. So it is NumPy's capsule, made to describe our tensor.
    anchor = np.empty(0)
    weakref.finalize(anchor, managed.contents.deleter, managed).atexit = False
    capsule = anchor.__dlpack__()
    ctypes.memmove(capsule_pointer(capsule, b"dltensor"), managed, ctypes.sizeof(Tensor))
    return capsule
