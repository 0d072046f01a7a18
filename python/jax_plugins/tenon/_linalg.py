"""What JAX's linear algebra primitives mean on Tenon, for those that JAX gives no good portable rule.

Each function takes a primitive's operands and parameters, and is traced into the program. Parameters that choose among
other platforms' libraries are ignored.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import max_dim, min_dim

from . import _householder

Shape = tuple[int, ...]
Subset = tuple[int, int] | None

# The custom calls that only Tenon has. Later releases keep them, so an export may hold them.
TARGETS = ("TenonSvd", "TenonEig", "TenonSchur", "TenonHessenberg", "TenonTridiagonalSolve")


def eigh(a: Array, *, lower: bool, subset_by_index: Subset, **_: Any) -> Sequence[Array]:
    """This goes under the name and with the settings that XLA uses, as `lu` does."""
    types = [(a.shape, a.dtype), (a.shape[:-1], jnp.finfo(a.dtype).dtype)]
    return [x[..., slice(*subset_by_index or (None,))] for x in _call("Eigh", a, types, f"{int(lower)},1,100,1e-6")]


def lu(a: Array) -> Sequence[Array]:
    *batch, m, n = a.shape
    return _call(
        "LuDecomposition", a, [(a.shape, a.dtype), ((*batch, min_dim(m, n)), jnp.int32), ((*batch, m), jnp.int32)]
    )


def svd(a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: Subset, **_: Any) -> Sequence[Array]:
    *batch, m, n = a.shape
    k = min_dim(m, n)
    shapes = [] if not compute_uv else [(m, m), (n, n)] if full_matrices else [(m, k), (k, n)]
    types = [((*batch, k), jnp.finfo(a.dtype).dtype), *(((*batch, *shape), a.dtype) for shape in shapes)]
    results = _call("TenonSvd", a, types)
    if subset_by_index in (None, (0, k)):
        return results
    kept = slice(*subset_by_index or (None,))
    return [x[..., kept, :] if i == 2 else x[..., kept] for i, x in enumerate(results)]


def eig(a: Array, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any) -> Sequence[Array]:
    dtype = jnp.complex128 if jnp.finfo(a.dtype).bits == 64 else jnp.complex64
    types = [(a.shape[:-1], dtype)] + [(a.shape, dtype)] * (compute_left_eigenvectors + compute_right_eigenvectors)
    return _call("TenonEig", a, types, "left" if compute_left_eigenvectors else "")


def schur(a: Array, *, compute_schur_vectors: bool, sort_eig_vals: bool, **_: Any) -> Sequence[Array]:
    if sort_eig_vals:
        raise NotImplementedError("Tenon cannot sort the eigenvalues of a Schur form; pass sort_eig_vals=False.")
    return _call("TenonSchur", a, [(a.shape, a.dtype)] * (1 + compute_schur_vectors))


def hessenberg(a: Array) -> Sequence[Array]:
    return _call("TenonHessenberg", a, [(a.shape, a.dtype), ((*a.shape[:-2], max_dim(a.shape[-1] - 1, 0)), a.dtype)])


def tridiagonal(a: Array, *, lower: bool) -> Sequence[Array]:
    """The packed reduction of a Hermitian matrix, its diagonal, the diagonal next to that, and the factors."""
    if not lower:
        packed, *vectors = tridiagonal(jnp.flip(a, (-2, -1)), lower=True)
        return jnp.flip(packed, (-2, -1)), *(jnp.flip(x, -1) for x in vectors)
    is_diagonal = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=bool), a.shape)
    below = jnp.tril(a, -1)
    reduced, taus = hessenberg(jnp.where(is_diagonal, jnp.real(a).astype(a.dtype), below + jnp.conj(below.mT)))
    packed = jnp.where(is_diagonal, jnp.real(reduced).astype(a.dtype), jnp.tril(reduced, -1) + jnp.triu(a, 1))
    return packed, *(jnp.real(jnp.diagonal(reduced, k, -2, -1)) for k in (0, -1)), taus


def geqp3(a: Array, is_leading: Array, **_: Any) -> Sequence[Array]:
    if min(a.shape[-2:]) == 0:
        order = jnp.broadcast_to(jnp.arange(1, a.shape[-1] + 1, dtype=is_leading.dtype), is_leading.shape)
        return a, order, jnp.zeros((*a.shape[:-2], 0), a.dtype)
    return _for_each(_householder.pivoted_qr, a, is_leading)


def tridiagonal_solve(dl: Array, d: Array, du: Array, b: Array, *, perturb_singular: bool = False) -> Sequence[Array]:
    """JAX's portable rule never exchanges rows, so it gives NaN for some systems that its CPU and GPU rules solve."""
    return _call("TenonTridiagonalSolve", b, [(b.shape, b.dtype)], "perturb" * perturb_singular, dl, d, du)


def _call(
    target: str, a: Array, types: Sequence[tuple[Shape, Any]], settings: str = "", *others: Array
) -> Sequence[Array]:
    """One of the factorisations that the plugin has itself."""
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in types]
    return jax.ffi.ffi_call(target, results, custom_call_api_version=2, legacy_backend_config=settings)(a, *others)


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
