"""Every use of JAX's private API. JAX has no public way to add a platform, or to say what one can do."""

import functools
import importlib
import os
import types
from pathlib import Path
from typing import Any

import jax

from . import _linalg, _special

_TESTED_VERSIONS = "0.9.0 to 0.12.1"
_PRIORITY = 600  # the highest becomes the default: JAX gives its CPU 0, and its CUDA and ROCm plugins 500
_FALLBACK_PRIORITY = 1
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
    bridge = _module("xla_bridge", "register_plugin", "_backends", "_nonexperimental_plugins")
    lowering = _module("interpreters.mlir", "_platforms_with_donation", "lower_fun", "register_lowering")
    linalg = _module("lax.linalg", *(f"{name}_p" for name in _linalg.RULES))
    elementwise = _module("lax.lax", "_nary_lower_hlo")
    cache = _module("compilation_cache", "is_cache_used")
    callback = _module("callback", "emit_python_callback")
    debugging = _module("debugging", *_DEBUG_RULES, *_DEBUG_RULES.values())
    checkify = _module("checkify", "check_p", "check_lowering_rule")
    stages = _module("stages", "Executable")

    if platform in lowering._platforms_with_donation:
        return
    bridge._nonexperimental_plugins.add(platform)
    if not _is_named_in_environment(platform):
        bridge.register_plugin(platform, priority=_priority_of(platform, bridge), library_path=str(library))
    lowering._platforms_with_donation.append(platform)
    _allow_persistent_cache(cache, platform)
    _allow_callbacks(callback, platform)
    _show_plans(stages.Executable, platform)
    _name_spill_figures(platform)
    # Each use of a callback has channels of its own, so JAX must not reuse its lowering.
    for name, rule_name in _DEBUG_RULES.items():
        lowering.register_lowering(getattr(debugging, name), getattr(debugging, rule_name), platform, cacheable=False)
    lowering.register_lowering(checkify.check_p, checkify.check_lowering_rule, platform, cacheable=False)
    for name, rule in _linalg.RULES.items():
        lowering.register_lowering(getattr(linalg, f"{name}_p"), lowering.lower_fun(rule), platform=platform)
    for name in _special.NAMES:
        special = functools.partial(_lower_special, elementwise._nary_lower_hlo, name)
        lowering.register_lowering(getattr(jax.lax, f"{name}_p"), special, platform=platform)


def _lower_special(lower_elementwise: Any, name: str, ctx: Any, *operands: Any, **parameters: Any) -> Any:
    return lower_elementwise(functools.partial(_special.emit, name, ctx.module_context), ctx, *operands, **parameters)


def _is_named_in_environment(platform: str) -> bool:
    """Whether JAX is about to load a library of the user's choice under this name. It refuses to load two."""
    entries = os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS", "").split(",")
    return any(entry.partition(":")[0] == platform for entry in entries)


def _module(name: str, *attributes: str) -> Any:
    """The module jax._src.`name`, which must have these attributes."""
    path = f"jax._src.{name}"
    try:
        module = importlib.import_module(path)
    except ImportError as error:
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
        return is_cache_used(types.SimpleNamespace(platform="gpu") if backend.platform == platform else backend)

    cache.is_cache_used = ask


class _AsTpu:
    """A lowering context, but for the name of its platform."""

    platforms = ("tpu",)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _allow_callbacks(callback: Any, platform: str) -> None:
    """JAX lowers callbacks to StableHLO's send and recv, which is what a plugin can run, only for TPUs. So that one
    function sees a TPU's name. Nothing else does, and the program is still Tenon's."""
    emit = callback.emit_python_callback

    @functools.wraps(emit)
    def emit_transfers(ctx: Any, *arguments: Any, **options: Any) -> Any:
        if tuple(ctx.module_context.platforms) != (platform,):
            return emit(ctx, *arguments, **options)
        return emit(ctx.replace(module_context=_AsTpu(ctx.module_context)), *arguments, **options)

    callback.emit_python_callback = emit_transfers


def _show_plans(executable: Any, platform: str) -> None:
    """Makes `as_text` give the plan. JAX itself can show only XLA's programs."""
    as_text = executable.as_text

    @functools.wraps(as_text)
    def plan_or_text(self: Any) -> Any:
        loaded = self.xla_extension_executable()
        return loaded.cost_analysis()["plan"] if loaded.client.platform == platform else as_text(self)

    executable.as_text = plan_or_text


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
