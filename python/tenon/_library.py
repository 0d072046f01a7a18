"""As much of include/tenon/ as the fronts call, through ctypes. The names are those of the headers."""

import ctypes
import functools
import threading
from ctypes import POINTER, Structure, byref, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p

from jax_plugins.tenon import library_path

RESOURCE_EXHAUSTED = 8
ON_DEVICE = 1
CONJUGATED = 1
MAX_RANK = 8
I8, I16, I32, I64, U8, BF16, F16, F32, F64, C64, C128 = 3, 4, 5, 6, 9, 22, 23, 24, 25, 26, 27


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


class Tensor(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("data", c_void_p),
        *((name, c_int) for name in ("residence", "dtype", "flags", "rank")),
        ("offset", c_int64),
        *((name, c_int64 * MAX_RANK) for name in ("shape", "strides")),
    )


class Factor(Structure):
    _fields_ = (("real", c_double), ("imag", c_double), ("tensor", POINTER(Tensor)))


class MatmulArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, POINTER(Tensor)) for name in ("a", "b", "d")),
        *((name, Factor) for name in ("alpha", "beta")),
        *((name, POINTER(Tensor)) for name in ("c", "bias", "a_scale", "b_scale", "d_scale")),
        *((name, c_int) for name in ("activation", "allows_tf32")),
    )


@functools.cache
def load() -> ctypes.CDLL:
    """Its functions release the GIL. They declare no argument types, which would be checked on every call."""
    return ctypes.CDLL(str(library_path()))


_clients: dict[tuple[str, int], c_void_p] = {}
_clients_lock = threading.Lock()


def client(backend: str, ordinal: int) -> c_void_p:
    """A client whose only device is that one of the driver's. It is opened once, and lasts as long as the process."""
    with _clients_lock:
        if (backend, ordinal) not in _clients:
            settings = {"backend": backend, "visible_devices": str(ordinal), "device_count": "1"}
            options = (Option * len(settings))(*(Option(k.encode(), v.encode()) for k, v in settings.items()))
            error, opened = Error(), c_void_p()
            if load().tn_client_open(options, c_size_t(len(options)), byref(error), byref(opened)):
                raise RuntimeError(str(error))
            _clients[backend, ordinal] = opened
        return _clients[backend, ordinal]
