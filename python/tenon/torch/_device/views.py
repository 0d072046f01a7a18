"""Keeps views out of Python. They are half of a model's ops, and only set sizes and strides.

The CPU's kernels serve any device, but torch has no call that registers one kernel for a second key. A KernelFunction
has a boxed entry, which Python supplies, and two unboxed ones, which C++ callers prefer. So ours is given the CPU's
unboxed entries. Where a PyTorch lays these out otherwise, its views take the boxed entry, which calls the same kernels.
"""

import ctypes
import functools
import re
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_size_t, c_uint16, c_void_p
from typing import Any

import torch
from torch._C import DispatchKey

from .. import _schemas
from .._recorder import hide_from_dynamo
from .guard import read_header

_NAMES = "as_strided", "view", "_reshape_alias"  # every other common view is one of these

_FUNCTIONS = (
    "_ZN3c1010Dispatcher13realSingletonEv",
    "_ZN3c1010Dispatcher6findOpERKNS_12OperatorNameE",  # with libstdc++'s strings
    "_ZNK3c104impl13OperatorEntry20kernelForDispatchKeyENS_11DispatchKeyE",
)
# What the structures below rely on, as each header has it once comments and spaces are gone.
_DECLARATIONS = {
    "boxing/BoxedKernel.h": "c10::intrusive_ptr<OperatorKernel>functor_;InternalBoxedKernelFunction*boxed_kernel_func_;};",
    "boxing/KernelFunction.h": ");BoxedKernelboxed_kernel_func_;void*unboxed_kernel_func_;void*sym_unboxed_kernel_func_;",
    "dispatch/Dispatcher.h": ":op(std::move(op_name)){}impl::OperatorEntryop;",
    "operator_name.h": "structOperatorNamefinal{std::stringname;std::stringoverload_name;",
}


class _String(Structure):
    _fields_ = (("text", c_char_p), ("length", c_size_t), ("capacity", c_size_t * 2))


class _OptionalHandle(Structure):
    _fields_ = (("entry", c_void_p), ("iterator", c_void_p), ("has_value", c_bool))


class _KernelFunction(Structure):
    _fields_ = (("boxed", c_void_p * 2), ("unboxed", c_void_p * 2))


def _is_known(library: ctypes.CDLL) -> bool:
    return (
        torch.compiled_with_cxx11_abi()
        and all(hasattr(library, name) for name in _FUNCTIONS)
        and all(
            text in re.sub(r"//.*|\s", "", read_header(f"ATen/core/{name}")) for name, text in _DECLARATIONS.items()
        )
    )


def _borrow_unboxed_entries(library: ctypes.CDLL, name: bytes) -> None:
    dispatcher = ctypes.CFUNCTYPE(c_void_p)((_FUNCTIONS[0], library))
    find_op = ctypes.CFUNCTYPE(_OptionalHandle, c_void_p, c_void_p)((_FUNCTIONS[1], library))
    find_kernel = ctypes.CFUNCTYPE(POINTER(_KernelFunction), c_void_p, c_uint16)((_FUNCTIONS[2], library))
    entry = find_op(dispatcher(), byref((_String * 2)(_String(name, len(name)), _String(b"", 0)))).entry
    ours, cpus = (find_kernel(entry, int(key)).contents for key in (DispatchKey.PrivateUse1, DispatchKey.CPU))
    ours.unboxed = cpus.unboxed


@hide_from_dynamo
def _call_cpu_kernel(op: _schemas.Op, /, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(DispatchKey.CPU, *args, **kwargs)


def register(aten: torch.library.Library) -> None:
    library = ctypes.CDLL(torch._C.__file__)
    is_known = _is_known(library)
    for op in filter(None, map(_schemas.find, _NAMES)):
        aten.impl(op, functools.partial(_call_cpu_kernel, op), "PrivateUse1")
        if is_known:
            _borrow_unboxed_entries(library, op.name().encode())
            # The dispatch table has a copy of the kernel, which it takes again when a later one is removed.
            passing = torch.library.Library("aten", "IMPL")
            passing.impl(op, torch.library.fallthrough_kernel, "PrivateUse1", allow_override=True)
            passing._destroy()
