"""BERT in plain JAX. The weights are a flat dictionary, under the names that the hub's checkpoints use."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import Weights, load_tokenizer, model_file
from jax import Array
from numpy.typing import DTypeLike, NDArray
from safetensors.numpy import load_file


@dataclass(frozen=True)
class Bert:
    layers: int
    heads: int
    epsilon: float

    def encode(self, weights: Weights, tokens: Array, present: Array) -> Array:
        """A vector for each token. Both arrays are [sentences, length], and `present` is false on padding."""
        x = (
            weights["embeddings.word_embeddings.weight"][tokens]
            + weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
            + weights["embeddings.token_type_embeddings.weight"][0]
        )
        x = self._normalise(weights, "embeddings", x)
        for index in range(self.layers):
            layer = f"encoder.layer.{index}"
            attended = self._attend(weights, f"{layer}.attention.self", x, present)
            x += _dense(weights, f"{layer}.attention.output.dense", attended)
            x = self._normalise(weights, f"{layer}.attention.output", x)
            hidden = jax.nn.gelu(_dense(weights, f"{layer}.intermediate.dense", x), approximate=False)
            x = self._normalise(weights, f"{layer}.output", x + _dense(weights, f"{layer}.output.dense", hidden))
        return x

    def predict(self, weights: Weights, tokens: Array, present: Array) -> Array:
        """The logits of every word of the vocabulary, at each token."""
        x = _dense(weights, "cls.predictions.transform.dense", self.encode(weights, tokens, present))
        x = self._normalise(weights, "cls.predictions.transform", jax.nn.gelu(x, approximate=False))
        return jnp.inner(x, weights["embeddings.word_embeddings.weight"]) + jnp.asarray(weights["cls.predictions.bias"])

    def _attend(self, weights: Weights, name: str, x: Array, present: Array) -> Array:
        query, key, value = (
            _dense(weights, f"{name}.{part}", x).reshape(*x.shape[:2], self.heads, -1)
            for part in ("query", "key", "value")
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
        shares = jax.nn.softmax(jnp.where(present[:, None, None, :], scores, -jnp.inf))
        return jnp.einsum("bhqk,bkhd->bqhd", shares, value).reshape(x.shape)

    def _normalise(self, weights: Weights, name: str, x: Array) -> Array:
        wide = x.astype(jnp.float32)
        standard = (wide - wide.mean(-1, keepdims=True)) * jax.lax.rsqrt(wide.var(-1, keepdims=True) + self.epsilon)
        scaled: Array = standard * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]
        return scaled.astype(x.dtype)


def _dense(weights: Weights, name: str, x: Array) -> Array:
    return jnp.inner(x, weights[f"{name}.weight"]) + jnp.asarray(weights[f"{name}.bias"])


class Vocabulary:
    """Turns sentences into tokens, as a tokenizer.json describes."""

    def __init__(self, path: Path, max_tokens: int) -> None:
        self._tokenizer = load_tokenizer(path)
        self._max_tokens = max_tokens
        tokens = json.loads(path.read_bytes())["model"]["vocab"]
        self.words: dict[int, str] = {token: word for word, token in tokens.items()}

    def tokenize(self, sentences: list[str]) -> tuple[NDArray[np.int32], NDArray[np.bool]]:
        """The `tokens` and `present` that `Bert` takes."""
        rows = [list(self._tokenizer.encode(sentence).ids) for sentence in sentences]
        length = max(map(len, rows))
        if length > self._max_tokens:
            sys.exit(f"A sentence has {length} tokens, and the model takes at most {self._max_tokens}.")
        tokens = np.array([row + [0] * (length - len(row)) for row in rows], np.int32)
        return tokens, np.array([np.arange(length) < len(row) for row in rows])


def load(model: str, dtype: DTypeLike = np.float32) -> tuple[Bert, Weights, Vocabulary]:
    """Reads a model from the hub or a folder. The weights stay on the host."""
    config = json.loads(model_file(model, "config.json").read_bytes())
    if config["model_type"] != "bert":
        sys.exit(f"The type of {model} is {config['model_type']}, not bert.")
    vocabulary = Vocabulary(model_file(model, "tokenizer.json"), config["max_position_embeddings"])
    weights = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): np.asarray(array, dtype)
        for name, array in load_file(model_file(model, "model.safetensors")).items()
    }
    network = Bert(config["num_hidden_layers"], config["num_attention_heads"], config["layer_norm_eps"])
    return network, weights, vocabulary
