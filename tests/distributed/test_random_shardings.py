"""The random programs, with random shardings on their inputs and values, must give the one-device result exactly."""

import functools
import math
import random

import backends
import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from random_programs import Generator, assert_same
from transformer import mesh_of

MESHES = [{"a": 2, "b": 2}, {"a": 2, "b": 3}, {"a": 2, "b": 2, "c": 2}, {"a": 4}]


@functools.cache
def devices():
    return backends.open_device("cpu", device_count="8").client.devices()


class Sharder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        sizes = self.random.choice(MESHES)
        self.mesh = mesh_of(self.random.sample(devices(), math.prod(sizes.values())), **sizes)

    def draw(self, shape, must_divide):
        dims = [() for _ in shape]
        for axis in self.random.sample(self.mesh.axis_names, len(self.mesh.axis_names)):
            counts = [math.prod(self.mesh.shape[name] for name in (*names, axis)) for names in dims]
            fitting = [dim for dim, extent in enumerate(shape) if not must_divide or extent % counts[dim] == 0]
            if fitting and self.random.random() < 0.85:
                dims[self.random.choice(fitting)] += (axis,)
        return NamedSharding(self.mesh, P(*dims))


class ShardedGenerator(Generator):
    def __init__(self, seed, arguments, sharder):
        super().__init__(seed, arguments)
        self.sharder = sharder

    def pick(self):
        x, chance = super().pick(), self.sharder.random.random()
        if chance > 0.3:
            return x
        return x.moved(lax.with_sharding_constraint(x.array, self.sharder.draw(x.shape, must_divide=chance > 0.05)))


@pytest.mark.parametrize("seed", [*range(30), *(pytest.param(s, marks=pytest.mark.full) for s in range(30, 1500))])
def test_sharding_changes_no_result(seed):
    survey, sharder = Generator(seed), Sharder(seed)
    with jax.enable_x64():
        jax.eval_shape(survey.program)
        inputs = jax.device_put(survey.inputs, devices()[0])
        expected = jax.jit(lambda *inputs: Generator(seed, inputs).program())(*inputs)
        inputs = [jax.device_put(x, sharder.draw(x.shape, must_divide=True)) for x in survey.inputs]
        found = jax.jit(lambda *inputs: ShardedGenerator(seed, inputs, sharder).program())(*inputs)
    assert_same(map(np.asarray, found), map(np.asarray, expected), "one device")
    for whole, result in zip(expected, found, strict=True):
        for shard in result.addressable_shards:
            assert_same([np.asarray(shard.data)], [np.asarray(whole)[shard.index]], "one device")
