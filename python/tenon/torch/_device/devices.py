"""The devices that have been used, and which of them an op is for."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import module, storage
from .device import Device, mixed_devices

FIRST = torch.device("tenon", 0)

lock = storage.lock
opened = {0: Device(0, module.default_generator)}


def find(index: int) -> Device:
    if index not in opened:
        if index >= (count := module.device_count()):
            raise RuntimeError(f"there is no tenon:{index}: Tenon has {count} device{'s' * (count > 1)}")
        opened[index] = Device(index, module.default_generator)
    return opened[index]


def of_call(args: Any, kwargs: dict[str, Any], may_mix: bool) -> Device:
    """That of its first tensor, or else the one that it names."""
    found = [x.device for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)] if len(opened) > 1 else []
    ours = [own for own in (*found, kwargs.get("device")) if own is not None and own.type == "tenon"]
    first, *others = [module.index_of(own) for own in ours] or [0]
    for other in others:
        if other != first and not may_mix:
            raise mixed_devices(f"tenon:{first}", f"tenon:{other}")
    return find(first)


def flush() -> None:
    with lock:
        for device in opened.values():
            device.flush()
