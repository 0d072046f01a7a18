"""`torch.tenon`, with the functions of `torch.cuda` that have a meaning here. A `device` can only be the one."""

import contextlib
import threading
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from .device import Device

default_generator = torch.Generator().manual_seed(torch.initial_seed())
_initialized = True  # torch.utils.checkpoint saves the generator's state only if this is set
_opened: list["Device"] = []
_opening = threading.RLock()


def _lazy_init() -> "Device":
    """torch calls this before it first uses the device."""
    with _opening:
        if not _opened:
            from . import kernels

            kernels.register()
            _opened.append(kernels.device)
    return _opened[0]


def init() -> None:
    _lazy_init()


def is_initialized() -> bool:
    return bool(_opened)


def is_available() -> bool:
    """Always, since Tenon runs on the CPU if it finds no card."""
    return True


def _is_in_bad_fork() -> bool:
    return False  # seeding is safe in a child, and anything else says why it is not


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    index = device if isinstance(device, int) else device and torch.device(device).index
    if index is not None and index > 0:
        raise RuntimeError(
            f"there is no tenon:{index}: Tenon gives torch one device, which TENON_VISIBLE_DEVICES chooses"
        )


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    set_device(device)
    return contextlib.nullcontext()


def get_device_name(device: Any = None) -> str:
    return str(_lazy_init().describe().name.decode())


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported() -> bool:
    return True


def flush() -> None:
    """Starts the ops that have been recorded, as one program, and does not wait for it."""
    with _lazy_init().lock:
        _opened[0].flush()


def synchronize(device: Any = None) -> None:
    with _lazy_init().lock:
        _opened[0].synchronize()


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
    info = _lazy_init().describe()
    return {name: getattr(info, name) for name, _ in info._fields_ if name.endswith("_bytes")}


def memory_allocated(device: Any = None) -> int:
    return memory_stats()["used_bytes"]


def max_memory_allocated(device: Any = None) -> int:
    return memory_stats()["peak_used_bytes"]


def memory_reserved(device: Any = None) -> int:
    return memory_stats()["reserved_bytes"]


def empty_cache() -> None:
    _lazy_init().trim_memory()
