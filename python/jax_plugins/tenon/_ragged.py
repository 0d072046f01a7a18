"""Gets `lax.ragged_dot_general` to the plugin whole.

For a platform that it does not know, JAX multiplies a masked copy of the operand for every group. That becomes the
decomposition of a composite, so an exported program still runs anywhere.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax


def as_composite(masked_dot: Callable[..., jax.Array], *operands: jax.Array, **parameters: Any) -> jax.Array:
    precisions = parameters["precision"] or ()
    if not isinstance(precisions, tuple) or parameters["group_offset"] is not None:  # JAX's rule takes or refuses these
        return masked_dot(*operands, **parameters)
    numbers = parameters["ragged_dot_dimension_numbers"]
    contracting, batching = numbers.dot_dimension_numbers
    lists = {
        "lhs_contracting_dimensions": contracting[0],
        "rhs_contracting_dimensions": contracting[1],
        "lhs_batching_dimensions": batching[0],
        "rhs_batching_dimensions": batching[1],
        "lhs_ragged_dimensions": numbers.lhs_ragged_dimensions,
        "rhs_group_dimensions": numbers.rhs_group_dimensions,
        "precision_config": [precision.value for precision in precisions],
    }
    composite = lax.composite(lambda *arrays, **_: masked_dot(*arrays, **parameters), "tenon.ragged_dot")
    result: jax.Array = composite(*operands, **{name: np.int32(at) for name, at in lists.items() if len(at)})
    return result
