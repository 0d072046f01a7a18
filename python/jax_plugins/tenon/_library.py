"""The library's own entry points, for what PJRT has no way to say."""

import ctypes
from typing import Any

import jax


class Error(ctypes.Structure):
    """tn_error."""

    _fields_ = (("status", ctypes.c_int), ("message", ctypes.c_char * 1020))


def call(function: Any, *arguments: Any, out: Any = None, raises: type[Exception] = jax.errors.JaxRuntimeError) -> None:
    """Calls a function that takes a tn_error, and then perhaps a place for its result."""
    error = Error()
    if function(*arguments, ctypes.byref(error), *([] if out is None else [ctypes.byref(out)])):
        raise raises(error.message.decode(errors="replace"))


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def capsule_pointer(capsule: Any) -> int:
    name = _python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    return int(
        _python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name)
    )
