"""Large kernels in which a thread takes the whole of a short axis."""

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

ROWS = (1 << 20) + 5
CORNERS = np.indices((2, 2, 2)).reshape(3, 8).T.astype(bool)

PROGRAMS = {
    "lengths": (lambda x: jnp.linalg.norm(x, axis=1), (ROWS, 3)),
    "softmax in place": (lambda x: jax.nn.softmax(x, axis=1), (ROWS, 3)),
    "argmax": (lambda x: jnp.argmax(x, axis=0), (4, ROWS)),
    "planes in place": (lambda x: x / (1 + (x * x).sum(0)), (2, ROWS)),
    "corners": (lambda x: jnp.where(CORNERS, x[:, None], 1 - x[:, None]).prod(-1), (ROWS // 8, 3)),
    "interleaved": (lambda x: jnp.stack([jnp.sin(x), jnp.exp(x)], -1), (ROWS,)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_results_are_xlas(device, name):
    function, shape = PROGRAMS[name]
    x = backends.normal(*shape)
    text = backends.lower(function, x, donated=(0,) * name.endswith("in place"))
    [found] = backends.run_text(device, text, [x])
    assert_allclose(found, jax.jit(function)(x), rtol=1e-5, atol=1e-6)
