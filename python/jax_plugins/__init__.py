"""The namespace of JAX's plugins, which this file leaves open to all others.

JAX starts its plugins in a random order, and the one for CUDA or ROCm takes the FFI handlers that have been registered
so far. This is the only code that runs before any of them, so Tenon starts to copy those handlers here.
"""

import contextlib
import pkgutil
import sys

__path__ = pkgutil.extend_path(__path__, __name__)

if "jaxlib.xla_client" in sys.modules:
    with contextlib.suppress(Exception):  # so that other plugins still load; Tenon's `initialize` reports the fault
        from .tenon import _registrations

        _registrations.watch()
