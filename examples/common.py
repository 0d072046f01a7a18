"""What the examples share: finding a model's files, and running one function on Tenon and then on XLA.

A program needs none of this to use Tenon. Once jax-tenon is installed, it is JAX's default platform.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike
from tokenizers import Tokenizer

Result = TypeVar("Result")
Weights = dict[str, Any]


class UnavailableError(Exception):
    """A model's file is in neither the folder nor the hub, or the hub cannot be reached."""


def model_file(model: str, name: str) -> Path:
    """The path of one file of a model, which is a folder or a name on the Hugging Face hub."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise UnavailableError(f"The folder {model} has no {name}.")
        return Path(model, name)
    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the types depend on the hub client's version and on its HTTP library
        reason = str(error).strip().partition("\n")[0]
        raise UnavailableError(f"Cannot download {name} of {model}: {reason}") from error


def model_folder(model: str, *names: str) -> Path:
    """The folder that holds these files of a model. Ends the program if one cannot be had."""
    try:
        paths = [model_file(model, name) for name in names]
    except UnavailableError as error:
        sys.exit(str(error))
    return paths[0].parent


def load_tokenizer(path: Path) -> Any:
    """The tokenizer that a tokenizer.json describes, without its padding or truncation."""
    description = json.loads(path.read_bytes()) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(description))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # new in tokenizers 1.0


def make_parser(description: str | None, model: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--check", action="store_true", help="also run on XLA, and fail if the results differ")
    if model:
        parser.add_argument("--model", default=model, help="a name on the hub, or a folder (default: %(default)s)")
    return parser


def require_tenon() -> None:
    """JAX only logs a plugin that fails to load, and would go on to run the example on XLA."""
    if jax.default_backend() != "tenon":
        sys.exit(
            f"JAX's platform is {jax.default_backend()}, not tenon. Install jax-tenon, or run `make` and set "
            "PYTHONPATH=python. If JAX_PLATFORMS is set, it must start with tenon."
        )


def on_tenon(function: Callable[[], Result]) -> Result:
    return _run(function, jax.devices("tenon")[0], "Tenon")


def on_xla(function: Callable[[], Result]) -> Result:
    """Runs on XLA's CUDA back end if there is one, and otherwise on its CPU."""
    for platform in ("xla_cuda", "xla_cpu"):
        try:
            device = jax.devices(platform)[0]
        except RuntimeError:
            continue
        return _run(function, device, "XLA")
    sys.exit("--check needs XLA as well: unset JAX_PLATFORMS, or set it to tenon,cpu.")


def _run(function: Callable[[], Result], device: Any, name: str) -> Result:
    """The function makes its own arrays, so that they are on the device. Its results come back as NumPy's."""
    start = time.perf_counter()
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        result = function()
    if any(array.devices() != {device} for array in jax.tree.leaves(result)):
        sys.exit(f"A result that should come from {name} is on another device.")
    fetched: Result = jax.device_get(result)
    print(f"Ran on {name} ({device.device_kind}) in {time.perf_counter() - start:.1f} s, compilation included.")
    return fetched


def check_close(what: str, ours: ArrayLike, theirs: ArrayLike, limit: float) -> None:
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    distance = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"The {what} differ from XLA's by {distance:.1e} of their norm.")
    if not distance < limit:
        sys.exit(f"That is not under the limit of {limit:.0e}.")


def check_equal(what: str, ours: ArrayLike, theirs: ArrayLike) -> None:
    if not np.array_equal(ours, theirs):
        sys.exit(f"The {what} differ from XLA's.\nTenon: {ours!s}\nXLA:   {theirs!s}")
    print(f"The {what} are the same as XLA's.")
