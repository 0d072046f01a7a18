"""Hands foreign code to the library: the handlers of jax.ffi, and the Python functions of `buffer_callback`."""

import ctypes
import dataclasses
import traceback
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

from . import _dlpack
from ._library import Error, call, capsule_pointer

_BACKENDS = {"cpu": "cpu", "host": "cpu", "gpu": "cuda", "cuda": "cuda", "rocm": "hip"}  # by XLA's names
_STAGES = ("instantiate", "prepare", "initialize", "execute")
_UNTYPED, _TYPED, _PYTHON = range(3)  # conventions, as in shim.h
_Function = ctypes.CFUNCTYPE(
    ctypes.c_bool, ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(Error)
)


@dataclasses.dataclass(frozen=True)
class Context:
    """The first argument of a buffer callback."""

    stage: Any
    _stream: int | None

    @property
    def stream(self) -> int:
        if self._stream is None:
            raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available, since this is running on the CPU")
        return self._stream


class Buffer:
    """An operand or a result of a buffer callback. It is good until the callback returns."""

    def __init__(self, address: int, aval: Any, place: tuple[int, int], writeable: bool) -> None:
        self.shape, self.dtype, self.ndim, self.writeable = aval.shape, aval.dtype, aval.ndim, writeable
        self._address, self._place = address, place
        self._is_on_host = place[0] == _dlpack.DEVICE_TYPES["cpu"]
        self._view = _dlpack.array_at(address, aval.shape, aval.dtype, True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if not self._is_on_host:
            raise TypeError("NumPy cannot read a buffer on a GPU; use __dlpack__ or __cuda_array_interface__")
        return _dlpack.array_at(self._address, self.shape, self.dtype, self.writeable).__array__(dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._is_on_host:
            raise AttributeError("the buffer is not on a GPU")
        return _dlpack.cuda_interface(self._address, self._view, self.writeable)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if copy or dl_device not in (None, self._place):
            raise BufferError("a callback's buffer can only be shared where it is")
        return _dlpack.lend(self._view, self._place, max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._place


class Handlers:
    """The library's table of foreign code."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.tn_shim_try_remove_handler.restype = ctypes.c_bool
        self._kept: list[Any] = []
        self._callbacks: dict[str, Any] = {}
        self._retired: set[str] = set()
        for backend in ("cpu", "cuda", "hip", "opencl"):
            self._add("dce_sink", backend, _PYTHON, [])  # JAX's call that only keeps its operand alive

    def _add(self, target: str | bytes, backend: str, convention: int, functions: Sequence[int | None]) -> None:
        name = target if isinstance(target, bytes) else target.encode()
        table = (ctypes.c_void_p * len(_STAGES))(*functions)
        call(self._library.tn_shim_add_handler, name, backend.encode(), convention, table)

    def add_target(self, name: str | bytes, function: Any, platform: str, api_version: int) -> None:
        """`function` is a capsule, or a dictionary of them by stage."""
        if api_version in (_UNTYPED, _TYPED) and (backend := _BACKENDS.get(platform.lower())):
            stages = function if isinstance(function, dict) else {_STAGES[-1 if api_version == _TYPED else 0]: function}
            addresses = [capsule_pointer(stages[stage]) if stage in stages else None for stage in _STAGES]
            self._add(name, backend, api_version, addresses)
            self._kept.append(function)

    def add_type(self, capsules: dict[str, Any]) -> None:
        identity, info = (
            ctypes.c_void_p(capsule_pointer(capsules[key]) if key in capsules else None)
            for key in ("type_id", "type_info")
        )
        call(self._library.tn_shim_add_type, identity, info)
        self._kept.append(capsules)

    def add_callback(
        self, body: Callable[..., None], backend: str, operands: Sequence[Any], results: Sequence[Any], stage: Any
    ) -> tuple[str, Any]:
        """A new target, which calls `body` with a context and lists of the operands and the results; and an object.
        The target lasts as long as that does, or as any program that calls it."""

        def enter(addresses: Any, stream: int | None, ordinal: int, error: Any) -> bool:
            try:
                place = (_dlpack.DEVICE_TYPES[backend], ordinal)
                buffers = [
                    Buffer(addresses[i], aval, place, i >= len(operands))
                    for i, aval in enumerate([*operands, *results])
                ]
                body(Context(stage, stream), buffers[: len(operands)], buffers[len(operands) :])
            except BaseException as exception:  # noqa: BLE001, since it goes back through the run
                error.contents.message = "".join(traceback.format_exception(exception)[-2:]).encode()[-700:]
                return False
            return True

        target, anchor = f"buffer_callback_{uuid.uuid4().hex}", type("Anchor", (), {})()
        function = self._callbacks[target] = _Function(enter)
        self._add(target, backend, _PYTHON, [ctypes.cast(function, ctypes.c_void_p).value])
        weakref.finalize(anchor, self._retire, target).atexit = False
        return target, anchor

    def _retire(self, target: str) -> None:
        self._retired.add(target)
        for name in self._retired.copy():
            if self._library.tn_shim_try_remove_handler(name.encode()):
                self._retired.discard(name)
                self._callbacks.pop(name, None)
