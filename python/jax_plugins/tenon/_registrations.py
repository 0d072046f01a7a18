"""Copies of what is registered with jax.ffi. jaxlib keeps handlers until their platform is there, and gives them to no
other plugin.

This is the one use of JAX's private API outside `_jax_internals`, because it runs while JAX is still being imported.
"""

import functools
import itertools
from typing import Any, Protocol

from jaxlib import xla_client

NEEDS = ("_custom_callback", "_custom_type_id", "register_custom_call_target", "register_custom_type")


class Listener(Protocol):
    def add_target(self, name: str | bytes, function: Any, platform: str, api_version: int) -> None: ...
    def add_type(self, capsules: dict[str, Any]) -> None: ...


class Relay:
    """Holds registrations until there is a listener."""

    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._waiting: list[tuple[str, tuple[Any, ...]]] = []

    def note(self, method: str, *arguments: Any) -> None:
        self._waiting.append((method, arguments))
        self.deliver(self._listener)

    def deliver(self, listener: Listener | None) -> None:
        self._listener = listener
        while listener and self._waiting:
            method, arguments = self._waiting.pop(0)
            getattr(listener, method)(*arguments)


@functools.cache
def watch() -> Relay:
    client: Any = xla_client
    add_target, add_type, relay = client.register_custom_call_target, client.register_custom_type, Relay()

    @functools.wraps(add_target)
    def share_target(name: Any, fn: Any, platform: str = "cpu", api_version: int = 0, *more: Any, **named: Any) -> None:
        add_target(name, fn, platform, api_version, *more, **named)
        relay.note("add_target", name, fn, platform, api_version)

    @functools.wraps(add_type)
    def share_type(type_name: str, type_id: Any, platform: str = "cpu") -> None:
        add_type(type_name, type_id, platform)
        relay.note("add_type", type_id)

    for platform, targets in client._custom_callback.items():
        for name, function, api_version, *_ in targets:
            relay.note("add_target", name, function, platform, api_version)
    for _, capsules in itertools.chain(*client._custom_type_id.values()):
        relay.note("add_type", capsules)
    client.register_custom_call_target, client.register_custom_type = share_target, share_type
    return relay
