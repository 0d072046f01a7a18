"""PyTorch on Tenon: a back end for `torch.compile`, the device "tenon", and a stand-in for torch's matrix products.

docs/pytorch.md describes all three. Each is imported only when it is first used.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

__all__ = ["backend", "call_counts", "disable", "enable", "register_device"]


def backend(graph: Any, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """For `torch.compile(model, backend=tenon.torch.backend)`. Once Tenon is installed, the name "tenon" will do."""
    from . import _compile

    return _compile.backend(graph, example_inputs, **options)


def register_device() -> None:
    """Makes "tenon" a device, and torch's accelerator in the place of any other. No card is opened until it is used."""
    from ._device import registration

    registration.register()


def _autoload() -> None:
    """What `import torch` calls once tenon-torch is installed. It leaves a PyTorch that has an accelerator alone."""
    if hasattr(torch._C, "_acc") and torch._C._get_accelerator().type == "cpu":
        try:
            register_device()
        except (OSError, RuntimeError) as error:  # which must not stop torch from being imported
            warnings.warn(f"there is no device 'tenon': {error}", stacklevel=1)


def enable(*device_types: str) -> None:
    """From now on, products on "cpu", on "cuda" (which includes ROCm), or by default on both, run on Tenon."""
    from . import _products

    _products.enable(*device_types)


def disable() -> None:
    """Gives every product back to torch. No other thread may be running one."""
    from . import _products

    _products.disable()


def call_counts() -> dict[str, int]:
    """How many products `enable` has sent to Tenon in this process, by torch's name for the op."""
    from . import _products

    return dict(_products.counts)
