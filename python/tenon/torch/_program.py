"""A function of tensors, compiled for one set of layouts, and run on torch's own memory and current stream."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _library
from ._builder import Builder, Value
from ._cache import Cache
from ._layout import Layout, from_memory, to_memory
from ._lowerings import Settings
from ._recorder import Tracer, isolated
from ._runtime import Executable

Function = Callable[..., Sequence[Any]]  # of a Tracer, and then the arguments with meta tensors for real ones

_MOST_COPIED_BYTES = 1 << 14
_guards = torch._C._dynamo.guards  # which has quicker ways to make tensors than torch's ops


def prepare(arguments: Sequence[Any]) -> list[Any]:
    """The arguments, with copies of any that a program cannot read where they lie: conjugated and negated views, and
    tensors that are not aligned to an element, as those that are mapped from a file may be."""
    return [
        x.clone() if isinstance(x, Tensor) and (x.data_ptr() % x.itemsize or x.is_conj() or x.is_neg()) else x
        for x in arguments
    ]


class Programs:
    """Those of one function that have run most recently."""

    def __init__(self, most: int, sees_storages: bool = False) -> None:
        self._sees_storages = sees_storages
        self._cache: Cache[Program] = Cache(most)

    def find(self, function: Function, arguments: Sequence[Any], device: torch.device, types: Any = None) -> "Program":
        """`types` tells apart calls whose arguments differ only in their element types."""
        if self._sees_storages:
            layouts = [(Layout.of(x), x.untyped_storage().nbytes()) if isinstance(x, Tensor) else x for x in arguments]
        else:
            layouts = [(x.shape, x.stride()) if isinstance(x, Tensor) else x for x in arguments]
        key = *layouts, device, types, Settings.key()
        return self._cache.get(key) or self._cache.put(key, Program(function, arguments, device, self._sees_storages))


class _Input(NamedTuple):
    """A run of memory that the program can read."""

    position: int  # among the arguments
    held: Layout
    lead_bytes: int  # from its start to the argument's first element
    storage: Any  # that stands for it while tracing
    content: Any  # of that storage, at the start
    example: Tensor


class _Output(NamedTuple):
    """A tensor that the function returns."""

    owner: int  # among the arguments and then the results
    layout: Layout | None  # with an offset in bytes from the owner's first element; None if it is the owner
    is_conjugated: bool


class Program:
    """Its results alias each other and its arguments just as the function's would, and have the same strides.

    With `sees_storages`, the function may reach beyond an argument's elements, as `as_strided` can. Arguments that it
    changes must not overlap others.
    """

    def __init__(self, function: Function, arguments: Sequence[Any], device: torch.device, sees_storages: bool) -> None:
        self._device = device
        self._is_on_gpu = device.type == "cuda"
        backend = ("hip" if torch.version.hip else "cuda") if self._is_on_gpu else "cpu"
        client = _library.client(backend=backend, visible_devices=str(device.index or 0), device_count="1")
        with isolated():
            self._tracer = tracer = Tracer()
            inputs = [self._add_input(i, x, sees_storages) for i, x in enumerate(arguments) if isinstance(x, Tensor)]
            examples = {own.position: own.example for own in inputs}
            returned = function(tracer, *[examples.get(i, x) for i, x in enumerate(arguments)])
            self._executable = Executable(client, self._build(inputs, returned, len(arguments)))
        del self._tracer

    def _add_input(self, position: int, x: Tensor, sees_storages: bool) -> _Input:
        layout = held = Layout.of(x)._replace(offset=x.storage_offset() if sees_storages else 0)
        if sees_storages or not layout.is_dense:
            held = Layout.dense([x.untyped_storage().nbytes() // x.itemsize if sees_storages else layout.span], x.dtype)
        whole = self._tracer.hold(self._tracer.tape.add_input(), held)
        example = whole if held is layout else torch.empty(0, dtype=x.dtype, device="meta")
        if held is not layout:
            example.set_(whole.untyped_storage(), layout.offset, layout.shape, layout.strides)
        storage = whole.untyped_storage()
        return _Input(position, held, layout.offset * x.itemsize, storage, storage.content, example)

    def _build(self, inputs: list[_Input], returned: Sequence[Any], argument_count: int) -> bytes:
        tracer, builder = self._tracer, Builder()
        # A dense argument is updated where it lies. The gaps of any other may belong to a tensor that changes too.
        # Tiny ones seldom can be, and are then copied one by one, so all of those are copied together.
        changed = [own for own in inputs if own.storage.content is not own.content]
        self.changed = [own.position for own in changed]
        self._in_place = [
            own.position
            for own in changed
            if own.held == Layout.of(own.example) and own.example.nbytes > _MOST_COPIED_BYTES
        ]
        written = [own.example for own in changed if own.position in self._in_place]
        copied = [own for own in changed if own.position not in self._in_place]
        self._copies: dict[torch.dtype, list[tuple[int, int]]] = {}  # to an argument, from a result
        for result, own in enumerate(copied):
            self._copies.setdefault(own.held.dtype, []).append((own.position, result))
        fresh = [own.example for own in copied]
        self._layouts = [Layout.dense(x.shape, x.dtype) for x in fresh]
        self._outputs = self._place(inputs, returned, argument_count, fresh)

        self._parameters: list[tuple[int, int]] = []
        self._is_random = False

        def given(slot: int) -> Any:
            if slot in tracer.tape.numbers:
                return tracer.tape.numbers[slot]
            if slot == tracer.seed:
                self._is_random = True
                self._parameters.append((-1, 0))
                return builder.parameter(torch.int64, ())
            own = inputs[slot]
            self._parameters.append((own.position, own.lead_bytes))
            return from_memory(
                builder.parameter(own.held.dtype, own.held.memory_shape, own.position in self._in_place), own.held
            )

        layouts = [*map(Layout.of, written), *self._layouts]
        values = tracer.tape.emit(builder, [tracer.read(x) for x in written + fresh], given)
        results: list[Value] = [to_memory(x, layout) for x, layout in zip(values, layouts, strict=True)]
        self._messages, verdicts = builder.take_verdicts()
        if verdicts and self._is_on_gpu:
            self._messages, verdicts = ["; or ".join(self._messages)], [verdicts[0].reduce("and", [0], keeps_dims=True)]
        self._layouts += [Layout.dense(x.shape, x.dtype) for x in verdicts]
        self._allocations = [(tuple(x.shape), x.strides, x.dtype) for x in self._layouts]
        return builder.finish(results + verdicts)

    def _place(
        self, inputs: list[_Input], returned: Sequence[Any], argument_count: int, fresh: list[Tensor]
    ) -> list[Any]:
        """Adds a result for each storage that the function made and returns a view of."""
        owners = {id(own.storage): (own.position, Layout.of(own.example)) for own in inputs}
        outputs = []
        for x in returned:
            if not isinstance(x, Tensor):
                outputs.append(x)
                continue
            storage, layout = x.untyped_storage(), Layout.of(x)
            is_new = id(storage) not in owners
            if is_new:
                is_whole = (
                    layout.is_dense
                    and layout.size * x.itemsize == storage.nbytes()
                    and not x.is_conj()
                    and not x.is_neg()
                )
                whole = x if is_whole else x.new_empty(0).set_(storage)
                owners[id(storage)] = argument_count + len(fresh), Layout.of(whole)
                fresh.append(whole)
                self._layouts.append(Layout.of(whole))
            if x.is_neg():
                raise NotImplementedError("Tenon cannot compile a function that returns a negated view")
            owner, own = owners[id(storage)]
            relative = layout._replace(offset=layout.offset * x.itemsize - own.offset * own.dtype.itemsize)
            outputs.append(_Output(owner, None if is_new and layout == own else relative, x.is_conj()))
        return outputs

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        device = self._device
        with torch.cuda._DeviceGuard(device.index if self._is_on_gpu else -1):
            allocate = _guards._empty_strided_cuda if self._is_on_gpu else _guards._empty_strided_cpu
            results = list(itertools.starmap(allocate, self._allocations))
        given = (
            [*arguments, torch.empty((), dtype=torch.int64, device=device).random_()] if self._is_random else arguments
        )
        self._run(
            [given[position].data_ptr() - lead_bytes for position, lead_bytes in self._parameters],
            [x.data_ptr() for x in [arguments[position] for position in self._in_place] + results],
        )
        if self._messages:
            self._check(results[-1])
        for pairs in self._copies.values():
            with torch.no_grad():
                torch._foreach_copy_([arguments[i] for i, _ in pairs], [results[i] for _, i in pairs])
        owners = [*arguments, *results]
        return [_view(owners[x.owner], x) if type(x) is _Output else x for x in self._outputs]

    def _run(self, parameters: list[int], results: list[int]) -> None:
        if not self._is_on_gpu:
            self._executable.run_at(None, parameters, results)
            return
        stream = torch._C._cuda_getCurrentRawStream(self._device.index)
        if stream and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("Tenon's programs cannot be captured in a CUDA graph")
        try:
            self._executable.run_at(stream, parameters, results)
        except torch.OutOfMemoryError:  # the temporaries may need what torch holds in its cache
            torch.cuda.empty_cache()
            if self._in_place:  # the first attempt may have changed them
                raise
            self._executable.run_at(stream, parameters, results)

    def _check(self, verdicts: Tensor) -> None:
        """A GPU reports a failure as torch's own kernels do, without making the host wait."""
        if self._is_on_gpu:
            torch._assert_async(verdicts, self._messages[0])
        elif not all(met := verdicts.tolist()):
            raise RuntimeError(self._messages[met.index(False)])


def _view(owner: Tensor, output: _Output) -> Tensor:
    if output.layout is None:
        return owner
    shape, strides, offset_bytes, dtype = output.layout
    if dtype == owner.dtype:
        view = _guards._reinterpret_tensor(owner, tuple(shape), strides, offset_bytes // dtype.itemsize)
    else:
        offset = (owner.storage_offset() * owner.itemsize + offset_bytes) // dtype.itemsize
        view = owner.new_empty(0, dtype=dtype).set_(owner.untyped_storage(), offset, shape, strides)
    return view.conj() if output.is_conjugated else view
