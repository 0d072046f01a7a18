"""Gives torch's device guard the methods of src/fronts/torch/guard.c, which says why.

A guard is a C++ object, and Tenon is not compiled against any one PyTorch. So the order of its virtual methods is read
from the header that the installed PyTorch ships, and the object is given a copy of its table with ours in their places.
"""

import ctypes
import re
from ctypes import c_void_p
from pathlib import Path

import torch

from ... import _library

_PREFIX_WORDS = 2  # before a table's first method: an offset, and the type's description
_DESTRUCTOR_WORDS = 2


def read_header(name: str) -> str:
    """From a wheel, or else from a conda environment."""
    package = Path(torch.__file__).parent
    paths = [Path(root, "include", name) for root in (package, package.joinpath("../../../..").resolve())]
    for path in paths:
        if path.is_file():
            return path.read_text()
    raise RuntimeError(f"the device 'tenon' needs PyTorch's headers, and found neither {paths[0]} nor {paths[1]}")


def find_methods() -> list[int | None]:
    """For each of a guard's virtual methods, in order, the address of ours."""
    header = read_header("c10/core/impl/DeviceGuardImplInterface.h")
    *names, last = re.findall(r"^ *virtual [^(]*?(~?\w+)\(", header, re.MULTILINE)
    if not last.startswith("~") or "DeviceIndex = int8_t;" not in read_header("c10/core/Device.h"):
        raise RuntimeError(f"Tenon does not know the device guard of PyTorch {torch.__version__}")
    find = ctypes.CFUNCTYPE(c_void_p, ctypes.c_char_p)(("tn_torch_find_guard_method", _library.load()))
    return [find(name.encode()) for name in names]


def install(methods: list[int | None]) -> None:
    """Once torch has registered its guard."""
    registry = ctypes.CDLL(torch._C.__file__)["_ZN3c104impl26device_guard_impl_registryE"]
    guards = ctypes.cast(registry, ctypes.POINTER(c_void_p))
    table_pointer = c_void_p.from_address(guards[int(torch._C._autograd.DeviceType.PrivateUse1)])
    prefix_bytes = _PREFIX_WORDS * ctypes.sizeof(c_void_p)
    kind = c_void_p * (_PREFIX_WORDS + len(methods) + _DESTRUCTOR_WORDS)
    table = kind.from_buffer_copy(kind.from_address((table_pointer.value or 0) - prefix_bytes))
    for place, ours in enumerate(methods, _PREFIX_WORDS):
        table[place] = ours or table[place]
    _library.keep_for_ever(table)
    table_pointer.value = ctypes.addressof(table) + prefix_bytes
