"""As much of include/tenon/ as the fronts call, through ctypes. The names are those of the headers."""

import ctypes
import functools
import threading
from ctypes import POINTER, Structure, byref, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

RESOURCE_EXHAUSTED = 8
UNIMPLEMENTED = 12
INFERRED_RANK = -1


class Error(Structure):
    _fields_ = (("status", c_int), ("message", c_char * 1020))

    def __str__(self) -> str:
        return f"Tenon: {self.message.decode(errors='replace')}"


class Option(Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class Stream(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("client", c_void_p),
        ("device", c_int),
        ("is_adopted", c_int),
        ("native", c_void_p),
    )


class ArrayType(Structure):
    _fields_ = (("dtype", c_int), ("rank", c_int), ("shape", POINTER(c_int64)))


class OpArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("operands", POINTER(c_int)),
        ("operand_count", c_size_t),
        ("attributes", c_char_p),
        ("regions", POINTER(c_void_p)),
        ("region_count", c_size_t),
        ("result_types", POINTER(ArrayType)),
        ("result_count", c_size_t),
    )


class DeviceInfo(Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_char_p) for name in ("backend", "name", "target")),
        ("ordinal", c_int),
        *((f"{name}_bytes", c_int64) for name in ("used", "peak_used", "reserved", "limit", "spilled")),
    )


def library_path() -> Path:
    """The library of the tenon-torch wheel, of the jax-tenon wheel, or of a checkout's build folder."""
    package = Path(__file__).resolve().parent
    folders = package, package.parent / "jax_plugins/tenon", package.parents[1] / "build"
    for folder in folders:
        if (folder / "libtenon.so").is_file():
            return folder / "libtenon.so"
    raise FileNotFoundError(
        f"libtenon.so is in none of {', '.join(map(str, folders))}. Run `make` in the checkout, or reinstall Tenon."
    )


@functools.cache
def load() -> ctypes.CDLL:
    """Its functions release the GIL. They declare no argument types, which would be checked on every call."""
    return ctypes.CDLL(str(library_path()))


def keep_for_ever(x: object) -> None:
    """For memory that native code may read even while Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(x))


_clients: dict[Any, c_void_p] = {}
_clients_lock = threading.Lock()


def client(**settings: str) -> c_void_p:
    """The client with these settings. It is opened once, and lasts as long as the process."""
    key = tuple(settings.items())
    with _clients_lock:
        if key not in _clients:
            options = (Option * len(key))(*(Option(name.encode(), value.encode()) for name, value in key))
            error, opened = Error(), c_void_p()
            if load().tn_client_open(options, c_size_t(len(options)), byref(error), byref(opened)):
                raise RuntimeError(str(error))
            _clients[key] = opened
        return _clients[key]
