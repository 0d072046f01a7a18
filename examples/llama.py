"""A Llama, such as SmolLM2, in plain JAX. Its layers and their caches are stacked, and one `scan` runs them."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import common
import jax
import jax.numpy as jnp
import numpy as np
from common import Weights
from jax import Array, lax
from numpy.typing import NDArray
from safetensors.numpy import load_file

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
Cache = tuple[Array, ...]  # keys and values, each [layers, batch, positions, heads, depth]; or nothing, in training
State = tuple[Array, Cache]
Progress = tuple[Array, Array, Cache]  # the place of the answer's last token, the answer, and the cache


class Quantised(NamedTuple):
    """A matrix in int8, with a scale for each row."""

    codes: Array
    scales: Array


class Adapted(NamedTuple):
    """A matrix plus `up @ down`, which has a low rank."""

    base: Array | Quantised
    down: Array
    up: Array


@dataclass(frozen=True)
class Llama:
    layers: int
    cached_heads: int
    depth: int  # of a head
    rotary_base: float
    epsilon: float
    end_token: int

    def predict(self, weights: Weights, tokens: Array, cache: Cache = (), start: Array | int = 0) -> State:
        """The logits of what follows each of [batch, length] tokens. The cache holds `start` earlier positions."""

        def run_layer(state: State, layer: Weights) -> tuple[State, None]:
            x, cache = state
            attended, cache = self._attend(layer, self._normalise(layer["input_layernorm"], x), cache, start)
            x += _project(layer["o_proj"], attended)
            y = self._normalise(layer["post_attention_layernorm"], x)
            hidden = jax.nn.silu(_project(layer["gate_proj"], y)) * _project(layer["up_proj"], y)
            return (x + _project(layer["down_proj"], hidden), cache), None

        x = _widen(jax.tree.map(lambda part: part[tokens], weights["embeddings"]))
        (x, cache), _ = lax.scan(run_layer, (x, cache), weights["layers"] | {"index": jnp.arange(self.layers)})
        return _project(weights["embeddings"], self._normalise(weights["norm"], x)).astype(jnp.float32), cache

    @jax.jit(static_argnames=("self", "limit"))
    def generate(self, weights: Weights, prompt: Array, limit: int) -> Array:
        """The likeliest `limit` tokens, one after another. Once the answer ends, the rest are `end_token`."""

        def goes_on(progress: Progress) -> Array:
            last, answer, _ = progress
            return (last + 1 < limit) & (answer[last] != self.end_token)

        def step(progress: Progress) -> Progress:
            last, answer, cache = progress
            logits, cache = self.predict(weights, answer[last][None, None], cache, len(prompt) + last)
            return last + 1, answer.at[last + 1].set(logits.argmax()), cache

        empty = jnp.zeros((self.layers, 1, len(prompt) + limit, self.cached_heads, self.depth), weights["norm"].dtype)
        logits, cache = self.predict(weights, prompt[None], (empty, empty))
        answer = jnp.full(limit, self.end_token).at[0].set(logits[0, -1].argmax())
        return lax.while_loop(goes_on, step, (jnp.int32(0), answer, cache))[1]

    def _attend(self, layer: Weights, x: Array, cache: Cache, start: Array | int) -> State:
        batch, length, _ = x.shape
        positions = start + jnp.arange(length)
        query, key, value = (_project(layer[f"{n}_proj"], x).reshape(batch, length, -1, self.depth) for n in "qkv")
        query, key = self._rotate(query, positions), self._rotate(key, positions)
        if cache:
            corner = layer["index"], 0, start, 0, 0
            keys = lax.dynamic_update_slice(cache[0], key[None], corner)
            values = lax.dynamic_update_slice(cache[1], value[None], corner)
            cache, key, value = (keys, values), keys[layer["index"]], values[layer["index"]]
        is_past = jnp.arange(key.shape[1]) <= positions[:, None]
        return jax.nn.dot_product_attention(query, key, value, mask=is_past).reshape(x.shape), cache

    def _rotate(self, x: Array, positions: Array) -> Array:
        angles = positions[:, None, None] * self.rotary_base ** -(np.arange(0, self.depth, 2) / self.depth)
        cos, sin, (left, right) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
        return jnp.concatenate([left * cos - right * sin, right * cos + left * sin], -1).astype(x.dtype)

    def _normalise(self, gain: Array, x: Array) -> Array:
        wide = x.astype(jnp.float32)
        return (wide * lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + self.epsilon)).astype(x.dtype) * gain


def _widen(matrix: Array | Quantised) -> Array:
    return matrix.codes * matrix.scales if isinstance(matrix, Quantised) else matrix


def _project(matrix: Array | Quantised | Adapted, x: Array) -> Array:
    if isinstance(matrix, Adapted):
        return _project(matrix.base, x) + jnp.inner(jnp.inner(x, matrix.down), matrix.up).astype(x.dtype)
    return jnp.inner(x, _widen(matrix))


@jax.jit
def _quantise(matrix: Array) -> Quantised:
    scales = jnp.abs(matrix).max(-1, keepdims=True) / 127
    return Quantised(jnp.round(matrix.astype(jnp.float32) / scales).clip(-127, 127).astype(jnp.int8), scales)


class Vocabulary:
    """Turns a conversation into tokens, in the ChatML format that SmolLM2 was tuned on."""

    def __init__(self, path: Path) -> None:
        self._tokenizer = common.load_tokenizer(path)

    def ask(self, question: str) -> NDArray[np.int32]:
        system = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
        return self._encode(f"{system}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")

    def answer(self, text: str) -> NDArray[np.int32]:
        return self._encode(f"{text}<|im_end|>")

    def decode(self, tokens: NDArray[np.int32] | jax.Array) -> str:
        return str(self._tokenizer.decode(tokens.tolist(), skip_special_tokens=True))

    def _encode(self, text: str) -> NDArray[np.int32]:
        return np.array(self._tokenizer.encode(text).ids, np.int32)


def load(model: str, dtype: str, int8: bool) -> tuple[Llama, Weights, Vocabulary]:
    """Reads a model from the hub or a folder. The weights stay on the host."""
    folder = common.model_folder(model, "config.json", "tokenizer.json", "model.safetensors")
    config = json.loads((folder / "config.json").read_bytes())
    if config["model_type"] != "llama" or not config["tie_word_embeddings"] or config.get("rope_scaling"):
        sys.exit(f"{model} is not a Llama with tied embeddings and unscaled positions, as SmolLM2 is.")
    arrays = load_file(folder / "model.safetensors")
    count = config["num_hidden_layers"]

    def store(name: str) -> Any:
        array = arrays[name].astype(dtype)
        return jax.device_get(_quantise(array)) if int8 and array.ndim == 2 else array

    def stack(part: str) -> Any:
        return jax.tree.map(lambda *each: np.stack(each), *(store(f"model.layers.{i}.{part}") for i in range(count)))

    parts = [name.removeprefix("model.layers.0.") for name in arrays if name.startswith("model.layers.0.")]
    weights = {
        "embeddings": store("model.embed_tokens.weight"),
        "layers": {part.split(".")[-2]: stack(part) for part in parts},
        "norm": store("model.norm.weight"),
    }
    network = Llama(
        layers=count,
        cached_heads=config["num_key_value_heads"],
        depth=config["hidden_size"] // config["num_attention_heads"],
        rotary_base=config["rope_theta"],
        epsilon=config["rms_norm_eps"],
        end_token=config["eos_token_id"],
    )
    return network, weights, Vocabulary(folder / "tokenizer.json")


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = common.make_parser(description, SMOLLM2)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    parser.add_argument("--int8", action="store_true", help="store the matrices as bytes, with a scale for each row")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if arguments.check and arguments.dtype != "float32":
        parser.error("--check needs float32: in 16 bits, rounding decides between tokens that are nearly tied")
    return arguments
