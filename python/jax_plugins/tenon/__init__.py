"""Makes Tenon a JAX platform, and the default one unless it has only the CPU and another plugin has more.

JAX finds this module and calls `initialize` by itself.
"""

import ctypes
from pathlib import Path
from typing import Any

PLATFORM = "tenon"
_LIBRARY = "libtenon.so"


def library_path() -> Path:
    """The plugin inside the installed package or, in a checkout, in its build folder."""
    package = Path(__file__).resolve().parent
    candidates = [package / _LIBRARY, package.parents[2] / "build" / _LIBRARY]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(
        f"Tenon's library is at neither {candidates[0]} nor {candidates[1]}. "
        "Run `make` in the checkout, or reinstall jax-tenon."
    )


def initialize() -> None:
    """Registers the platform. No device is opened until JAX first needs one."""
    from . import _jax_internals  # not at the top, so that `library_path` works without JAX

    _jax_internals.register(PLATFORM, library_path())


def trim_memory(device: Any = None) -> None:
    """Gives back the memory that holds no array, on every device of that one's client, or else of JAX's own."""
    import jax

    handle = (device or jax.devices(PLATFORM)[0]).client_handle
    ctypes.CDLL(str(library_path())).tn_client_trim_memory(ctypes.c_void_p(handle), None)
