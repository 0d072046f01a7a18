"""The back end of torch.compile.

AOTAutograd gives a forward and a backward graph of ATen ops, whose sizes may be symbols. Each is traced again, which
costs little, for every set of sizes that it meets. So a new length needs neither Dynamo nor, as a rule, a new kernel.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._C import DispatchKey
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._higher_order_ops.effects import with_effects
from torch.utils import _pytree

from . import _decompositions, _ops, _schemas
from ._layout import Layout
from ._lowerings import Settings
from ._program import Program, Programs, prepare
from ._recorder import Tracer, hide_from_dynamo, lacks

_MOST_PROGRAMS = 256  # of one graph
_WIDEST_ELEMENT_BYTES = 16


def backend(graph: fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """What `torch.compile(..., backend="tenon")` calls."""
    if options:
        raise ValueError(f"Tenon's back end takes no mode or options, found {options}")
    if any(_device_type(node) == "tenon" for node in graph.graph.nodes):
        return graph.forward  # type: ignore[no-any-return]  # that device records whole programs anyway
    with _fused_attention():
        return aot_autograd(  # type: ignore[no-any-return]
            fw_compiler=_Graph,
            partition_fn=min_cut_rematerialization_partition,
            decompositions=_early_decompositions(),
            keep_inference_input_mutations=True,
        )(graph, example_inputs)


def _early_decompositions() -> dict[Any, Any]:
    """For ops that would save more for the backward pass than it needs, if they were whole when the graph is split: the
    logarithms of all probabilities, or a copy of the running statistics. Any other would only slow down tracing."""
    names = """_log_softmax _log_softmax_backward_data nll_loss_forward nll_loss_backward nll_loss2d_forward
        nll_loss2d_backward native_batch_norm_backward"""
    table = {op: _decompositions.find(op) for op in map(_schemas.find, names.split())}
    return table | {torch.ops.aten.detach.default: torch.ops.aten.alias}  # which the split knows to cost nothing


def _device_type(node: fx.Node) -> str | None:
    example = node.meta.get("example_value")
    return str(example.device.type) if isinstance(example, Tensor) else None


@contextlib.contextmanager
def _fused_attention() -> Iterator[None]:
    """Tracing goes through the Python dispatcher, whose kernels eager calls never see."""
    op, key = torch.ops.aten.scaled_dot_product_attention.default, DispatchKey.CompositeImplicitAutograd
    kernels = op.py_kernels
    op.py_kernels = kernels | {key: _ops.scaled_dot_product_attention}
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels = kernels
        op._dispatch_cache.clear()


class _Call:
    """Recognises arguments like those of an earlier call. The card waits meanwhile, so Dynamo's C++ checks them."""

    def __init__(self, arguments: Sequence[Any], program: Program) -> None:
        self.program = program
        self._is_tensor = [isinstance(x, Tensor) for x in arguments]
        self._others = [i for i, x in enumerate(arguments) if not isinstance(x, Tensor)]
        self._key = self._describe(arguments)
        tensors = itertools.compress(arguments, self._is_tensor)
        self._guards = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )

    def _describe(self, arguments: Sequence[Any]) -> Any:
        return Settings.key(), [arguments[i] for i in self._others]

    def matches(self, arguments: Sequence[Any]) -> bool:
        tensors = list(itertools.compress(arguments, self._is_tensor))
        return (
            self._describe(arguments) == self._key
            and self._guards.check(*tensors)
            and functools.reduce(operator.or_, map(Tensor.data_ptr, tensors), 0) % _WIDEST_ELEMENT_BYTES == 0
        )


class _Graph:
    """It runs on its GPU if it has one. Tensors on the CPU, such as Python's floats, then travel there and back."""

    def __init__(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> None:
        self._boxed_call = True  # on the instance, since torch's wrappers copy its attributes
        self._nodes = list(module.graph.nodes)
        constants = [node for node in self._nodes if node.op == "get_attr"]
        self._inputs = [node for node in self._nodes if node.op == "placeholder"] + constants
        self._constants = [functools.reduce(getattr, node.target.split("."), module) for node in constants]

        calls = [node.target for node in self._nodes if node.op == "call_function"]
        for target in calls:
            if isinstance(target, torch._ops.HigherOrderOperator) and target is not with_effects:
                raise lacks(target)
        ops = [target for target in calls if isinstance(target, torch._ops.OpOverload)]
        self._sees_storages = any("as_strided" in op.name() for op in ops)
        self._programs = Programs(_MOST_PROGRAMS, self._sees_storages)
        self._last: _Call | None = None

        devices = {x.device for node in self._nodes for x in _examples(node) if isinstance(x, Tensor)}
        gpus = devices - {torch.device("cpu")}
        if len(gpus) > 1 or any(device.type != "cuda" for device in gpus):
            raise NotImplementedError(f"Tenon compiles for the CPU and one CUDA or ROCm device, found {devices}")
        self._device = gpus.pop() if gpus else torch.device("cpu")
        returned = self._nodes[-1].args[0]
        self._visitors = [i for i, node in enumerate(self._inputs) if self._is_elsewhere(node)]
        self._leavers = [i for i, node in enumerate(returned) if self._is_elsewhere(node)]

    def _is_elsewhere(self, node: Any) -> bool:
        return any(isinstance(x, Tensor) and x.device != self._device for x in _examples(node))

    @hide_from_dynamo
    def __call__(self, given: list[Any]) -> list[Any]:
        originals = given + self._constants
        given.clear()
        arguments, last = originals, self._last
        if last and last.matches(originals):
            program = last.program
        else:
            arguments = prepare(originals)
            for i in self._visitors:
                arguments[i] = arguments[i].to(self._device, non_blocking=True)
            program = self._programs.find(self._trace, arguments, self._device)
            is_plain = not self._sees_storages and all(map(operator.is_, arguments, originals))
            self._last = _Call(originals, program) if is_plain else None
        results = program(arguments)
        for i in program.changed:
            if arguments[i] is not originals[i]:
                originals[i].detach().copy_(arguments[i])
        for i in self._leavers:
            results[i] = results[i].cpu()
        return results

    def _trace(self, tracer: Tracer, *arguments: Any) -> Sequence[Any]:
        values = dict(zip(self._inputs, arguments, strict=True))
        for node in self._nodes:
            if node.op != "call_function":
                continue
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = _call(tracer, node, args, dict(kwargs))
        return fx.node.map_arg(self._nodes[-1].args[0], values.__getitem__)  # type: ignore[no-any-return]


def _call(tracer: Tracer, node: fx.Node, args: Any, kwargs: dict[str, Any]) -> Any:
    if node.target is with_effects:  # its token only keeps the op alive and in order, as a tape does anyway
        token, op, *rest = args
        result = tracer.call(op, rest, kwargs)
        return token, *(result if isinstance(result, tuple) else [result])
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target(*args, **kwargs)
    result = tracer.call(node.target, args, kwargs)
    is_new = not _schemas.touches_no_data(node.target) and not node.target._schema.is_mutable
    return _conform(tracer, result, node.meta.get("val")) if is_new else result


def _examples(node: Any) -> list[Any]:
    return _pytree.tree_leaves(node.meta.get("val")) if isinstance(node, fx.Node) else []


def _conform(tracer: Tracer, x: Any, example: Any) -> Any:
    """Gives a new tensor the type and the order of strides that it had for AOTAutograd, on which later views rely.
    Those of the meta device may differ."""
    if isinstance(x, list | tuple) and isinstance(example, list | tuple):
        return [_conform(tracer, *pair) for pair in zip(x, example, strict=True)]
    if not isinstance(x, Tensor) or not isinstance(example, Tensor) or x.dim() != example.dim():
        return x
    if x.dtype != example.dtype:
        x = tracer.call(torch.ops.aten._to_copy.default, [x], {"dtype": example.dtype})
    shape, strides = (tuple(map(_hint, own)) for own in (example.shape, example.stride()))
    wanted = Layout.dense(x.shape, x.dtype, Layout(shape, strides, 0, x.dtype).order)
    if x.stride() == wanted.strides or x.untyped_storage().nbytes() != x.nbytes:
        return x
    return tracer.hold(tracer.read(x), wanted)


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint)
