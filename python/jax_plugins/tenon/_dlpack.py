"""Tenon's arrays as DLPack capsules. jaxlib makes those only for its own platforms."""

import ctypes
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ._library import call, capsule_pointer

_CPU = 1
DEVICE_TYPES = {"cpu": _CPU, "cuda": 2, "hip": 10}  # by back end

_BFLOAT = 4
_LEGACY_STREAM = 1  # CUDA's default one
_VERSIONED_HEADER_BYTES = 32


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


def locate(array: Any) -> tuple[int, int]:
    """DLPack's type and number for where an array on one device lies."""
    (device,) = array.devices()
    if device.backend == "cpu" or array.sharding.memory_kind != "device":
        return _CPU, 0
    if device.backend not in DEVICE_TYPES:
        raise BufferError("DLPack needs an address, and OpenCL's memory has none; copy the array with np.asarray")
    return DEVICE_TYPES[device.backend], device.ordinal


def is_on_card(array: Any) -> bool:
    (device,) = array.devices()
    return device.backend in ("cuda", "hip") and array.sharding.memory_kind == "device"


def strides_of(array: Any, element_size: int) -> tuple[int, ...]:
    """As its layout has them."""
    strides, stride = [0] * array.ndim, element_size
    for dim in reversed(array.format.layout.major_to_minor):
        strides[dim] = stride
        stride *= max(array.shape[dim], 1)
    return tuple(strides)


def _buffer_of(library: ctypes.CDLL, address: Callable[[Any], int], array: Any) -> ctypes.c_void_p:
    """`address` is jaxlib's own `unsafe_buffer_pointer`."""
    library.tn_shim_yield_buffers(True)
    try:
        return ctypes.c_void_p(address(array))
    finally:
        library.tn_shim_yield_buffers(False)


def settle(library: ctypes.CDLL, address: Callable[[Any], int], array: Any) -> None:
    """Waits until no callback is ahead on the array's device."""
    call(library.tn_shim_pass_callbacks, _buffer_of(library, address, array))


def export(library: ctypes.CDLL, address: Callable[[Any], int], array: Any) -> Any:
    """Waits for the value, so that it is there for any stream. Its memory stays in place until the consumer is done,
    even if the array is deleted or donated."""
    buffer = _buffer_of(library, address, array)
    managed = ctypes.POINTER(_Managed)()
    call(library.tn_buffer_to_dlpack, buffer, False, out=managed, raises=BufferError)
    # A capsule's destructor must be C, and we link no Python. So it is NumPy's capsule, made to describe our tensor.
    anchor = np.lib.stride_tricks.as_strided(np.empty(0, np.uint8), array.shape, strides_of(array, 1))
    weakref.finalize(anchor, managed.contents.deleter, managed).atexit = False
    capsule = anchor.__dlpack__()
    ctypes.memmove(capsule_pointer(capsule), managed, Tensor.shape.offset)
    return capsule


def array_at(address: int, shape: tuple[int, ...], dtype: Any, is_writeable: bool) -> Any:
    """NumPy's view of memory that someone else keeps alive."""
    if not address:
        return np.empty(shape, dtype)
    interface = {"shape": shape, "typestr": f"|V{dtype.itemsize}", "data": (address, not is_writeable), "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface)).view(dtype)


def lend(view: Any, place: tuple[int, int], max_version: tuple[int, int] | None) -> Any:
    """A capsule for such a view, whose address may be a GPU's."""
    is_versioned = max_version is not None and max_version[0] >= 1
    is_bfloat = view.dtype.name == "bfloat16"
    view = view.view(np.uint16) if is_bfloat else view
    capsule = view.__dlpack__(max_version=max_version) if is_versioned else view.__dlpack__()
    tensor = Tensor.from_address(capsule_pointer(capsule) + is_versioned * _VERSIONED_HEADER_BYTES)
    tensor.device_type, tensor.device_id = place
    tensor.code = _BFLOAT if is_bfloat else tensor.code
    return capsule


def cuda_interface(address: int, array: Any, is_writeable: bool, strides: Any = None) -> dict[str, Any]:
    """`__cuda_array_interface__`, for a value that is there."""
    data = (address if array.size else 0, not is_writeable)
    return {"shape": array.shape, "typestr": array.dtype.str, "data": data, "strides": strides, "version": 2}


def copy_from_interface(adopt: Callable[..., Any], interface: dict[str, Any], client: Any, ordinal: int | None) -> Any:
    """A copy of what a `__cuda_array_interface__` describes, since that keeps nothing alive. `adopt` is jaxlib's import
    of a capsule."""
    ordinals = {device.ordinal for device in client.local_devices()} if ordinal is None else {ordinal}
    if len(ordinals) > 1:
        raise BufferError("__cuda_array_interface__ does not say which card its array is on; use jnp.from_dlpack")
    device, address = client.device_from_local_hardware_id(ordinals.pop()), interface["data"][0]
    if not address:
        return np.empty(interface["shape"], interface["typestr"])
    described = {key: interface.get(key) for key in ("shape", "typestr", "strides")}
    view = np.asarray(types.SimpleNamespace(__array_interface__=described | {"data": (address, False), "version": 3}))
    stream = interface.get("stream") or (_LEGACY_STREAM if device.backend == "cuda" else None)
    capsule = lend(view, (DEVICE_TYPES[device.backend], device.ordinal), None)
    return adopt(capsule, device, stream, None).copy().block_until_ready()
