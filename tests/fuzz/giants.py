"""Valid programs in which several sizes are huge at once, which mutating one number at a time seldom reaches.

Each extent is within the limits, so only a product that a pass makes of them can overflow.
"""

import math
import random

import jax
import jax.numpy as jnp
from jax import lax

MAX_ELEMENTS = 1 << 56


class Sizes(random.Random):
    def size(self):
        return self.randint(1, 9) if self.random() < 0.55 else (1 << self.randint(3, 55)) + self.randint(-1, 1)

    def sizes(self, count):
        return tuple(self.size() for _ in range(count))

    def steps(self, count):
        """Strides or dilations, which are mostly all 1."""
        return (1,) * count if self.random() < 0.6 else self.sizes(count)

    def padding(self, count):
        return tuple((low - 1, high - 1) for low, high in zip(self.steps(count), self.steps(count), strict=True))

    def dtype(self):
        return self.choice(["float32", "float32", "float16", "bfloat16"])


def array(shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def convolution(r):
    rank, dtype, groups = r.randint(1, 3), r.dtype(), r.steps(1)[0]
    batch, inputs, outputs = r.sizes(3)
    window = r.steps(rank), r.padding(rank), r.steps(rank), r.steps(rank)
    return (
        lambda x, w: lax.conv_general_dilated(x, w, *window, feature_group_count=groups),
        array((batch, groups * inputs, *r.sizes(rank)), dtype),
        array((groups * outputs, inputs, *r.sizes(rank)), dtype),
    )


def product(r):
    (b, i, j, k), dtype = r.sizes(4), r.dtype()
    left, right = r.choice(["bik", "kbi", "ikb"]), r.choice(["bkj", "jkb", "bjk"])
    extents = {"b": b, "i": i, "j": j, "k": k}
    operands = (array([extents[letter] for letter in side], dtype) for side in (left, right))
    return lambda x, y: jnp.einsum(f"{left},{right}->bij", x, y), *operands


def attention(r):
    (batch, queries, keys), depth, dtype = r.sizes(3), r.choice([64, 128, r.size()]), r.dtype()
    k = array((batch, keys, depth), dtype)
    return lambda q, k, v: jax.nn.softmax(q @ k.mT) @ v, array((batch, queries, depth), dtype), k, k


def pool(r):
    window = r.sizes(2), r.steps(2), r.padding(2), r.steps(2), r.steps(2)
    return lambda x: lax.reduce_window(x, -jnp.inf, lax.max, *window), array(r.sizes(2))


def pad(r):
    config = [(*sides, gap - 1) for sides, gap in zip(r.padding(2), r.steps(2), strict=True)]
    return lambda x: jnp.concatenate([lax.pad(x, 1.0, config)] * 3).T, array(r.sizes(2))


def indexing(r):
    (rows, columns, count), is_scatter = r.sizes(3), r.random() < 0.5
    arguments = array((rows, columns)), array((count,), "int32"), array((count, columns))
    return lambda x, i, y: x.at[i].add(y, mode="clip") if is_scatter else x.at[i].get(mode="clip") + y, *arguments


def along_an_axis(r):
    function, axis = r.choice([jnp.sum, jnp.sort, jax.nn.softmax, lax.cumsum, jnp.var]), r.randrange(3)
    return lambda x: function(x, axis), array(r.sizes(3), r.dtype())


KINDS = [convolution, convolution, convolution, product, attention, pool, pad, indexing, along_an_axis]


def is_valid(function, *arguments):
    try:
        traced = jax.jit(function).trace(*arguments)
        if not all(0 < math.prod(a.shape) <= MAX_ELEMENTS for a in (*arguments, traced.out_info)):
            return False
        traced.lower(lowering_platforms=("tpu",))
    except (ValueError, TypeError, OverflowError):  # JAX's own arithmetic on shapes overflows in several ways
        return False
    return True


def functions(count):
    """Each one's name, its function and its arguments."""
    r = Sizes(0)
    for i in range(count):
        kind = KINDS[i % len(KINDS)]
        while not is_valid(*(entry := kind(r))):
            continue
        yield f"giant-{kind.__name__}-{i}", *entry
