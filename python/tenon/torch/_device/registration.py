"""Tells torch that the device exists. This may run inside `import torch`, so it imports little and opens nothing."""

import functools
from typing import Any

import torch
from torch.utils import backend_registration

from . import module

_libraries: list[torch.library.Library] = []


def _fall_back(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    module.init()
    from .kernels import kernel

    return kernel(op)(*args, **kwargs)


def _restore(host: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    """For torch.load."""
    if location.partition(":")[0] != "tenon":
        return None
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(host).to(location).untyped_storage()


@functools.cache
def register() -> None:
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        raise RuntimeError(f"the device 'tenon' needs PyTorch 2.10 or later, found {torch.__version__}")
    backend_registration._setup_privateuseone_for_python_backend("tenon", module)
    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([everything, aten])
    everything.fallback(_fall_back, "PrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    # Tenon stages its own transfers, so any memory of the host's serves as pinned.
    aten.impl("_pin_memory", lambda x, device=None: x.clone(), "CPU")
    torch.serialization.register_package(0, lambda storage: None, _restore)
