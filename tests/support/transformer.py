"""A small transformer, and the ways of sharding its training step over four devices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

LAYERS, WIDTH, HEADS, HIDDEN, WORDS = 2, 32, 4, 128, 64


def mesh_of(devices, **sizes):
    return Mesh(np.array(devices).reshape(tuple(sizes.values())), tuple(sizes))


def put(tree, mesh, specs):
    return jax.tree.map(lambda spec, x: jax.device_put(x, NamedSharding(mesh, spec)), specs, tree)


def assert_close(found, expected):
    """Sums are taken in another order, so errors go with the largest element."""
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=1e-5 * np.abs(b).max()), found, expected)


def make_weights(layer_count=LAYERS, width=WIDTH, hidden=HIDDEN):
    random = np.random.default_rng(0)
    shapes = {"q": (width, width), "k": (width, width), "v": (width, width), "o": (width, width)}
    shapes |= {"up": (width, hidden), "down": (hidden, width), "gain": (width,)}
    draw = lambda shape: random.normal(0, 0.1, shape).astype(np.float32)
    layers = [{name: draw(shape) for name, shape in shapes.items()} for _ in range(layer_count)]
    return {"words": draw((WORDS, width)), "layers": layers}


def forward(weights, tokens):
    x = weights["words"][tokens]
    for w in weights["layers"]:
        y = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * (1 + w["gain"])
        q, k, v = ((y @ w[name]).reshape(*tokens.shape, HEADS, -1) for name in "qkv")
        x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w["o"]
        x = x + jax.nn.gelu(x @ w["up"]) @ w["down"]
    return x @ weights["words"].T


def train(weights, tokens):
    def loss(weights):
        scores = jax.nn.log_softmax(forward(weights, tokens))
        return -jnp.take_along_axis(scores, jnp.roll(tokens, -1, 1)[..., None], -1).mean()

    value, gradients = jax.value_and_grad(loss)(weights)
    return value, jax.tree.map(lambda w, g: w - 0.5 * g, weights, gradients)


def specs_for(weights, shard=None, model=None):
    into, out = P(shard, model), P(model, shard)
    layer = {"q": into, "k": into, "v": into, "o": out, "up": into, "down": out, "gain": P(shard)}
    return {"words": P(None, shard), "layers": [layer] * len(weights["layers"])}


TOKENS = np.random.default_rng(1).integers(0, WORDS, (8, 16), np.int32)
STRATEGIES = {
    "data": ({"data": 4}, "data", {}),
    "tensor": ({"model": 4}, None, {"model": "model"}),
    "fully_sharded": ({"data": 4}, "data", {"shard": "data"}),
    "2x2": ({"data": 2, "model": 2}, "data", {"shard": "data", "model": "model"}),
}


def shard_arguments(devices, strategy):
    """Two devices will do too, with the mesh's first axis halved."""
    sizes, batch_axis, axes = STRATEGIES[strategy]
    first = next(iter(sizes))
    sizes = sizes | {first: sizes[first] * len(devices) // 4}
    mesh, weights = mesh_of(devices, **sizes), make_weights()
    return put((weights, TOKENS), mesh, (specs_for(weights, **axes), P(batch_axis)))
