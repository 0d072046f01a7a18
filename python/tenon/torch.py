"""Sends PyTorch's matrix products through Tenon, on torch's own memory and current stream.

    import tenon.torch
    tenon.torch.enable()

The kernels here replace torch's at the bottom of its dispatcher. So autograd, autocast, and the ops that are made of
products, such as `linear`, `matmul` and `einsum`, stay torch's own and arrive here as plain products.
"""

import functools
import math
import threading
import warnings
from collections.abc import Callable
from ctypes import byref, pointer, sizeof
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _library

__all__ = ["call_counts", "disable", "enable"]


class _Op(NamedTuple):
    a_rank: int
    b_rank: int
    adds: bool  # it is beta * c + alpha * (a b)


_OPS = {
    "mm": _Op(2, 2, adds=False),
    "addmm": _Op(2, 2, adds=True),
    "bmm": _Op(3, 3, adds=False),
    "baddbmm": _Op(3, 3, adds=True),
    "mv": _Op(2, 1, adds=False),
    "addmv": _Op(2, 1, adds=True),
    "dot": _Op(1, 1, adds=False),
}
_OVERLOADS = ("default", "out", "dtype", "dtype_out")
_DTYPES = {
    torch.int8: _library.I8,
    torch.int16: _library.I16,
    torch.int32: _library.I32,
    torch.int64: _library.I64,
    torch.uint8: _library.U8,
    torch.bfloat16: _library.BF16,
    torch.float16: _library.F16,
    torch.float32: _library.F32,
    torch.float64: _library.F64,
    torch.complex64: _library.C64,
    torch.complex128: _library.C128,
}

_counts = dict.fromkeys(_OPS, 0)
_registrations: dict[str, torch.library.Library] = {}


def enable(*device_types: str) -> None:
    """From now on, products on "cpu", on "cuda" (which includes ROCm), or by default on both, run on Tenon."""
    if unknown := set(device_types) - {"cpu", "cuda"}:
        raise ValueError(f"expected the device types 'cpu' or 'cuda', found {unknown.pop()!r}")
    _library.load()
    for device_type in set(device_types or ("cpu", "cuda")) - _registrations.keys():
        registration = _registrations[device_type] = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for overload, kernel in _kernels():
                registration.impl(overload, kernel, device_type.upper())


def disable() -> None:
    """Gives every product back to torch. No other thread may be running one."""
    while _registrations:
        _registrations.popitem()[1]._destroy()


def call_counts() -> dict[str, int]:
    """How many products Tenon has run in this process, by torch's name for the op."""
    return dict(_counts)


# Descriptors.

_Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype, int, bool]


def _layout(x: Tensor) -> _Layout:
    """All that a call depends on, but the address. The device is a GPU's number, or -1 for the CPU."""
    return x.shape, x.stride(), x.dtype, x.get_device(), x.is_conj()


def _describe(layout: _Layout) -> _library.Tensor:
    shape, strides, dtype, _, is_conjugated = layout
    return _library.Tensor(
        size=sizeof(_library.Tensor),
        residence=_library.ON_DEVICE,
        dtype=_DTYPES[dtype],
        flags=_library.CONJUGATED if is_conjugated else 0,
        rank=len(shape),
        shape=tuple(shape),
        strides=strides,
    )


def _check(name: str, a: _Layout, b: _Layout, c: _Layout | None, out: _Layout | None, out_dtype: torch.dtype) -> None:
    """Refuses what torch does and the library would not, since that broadcasts batches and converts types."""
    op, (a_shape, _, dtype, device, _), b_shape = _OPS[name], a, b[0]
    if (len(a_shape), len(b_shape)) != (op.a_rank, op.b_rank) or a_shape[:-2] != b_shape[:-2]:
        raise RuntimeError(f"{name}: shapes {tuple(a_shape)} and {tuple(b_shape)} cannot be multiplied")
    if c and len(c[0]) > op.a_rank:
        raise RuntimeError(f"{name}: the addend has too many dimensions, {tuple(c[0])}")
    if dtype not in _DTYPES:
        raise NotImplementedError(f"{name}: Tenon does not multiply tensors of {dtype}")
    if out_dtype != dtype and (dtype not in (torch.float16, torch.bfloat16) or out_dtype != torch.float32):
        raise RuntimeError(f"{name}: a product of {dtype} cannot have the out_dtype {out_dtype}")
    for other, dtypes in ((b, [dtype]), (c, [dtype, out_dtype]), (out, [out_dtype])):
        if other and other[2] not in dtypes:
            raise RuntimeError(f"{name}: expected a tensor to have the dtype {dtypes[-1]}, found {other[2]}")
        if other and other[3] != device:
            found = " and ".join("cpu" if number < 0 else f"cuda:{number}" for number in (device, other[3]))
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, found {found}")


def _allows_tf32() -> bool:
    settings = torch.backends.cuda.matmul
    precision = getattr(settings, "fp32_precision", None)  # from PyTorch 2.9 on
    return bool(settings.allow_tf32 if precision is None else precision == "tf32")


@functools.lru_cache(maxsize=4096)
class _Call:
    """The arguments of tn_matmul for one combination of layouts. A run only fills in addresses, factors and the stream,
    so each thread has calls of its own."""

    def __init__(
        self, thread: int, name: str, a: _Layout, b: _Layout, c: _Layout | None, out: _Layout | None, out_dtype: Any
    ) -> None:
        self.dtype, self.gpu = out_dtype or a[2], None if a[3] < 0 else a[3]
        _check(name, a, b, c, out, self.dtype)
        self.shape = (*a[0][:-1], *b[0][-1:]) if len(b[0]) > 1 else tuple(a[0][:-1])
        self.blank = torch.empty(0, dtype=self.dtype, device="cpu" if self.gpu is None else f"cuda:{self.gpu}")
        self.is_narrow = self.dtype in (torch.int8, torch.uint8, torch.int16)
        self.may_use_tf32 = self.gpu is not None and a[2] == torch.float32

        self.a, self.b = _describe(a), _describe(b)
        self.c = _describe(c) if c else _library.Tensor()
        dense = tuple(math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape)))
        self.d = _describe(out or (self.shape, dense, self.dtype, a[3], False))
        tensors = {role: pointer(getattr(self, role)) for role in "abcd"}
        self.args = _library.MatmulArgs(size=sizeof(_library.MatmulArgs), alpha=(1,), **tensors)
        self.factors: tuple[complex, complex] = (1, 0)

        backend = "cpu" if self.gpu is None else "hip" if torch.version.hip else "cuda"
        client = _library.client(backend, self.gpu or 0)
        self.stream = _library.Stream(sizeof(_library.Stream), client, is_adopted=self.gpu is not None)
        self.error = _library.Error()
        self.run = functools.partial(_library.load().tn_matmul, byref(self.stream), byref(self.args), byref(self.error))

    def set_factors(self, alpha: complex, beta: complex) -> None:
        if not self.dtype.is_complex and (alpha.imag or beta.imag):
            raise RuntimeError(f"the factors of a product of {self.dtype} must be real, found {alpha} and {beta}")
        is_whole = not (self.dtype.is_complex or self.dtype.is_floating_point)
        self.args.alpha, self.args.beta = ((int(x.real) if is_whole else x.real, x.imag) for x in (alpha, beta))
        self.factors = alpha, beta

    def join_current_stream(self) -> None:
        self.stream.native = native = torch._C._cuda_getCurrentRawStream(self.gpu)
        if native and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("Tenon's products cannot be captured in a CUDA graph; call tenon.torch.disable() first")
        if self.may_use_tf32:
            self.args.allows_tf32 = _allows_tf32()

    def recover(self) -> None:
        """After a failed run. A product's temporaries may need the memory that torch holds in its cache."""
        if self.error.status == _library.RESOURCE_EXHAUSTED and self.gpu is not None:
            torch.cuda.empty_cache()
            if not self.run():
                return
        is_exhausted = self.error.status == _library.RESOURCE_EXHAUSTED
        raise (torch.cuda.OutOfMemoryError if is_exhausted else RuntimeError)(str(self.error))


# Kernels.


def _multiply(
    name: str,
    c: Tensor | None,
    a: Tensor,
    b: Tensor,
    out_dtype: Any = None,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """With `name` bound, and `c` too for an op that adds nothing, this has the signature of every overload."""
    thread, layouts = threading.get_ident(), (_layout(a), _layout(b), None if c is None else _layout(c))
    call = _Call(thread, name, *layouts, None, out_dtype)
    if out is None:
        out = call.blank.new_empty(call.shape)
    else:
        if (shape := out.shape) != call.shape:
            if out is c:
                raise RuntimeError(f"{name}: cannot write a result of shape {call.shape} over {tuple(shape)}")
            out.resize_(call.shape)
        call = _Call(thread, name, *layouts, _layout(out), out_dtype)

    if call.is_narrow:  # the library would saturate the result, where torch wraps it
        addend = None if c is None else c.int()
        return out.copy_(_multiply(name, addend, a.int(), b.int(), alpha=alpha, beta=beta))
    call.a.data, call.b.data, call.d.data = a.data_ptr(), b.data_ptr(), out.data_ptr()
    if c is not None:
        call.c.data = c.data_ptr()
        if call.factors != (alpha, beta):
            call.set_factors(alpha, beta)
    if call.gpu is not None:
        call.join_current_stream()
    if call.run():
        call.recover()
    _counts[name] += 1
    return out


def _multiply_in_place(name: str, c: Tensor, a: Tensor, b: Tensor, **factors: complex) -> Tensor:
    return _multiply(name, c, a, b, out=c, **factors)


def _kernels() -> list[tuple[Any, Callable[..., Tensor]]]:
    """Each overload that this release of torch has, and its kernel."""
    kernels: list[tuple[Any, Callable[..., Tensor]]] = []
    # torch.compile would otherwise trace a kernel that is called after a graph break.
    multiply, in_place = map(torch.compiler.disable, (_multiply, _multiply_in_place))
    for name, op in _OPS.items():
        overloads = getattr(torch.ops.aten, name)
        kernel = functools.partial(multiply, name) if op.adds else functools.partial(multiply, name, None)
        kernels += [(getattr(overloads, which), kernel) for which in overloads.overloads() if which in _OVERLOADS]
        if op.adds:
            kernels.append((getattr(torch.ops.aten, f"{name}_").default, functools.partial(in_place, name)))
    return kernels
