"""Seeded random programs, whose fused results must equal the unfused ones and XLA's. To run many:

    PYTHONPATH=python python tests/support/random_programs.py FIRST_SEED END_SEED [--backend opencl] [--save FOLDER]

No comparison has a tolerance. Whatever is summed is first made a small whole number, so the order of a sum cannot
show. Most programs keep every float whole and within its type's exact range, and then XLA must agree too. The rest
also divide and call library functions, and must match the bits of the same back end's unfused run.
"""

import argparse
import math
import random
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import backends
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from project import BACKENDS

FLOATS = ["float32"] * 6 + ["bfloat16", "bfloat16", "float16", "float64"]
INTEGERS = ["int32"] * 3 + ["int8", "int16", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = [jnp.dtype(name) for name in FLOATS * 2 + INTEGERS + ["bool", "float8_e4m3fn"]]
SMALL_EXTENTS = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 32, 33]
TILE_EXTENTS = [1, 2, 3, 8, 24, 63, 64, 65, 96, 127, 128, 130, 255, 256, 257, 512, 1000, 1024, 1025, 2048, 4100]
LARGE_POINTS = 1 << 17  # above this, GPU kernels are scheduled for their sizes
THREADS = 6  # on any machine, since the CPU splits reductions for its threads
SMALL = 7  # the bound on inputs, and on what loops carry


def is_float(dtype):
    return jnp.issubdtype(dtype, jnp.floating)


def exact_range(dtype):
    return 2 ** (jnp.finfo(dtype).nmant + 1) if is_float(dtype) else math.inf


@dataclass(frozen=True, eq=False)
class Value:
    array: jax.Array
    bound: float  # every element is a whole number no larger than this; infinite if nothing is known

    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)
    rank = property(lambda self: self.array.ndim)
    size = property(lambda self: self.array.size)

    def moved(self, array):
        return replace(self, array=array)


def tame(x, limit=SMALL):
    """Small whole numbers that depend on x, or x itself if it is within the limit."""
    if x.bound <= limit or x.dtype == bool:
        return x
    array = x.array
    if not is_float(x.dtype):
        return Value(lax.rem(array, jnp.full_like(array, SMALL)), SMALL)
    if x.bound == math.inf:
        array = lax.select(abs(array) < 100, lax.round(array * 4), jnp.ones_like(array))
    return Value(array - 8 * jnp.rint(array / 8), 4)


def summable(x, limit=SMALL):
    """Integers wrap, in any order."""
    return tame(x, limit) if is_float(x.dtype) else x


def bounded(array, bound):
    """A result that is at most `bound`, unless its type wraps or rounds."""
    if array.dtype == bool:
        return Value(array, 1)
    return Value(array, bound if is_float(array.dtype) and bound <= exact_range(array.dtype) else math.inf)


STEPS = []


def step(weight):
    """Registers a method that makes values from one. It may return None if that one does not suit it."""

    def register(method):
        STEPS.extend([method] * weight)
        return method

    return register


class Generator:
    """Draws a program while JAX traces it. A first trace, without arguments, finds out which it needs."""

    def __init__(self, seed, arguments=None):
        self.random = random.Random(seed)
        self.arguments, self.inputs, self.pool, self.depth = arguments, [], [], 0
        self.rounds = seed % 4 == 3
        self.is_large = seed % 3 == 2
        self.most_points = 6 * LARGE_POINTS if self.is_large else 6000
        self.dtypes = self.random.choices(DTYPES, k=3)
        self.steps = STEPS + self.random.sample(sorted(set(STEPS), key=STEPS.index), 3) * 12

    def program(self):
        self.pool.append(self.input(self.first_shape(), self.dtypes[0]))
        self.grow(self.random.randint(2, 8 if self.is_large else 16))
        results = [self.pool[-1], *self.random.choices(self.pool, k=self.random.randint(0, 4))]
        return [result.array for result in results]

    def grow(self, count):
        for _ in range(count):
            made = None
            while made is None:
                made = self.random.choice(self.steps)(self, self.pick())
            self.pool += [x for x in (made if isinstance(made, list) else [made]) if x.size <= self.most_points]

    # Choices

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self):
        return self.pool[-1 - min(int(self.random.expovariate(0.6)), len(self.pool) - 1)]

    def subset(self, count, least=0):
        return sorted(self.random.sample(range(count), self.random.randint(least, count)))

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def extent(self):
        return 0 if self.chance(0.01) else self.random.choice(SMALL_EXTENTS)

    def first_shape(self):
        if self.is_large and self.chance(0.15):
            return tuple(self.shuffled([self.random.choice([1, 2, 3]), self.random.choice([131073, 140000, 196608])]))
        while True:
            extents = TILE_EXTENTS if self.is_large or self.chance(0.2) else SMALL_EXTENTS
            shape = tuple(self.random.choices(extents, k=self.random.randint(1, 4)))
            if self.is_large * LARGE_POINTS < math.prod(shape) <= self.most_points // 2:
                return shape

    # Operands

    def input(self, shape, dtype, low=-SMALL, high=SMALL):
        numbers = np.random.default_rng(self.random.getrandbits(32))
        low = max(low, 0) if np.dtype(dtype).kind in "ub" else low
        self.inputs.append(numbers.integers(low, 1 if dtype == bool else high, shape, endpoint=True).astype(dtype))
        array = jnp.zeros(shape, dtype) if self.arguments is None else self.arguments[len(self.inputs) - 1]
        return Value(array, max(-low, high))

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        if not self.rounds and is_float(dtype):
            x = tame(x, min(exact_range(dtype), 1 << 20))
        return bounded(lax.convert_element_type(x.array, dtype), x.bound)

    def like(self, shape, dtype):
        """Any value of this type: an earlier one if possible, which makes diamonds."""
        shape = tuple(shape)
        earlier = [x for x in self.pool if x.size == math.prod(shape)]
        if earlier and self.chance(0.7):
            x = self.random.choice(earlier)
            return self.cast(x.moved(x.array.reshape(shape)), dtype)
        if shape and self.chance(0.35):
            dims = sorted(self.random.sample(range(len(shape)), self.random.randrange(len(shape))))
            x = self.like([shape[dim] for dim in dims], dtype)
            return x.moved(lax.broadcast_in_dim(x.array, shape, dims))
        if shape and self.chance(0.1):
            dim = self.random.randrange(len(shape))
            return self.cast(Value(lax.broadcasted_iota(np.int32, shape, dim), shape[dim]), dtype)
        if self.chance(0.15):
            count = math.prod(shape) if math.prod(shape) < 100 and self.chance(0.5) else 1
            numbers = np.array(self.random.choices([0, 1, 2, 4], k=count)).astype(dtype)
            return Value(jnp.asarray(numbers.reshape(shape)) if count != 1 else jnp.full(shape, numbers[0]), 4)
        return self.input(shape, dtype)

    def indices(self, shape, extent):
        """Mostly inside the extent, and now and then on either side of it."""
        dtype = jnp.dtype(self.random.choice(["int32", "int32", "int64", "uint32"] + ["int8"] * (extent < 100)))
        if self.chance(0.2) and math.prod(shape) < 20:
            numbers = [self.random.randint(-(dtype.kind == "i"), extent) for _ in range(math.prod(shape))]
            return jnp.asarray(np.array(numbers, dtype).reshape(shape))
        if self.chance(0.3):
            return self.cast(tame(self.like(shape, jnp.dtype("int32"))), jnp.dtype("int32")).array
        return self.input(shape, dtype, -2, extent + 1).array

    def starts(self, shape):
        return [self.indices((), extent).astype(np.int32) for extent in shape]

    def arithmetic(self, x):
        """In a type that sums and products are defined on."""
        return self.cast(x, jnp.dtype("float32")) if x.dtype in (bool, jnp.float8_e4m3fn) else x

    # Elementwise ops

    @step(10)
    def binary(self, x):
        y = self.like(x.shape, x.dtype)
        x, y = self.shuffled([x, y])
        if x.dtype == bool:
            return Value(self.random.choice([lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor])(x.array, y.array), 1)
        ops = [lax.add, lax.sub, lax.mul, lax.max, lax.min]
        if not is_float(x.dtype):
            ops += [lax.div, lax.rem, lax.bitwise_xor, lax.bitwise_and, lax.shift_left, lax.shift_right_logical]
        op = self.random.choice(ops)
        if op in (lax.div, lax.rem):  # StableHLO leaves division by zero open
            y = bounded(y.array | 1, math.inf)
        if is_float(x.dtype) and not self.rounds:
            limit = math.isqrt(exact_range(x.dtype)) if op is lax.mul else exact_range(x.dtype) // 2
            x, y = tame(x, limit), tame(y, limit)
        bound = max(x.bound, 1) * max(y.bound, 1) if op is lax.mul else x.bound + y.bound
        return bounded(op(x.array, y.array), bound)

    @step(1)
    def long_chain(self, x):
        """More ops and more inputs than one kernel may take."""
        if x.size > 1000 or self.depth > 0 or self.chance(0.7):
            return None
        for _ in range(self.random.choice([40, 110])):
            x, y = self.arithmetic(self.unary(x)), self.input(x.shape, np.int8)
            x = bounded(summable(x).array + self.cast(y, x.dtype).array, 2 * SMALL)
        return x

    @step(3)
    def unary(self, x):
        if x.dtype.kind in "ub":
            return bounded(~x.array, math.inf)
        ops = [lax.neg, lax.abs, lax.sign] + ([lax.floor] if is_float(x.dtype) else [lax.population_count, lax.clz])
        return bounded(self.random.choice(ops)(x.array), x.bound)

    @step(8)
    def rounding(self, x):
        if not self.rounds or not is_float(x.dtype):
            return None
        if self.chance(0.3):
            return Value(x.array / self.like(x.shape, x.dtype).array, math.inf)
        ops = [lax.exp, lax.tanh, lax.logistic, lax.sin, lax.log, lambda a: lax.rsqrt(abs(a)), lambda a: a * 0.3]
        return Value(self.random.choice(ops)(x.array), math.inf)

    @step(3)
    def select(self, x):
        compare = self.random.choice([lax.lt, lax.ge, lax.eq, lax.ne])
        condition = compare(x.array, self.like(x.shape, x.dtype).array)
        dtype = self.random.choice(self.dtypes)
        a, b = self.like(x.shape, dtype), self.like(x.shape, dtype)
        return [Value(condition, 1), Value(lax.select(condition, a.array, b.array), max(a.bound, b.bound))]

    @step(3)
    def convert(self, x):
        return self.cast(x, self.random.choice(self.dtypes))

    @step(1)
    def bitcast(self, x):
        if x.dtype.kind not in "iu" or x.rank > 4:
            return None
        return Value(
            lax.bitcast_convert_type(x.array, self.random.choice(["int8", f"uint{8 * x.dtype.itemsize}"])), math.inf
        )

    @step(1)
    def complex_product(self, x):
        a = tame(self.cast(x, jnp.dtype("float32")))
        b = tame(self.like(a.shape, a.dtype))
        product = lax.complex(a.array, b.array) * jnp.flip(lax.complex(b.array, a.array))
        return [Value(part, 2 * SMALL * SMALL) for part in (product.real, product.imag)]

    # Views

    @step(4)
    def reshape(self, x):
        shape, rest = [], x.size
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.random.choice([n for n in range(1, 300) if rest % n == 0]))
            rest //= shape[-1]
        return x.moved(x.array.reshape(self.shuffled([*shape, rest])))

    @step(5)
    def transpose(self, x):
        return x.moved(lax.transpose(x.array, self.shuffled(range(x.rank))))

    @step(3)
    def slice(self, x):
        window = [slice(None)] * x.rank
        for dim in self.subset(x.rank):
            start = self.random.randint(0, x.shape[dim] // 3)
            limit = x.shape[dim] - self.random.randint(0, x.shape[dim] // 3)
            window[dim] = slice(start, limit, self.random.choice([1, 1, 2, 3]))
        return (
            x.moved(
                lax.slice(x.array, *zip(*(w.indices(n) for w, n in zip(window, x.shape, strict=True)), strict=True))
            )
            if x.rank
            else None
        )

    @step(3)
    def pad(self, x):
        padding = [(0, 0, 0)] * x.rank
        for dim in self.subset(x.rank)[:2]:
            low, high = (self.random.randint(-min(x.shape[dim] // 2, 3), 4) for _ in range(2))
            padding[dim] = (low, high, self.random.choice([0, 0, 1, 2]))
        filler = self.like((), x.dtype)
        return Value(lax.pad(x.array, filler.array, padding), max(x.bound, filler.bound))

    @step(3)
    def concatenate(self, x):
        if x.rank == 0:
            return None
        dim, parts = self.random.randrange(x.rank), [x]
        for _ in range(self.random.choice([1, 1, 2, 3] + [10] * (x.size < 500))):
            extent = self.random.choice([x.shape[dim], min(self.extent(), x.shape[dim] + 1)])
            parts.append(self.like((*x.shape[:dim], extent, *x.shape[dim + 1 :]), x.dtype))
        return Value(lax.concatenate([p.array for p in self.shuffled(parts)], dim), max(p.bound for p in parts))

    @step(2)
    def reverse(self, x):
        return x.moved(lax.rev(x.array, self.subset(x.rank)))

    @step(2)
    def broadcast(self, x):
        dim = self.random.randint(0, x.rank)
        shape = [self.extent() if extent == 1 else extent for extent in (*x.shape[:dim], 1, *x.shape[dim:])]
        dims = [d for d in range(x.rank + 1) if d != dim]
        return x.moved(lax.broadcast_in_dim(x.array, shape, dims)) if x.rank < 5 else None

    def window_in(self, shape):
        return [
            self.random.choice([extent, min(extent, 1), self.random.randint(min(extent, 1), extent)])
            for extent in shape
        ]

    @step(2)
    def dynamic_slice(self, x):
        if x.rank == 0:
            return None
        starts, window = self.starts(x.shape), self.window_in(x.shape)
        return x.moved(lax.dynamic_slice(x.array, starts, window, allow_negative_indices=False))

    @step(4)
    def dynamic_update(self, x):
        if x.rank == 0:
            return None
        window = self.window_in(x.shape)
        starts = self.starts(x.shape)
        if self.chance(0.4):  # from the array itself, at the same place or at another
            source = starts if self.chance(0.5) else self.starts(x.shape)
            update = self.unary(x.moved(lax.dynamic_slice(x.array, source, window, allow_negative_indices=False)))
        else:
            update = self.like(window, x.dtype)
        updated = lax.dynamic_update_slice(x.array, update.array, starts, allow_negative_indices=False)
        return Value(updated, max(x.bound, update.bound))

    def addressing(self, x):
        """The indices, the window, the shape of what is gathered or scattered, and the dimension numbers."""
        dims = self.shuffled(range(x.rank))
        batched = [dims.pop()] if x.rank > 1 and self.chance(0.25) else []
        mapped = dims[: self.random.randint(1, min(len(dims), 2))]
        dropped = sorted(dim for dim in mapped if self.chance(0.7))
        window = [1 if dim in batched + dropped else extent for dim, extent in enumerate(self.window_in(x.shape))]
        kept = [extent for dim, extent in enumerate(window) if dim not in batched + dropped]
        batch = [x.shape[dim] for dim in batched]
        room = self.most_points // 2 // math.prod(kept + batch)
        batch += [min(self.random.choice([1, self.extent(), x.shape[mapped[0]], room]), room)] * self.chance(0.85)
        window_dims = sorted(self.random.sample(range(len(batch + kept)), len(kept)))
        sources = iter(batch), iter(kept)
        shape = [next(sources[dim in window_dims]) for dim in range(len(batch + kept))]
        indices = self.indices((*batch, len(mapped)), max(x.shape[dim] for dim in mapped))
        return indices, window, shape, [tuple(d) for d in (window_dims, dropped, mapped, batched, [0] * len(batched))]

    @step(3)
    def gather(self, x):
        if not 0 < x.rank < 5 or x.size == 0:
            return None
        indices, window, _, numbers = self.addressing(x)
        return x.moved(
            lax.gather(x.array, indices, lax.GatherDimensionNumbers(*numbers), window, mode="promise_in_bounds")
        )

    @step(4)
    def scatter(self, x):
        if not 0 < x.rank < 5 or x.size == 0:
            return None
        x = tame(self.arithmetic(x))
        indices, _, shape, numbers = self.addressing(x)
        count = math.prod(indices.shape[:-1])
        bound = SMALL * (count + 1)
        ops = [lax.scatter_max, lax.scatter_min] + [lax.scatter_add] * 3 * (bound <= exact_range(x.dtype))
        op = self.random.choice(ops + [lax.scatter] * 3 * (count == 1) + [lax.scatter_mul] * (not is_float(x.dtype)))
        updates = tame(self.like(shape, x.dtype))
        result = op(x.array, indices, updates.array, lax.ScatterDimensionNumbers(*numbers), mode="drop")
        return bounded(result, bound if op is lax.scatter_add else SMALL)

    # Reductions and products

    def reduced(self, x, dims):
        if x.dtype == bool:
            return Value(self.random.choice([jnp.any, jnp.all])(x.array, dims), 1)
        x, count = self.arithmetic(x), math.prod(x.shape[dim] for dim in dims)
        if count > 0 and self.chance(0.4):
            return x.moved(self.random.choice([jnp.max, jnp.min])(x.array, dims))
        x = summable(self.cast(x, jnp.dtype("float32")) if x.dtype.itemsize == 2 else x, 2**24 // max(count, 1))
        return bounded(lax.reduce_sum(x.array, dims), x.bound * max(count, 1))

    @step(5)
    def reduce(self, x):
        return self.reduced(x, self.subset(x.rank, min(x.rank, 1)))

    @step(6)
    def normalise(self, x):
        """Uses each row's total on that row, up to three times over, as softmax and layer norm do."""
        dims = [x.rank - 1] if x.rank and self.chance(0.5) else self.subset(x.rank, min(x.rank, 1))
        made = [self.arithmetic(x)]
        for _ in range(self.random.randint(1, 3)):
            x = made[-1]
            total = tame(self.cast(self.reduced(x, dims), x.dtype))
            x = x if self.rounds else summable(x, exact_range(x.dtype) // 2)
            made += [total, bounded(x.array - jnp.expand_dims(total.array, dims), x.bound + SMALL)]
        return made[1:]

    @step(2)
    def argmax(self, x):
        if x.rank == 0 or x.size == 0:
            return None
        dim = self.random.randrange(x.rank)
        return Value(
            self.random.choice([lax.argmax, lax.argmin])(self.arithmetic(x).array, dim, np.int32), x.shape[dim]
        )

    @step(2)
    def reduce_pair(self, x):
        """The initial values are not identities, but it does not matter how often they are applied."""
        if x.rank == 0:
            return None
        x, y = self.arithmetic(x), self.like(x.shape, jnp.dtype(self.random.choice(INTEGERS)))
        inits = (np.array(SMALL + 1, x.dtype), np.array(1, y.dtype))

        def combine(a, b):
            return lax.max(a[0], b[0]), lax.select(a[1] < b[1], a[1], b[1])

        most, least = lax.reduce((x.array, tame(y).array), inits, combine, self.subset(x.rank, 1))
        return self.shuffled([bounded(most, max(x.bound, SMALL + 1)), bounded(least, SMALL)])

    @step(1)
    def sort(self, x):
        if x.rank == 0 or x.size > 6000:
            return None
        keys, others = self.cast(tame(x), jnp.dtype("int32")), self.like(x.shape, self.random.choice(self.dtypes))
        arrays = lax.sort((keys.array, others.array), self.random.randrange(x.rank), num_keys=1)
        return [keys.moved(arrays[0]), others.moved(arrays[1])]

    @step(1)
    def pool_windows(self, x):
        if not 0 < x.rank < 5 or x.size == 0:
            return None
        x, dims = tame(self.arithmetic(x)), self.subset(x.rank)[:2]
        window, strides = ([self.random.randint(1, 3) if d in dims else 1 for d in range(x.rank)] for _ in range(2))
        padding = self.random.choice(["SAME", "VALID"])
        return bounded(lax.reduce_window(x.array, np.zeros((), x.dtype), lax.add, window, strides, padding), 9 * SMALL)

    @step(1)
    def cumulate(self, x):
        if x.rank == 0 or x.size > 6000:
            return None
        x, dim = tame(self.cast(x, jnp.dtype(self.random.choice(["int32", "float32"])))), self.random.randrange(x.rank)
        return bounded(lax.cumsum(x.array, dim, reverse=self.chance(0.5)), SMALL * x.shape[dim])

    def product_of(self, multiply, x, y, depth):
        """Sums that 16 bits cannot hold are asked for in 32."""
        bound = SMALL * SMALL * max(depth, 1)
        dtype = np.float32 if bound > exact_range(x.dtype) else x.dtype
        return bounded(multiply(tame(x).array, tame(y).array, preferred_element_type=dtype), bound)

    @step(6)
    def dot(self, x):
        x = self.arithmetic(x)
        roles = self.random.choices("bcf", [1, 2, 2], k=x.rank)
        batch, summed = (self.shuffled([d for d in range(x.rank) if roles[d] == role]) for role in "bc")
        depth = math.prod(x.shape[dim] for dim in summed)
        free = [self.random.choice([self.extent(), 64, 72, 129]) for _ in range(self.random.choice([0, 1, 1, 1, 2]))]
        extents = [x.shape[dim] for dim in batch + summed] + free
        rows = x.size // max(depth, 1)
        if depth > 1 << 18 or x.rank > 4 or max(math.prod(extents), rows * math.prod(free)) > self.most_points:
            return None
        order = self.shuffled(range(len(extents)))
        y = self.like([extents[i] for i in order], x.dtype)
        places = [order.index(i) for i in range(len(batch + summed))]
        numbers = ((summed, places[len(batch) :]), (batch, places[: len(batch)]))
        product = self.product_of(lambda a, b, **options: lax.dot_general(a, b, numbers, **options), x, y, depth)
        product = self.transpose(product) if self.chance(0.3) else product
        return [product, self.binary(product)] if self.chance(0.6) else product

    @step(3)
    def convolve(self, x):
        if x.rank not in (3, 4) or x.size == 0:
            return None
        x, spatial = self.arithmetic(x), range(x.rank - 2)
        layouts = [tuple(self.shuffled(range(x.rank))) for _ in range(3)]
        channels = x.shape[layouts[0][1]]
        groups = self.random.choice([n for n in (1, 1, 1, 2, channels) if channels % n == 0])
        features = groups * self.random.choice([1, 2] if groups > 2 else [1, 3, 8, 16])
        extents = [features, channels // groups, *(self.random.randint(1, 3) for _ in spatial)]
        if max(x.size // channels * features, math.prod(extents)) > self.most_points or channels > 512:
            return None
        filters = self.like([extents[layouts[1].index(dim)] for dim in range(x.rank)], x.dtype)
        strides, spread, dilation = ([self.random.choice([1, 1, 1, 2]) for _ in spatial] for _ in range(3))
        padding = [(self.random.randint(0, 2), self.random.randint(-1, 2)) for _ in spatial]
        numbers = lax.ConvDimensionNumbers(*layouts)

        def multiply(a, b, **options):
            return lax.conv_general_dilated(a, b, strides, padding, spread, dilation, numbers, groups, **options)

        return self.product_of(multiply, x, filters, math.prod(extents[1:]))

    # Control flow

    def state_from(self, x):
        """Several values, often of one type so that they can trade places, and some perhaps the same."""
        others = [
            self.like(x.shape, x.dtype) if self.chance(0.6) else self.pick() for _ in range(self.random.randint(0, 3))
        ]
        return [summable(value).array for value in self.shuffled([x, *others])]

    def region(self, parameters, models):
        """The results, like `models`, of a few steps that may also use what is outside."""
        outer = self.pool
        self.pool, self.depth = self.random.sample(outer, min(len(outer), 2)), self.depth + 1
        self.pool += self.shuffled([bounded(parameter, SMALL) for parameter in parameters])
        self.grow(self.random.randint(0, 4))
        results = []
        for model in models:
            alike = [x for x in self.pool if (x.shape, x.dtype) == (model.shape, model.dtype)]
            if alike and self.chance(0.8):
                result = alike[-1] if self.chance(0.4) else self.random.choice(alike)
            else:
                result = self.like(model.shape, model.dtype)
            results.append(summable(result).array)
        self.pool, self.depth = outer, self.depth - 1
        return results

    @step(2)
    def loop(self, x):
        if self.depth == 2:
            return None
        trips = np.int32(self.random.randint(0, 4)) if self.chance(0.5) else self.input((), np.int32, 0, 4).array

        def body(state):
            return [state[0] + 1, *self.region(state, state[1:])]

        state = lax.while_loop(lambda state: state[0] < trips, body, [np.int32(0), *self.state_from(x)])
        return [bounded(array, SMALL) for array in state]

    @step(2)
    def scan(self, x):
        if self.depth == 2 or x.rank == 0 or x.shape[0] > 9:
            return None
        rows = summable(x).array

        def body(state, row):
            *state, output = self.region([*state, row], [*state, self.random.choice([row, *state])])
            return state, output

        state = self.state_from(self.like(x.shape[1:], x.dtype))
        state, outputs = lax.scan(body, state, rows, reverse=self.chance(0.3))
        return [bounded(array, SMALL) for array in [*state, outputs]]

    @step(2)
    def branch(self, x):
        if self.depth == 2:
            return None
        branches = [lambda *state: self.region(state, state) for _ in range(self.random.randint(2, 3))]
        state = lax.switch(self.indices((), 1).astype(np.int32), branches, *self.state_from(x))
        return [bounded(array, SMALL) for array in state]


@dataclass
class Program:
    text: str
    inputs: list
    rounds: bool
    shares_kernels: bool


def generate(seed):
    survey = Generator(seed)
    with jax.enable_x64():
        jax.eval_shape(survey.program)
    donated = [i for i in range(len(survey.inputs)) if survey.chance(0.5)]
    text = backends.lower(lambda *arguments: Generator(seed, arguments).program(), *survey.inputs, donated=donated)
    return Program(text, survey.inputs, survey.rounds, shares_kernels=seed % 2 == 0)


def assert_same(found, expected, reference, zeros_have_signs=False):
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if is_float(a.dtype):
            a, b = a.astype(np.float64), b.astype(np.float64)
        np.testing.assert_array_equal(a, b, f"result {i} differs from that of {reference}")
        if zeros_have_signs:
            np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[b == 0]), f"the zeros of result {i}")


def check(program, backend):
    def run(device):
        return backends.run_text(device, program.text, program.inputs)

    unfused = run(backends.open_device(backend if program.rounds else "cpu", fuse="off", threads=1))
    if not program.rounds:
        assert_same(unfused, run(backends.xla_device()), "XLA")
    device = backends.open_device(backend, threads=THREADS, share_kernels="on" if program.shares_kernels else "off")
    executable = backends.compile_text(device, program.text)
    for _ in range(3 if backend in ("cuda", "hip") else 1):  # launches are made, then recorded, then replayed
        fused = backends.execute(device, executable, program.inputs)
        assert_same(fused, unfused, "the unfused program", zeros_have_signs=backend == "cpu")


def check_cpu_tiers(program):
    compiled, interpreted = (
        backends.run_text(backends.open_device("cpu", cpu_compile=tier), program.text, program.inputs)
        for tier in ("always", "never")
    )
    assert_same(compiled, interpreted, "the interpreter", zeros_have_signs=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--backend", choices=BACKENDS, default="cpu")
    parser.add_argument(
        "--save", type=Path, help="a folder for each program's text, which stays there unless it passes"
    )
    options = parser.parse_args()
    failures = 0
    for seed in range(options.first, options.end):
        program = generate(seed)
        if options.save:
            (options.save / f"{seed}.mlir").write_text(program.text)
        try:
            check(program, options.backend)
        except (AssertionError, jax.errors.JaxRuntimeError) as error:
            print(f"seed {seed}: {str(error).strip()[:600]}", flush=True)
            failures += 1
        else:
            if options.save:
                (options.save / f"{seed}.mlir").unlink()
    print(f"{options.end - options.first - failures} passed, {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
