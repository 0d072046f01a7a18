"""`torch.tenon`, with the functions of `torch.cuda` that have a meaning here."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from ... import _library

if TYPE_CHECKING:
    from .device import Device

default_generator = torch.Generator().manual_seed(torch.initial_seed())  # which all devices share
_initialized = True  # torch.utils.checkpoint saves the generator's state only if this is set
_has_kernels = False
_registering = threading.RLock()


def init() -> None:
    global _has_kernels
    with _registering:
        if not _has_kernels:
            from . import kernels

            kernels.register()
            _has_kernels = True


_lazy_init = init  # torch calls this before it first uses a device


def is_initialized() -> bool:
    return _has_kernels


def index_of(device: Any) -> int:
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return current_device() if index is None or index < 0 else index


@contextlib.contextmanager
def _use(device: Any) -> Iterator["Device"]:
    init()
    from . import devices

    with devices.lock:
        yield devices.find(index_of(device))


def is_available() -> bool:
    """Always, since Tenon runs on the CPU if it finds no card."""
    return True


def _is_in_bad_fork() -> bool:
    return False  # seeding is safe in a child, and anything else says why it is not


def device_count() -> int:
    return int(_library.load().tn_device_count(_library.client()))


def current_device() -> int:
    return int(torch._C._accelerator_getDeviceIndex())


def set_device(device: Any) -> None:
    with _use(device) as own:
        torch._C._accelerator_setDeviceIndex(own.index)


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    old = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(old)


def get_device_name(device: Any = None) -> str:
    with _use(device) as own:
        return str(own.describe().name.decode())


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported() -> bool:
    return True


def flush(device: Any = None) -> None:
    """Starts the ops that have been recorded, as one program, and does not wait for it."""
    with _use(device) as own:
        own.flush()


def synchronize(device: Any = None) -> None:
    with _use(device) as own:
        own.synchronize()


# Random numbers.


def manual_seed(seed: int) -> None:
    default_generator.manual_seed(seed)


manual_seed_all = manual_seed


def initial_seed() -> int:
    return int(default_generator.initial_seed())


def get_rng_state(device: Any = None) -> torch.Tensor:
    return default_generator.get_state()


def set_rng_state(state: torch.Tensor, device: Any = None) -> None:
    default_generator.set_state(state)


# Memory.


def memory_stats(device: Any = None) -> dict[str, int]:
    """In bytes: used, peak_used, reserved, limit and spilled."""
    with _use(device) as own:
        info = own.describe()
    return {name: getattr(info, name) for name, _ in info._fields_ if name.endswith("_bytes")}


def memory_allocated(device: Any = None) -> int:
    return memory_stats(device)["used_bytes"]


def max_memory_allocated(device: Any = None) -> int:
    return memory_stats(device)["peak_used_bytes"]


def memory_reserved(device: Any = None) -> int:
    return memory_stats(device)["reserved_bytes"]


def empty_cache() -> None:
    with _use(None) as own:
        own.trim_memory()
