"""On each back end, a bad program or a bad argument gives an error that names the cause, and the next call works."""

import backends
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

DOUBLE = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
ONES = np.ones(4, np.float32)

UNSUPPORTED = {
    "no_such_target": DOUBLE.replace(
        "stablehlo.add %x, %x : tensor<4xf32>",
        "stablehlo.custom_call @no_such_target(%x) : (tensor<4xf32>) -> tensor<4xf32>",
    ),
    "dynamic": DOUBLE.replace("4x", "?x"),
    "quantized": DOUBLE.replace("f32", "!quant.uniform<i8:f32, 0.5>"),
}


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_what_is_not_supported_is_named(device, cause):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"UNIMPLEMENTED.*{cause}"):
        backends.compile_text(device, UNSUPPORTED[cause])
    assert_array_equal(backends.run_text(device, DOUBLE, [ONES]), [2 * ONES])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ones(5, np.float32)], "argument 0.*expected tensor<4xf32>, found tensor<5xf32>"),
        ([np.ones((2, 2), np.float32)], "argument 0.*expected tensor<4xf32>, found tensor<2x2xf32>"),
        ([np.ones(4, np.int32)], "argument 0.*expected tensor<4xf32>, found tensor<4xi32>"),
        ([ONES, ONES], "number of arguments: expected 1, found 2"),
    ],
    ids=["size", "shape", "type", "count"],
)
def test_a_wrong_argument_is_named(device, arguments, message):
    executable = backends.compile_text(device, DOUBLE)
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        backends.execute(device, executable, arguments)
    assert_array_equal(backends.execute(device, executable, [ONES]), [2 * ONES])
