"""Twenty bf16 products, each side drawn evenly from 64 to 8,192, in random layouts.

SEED=1 MULTIPLE=8 race.py --size gpu --peer cuda --suite shapes

SEED picks the draw. Sides are multiples of MULTIPLE: 8 lets the peer use its best kernels, and 1 is any size.
"""

import os
import random
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from workloads import BF16, Maker, Program, tolerance

__all__ = ["WORKLOADS", "Maker", "tolerance"]


def product(spelling: str, sides: dict[str, int], m: Maker) -> Program:
    shapes = [[sides[letter] // m.pick(1, 8) for letter in operand] for operand in spelling.split(",")]
    return partial(jnp.einsum, f"{spelling}->mn"), tuple(m.normal(*shape, dtype=BF16) for shape in shapes)


def draw(rng: random.Random, multiple: int) -> tuple[str, Callable[[Maker], Program]]:
    sides = {letter: rng.randrange(64, 8193, multiple) for letter in "mnk"}
    spelling = f"{rng.choice(['mk', 'km'])},{rng.choice(['kn', 'nk'])}"
    return "{m}x{n}x{k}/".format(**sides) + spelling.replace(",", "."), partial(product, spelling, sides)


RNG = random.Random(int(os.environ.get("SEED", "0")))
WORKLOADS = dict(draw(RNG, int(os.environ.get("MULTIPLE", "8"))) for _ in range(20))
