"""Tells torch that the device exists. This may run inside `import torch`, so it imports little and opens nothing."""

import functools
from typing import Any

import torch
from torch.utils import backend_registration

from . import guard, module

_libraries: list[torch.library.Library] = []

# torch would ask an allocator, or the guard, for these.
_ACCELERATOR_FUNCTIONS = "synchronize empty_cache memory_allocated max_memory_allocated memory_reserved"


def _fall_back(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    module.init()
    from .kernels import kernel

    return kernel(op)(*args, **kwargs)


def _restore(host: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    """For torch.load."""
    if location.partition(":")[0] != "tenon":
        return None
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(host).to(location).untyped_storage()


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`, which knows no device that is written in Python. Ours is the CPU's by another
    name, since it only seeds ops. For any other device this makes torch's own."""

    device: Any = None  # which hides torch's own attribute

    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type != "tenon":
            return torch._C.Generator(device)
        generator = super().__new__(cls)
        generator.device = torch.device("tenon", module.index_of(device))
        return generator


@functools.cache
def register() -> None:
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        raise RuntimeError(f"the device 'tenon' needs PyTorch 2.10 or later, found {torch.__version__}")
    methods = guard.find_methods()
    backend_registration._setup_privateuseone_for_python_backend("tenon", module)
    guard.install(methods)
    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([everything, aten])
    everything.fallback(_fall_back, "PrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    # Tenon stages its own transfers, so any memory of the host's serves as pinned.
    aten.impl("_pin_memory", lambda x, device=None: x.clone(), "CPU")
    torch.serialization.register_package(0, lambda storage: None, _restore)
    torch.Generator = Generator
    for name in _ACCELERATOR_FUNCTIONS.split():
        setattr(torch.accelerator, name, getattr(module, name))
