"""Replaces the kernels of torch's matrix products, at the bottom of its dispatcher.

Autograd, autocast, and the ops that are made of products, such as `linear`, `matmul` and `einsum`, stay torch's own and
arrive here as plain products. Each is a program of one op.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _schemas
from ._builder import exact
from ._program import Programs, prepare
from ._recorder import hide_from_dynamo
from ._schemas import Op

_OVERLOADS = ("default", "out", "dtype", "dtype_out")

counts = dict.fromkeys(("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"), 0)
_registrations: dict[str, torch.library.Library] = {}


def enable(*device_types: str) -> None:
    if unknown := set(device_types) - {"cpu", "cuda"}:
        raise ValueError(f"expected the device types 'cpu' or 'cuda', found {unknown.pop()!r}")
    for device_type in set(device_types or ("cpu", "cuda")) - _registrations.keys():
        registration = _registrations[device_type] = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name in counts:
                for op in filter(None, map(_schemas.find, [f"{name}_", *(f"{name}.{which}" for which in _OVERLOADS)])):
                    registration.impl(op, _kernel(name, op), device_type.upper())


def disable() -> None:
    while _registrations:
        _registrations.popitem()[1]._destroy()


@functools.cache
def _kernel(name: str, op: Op) -> Callable[..., Tensor]:
    writer = _schemas.as_writer(op)
    pure, programs = writer.pure if writer else op, Programs(most=4096)

    def trace(tracer: Any, *arguments: Any) -> list[Tensor]:
        *operands, factors = arguments
        return [tracer.call(pure, operands, dict(factors))]

    @hide_from_dynamo
    def kernel(*operands: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
        destination = out if out is not None or writer is None else operands[0]
        device = operands[0].device
        for x in (*operands, destination):
            if isinstance(x, Tensor) and x.device != device:
                raise RuntimeError(f"{name}: expected all tensors on the same device, found {device} and {x.device}")
        arguments = [*prepare(operands), tuple(factors.items())]
        types = *[getattr(x, "dtype", None) for x in operands], *map(exact, factors.values())
        [result] = programs.find(trace, arguments, device, types)(arguments)
        if destination is not None:
            result = _deliver(name, result, destination, may_resize=out is not None)
        counts[name] += 1
        return result

    return kernel


def _deliver(name: str, result: Tensor, out: Tensor, may_resize: bool) -> Tensor:
    if out.dtype != result.dtype:
        raise RuntimeError(f"{name}: expected the result's tensor to have the dtype {result.dtype}, found {out.dtype}")
    if out.shape != result.shape:
        if not may_resize:
            raise RuntimeError(f"{name}: cannot write a result of shape {list(result.shape)} over {list(out.shape)}")
        out.resize_(result.shape)
    return out.copy_(result)
