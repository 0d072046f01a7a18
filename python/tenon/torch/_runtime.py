"""The C library in torch's terms: its element types, its exceptions, and handles that free themselves."""

from collections.abc import Sequence
from ctypes import byref, c_int64, c_size_t, c_void_p, sizeof
from typing import Any

import torch

from .. import _library

Shape = tuple[int, ...]

# The numbers are those of tn_dtype.
CODES = {
    torch.bool: 0,
    torch.int8: 3,
    torch.int16: 4,
    torch.int32: 5,
    torch.int64: 6,
    torch.uint8: 9,
    torch.uint16: 10,
    torch.uint32: 11,
    torch.uint64: 12,
    torch.float8_e4m3fn: 16,
    torch.float8_e4m3fnuz: 17,
    torch.float8_e5m2: 19,
    torch.float8_e5m2fnuz: 20,
    torch.float8_e8m0fnu: 21,
    torch.bfloat16: 22,
    torch.float16: 23,
    torch.float32: 24,
    torch.float64: 25,
    torch.complex64: 26,
    torch.complex128: 27,
}
DTYPES = {code: dtype for dtype, code in CODES.items()}
_EXCEPTIONS = {_library.RESOURCE_EXHAUSTED: torch.OutOfMemoryError, _library.UNIMPLEMENTED: NotImplementedError}

library = _library.load()


def exception(error: _library.Error) -> Exception:
    return _EXCEPTIONS.get(error.status, RuntimeError)(str(error))  # type: ignore[no-any-return]


def call(function: Any, *arguments: Any, out: Sequence[Any] = ()) -> None:
    """Calls a function whose tn_error comes between `arguments` and `out`."""
    error = _library.Error()
    if function(*arguments, byref(error), *out):
        raise exception(error)


def array_type(dtype: torch.dtype, shape: Sequence[int] | None) -> _library.ArrayType:
    """With no shape, the builder works it out."""
    if dtype not in CODES:
        raise NotImplementedError(f"Tenon has no tensors of {dtype}")
    if shape is None:
        return _library.ArrayType(CODES[dtype], _library.INFERRED_RANK)
    return _library.ArrayType(CODES[dtype], len(shape), (c_int64 * len(shape))(*shape))


def _stream(client: c_void_p, device: int, native: int | None = None) -> _library.Stream:
    """The device's own stream, or the caller's."""
    return _library.Stream(sizeof(_library.Stream), client, device, native is not None, native)


class Buffer:
    """A dense array in Tenon's own memory."""

    __slots__ = ("handle",)

    def __init__(self, handle: int | None) -> None:
        self.handle = handle

    def __del__(self, free: Any = library.tn_buffer_free, pointer: Any = c_void_p) -> None:
        free(pointer(self.handle))

    @staticmethod
    def upload(client: c_void_p, device: int, host: torch.Tensor) -> "Buffer":
        made, kind = c_void_p(), array_type(host.dtype, host.shape)
        call(library.tn_buffer_upload, client, device, byref(kind), *_host_array(host), out=[byref(made)])
        return Buffer(made.value)

    def copy_to(self, device: int) -> "Buffer":
        made = c_void_p()
        call(library.tn_buffer_clone, c_void_p(self.handle), device, out=[byref(made)])
        return Buffer(made.value)

    def download(self, host: torch.Tensor) -> None:
        call(library.tn_buffer_download, c_void_p(self.handle), *_host_array(host), out=[None])


def _host_array(host: torch.Tensor) -> tuple[c_void_p, Any]:
    return c_void_p(host.data_ptr()), (c_int64 * host.dim())(*(step * host.itemsize for step in host.stride()))


class Executable:
    """A compiled program."""

    def __init__(self, client: c_void_p, text: bytes, device: int = 0) -> None:
        self._client, self._device, self._handle = client, device, c_void_p()
        made = c_void_p()
        call(library.tn_compile, client, device, text, c_size_t(len(text)), out=[byref(made)])
        self._handle = made

    def __del__(self, free: Any = library.tn_executable_free) -> None:
        free(self._handle)

    def run(self, arguments: Sequence[Buffer], result_count: int) -> list[Buffer]:
        """Starts a run on buffers."""
        results = (c_void_p * result_count)()
        given = *_pointers([buffer.handle for buffer in arguments]), results, c_size_t(result_count)
        call(library.tn_execute, self._handle, byref(_stream(self._client, self._device)), *given, out=[None])
        return [Buffer(handle) for handle in results]

    def run_at(self, native_stream: int | None, arguments: Sequence[int], results: Sequence[int]) -> None:
        """Runs on the caller's memory and stream."""
        own = _stream(self._client, self._device, native_stream)
        call(library.tn_execute_at, self._handle, byref(own), *_pointers(arguments), *_pointers(results))


def _pointers(addresses: Sequence[int | None]) -> tuple[Any, c_size_t]:
    return (c_void_p * len(addresses))(*addresses), c_size_t(len(addresses))
