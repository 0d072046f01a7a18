"""The device's kernels in torch's dispatcher. Views are torch's own, and all that computes is recorded."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import _decompositions, _schemas
from .._layout import Layout
from .._lowerings import LOWERINGS, NeedsValues
from .._recorder import hide_from_dynamo, operator
from .._schemas import Op, name_of
from . import autocast, devices, dynamic, layers, replay, storage, views
from .device import LEAST_STEPS, Device

aten = torch.ops.aten

_CONVERT, _COPY = operator(aten._to_copy.default), operator(aten.copy_.default)
_library, _own_library = (torch.library.Library(namespace, "IMPL") for namespace in ("aten", "tenon"))


@functools.lru_cache(maxsize=1 << 12)
def _new_layout(shape: Sequence[int], strides: Sequence[int] | None, dtype: torch.dtype, memory_format: Any) -> Layout:
    """torch checks the sizes."""
    if strides is None:
        return Layout.of(torch.empty(shape, dtype=dtype, device="meta", memory_format=memory_format))
    return Layout.of(torch.empty_strided(shape, strides, dtype=dtype, device="meta"))


def _empty(device: Device, shape: Sequence[int], strides: Sequence[int] | None = None, /, **options: Any) -> Tensor:
    _refuse_pinning(options)
    dtype = options.get("dtype") or torch.get_default_dtype()
    strides = strides if strides is None else tuple(strides)
    return device.allocate(_new_layout(tuple(shape), strides, dtype, options.get("memory_format")))


def _refuse_pinning(options: dict[str, Any]) -> None:
    if options.get("pin_memory"):
        raise RuntimeError("Only dense CPU tensors can be pinned")


def _resize(device: Device, x: Tensor, shape: Sequence[int], memory_format: Any = None) -> Tensor:
    if tuple(shape) != x.shape or memory_format is not None:
        device.resize(x, _new_layout(tuple(shape), None, x.dtype, memory_format))
    return x


def _is_ours(x: Tensor) -> bool:
    return bool(x.device == devices.FIRST or x.device.type == "tenon")  # a type's name is slow to find


def _copy(device: Device, destination: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return destination.fill_(source)
    if not _is_ours(destination):
        return destination if destination.is_meta else destination.copy_(device.download(source))
    if source._is_zerotensor():
        return destination.zero_()
    if not _is_ours(source):
        device.upload(destination, source.cpu())
        return destination
    if source.get_device() != device.index:
        source = device.receive(source, devices.find(source.get_device()))
    return device.record(_COPY, (destination, source), {})


def _move(device: Device, x: Tensor, /, **options: Any) -> Tensor:
    """A transfer has always finished when it returns, so it needs no pinned memory."""
    options.pop("non_blocking", None)
    if _is_ours(x) and options.get("device") in (None, x.device):
        _refuse_pinning(options)
        return device.record(_CONVERT, (x,), options)
    return aten._to_copy.default._op_dk(DispatchKey.CompositeExplicitAutograd, x, **options)


def _indexing(op: Op) -> Callable[..., Any]:
    def index(device: Device, x: Tensor, indices: Sequence[Tensor | None], *rest: Any) -> Any:
        if not _is_ours(x):
            raise RuntimeError(f"indices should be on the same device as the indexed tensor ({x.device})")
        indices = [own if own is None else own.to(x.device) for own in indices]
        *skipped, last = indices
        fills = rest and rest[0].numel() == 1 and last is not None and last.dtype == torch.bool
        if not (fills and all(own is None for own in skipped)):
            indices = dynamic.without_masks(x, indices)
        return device.record(operator(op), (x, indices, *rest), {})

    return index


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a kernel that only calls other ops."""
    return lambda _, /, *args, **kwargs: function(*args, **kwargs)


# Each takes the device, and then the op's arguments.
_OWN: dict[str, Callable[..., Any]] = {
    "empty.memory_format": _empty,
    "empty_strided": _empty,
    "resize_": _resize,
    "set_": lambda device, x: storage.place(x, storage.create(device.index, 0), Layout.dense([0], x.dtype)),
    "copy_": _copy,
    "_to_copy": _move,
    "_local_scalar_dense": lambda device, x: device.download(x).item(),
    "record_stream": lambda device, x, stream: None,
    **{name: _indexing(_schemas.find(name)) for name in ("index.Tensor", "index_put", "index_put_")},
    **{name: _plain(function) for name, function in (dynamic.KERNELS | _decompositions.INLINE).items()},
}

# Whether such a kernel only records its op, if every tensor and device that it is given is the first device.
_SOMETIMES_RECORDED: dict[str, Callable[..., bool]] = {
    "copy_": lambda destination, source, *rest: isinstance(source, Tensor) and not rest,
    "_to_copy": lambda x, **options: not options.get("pin_memory") and "non_blocking" not in options,
}


def _write_out(op: Op, *args: Any, **kwargs: Any) -> Any:
    """The `out=` form of an op that has a kernel of its own."""
    writer = _schemas.as_writer(op)
    assert writer
    outs = [kwargs.pop(name) for name in writer.outs]
    results = writer.pure(*args, **kwargs)
    for out, result in zip(outs, [results] if len(outs) == 1 else results, strict=True):
        out.resize_(result.shape).copy_(result)
    return outs[0] if len(outs) == 1 else tuple(outs)


@functools.cache
def kernel(op: Op) -> Callable[..., Any]:
    if name_of(op) not in _OWN and _schemas.touches_no_data(op):
        return functools.partial(op._op_dk, DispatchKey.CPU)
    writer = _schemas.as_writer(op)
    has_own_pure_form = writer and writer.outs and name_of(writer.pure) in _OWN
    own = _OWN.get(name_of(op), _plain(functools.partial(_write_out, op)) if has_own_pure_form else None)
    recorded, opened, lock = operator(op), devices.opened, devices.lock

    @hide_from_dynamo
    def run(*args: Any, **kwargs: Any) -> Any:
        with lock:
            is_sure = len(opened) == 1 and ("device" not in kwargs or kwargs["device"] == devices.FIRST)
            device = opened[0] if is_sure else devices.of_call(args, kwargs, may_mix=own is not None)
            try:
                result = own(device, *args, **kwargs) if own else device.record(recorded, args, kwargs)
            except NeedsValues:
                if own or op._schema.is_mutable or (decomposition := _decompositions.find(op)) is None:
                    raise
                result = decomposition(*args, **kwargs)
            if len(device.tape.steps) >= LEAST_STEPS:
                device.flush_at_a_cut()
            return result

    is_recorded = _SOMETIMES_RECORDED.get(name_of(op)) if own else lambda *args, **kwargs: True
    return replay.create_kernel(recorded, run, is_recorded) if is_recorded else run


def _recorded_ops() -> Iterator[Op]:
    """Those that would otherwise go to a kernel of torch's that allocates and then writes, or that wants memory."""
    names = [*LOWERINGS, *_decompositions.DECOMPOSITIONS]
    names += [name_of(op) for op in decomposition_table if getattr(op, "namespace", None) == "aten"]
    for op in filter(None, map(_schemas.find, [*names, *(_in_place(name) for name in names)])):
        is_kernel = torch._C._dispatch_has_kernel(op.name()) and op.namespace in ("aten", "tenon")
        if not is_kernel or _schemas.touches_no_data(op) or _schemas.has_kernel(op, "CompositeImplicitAutograd"):
            continue
        arguments = op._schema.arguments
        chooses_device = any(a.name == "device" for a in arguments) and any("Tensor" in str(a.type) for a in arguments)
        if (
            not chooses_device
            and not _schemas.only_allocates(op)
            and (not op._schema.is_mutable or _schemas.as_writer(op))
        ):
            yield op


def _in_place(name: str) -> str:
    packet, dot, overload = name.partition(".")
    return f"{packet}_{dot}{overload}"


def register() -> None:
    """Any op that is left out here reaches `kernel` through the fallback, which is slower."""
    own = filter(None, map(_schemas.find, _OWN))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in {*own, *_recorded_ops()}:
            (_library if op.namespace == "aten" else _own_library).impl(op, kernel(op), "PrivateUse1")
        views.register(_library)
        for name, layer in layers.LAYERS.items():
            for key in ("AutogradPrivateUse1", "PrivateUse1"):
                _library.impl(name, hide_from_dynamo(layer), key)
    autocast.register(_library)
    storage.register()
    torch.backends.mha.set_fastpath_enabled(False)  # it would make nested tensors, and Tenon fuses the plain path
    # So a training step that runs out of memory does so before the weights depend on it.
    register_optimizer_step_pre_hook(lambda *_: devices.flush())
    register_optimizer_step_post_hook(lambda *_: devices.flush())
