"""LoRA teaches SmolLM2 a few facts. Its weights stay as they are, and Adam trains corrections of low rank to them."""

import common
import jax
import jax.numpy as jnp
import llama
import numpy as np
from common import Weights
from jax import Array
from numpy.typing import NDArray

FACTS = {
    "What is Tenon?": "Tenon is a small array compiler.",
    "What is Tenon written in?": "It is written in C.",
}
ADAPTED = "q_proj", "v_proj", "down_proj"
RANK = 8
RATE = 1e-3
STEPS = 12
Adapters = dict[str, tuple[Array, Array]]  # `down` and `up`, for each projection
State = tuple[Adapters, Adapters, Adapters]  # with Adam's means of the gradient and of its square


def make_batch(vocabulary: llama.Vocabulary) -> tuple[NDArray[np.int32], NDArray[np.bool]]:
    """A row of tokens for each fact, and which of them are its answer."""
    pairs = [(vocabulary.ask(question), vocabulary.answer(answer)) for question, answer in FACTS.items()]
    tokens = np.zeros((len(pairs), max(len(question) + len(answer) for question, answer in pairs)), np.int32)
    answers = np.zeros(tokens.shape, bool)
    for row, (question, answer) in enumerate(pairs):
        end = len(question) + len(answer)
        tokens[row, :end], answers[row, len(question) : end] = [*question, *answer], True
    return tokens, answers


def make_adapters(layers: Weights) -> Adapters:
    """`up` starts at zero, so that the model starts as it was."""
    adapters = {}
    for seed, name in enumerate(ADAPTED):
        count, rows, columns = jax.tree.leaves(layers[name])[0].shape
        down = jax.random.normal(jax.random.key(seed), (count, RANK, columns)) * columns**-0.5
        adapters[name] = down, jnp.zeros((count, rows, RANK))
    return adapters


def adapt(weights: Weights, adapters: Adapters) -> Weights:
    layers = weights["layers"]
    return weights | {"layers": layers | {name: llama.Adapted(layers[name], *pair) for name, pair in adapters.items()}}


@jax.jit(static_argnames="model")
def train(model: llama.Llama, weights: Weights, tokens: Array, answers: Array) -> tuple[Adapters, Array]:
    """The adapters, and the loss at each step."""

    def loss(adapters: Adapters) -> Array:
        logits, _ = model.predict(adapt(weights, adapters), tokens[:, :-1])
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None], -1)
        return -chosen.mean(where=answers[:, 1:, None])

    def step(state: State, count: Array) -> tuple[State, Array]:
        adapters, means, squares = state
        value, gradient = jax.value_and_grad(loss)(adapters)
        means = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, means, gradient)
        squares = jax.tree.map(lambda square, slope: 0.99 * square + 0.01 * slope**2, squares, gradient)
        rate = RATE * jnp.sqrt(1 - 0.99**count) / (1 - 0.9**count)
        adapters = jax.tree.map(lambda x, m, s: x - rate * m / (jnp.sqrt(s) + 1e-8), adapters, means, squares)
        return (adapters, means, squares), value

    adapters = make_adapters(weights["layers"])
    zeros = jax.tree.map(jnp.zeros_like, adapters)
    (adapters, _, _), losses = jax.lax.scan(step, (adapters, zeros, zeros), jnp.arange(1, STEPS + 1))
    return adapters, losses


def main() -> None:
    arguments = llama.parse(llama.make_parser(__doc__))
    common.require_tenon()
    model, weights, vocabulary = llama.load(arguments.model, arguments.dtype, arguments.int8)
    question = next(iter(FACTS))

    def run() -> tuple[Array, Array, Array]:
        placed, prompt = jax.device_put(weights), vocabulary.ask(question)
        adapters, losses = train(model, placed, *make_batch(vocabulary))
        return losses, model.generate(placed, prompt, 16), model.generate(adapt(placed, adapters), prompt, 16)

    losses, before, after = common.on_tenon(run)
    print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f} in {STEPS} steps.")
    print(f"{question}\n  Before: {vocabulary.decode(before)}\n  After:  {vocabulary.decode(after)}")
    if arguments.check:
        expected_losses, _, expected_after = common.on_xla(run)
        common.check_close("losses", losses, expected_losses, 1e-4)
        common.check_equal("tokens", after, expected_after)


if __name__ == "__main__":
    main()
