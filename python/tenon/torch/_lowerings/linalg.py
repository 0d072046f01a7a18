"""The factorisations and solves that the compiler has. _decompositions/linalg.py builds torch's others on these."""

from typing import Any

import torch

from .._builder import Builder, Value, common_shape, is_inexact
from .table import Site, lowers


def _custom_call(site: Site, target: str, operands: list[Value], types: list[Any], **attributes: Any) -> list[Value]:
    if any(x.size == 0 for x in operands[:1]):
        return [site.builder.full(shape, 0, dtype) for dtype, shape in types]
    return site.builder.ops("custom_call", operands, types, (), call_target_name=f'"{target}"', **attributes)


def _adjoint(x: Value) -> Value:
    return x.move(-1, -2).conj()


def _diagonal_offsets(x: Value) -> Value:
    return x.builder.iota(x.shape[-2:], 1, torch.int32) - x.builder.iota(x.shape[-2:], 0, torch.int32)


@lowers("linalg_cholesky_ex")
def _cholesky(site: Site, a: Value, upper: bool, check_errors: bool) -> list[Value]:
    """A failure gives NaNs throughout, so its `info` is 1 whichever minor is at fault."""
    factor = site.builder.op("cholesky", _adjoint(a) if upper else a, lower=True).where(_diagonal_offsets(a) <= 0, 0)
    has_failed = factor.ne(factor).reduce("or", [-2, -1])
    if check_errors:
        site.require(~has_failed, "the input is not positive-definite")
    return [_adjoint(factor) if upper else factor, has_failed]


@lowers("linalg_solve_triangular")
def _solve_triangular(site: Site, a: Value, b: Value, upper: bool, left: bool, unitriangular: bool) -> Value:
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    return site.builder.op(
        "triangular_solve",
        *(x.broadcast(batch + x.shape[-2:]) for x in (a, b)),
        left_side=left,
        lower=not upper,
        unit_diagonal=unitriangular,
        transpose_a="#stablehlo<transpose NO_TRANSPOSE>",
    )


@lowers("linalg_lu_factor_ex")
def _lu(site: Site, a: Value, pivot: bool, check_errors: bool) -> list[Value]:
    if not pivot:
        raise NotImplementedError(f"Tenon has no lowering for {site.op} without pivoting")
    *batch, m, n = a.shape
    types = [(a.dtype, a.shape), (torch.int32, [*batch, min(m, n)]), (torch.int32, [*batch, m])]
    packed, pivots, _ = _custom_call(site, "LuDecomposition", [a], types)
    rows = site.builder.iota(a.shape, -2, torch.int32) + 1
    first_zero = rows.where(packed.eq(0) & _diagonal_offsets(a).eq(0), m + 1).reduce("minimum", [-2, -1])
    info = first_zero.where(first_zero <= m, 0)
    if check_errors:
        site.require(info.eq(0), "the matrix is singular")
    return [packed, pivots + 1, info]


@lowers("tenon::row_order")
def _row_order(site: Site, pivots: Value, count: int) -> Value:
    """Makes LAPACK's swaps, one after another."""
    order, steps = site.builder.iota(site.shape, -1, torch.int32), pivots.shape[-1]
    if pivots.size == 0:
        return order

    def swap(step: Value, order: Value, pivots: Value) -> list[Value]:
        def pick(x: Value, position: Value) -> Value:
            return x.where(x.builder.iota(x.shape, -1, torch.int32).eq(position), 0).reduce(
                "add", [-1], keeps_dims=True
            )

        rows, other = order.builder.iota(order.shape, -1, torch.int32), pick(pivots, step) - 1
        return [
            step + 1,
            pick(order, other).where(rows.eq(step), pick(order, step).where(rows.eq(other), order)),
            pivots,
        ]

    state = [order.like(0), order, pivots.to(torch.int32)]
    types = [(x.dtype, x.shape) for x in state]
    regions = [Builder.region(types, lambda step, *_: [step < steps]), Builder.region(types, swap)]
    return site.builder.ops("while", state, types, regions)[1]


def _reflector_types(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(a), a.new_empty((*a.shape[:-2], min(a.shape[-2:])))


@lowers("geqrf", meta=_reflector_types)
def _qr(site: Site, a: Value) -> list[Value]:
    return _custom_call(site, "Qr", [a], [(x.dtype, x.shape) for x in site.results])


@lowers("linalg_householder_product")
def _reflector_product(site: Site, a: Value, factors: Value) -> Value:
    if factors.size == 0:
        return _diagonal_offsets(a).eq(0).broadcast(a.shape)
    return _custom_call(site, "ProductOfElementaryHouseholderReflectors", [a, factors], [(a.dtype, a.shape)])[0]


@lowers("_linalg_eigh")
def _eigh(site: Site, a: Value, triangle: str, computes_vectors: bool) -> list[Value]:
    types = [(a.dtype, a.shape), (site.dtype, site.shape)]
    vectors, values = _custom_call(
        site, "Eigh", [a], types, backend_config=f'"{int(triangle.upper() == "L")},1,100,1e-6"'
    )
    return [values, vectors if computes_vectors else site.builder.full(site.results[1].shape, 0, a.dtype)]


@lowers("_linalg_svd")
def _svd(site: Site, a: Value, full_matrices: bool, computes_vectors: bool, driver: str | None) -> list[Value]:
    u, s, vh = ((x.dtype, x.shape) for x in site.results)
    types = [s, u, vh] if computes_vectors else [s]
    values, *vectors = site.builder.ops("custom_call", [a], types, (), call_target_name='"TenonSvd"')
    left, right = vectors or (site.builder.full(shape, 0, dtype) for dtype, shape in (u, vh))
    return [left, values, right]


def _eigenpair_types(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if a.dim() < 2 or a.shape[-1] != a.shape[-2] or not is_inexact(a.dtype):
        raise RuntimeError(f"linalg.eig: expected square matrices of floats, found {a.dtype} of {list(a.shape)}")
    return a.new_empty(a.shape[:-1], dtype=a.dtype.to_complex()), a.new_empty(a.shape, dtype=a.dtype.to_complex())


@lowers("linalg_eig", meta=_eigenpair_types)
def _eig(site: Site, a: Value) -> list[Value]:
    return _custom_call(site, "TenonEig", [a], [(x.dtype, x.shape) for x in site.results])


@lowers("_linalg_eigvals", meta=lambda a: _eigenpair_types(a)[0])
def _eigenvalues(site: Site, a: Value) -> list[Value]:
    return _eig(site, a)
