"""What JAX's linear algebra primitives mean on Tenon, for those that JAX gives no good portable rule.

Each function takes a primitive's operands and parameters, and is traced into the program. Parameters that choose among
other platforms' libraries are ignored.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import _banded, _householder, _schur, _svd

Subset = tuple[int, int] | None


def eigh(a: Array, *, lower: bool, subset_by_index: Subset, **_: Any) -> Sequence[Array]:
    """The plugin has this one itself, under the name and with the settings that XLA uses."""
    types = jax.ShapeDtypeStruct(a.shape, a.dtype), jax.ShapeDtypeStruct(a.shape[:-1], jnp.finfo(a.dtype).dtype)
    call = jax.ffi.ffi_call("Eigh", types, custom_call_api_version=2, legacy_backend_config=f"{int(lower)},1,100,1e-6")
    return [x[..., slice(*subset_by_index or (None,))] for x in call(a)]


def lu(a: Array) -> Sequence[Array]:
    """This one too."""
    *batch, m, n = a.shape
    indices = [jax.ShapeDtypeStruct((*batch, count), jnp.int32) for count in (min(m, n), m)]
    return jax.ffi.ffi_call("LuDecomposition", [jax.ShapeDtypeStruct(a.shape, a.dtype), *indices])(a)


def svd(a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: Subset, **_: Any) -> Sequence[Array]:
    *batch, m, n = a.shape
    if min(m, n) == 0:
        shapes = [(m, m * full_matrices), (n * full_matrices, n)] if compute_uv else []
        vectors = [jnp.broadcast_to(jnp.eye(*shape, dtype=a.dtype), (*batch, *shape)) for shape in shapes]
        return [jnp.zeros((*batch, 0), jnp.finfo(a.dtype).dtype), *vectors]
    results = _for_each(functools.partial(_svd.svd, full_matrices=full_matrices, compute_uv=compute_uv), a)
    if subset_by_index in (None, (0, min(m, n))):
        return results
    kept = slice(*subset_by_index or (None,))
    return [x[..., kept, :] if i == 2 else x[..., kept] for i, x in enumerate(results)]


def eig(a: Array, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any) -> Sequence[Array]:
    left, right = compute_left_eigenvectors, compute_right_eigenvectors
    if a.shape[-1] == 0:
        dtype = jnp.complex128 if jnp.finfo(a.dtype).bits == 64 else jnp.complex64
        return [jnp.zeros(a.shape[:-1], dtype)] + [a.astype(dtype)] * (left + right)
    return _for_each(functools.partial(_schur.eig, left=left, right=right), a)


def schur(a: Array, *, compute_schur_vectors: bool, sort_eig_vals: bool, **_: Any) -> Sequence[Array]:
    if sort_eig_vals:
        raise NotImplementedError("Tenon cannot sort the eigenvalues of a Schur form; pass sort_eig_vals=False.")
    if a.shape[-1] == 0:
        return [a] * (1 + compute_schur_vectors)
    return _for_each(functools.partial(_schur.schur, compute_schur_vectors=compute_schur_vectors), a)


def hessenberg(a: Array) -> Sequence[Array]:
    return _for_each(_householder.hessenberg, a)


def tridiagonal(a: Array, *, lower: bool) -> Sequence[Array]:
    return _for_each(functools.partial(_householder.tridiagonal, lower=lower), a)


def geqp3(a: Array, is_leading: Array, **_: Any) -> Sequence[Array]:
    if min(a.shape[-2:]) == 0:
        order = jnp.broadcast_to(jnp.arange(1, a.shape[-1] + 1, dtype=is_leading.dtype), is_leading.shape)
        return a, order, jnp.zeros((*a.shape[:-2], 0), a.dtype)
    return _for_each(_householder.pivoted_qr, a, is_leading)


def tridiagonal_solve(dl: Array, d: Array, du: Array, b: Array, *, perturb_singular: bool = False) -> Sequence[Array]:
    if b.size == 0:
        return [b]
    return _for_each(functools.partial(_banded.solve, perturb_singular=perturb_singular), b, dl, d, du)


def _for_each(function: Callable[..., Sequence[Array]], a: Array, *others: Array) -> Sequence[Array]:
    """Applies a function of one matrix to a batch, in at least float32."""
    for _ in a.shape[:-2]:
        function = jax.vmap(function)
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        if a.dtype.itemsize >= 4:
            return function(a, *others)
        results = function(a.astype(jnp.float32), *others)
    return [x.astype(a.dtype) if x.dtype == jnp.float32 else x for x in results]


# By the name of the primitive.
RULES: dict[str, Callable[..., Sequence[Array]]] = {
    rule.__name__: rule for rule in (eigh, lu, svd, eig, schur, hessenberg, tridiagonal, geqp3, tridiagonal_solve)
}
