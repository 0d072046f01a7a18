"""Every use of JAX's private API. JAX has no public way to add a platform, or to say what one can do."""

import collections
import ctypes
import dataclasses
import functools
import json
import os
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import mlir

from . import _cudnn, _dlpack, _ffi, _linalg, _ragged, _registrations, _special

_TESTED_VERSIONS = "0.9.0 to 0.12.2"
_PRIORITY = 600  # the highest becomes the default: JAX gives its CPU 0, and its CUDA and ROCm plugins 500
_FALLBACK_PRIORITY = 1
_MOST_DEVICES = 64
_XLA_NAMES = {"cpu": "cpu", "cuda": "cuda", "hip": "rocm"}  # of the platform on the same hardware, by back end
_DEBUG_RULES = {"debug_callback_p": "debug_callback_lowering", "debug_print_p": "debug_print_lowering_rule"}


class UnsupportedJaxError(RuntimeError):
    """This version of JAX lacks something that Tenon relies on."""


def _priority_of(platform: str, bridge: Any) -> int:
    """Yields to every other plugin if Tenon found no GPU, and was not asked for the CPU.

    JAX copies the priorities before it opens any platform, but compares each only once that one is open.
    """

    def now() -> int:
        client = bridge._backends.get(platform)
        return _FALLBACK_PRIORITY if client and client.local_devices()[0].is_fallback else _PRIORITY

    class Priority(int):
        def __gt__(self, other: int) -> bool:
            return now() > other

        def __lt__(self, other: int) -> bool:
            return now() < other

    return Priority(_PRIORITY)


def register(platform: str, library: Path) -> None:
    """Loads the plugin and tells JAX what it supports. Changes nothing unless all that it needs is there."""
    bridge = _module(
        "xla_bridge",
        "register_plugin",
        "_backends",
        "_backend_factories",
        "_default_backend",
        "_nonexperimental_plugins",
        "_init_backend",
        "_suggest_missing_backends",
        "canonicalize_platform",
        "num_cpu_devices",
        "xla_client",
    )
    lowering = _module(
        "interpreters.mlir",
        "_platforms_with_donation",
        "lower_fun",
        "register_lowering",
        "_lowerings",
        "_platform_specific_lowerings",
    )
    linalg = _module("lax.linalg", *(f"{name}_p" for name in _linalg.RULES))
    ops = _module("lax.lax", "_nary_lower_hlo", "_ragged_dot_general_impl", "ragged_dot_general_p")
    cache = _module("compilation_cache", "is_cache_used")
    callback = _module("callback", "emit_python_callback", "xb")
    debugging = _module("debugging", "xla_bridge", *_DEBUG_RULES, *_DEBUG_RULES.values())
    checkify = _module("checkify", "check_p", "check_lowering_rule")
    stages = _module("stages", "Executable")
    nn = _module("nn.functions", "cudnn_dot_product_attention")
    scaled = _module("cudnn.scaled_matmul_stablehlo", "_scaled_matmul_p_wrapper")
    dlpack = _module("dlpack", "_jax", "xla_bridge", "DLDeviceType")
    array = _module("array", "ArrayImpl")
    _module(
        "lib._jax",
        "buffer_to_dlpack_managed_tensor",
        "dlpack_managed_tensor_to_buffer",
        "cuda_array_interface_to_buffer",
    )
    export = _module("export._export", "_CUSTOM_CALL_TARGETS_GUARANTEED_STABLE")
    pxla = _module("interpreters.pxla", "MeshComputation")
    _module("lib.xla_client", *_registrations.NEEDS)

    if platform in lowering._platforms_with_donation:
        return
    bridge._nonexperimental_plugins.add(platform)
    chosen = _library_in_environment(platform)
    if not chosen:
        priority, options = _priority_of(platform, bridge), functools.partial(_ask_for_cpu_devices, bridge)
        bridge.register_plugin(platform, priority=priority, library_path=str(library), options=options)
    loaded = ctypes.CDLL(chosen or str(library))
    lowering._platforms_with_donation.append(platform)
    _allow_persistent_cache(cache, platform)
    _answer_to_usual_names(bridge, platform)
    handlers = _ffi.Handlers(loaded)
    _registrations.watch().deliver(handlers)
    _borrow_rules(lowering, bridge, handlers, platform)
    _allow_callbacks(callback, debugging, bridge, platform)
    _allow_dlpack(dlpack, array, bridge, loaded, platform)
    _show_plans(stages.Executable, platform)
    _analyse_lowered_costs(pxla, bridge, platform)
    _name_spill_figures(platform)
    _stand_in_for_cudnn(nn, platform)
    lowering.register_lowering(scaled._scaled_matmul_p_wrapper, lowering.lower_fun(_cudnn.scaled_matmul), platform)
    # Each use of a callback has channels of its own, so JAX must not reuse its lowering.
    for name, rule_name in _DEBUG_RULES.items():
        lowering.register_lowering(getattr(debugging, name), getattr(debugging, rule_name), platform, cacheable=False)
    lowering.register_lowering(checkify.check_p, checkify.check_lowering_rule, platform, cacheable=False)
    export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update(_linalg.TARGETS)
    for name, rule in _linalg.RULES.items():
        lowering.register_lowering(getattr(linalg, f"{name}_p"), lowering.lower_fun(rule), platform=platform)
    ragged_dot = functools.partial(_ragged.as_composite, ops._ragged_dot_general_impl)
    lowering.register_lowering(ops.ragged_dot_general_p, lowering.lower_fun(ragged_dot, False), platform=platform)
    for name in _special.NAMES:
        special = functools.partial(_lower_special, ops._nary_lower_hlo, name)
        lowering.register_lowering(getattr(jax.lax, f"{name}_p"), special, platform=platform)


def _lower_special(lower_elementwise: Any, name: str, ctx: Any, *operands: Any, **parameters: Any) -> Any:
    return lower_elementwise(functools.partial(_special.emit, name, ctx.module_context), ctx, *operands, **parameters)


def _library_in_environment(platform: str) -> str | None:
    """The library of the user's choice that JAX is about to load under this name. It refuses to load two."""
    entries = os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS", "").split(",")
    path = dict(entry.partition(":")[::2] for entry in entries).get(platform)
    return json.loads(Path(path).read_text())["library_path"] if path and path.endswith(".json") else path


def _module(name: str, *attributes: str) -> Any:
    """The module jax._src.`name`, which must have these attributes."""
    path = f"jax._src.{name}"
    try:
        module = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise _unsupported(path) from error
    for attribute in attributes:
        if not hasattr(module, attribute):
            raise _unsupported(f"{path}.{attribute}")
    return module


def _unsupported(missing: str) -> UnsupportedJaxError:
    return UnsupportedJaxError(
        f"jax-tenon does not fit JAX {jax.__version__}, which has no {missing}. "
        f"Install a JAX from {_TESTED_VERSIONS}, or a newer jax-tenon."
    )


def _allow_persistent_cache(cache: Any, platform: str) -> None:
    """JAX's list of platforms is local to the function that checks it, so we ask under a name that is on it."""
    is_cache_used = cache.is_cache_used

    @functools.wraps(is_cache_used)
    def ask(backend: Any) -> Any:
        return is_cache_used(_Overriding(backend, platform="gpu") if backend.platform == platform else backend)

    cache.is_cache_used = ask


class _Overriding:
    """An object or a module, but for a few of its attributes."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        vars(self).update(attributes, original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


def _allow_callbacks(callback: Any, debugging: Any, bridge: Any, platform: str) -> None:
    """JAX lowers callbacks to StableHLO's send and recv, which is what a plugin can run, only for TPUs. So that one
    function sees a TPU's name. Nothing else does, and the program is still Tenon's."""
    emit = callback.emit_python_callback

    @functools.wraps(emit)
    def emit_transfers(ctx: Any, *arguments: Any, **options: Any) -> Any:
        module_context = getattr(ctx.module_context, "original", ctx.module_context)
        if tuple(module_context.platforms) == (platform,):
            ctx = ctx.replace(module_context=_Overriding(module_context, platforms=("tpu",)))
        return emit(ctx, *arguments, **options)

    callback.emit_python_callback = mlir.emit_python_callback = emit_transfers

    # A callback gets its arguments on XLA's CPU. Tenon's first device may be waiting for the one that called back.
    callback.xb = debugging.xla_bridge = _Overriding(bridge, local_devices=lambda **_: _xla_cpu(bridge).local_devices())


@functools.cache
def _spare_cpu(bridge: Any) -> Any:
    return bridge.xla_client.make_cpu_client()


def _xla_cpu(bridge: Any) -> Any:
    """XLA's CPU client, even if JAX_PLATFORMS leaves it out."""
    return bridge.backends().get("xla_cpu") or _spare_cpu(bridge)


def _ask_for_cpu_devices(bridge: Any) -> dict[str, int]:
    """The client's options, from JAX's two ways to ask for several CPU devices."""
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    count = bridge.num_cpu_devices.value if bridge.num_cpu_devices.value >= 0 or not flags else int(flags[-1])
    return {"cpu_device_count": min(count, _MOST_DEVICES)} if count > 0 else {}


def _backend_of(client: Any) -> str:
    """Which of Tenon's back ends a client of ours has opened."""
    return str(client.local_devices()[0].backend)


def _answer_to_usual_names(bridge: Any, platform: str) -> None:
    """Code that asks for "cpu", "cuda", "rocm" or "gpu" gets Tenon's devices of that kind, unless JAX_PLATFORMS lists
    XLA's platform of that name or another plugin is the default. XLA's own are always there as "xla_cpu" and so on."""
    init_backend, suggest, canonicalize = (
        bridge._init_backend,
        bridge._suggest_missing_backends,
        bridge.canonicalize_platform,
    )

    def listed() -> list[str]:
        return [name for name in (jax.config.values["jax_platforms"] or "").split(",") if name]

    def take_name(client: Any) -> None:
        name = _XLA_NAMES.get(_backend_of(client))
        if name and name not in listed():
            bridge._backends[name] = client

    def open_backend(name: str) -> Any:
        if name in ("cuda", "rocm") and name not in bridge._backend_factories:  # so JAX_PLATFORMS asks for it in vain
            ours = open_backend(platform)
            if _XLA_NAMES.get(_backend_of(ours)) == name:
                return bridge._backends.setdefault(platform, ours)
        client = (name == platform and bridge._backends.get(name)) or init_backend(name)
        if name in _XLA_NAMES.values():
            bridge._backends[f"xla_{name}"] = client
        if name == platform and listed():
            take_name(client)
        return client

    def settle_names() -> None:
        """JAX calls this once all are open, if JAX_PLATFORMS is not set. Tenon itself mentions a GPU that it lacks."""
        if bridge._default_backend is bridge._backends.get(platform):
            take_name(bridge._default_backend)
        else:
            suggest()

    def canonicalize_gpu(name: str) -> Any:
        if name != "gpu":
            return canonicalize(name)
        bridge.backends()
        default = bridge._default_backend
        is_listed = {"gpu", "cuda", "rocm"} & set(listed())
        is_ours = default.platform == platform and _backend_of(default) != "cpu" and not is_listed
        return platform if is_ours else canonicalize(name)

    bridge._init_backend, bridge._suggest_missing_backends = open_backend, settle_names
    bridge.canonicalize_platform = canonicalize_gpu

    reported = vars(jax.Device)["platform"]

    def kind_of(device: Any) -> Any:
        name = reported.__get__(device)
        return name if name != platform else "cpu" if device.backend == "cpu" else "gpu"

    jax.Device.platform = property(kind_of)


class _Rules(collections.UserDict[Any, Any]):
    """Tenon's lowering rules, by primitive. `borrow` may find one for any other."""

    def __init__(self, rules: dict[Any, Any], borrow: Callable[[Any], Any]) -> None:
        super().__init__(rules)
        self.borrow = borrow

    def __contains__(self, primitive: object) -> bool:
        return primitive in self.data or self.borrow(primitive) is not None

    def __missing__(self, primitive: Any) -> Any:
        if entry := self.borrow(primitive):
            return entry
        raise KeyError(primitive)


def _borrow_rules(lowering: Any, bridge: Any, handlers: _ffi.Handlers, platform: str) -> None:
    """A primitive with no general rule gets the one for XLA's platform on the same hardware. Those in `adapters` have
    a general rule that knows only XLA's platforms. They go by name, since their modules are imported late or never."""
    tables = lowering._platform_specific_lowerings

    def backend_of(ctx: Any) -> str:
        client = ctx.module_context.backend
        return _backend_of(client if client and client.platform == platform else bridge.get_backend(platform))

    def stand_in(ctx: Any) -> str:
        """OpenCL has no platform in XLA. Code for CUDA is the likeliest to exist, and is often only StableHLO."""
        return _XLA_NAMES.get(backend_of(ctx), "cuda")

    def renamed(ctx: Any, platforms: Any) -> tuple[str, ...]:
        return tuple(stand_in(ctx) if name == platform else name for name in platforms)

    def lower_as_stand_in(rule: Any, ctx: Any, inner_platforms: Any, /, *operands: Any, **parameters: Any) -> Any:
        module_context = _Overriding(ctx.module_context, platforms=renamed(ctx, ctx.module_context.platforms))
        own = ctx.replace(module_context=module_context, platforms=inner_platforms)
        results = rule(own, *operands, **parameters)
        ctx.tokens_out = own.tokens_out
        return results

    def claim_branch(ctx: Any, branches: Any) -> Any:
        is_named = any(platform in (names or ()) for names in branches)
        if is_named or (None in branches and backend_of(ctx) not in _XLA_NAMES):
            return branches
        return tuple((*names, platform) if stand_in(ctx) in (names or ()) else names for names in branches)

    def platform_index(rule: Any, ctx: Any, *, platforms: Any) -> Any:
        return rule(ctx, platforms=claim_branch(ctx, platforms))

    def cond(rule: Any, ctx: Any, *operands: Any, **parameters: Any) -> Any:
        if parameters.get("branches_platforms"):
            parameters["branches_platforms"] = claim_branch(ctx, parameters["branches_platforms"])
        return rule(ctx, *operands, **parameters)

    def call_exported(rule: Any, ctx: Any, *operands: Any, exported: Any) -> Any:
        if platform in exported.platforms:
            return rule(ctx, *operands, exported=exported)
        return lower_as_stand_in(rule, ctx, ctx.platforms and renamed(ctx, ctx.platforms), *operands, exported=exported)

    def pallas_call(rule: Any, ctx: Any, *operands: Any, interpret: Any, **parameters: Any) -> Any:
        return rule(ctx, *operands, interpret=interpret or True, **parameters)

    def custom_partitioning(_: Any, ctx: Any, *operands: Any, call: Any, **__: Any) -> Any:
        """Tenon's partitioner cuts the function itself."""
        return lowering.lower_fun(jaxpr_as_fun(call), multiple_results=True)(ctx, *operands)

    def buffer_callback(
        _: Any, ctx: Any, *operands: Any, callback: Any, in_tree: Any, out_tree: Any, **given: Any
    ) -> Any:
        """jaxlib's own handler gets its callbacks from XLA's platforms alone."""
        from jax.experimental.buffer_callback import ExecutionStage

        def body(context: Any, inputs: Any, outputs: Any) -> None:
            arguments, keywords = in_tree.unflatten(inputs)
            if callback(context, out_tree.unflatten(outputs), *arguments, **keywords) is not None:
                raise ValueError("a buffer callback writes into its results, and must return None")

        if backend_of(ctx) not in _XLA_NAMES:
            raise NotImplementedError("buffer_callback needs addresses, which OpenCL lacks; use jax.pure_callback")
        target, anchor = handlers.add_callback(
            body, backend_of(ctx), ctx.avals_in, ctx.avals_out, ExecutionStage.EXECUTE
        )
        ctx.module_context.add_keepalive(anchor)
        aliases = dict(given["input_output_aliases"])
        rule = jax.ffi.ffi_lowering(target, has_side_effect=given["has_side_effect"], operand_output_aliases=aliases)
        return rule(ctx, *operands)

    adapters: dict[str, Callable[..., Any]] = {
        adapter.__name__: adapter
        for adapter in (platform_index, cond, call_exported, pallas_call, custom_partitioning, buffer_callback)
    }

    def owners(primitive: Any) -> dict[str, Any]:
        return {name: table[primitive] for name, table in tables.items() if name != platform and primitive in table}

    def borrowed(primitive: Any, ctx: Any, /, *operands: Any, **parameters: Any) -> Any:
        """What the rule lowers in turn is still lowered for Tenon."""
        if entry := owners(primitive).get(stand_in(ctx)):
            inner_platforms = ctx.platforms or ctx.module_context.platforms
            return lower_as_stand_in(entry.rule, ctx, inner_platforms, *operands, **parameters)
        raise NotImplementedError(
            f"{primitive} is implemented only for {', '.join(owners(primitive))}, and Tenon is running on "
            f"{backend_of(ctx)}. Call it through jax.pure_callback, or choose another TENON_BACKEND."
        )

    def borrow(primitive: Any) -> Any:
        if general := lowering._lowerings.get(primitive):
            adapter = adapters.get(primitive.name)
            return adapter and dataclasses.replace(general, rule=functools.partial(adapter, general.rule))
        model = next(iter(owners(primitive).values()), None)
        return model and dataclasses.replace(model, rule=functools.partial(borrowed, primitive))

    tables[platform] = _Rules(tables[platform], borrow)


def _allow_dlpack(dlpack: Any, array: Any, bridge: Any, library: ctypes.CDLL, platform: str) -> None:
    """Importing goes through PJRT. jaxlib's half of exporting knows only its own platforms."""
    export, locate = dlpack._jax.buffer_to_dlpack_managed_tensor, array.ArrayImpl.__dlpack_device__

    def export_any(x: Any, **options: Any) -> Any:
        return _dlpack.export(library, address, x) if x.platform() == platform else export(x, **options)

    def locate_any(self: Any) -> Any:
        if self.platform() != platform or len(self.devices()) > 1:
            return locate(self)
        device_type, number = _dlpack.locate(self)
        return dlpack.DLDeviceType(device_type), number

    def get_backend(name: str) -> Any:
        """Even where the name is XLA's, or what follows an import would silently run there."""
        default = bridge.get_backend()
        is_ours = default.platform == platform and _XLA_NAMES.get(_backend_of(default)) == name
        return default if is_ours else bridge.get_backend(name)

    address, describe = array.ArrayImpl.unsafe_buffer_pointer, vars(array.ArrayImpl)["__cuda_array_interface__"]

    def is_on_our_card(x: Any) -> bool:
        return x.platform() == platform and len(x.devices()) == 1 and _dlpack.is_on_card(x)

    def address_any(self: Any) -> Any:
        """jaxlib asks with Python's lock held, so on a card the library refuses to wait behind a callback."""
        if is_on_our_card(self):
            _dlpack.settle(library, address, self)
        return address(self)

    def describe_any(self: Any) -> Any:
        if not is_on_our_card(self):
            return describe.__get__(self)
        return _dlpack.cuda_interface(address_any(self), self, False, _dlpack.strides_of(self, self.dtype.itemsize))

    adopt, convert = dlpack._jax.dlpack_managed_tensor_to_buffer, dlpack._jax.cuda_array_interface_to_buffer

    def convert_any(cai: Any, gpu_backend: Any = None, device_id: int | None = None) -> Any:
        if gpu_backend and gpu_backend.platform == platform and _backend_of(gpu_backend) in ("cuda", "hip"):
            return _dlpack.copy_from_interface(adopt, cai, gpu_backend, device_id)
        return convert(cai=cai, gpu_backend=gpu_backend, device_id=device_id)

    dlpack._jax.cuda_array_interface_to_buffer = convert_any
    array.ArrayImpl.unsafe_buffer_pointer = address_any
    array.ArrayImpl.__cuda_array_interface__ = property(describe_any)
    dlpack._jax = _Overriding(dlpack._jax, buffer_to_dlpack_managed_tensor=export_any)
    dlpack.xla_bridge = _Overriding(bridge, get_backend=get_backend)
    array.ArrayImpl.__dlpack_device__ = locate_any


def _stand_in_for_cudnn(nn: Any, platform: str) -> None:
    """JAX looks for cuDNN while it traces, on the default platform, so this cannot wait for a lowering rule."""
    with_cudnn = nn.cudnn_dot_product_attention

    @functools.wraps(with_cudnn)
    def attend(*arguments: Any, **options: Any) -> Any:
        return (_cudnn.attention if jax.default_backend() == platform else with_cudnn)(*arguments, **options)

    nn.cudnn_dot_product_attention = attend


def _show_plans(executable: Any, platform: str) -> None:
    """Makes `as_text` give the plan. JAX itself can show only XLA's programs."""
    as_text = executable.as_text

    @functools.wraps(as_text)
    def plan_or_text(self: Any) -> Any:
        loaded = self.xla_extension_executable()
        return loaded.cost_analysis()["plan"] if loaded.client.platform == platform else as_text(self)

    executable.as_text = plan_or_text


def _analyse_lowered_costs(pxla: Any, bridge: Any, platform: str) -> None:
    """Before compiling, jaxlib counts a program's operations itself, but will not for a plugin."""
    analyse = pxla.MeshComputation.cost_analysis

    @functools.wraps(analyse)
    def analyse_any(self: Any) -> Any:
        if self.compile_args["backend"].platform != platform:
            return analyse(self)
        return analyse(_Overriding(self, compile_args={"backend": _xla_cpu(bridge)}))

    pxla.MeshComputation.cost_analysis = analyse_any


def _name_spill_figures(platform: str) -> None:
    """PJRT has no fields for what has spilled, so the plugin sends that in two which it has no other use for."""
    memory_stats = jax.Device.memory_stats

    def renamed(self: Any) -> Any:
        stats = memory_stats(self)
        if self.client.platform == platform:
            for name in ("bytes", "peak_bytes"):
                stats[f"{name}_spilled"], stats[f"{name}_reserved"] = stats[f"{name}_reserved"], 0
        return stats

    renamed.__doc__ = memory_stats.__doc__
    jax.Device.memory_stats = renamed
