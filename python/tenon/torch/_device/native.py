"""Binds src/fronts/torch/replay.c, which makes the device's tensors and records the ops that it has seen before."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_void_p, py_object
from typing import Any

import torch

from ... import _library

_given: dict[str, Any] = {}
_library.keep_for_ever(_given)


def _function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """It keeps the GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)((f"tn_torch_{name}", _library.load()))


def configure(**entries: Any) -> None:
    _given.update(entries)
    _function("configure", None, py_object)(_given)


_bind = _function("bind", c_char_p, c_void_p, c_void_p)
if _missing := _bind(ctypes.pythonapi._handle, ctypes.CDLL(torch._C.__file__)._handle):
    raise RuntimeError(f"the device 'tenon' needs {_missing.decode()}, which this Python and PyTorch lack")

configure(from_dlpack=torch._C._from_dlpack, storage_of=torch._C.TensorBase.untyped_storage)
allocate = _function("create_allocator", py_object)()
create_kernel = _function("create_kernel", py_object, py_object)
