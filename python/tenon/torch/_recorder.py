"""Records ATen ops on a tape.

Each pure op becomes one step, whose plan is made once for each combination of argument types. It comes from the table
of lowerings, or else from tracing a decomposition down to that table. Making it also checks the arguments, so that a
mistake or an op that Tenon lacks is reported by the call itself.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, Generator
from torch.nn import Parameter
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from . import _decompositions, _ops, _schemas  # noqa: F401 (_ops defines ops)
from ._builder import Builder, Value, exact
from ._layout import Layout
from ._lowerings import LOWERINGS, Lowering, NeedsValues, Settings, Site
from ._schemas import Op, name_of
from ._tape import Plan, Tape, conversion, view_plan

Arguments = tuple[Any, ...] | list[Any]
F = TypeVar("F", bound=Callable[..., Any])

_META = torch.device("meta")
_UNLOWERED = {"dtype", "layout", "device", "pin_memory", "memory_format", "generator", "non_blocking"}
_THEIR_OWN_KEYS = {int, type(None), str, torch.dtype}
_NOT_TENSORS = {*_THEIR_OWN_KEYS, bool, float, list}
_ONLY_INTEGERS = {int}


def lacks(op: Op) -> NotImplementedError:
    return NotImplementedError(f"Tenon has no lowering for {op}")


def hide_from_dynamo(function: F) -> F:
    """torch.compile would otherwise trace a kernel that is called after a graph break, and all that it calls."""
    frames = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2))
    return function


hide_from_dynamo(Settings.key)  # which kernels in C call


class Recorder:
    """A subclass says what its tensors are, and where seeds come from."""

    tape: Tape

    def add_seed(self, generator: Generator | None) -> int:
        raise NotImplementedError

    def read(self, tensor: Tensor) -> int:
        return self.tape.read(tensor)

    def resize(self, tensor: Tensor, layout: Layout) -> None:
        raise NotImplementedError

    def hold(self, slot: int, layout: Layout) -> Tensor:
        """A new tensor with that value, and a dense layout."""
        raise NotImplementedError

    def record(self, op: "Operator", args: Arguments, kwargs: dict[str, Any]) -> Any:
        """Any op that is pure, or that writes what a pure one gives."""
        if op.writer:
            return self._record_write(op, op.writer, args, kwargs)
        plan, first = self.compute(op, args, kwargs)
        if plan.pack is None:
            return self.hold(first, plan.results[0])
        return plan.pack([self.hold(slot, layout) for slot, layout in enumerate(plan.results, first)])

    def _record_write(self, op: "Operator", writer: _schemas.Writer, args: Arguments, kwargs: dict[str, Any]) -> Any:
        args, kwargs = _schemas.with_defaults(op.op, args, kwargs) if writer.has_own_defaults else (args, dict(kwargs))
        outs = [kwargs.pop(name) for name in writer.outs] or [args[0]]
        for name in writer.options:
            kwargs[name] = kwargs.get(name) or getattr(outs[0], name)
        plan, first = self.compute(op.pure, args, kwargs)
        if len(outs) == 1 and (layout := plan.results[0]) == Layout.of(out := outs[0]) and fills(out):
            out.untyped_storage().content = self.tape.node(first, layout)
        else:
            self._write(op.op, outs, plan, first, may_resize=bool(writer.outs))
        return None if not writer.returns else outs[0] if len(outs) == 1 else tuple(outs)

    def _write(self, op: Op, outs: list[Tensor], plan: Plan, first: int, may_resize: bool) -> None:
        for out, layout in zip(outs, plan.results, strict=True):
            _check_destination(op, out, layout, may_resize)
        for slot, (out, layout) in enumerate(zip(outs, plan.results, strict=True), first):
            if out.shape != layout.shape:
                self.resize(out, layout._replace(dtype=out.dtype))
            if out.dtype != layout.dtype:
                slot = self.tape.add_step(conversion(layout.shape, layout.dtype, out.dtype), slot)
            self.tape.write(out, slot)

    def compute(self, pure: "Operator", args: Arguments, kwargs: dict[str, Any]) -> tuple[Plan, int]:
        """Adds the step of a pure op, and gives the slot of its first result. This is most of an op's cost."""
        parts: list[Any] = [pure, pure.settings()]
        slots: list[int] = []
        self._take(args, pure.numbers_vary, parts, slots)
        if kwargs:
            parts += kwargs
            self._take(kwargs.values(), pure.numbers_vary, parts, slots)
        plan = _plans.get(key := tuple(parts)) or _make_plan(key, pure, args, kwargs)
        if plan.is_random:
            generators = [x for x in (*args, *kwargs.values()) if isinstance(x, Generator)]
            slots.append(self.add_seed(generators[0] if generators else None))
        tape = self.tape
        first = tape.slot_count
        tape.steps.append((plan, first, *slots))
        tape.slot_count = first + len(plan.results)
        return plan, first

    def _take(self, arguments: Iterable[Any], numbers_vary: bool, key: list[Any], slots: list[int]) -> None:
        """Adds what a plan depends on to `key`, and reads the rest into `slots`. Every argument of every op comes here,
        so the common kinds come first, and a plain tensor is read without a call."""
        tape = self.tape
        for x in arguments:
            kind = type(x)
            if kind is Tensor or kind is Parameter or kind not in _NOT_TENSORS and isinstance(x, Tensor):
                layout = shape, strides, _, dtype = x.shape, x.stride(), x.storage_offset(), x.dtype
                key += shape, strides, dtype
                node = getattr(x.untyped_storage(), "content", None)
                if node is None or x.is_neg() or dtype.is_complex:
                    slots.append(self.read(x))
                    continue
                slot = node.slot if node.mark is tape.mark else tape.slot_of(node)
                slots.append(slot if node.layout == layout else tape.add_step(view_plan(node.layout, layout), slot))
            elif numbers_vary and (kind is int or kind is float):
                key.append(kind)
                slots.append(tape.add_number(x))
            elif kind in _THEIR_OWN_KEYS:
                key.append(x)
            elif kind is bool:
                key.append((bool, x))
            elif kind is list and _ONLY_INTEGERS.issuperset(map(type, x)):
                key += list, len(x), *x
            elif isinstance(x, list | tuple):
                key += list, len(x)
                self._take(x, False, key, slots)
            else:
                key.append(None if issubclass(kind, Generator) else exact(x))


def fills(tensor: Tensor) -> bool:
    """Whether the value of a dense tensor is the whole content of its storage."""
    return bool(0 < tensor.nbytes == tensor.untyped_storage().nbytes() and not (tensor.is_conj() or tensor.is_neg()))


def _check_destination(op: Op, out: Tensor, result: Layout, may_resize: bool) -> None:
    if out.shape != result.shape and not may_resize:
        raise RuntimeError(f"{op}: cannot write a result of shape {list(result.shape)} over {list(out.shape)}")
    if out.dtype != result.dtype and not torch.can_cast(result.dtype, out.dtype):
        raise RuntimeError(f"{op}: result type {result.dtype} can't be cast to the desired output type {out.dtype}")
    if 0 in out.stride() and Layout.of(out).repeats and name_of(op) not in ("fill_.Scalar", "fill_.Tensor", "zero_"):
        raise RuntimeError(f"{op}: elements of the written-to tensor overlap in memory; clone() it first")


# Plans.

_MOST_PLANS = 1 << 15  # after which all are dropped, since keeping them in order of use would slow every op
_plans: dict[Any, Plan] = {}
_planning = threading.local()


class Operator:
    """An op and its row of the table. It hashes faster than torch's own object."""

    def __init__(self, op: Op) -> None:
        self.op, self.lowering = op, LOWERINGS.get(name_of(op))
        self.numbers_vary = self.lowering is not None and self.lowering.takes_any_numbers
        self.writer = _schemas.as_writer(op)
        self.pure: Operator = operator(self.writer.pure) if self.writer else self
        # Those that its plans depend on. The precisions take longer to ask for.
        self.settings = Settings.key if self.lowering is None or self.lowering.contracts else torch.get_default_dtype


operator = functools.cache(Operator)


def substitute(args: Arguments, kwargs: dict[str, Any], numbers_vary: bool, new: Callable[[Any], Any]) -> Any:
    """The arguments, with what `Recorder._take` takes for operands replaced in the same order."""

    def visit(x: Any, numbers_vary: bool) -> Any:
        if isinstance(x, Tensor) or numbers_vary and type(x) in (int, float):
            return new(x)
        if isinstance(x, list | tuple):
            return [visit(own, False) for own in x]
        return _META if isinstance(x, torch.device) else None if isinstance(x, Generator) else x

    return [visit(x, numbers_vary) for x in args], {name: visit(x, numbers_vary) for name, x in kwargs.items()}


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Puts the dispatcher as it is at the top of a program, whatever kernel or mode the thread is in."""
    included = DispatchKeySet(DispatchKey.BackendSelect).add(DispatchKey.ADInplaceOrView)
    excluded = DispatchKeySet(DispatchKey.AutocastCPU)
    with (
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._ForceDispatchKeyGuard(included, excluded),
    ):
        yield


def _make_plan(key: Any, pure: Operator, args: Arguments, kwargs: dict[str, Any]) -> Plan:
    op, lowering = pure.op, pure.lowering
    unfinished = _planning.__dict__.setdefault("keys", [])
    if op._schema.is_mutable or key in unfinished:  # the decompositions of some ops lead back to them
        raise lacks(op)
    if any(a.name == "device" and a.kwarg_only for a in op._schema.arguments):
        kwargs = kwargs | {"device": _META}
    unfinished.append(key)
    try:
        with isolated():
            plan = _lower(op, lowering, args, kwargs) if lowering else _decompose(op, args, kwargs)
    except NotImplementedError as error:
        if len(unfinished) == 1 and str(op) not in str(error):
            raise type(error)(f"{op}: {error}") from error
        raise
    finally:
        unfinished.pop()
    if len(_plans) >= _MOST_PLANS:
        _plans.clear()
    return _plans.setdefault(key, plan)


def _split_results(returned: Any) -> tuple[list[Tensor], Callable[[Sequence[Tensor]], Any] | None]:
    """The tensors, and a function that puts others in their places."""
    if isinstance(returned, Tensor):
        return [returned], None
    returned = tuple(returned) if isinstance(returned, tuple) else returned
    if type(returned) in (tuple, list) and all(isinstance(x, Tensor) for x in returned):
        return list(returned), type(returned)
    leaves, structure = _pytree.tree_flatten(returned)
    places = [Tensor if isinstance(x, Tensor) else x for x in leaves]
    is_flat = type(returned) is tuple and not any(isinstance(x, list | tuple | dict) for x in returned)

    @hide_from_dynamo
    def pack(tensors: Sequence[Tensor]) -> Any:
        rest = iter(tensors)
        found = [next(rest) if x is Tensor else x for x in places]
        return tuple(found) if is_flat else _pytree.tree_unflatten(found, structure)

    return [x for x in leaves if isinstance(x, Tensor)], pack


def _packed(tensor: Tensor) -> Layout:
    """The dense layout that is most like the tensor's."""
    layout = Layout.of(tensor)._replace(offset=0)
    return layout if layout.is_dense else Layout.of(torch.empty_like(layout.meta()))


def _lower(op: Op, lowering: Lowering, args: Arguments, kwargs: dict[str, Any]) -> Plan:
    """torch's meta kernel checks the arguments, and gives the types and strides of the results."""
    operands: list[Any] = []

    def example(x: Any) -> Any:
        operands.append(Layout.of(x).meta() if isinstance(x, Tensor) else x)
        return operands[-1]

    args, kwargs = substitute(args, kwargs, lowering.takes_any_numbers, example)
    tensors, pack = _split_results((lowering.meta or op)(*args, **kwargs))
    results, settings = [_packed(x) for x in tensors], Settings(*Settings.key()[: 3 if lowering.contracts else 1])
    layouts = [Layout.of(x) for x in operands if isinstance(x, Tensor)]

    def emit(builder: Builder, values: list[Any]) -> list[Value]:
        rest = iter(values)
        given = substitute(args, kwargs, lowering.takes_any_numbers, lambda _: next(rest))
        positional, named = _schemas.with_defaults(op, *given)
        site = Site(builder, str(op), layouts, results, settings, next(rest, None))
        made = lowering.rule(site, *positional, **{name: x for name, x in named.items() if name not in _UNLOWERED})
        made = [made] if isinstance(made, Value) else [x for x in made if x is not None]
        if [x.shape for x in made] != [x.shape for x in results]:
            raise RuntimeError(
                f"{op}: expected results of {[x.shape for x in results]}, made {[x.shape for x in made]}"
            )
        return [x.to(layout.dtype) for x, layout in zip(made, results, strict=True)]

    trial = Builder()
    examples = [trial.parameter(x.dtype, x.shape) if isinstance(x, Tensor) else x for x in operands]
    emit(trial, examples + [trial.parameter(torch.int64, ())] * lowering.is_random)
    return Plan(emit, results, pack, lowering.is_random)


def _decompose(op: Op, args: Arguments, kwargs: dict[str, Any]) -> Plan:
    decomposition = _decompositions.find(op)
    if decomposition is None:
        raise lacks(op)
    tracer, inputs = Tracer(), []

    def example(x: Tensor) -> Tensor:
        tensor = tracer.hold(tracer.tape.add_input(), _packed(x))
        inputs.append((tensor.untyped_storage(), tensor.untyped_storage().content))
        return tensor

    args, kwargs = substitute(args, kwargs, False, example)
    with tracer:
        returned = decomposition(*args, **kwargs)
    if returned is NotImplemented or any(storage.content is not content for storage, content in inputs):
        raise lacks(op)
    tensors, pack = _split_results(returned)
    # A kernel may give up early on the meta device, and leave its result unwritten.
    if any(x.is_meta and x.numel() and getattr(x.untyped_storage(), "content", None) is None for x in tensors):
        raise lacks(op)
    wanted, tape, seed = [tracer.read(x) for x in tensors], tracer.tape, tracer.seed

    def emit(builder: Builder, values: list[Any]) -> list[Value]:
        return tape.emit(
            builder, wanted, lambda s: tape.numbers[s] if s in tape.numbers else values[-1 if s == seed else s]
        )

    return Plan(emit, [_packed(x) for x in tensors], pack, seed is not None)


# Tracing.


def _split_seed(builder: Builder, operands: list[Any]) -> list[Value]:
    """Philox's streams are independent for any two keys, so these need only differ."""
    seed, count = operands
    return [builder.cast(seed, torch.int64) * 0x2545F4914F6CDD1D + count]


_SPLIT_SEED = Plan(_split_seed, [Layout.dense((), torch.int64)])


class Tracer(Recorder, TorchDispatchMode):
    """Records what Python code does to meta tensors, while it is the active mode or through `call`."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.tape = Tape()
        self.seed: int | None = None  # the input that all random steps draw on

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which saves importing it; every caller is hidden from it already

    def __torch_dispatch__(self, op: Op, types: Any, args: Arguments = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        leaves = _pytree.tree_leaves((args, kwargs))
        if not any(x.is_meta if isinstance(x, Tensor) else isinstance(x, torch.device) and x == _META for x in leaves):
            return op(*args, **kwargs)  # a decomposition's own constants
        return self.call(op, args, kwargs)

    def call(self, op: Op, args: Arguments, kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten._local_scalar_dense.default:
            raise NeedsValues("Tenon cannot compile a read of a tensor's value, such as item()")
        if op.overloadpacket is torch.ops.aten.resize_ and args[0].numel() == 0:
            self.resize(args[0], Layout.of(torch.empty(args[1], dtype=args[0].dtype, device=_META, **kwargs)))
            return args[0]
        if inline := _decompositions.find_inline(op):
            with self:
                return inline(*args, **kwargs)
        if _schemas.touches_no_data(op):
            return op(*args, **kwargs)
        if _schemas.only_allocates(op):
            tensor = op(*args, **kwargs | {"device": _META, "pin_memory": None})
            tensor.untyped_storage().content = None
            return tensor
        return self.record(operator(op), args, kwargs)

    def hold(self, slot: int, layout: Layout) -> Tensor:
        tensor = layout.meta()
        tensor.untyped_storage().content = self.tape.node(slot, layout)
        return tensor

    def resize(self, tensor: Tensor, layout: Layout) -> None:
        storage = layout.meta().untyped_storage()
        storage.content = None
        tensor.set_(storage, 0, layout.shape, layout.strides)

    def add_seed(self, generator: Generator | None) -> int:
        if generator is not None:
            raise NotImplementedError("Tenon cannot compile an op that is given a generator")
        if self.seed is None:
            self.seed = self.tape.add_input()
        return self.tape.add_step(_SPLIT_SEED, self.seed, self.tape.add_number(len(self.tape.steps)))

    def read(self, tensor: Tensor) -> int:
        if not tensor.is_meta:
            host = tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
            return self.tape.add_step(Plan(lambda builder, _: [builder.array(host)], [Layout.of(host)]))
        if not hasattr(tensor.untyped_storage(), "content"):
            raise NeedsValues("Tenon cannot trace a constant that is made on the device")
        return self.tape.read(tensor)
