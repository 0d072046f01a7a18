"""torch.linalg, from the factorisations in _lowerings/linalg.py."""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from .table import decomposes, inlines

aten = torch.ops.aten


def _check_square(a: Tensor) -> None:
    if a.dim() < 2 or a.shape[-1] != a.shape[-2]:
        raise RuntimeError(f"expected batches of square matrices, found a tensor of shape {list(a.shape)}")


def _identity(a: Tensor, rows: int, columns: int) -> Tensor:
    return torch.eye(rows, columns, dtype=a.dtype, device=a.device).expand(*a.shape[:-2], -1, -1)


def _diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1)


def _take_rows(b: Tensor, order: Tensor) -> Tensor:
    b, order = torch.broadcast_tensors(b, order.unsqueeze(-1))
    return b.gather(-2, order)


# LU.


@decomposes("lu_unpack")
def _unpack(packed: Tensor, pivots: Tensor, unpacks_data: bool, unpacks_pivots: bool) -> tuple[Tensor, Tensor, Tensor]:
    (m, n), k = packed.shape[-2:], min(packed.shape[-2:])
    p = lower = upper = packed.new_empty(0)
    if unpacks_pivots:
        p = (torch.arange(m, device=packed.device)[:, None] == torch.ops.tenon.row_order(pivots, m).unsqueeze(-2)).to(
            packed.dtype
        )
    if unpacks_data:
        lower, upper = packed[..., :k].tril(-1) + _identity(packed, m, k), packed[..., :k, :n].triu()
    return p, lower, upper


@decomposes("linalg_lu")
def _lu(a: Tensor, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    packed, pivots, _ = torch.linalg.lu_factor_ex(a, pivot=pivot)
    return _unpack(packed, pivots, True, True)


@decomposes("linalg_lu_solve")
def _solve_by_lu(packed: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    if not left:
        return _solve_by_lu(packed, pivots, b.mH, True, not adjoint).mH
    _check_square(packed)
    order = torch.ops.tenon.row_order(pivots, packed.shape[-1])
    if adjoint:
        b = solve_triangular(packed.mH, solve_triangular(packed.mH, b, upper=False), upper=True, unitriangular=True)
        return _take_rows(b, order.argsort())
    return solve_triangular(
        packed, solve_triangular(packed, _take_rows(b, order), upper=False, unitriangular=True), upper=True
    )


@decomposes("_linalg_solve_ex")
def _solve(a: Tensor, b: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, ...]:
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    packed, pivots, info = torch.linalg.lu_factor_ex(a, check_errors=check_errors)
    x = _solve_by_lu(packed, pivots, b.unsqueeze(-1) if is_vector else b, left, False)
    return x.squeeze(-1) if is_vector else x, packed, pivots, info


@decomposes("linalg_inv_ex")
def _invert(a: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    _check_square(a)
    x, _, _, info = _solve(a, _identity(a, *a.shape[-2:]), True, check_errors)
    return x, info


def _factor_with_parity(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """torch's gradients expect the factors of the transpose, if that is what lies in LAPACK's order."""
    _check_square(a)
    packed, pivots, _ = torch.linalg.lu_factor_ex(a.mT if a.is_contiguous() and not a.is_complex() else a)
    swaps = (pivots != torch.arange(1, a.shape[-1] + 1, device=a.device)).sum(-1)
    return 1 - 2 * (swaps % 2), packed, pivots


@inlines("_linalg_det")
def _determinant(a: Tensor) -> tuple[Tensor, ...]:
    parity, packed, pivots = _factor_with_parity(a)
    return _diagonal(packed).prod(-1) * parity, packed, pivots


@inlines("_linalg_slogdet")
def _log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    parity, packed, pivots = _factor_with_parity(a)
    return _diagonal(packed).sgn().prod(-1) * parity, _diagonal(packed).abs().log().sum(-1), packed, pivots


@decomposes("_linalg_check_errors")
def _check_errors(info: Tensor, name: str, is_matrix: bool) -> None:
    torch._assert_async((info == 0).all(), f"{name}: the matrix is singular or not positive-definite")


# Cholesky and triangles.


@decomposes("cholesky")
def _cholesky(a: Tensor, upper: bool) -> Tensor:
    return torch.linalg.cholesky_ex(a, upper=upper, check_errors=True)[0]


@decomposes("cholesky_solve")
def _solve_by_cholesky(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = factor.mH if upper else factor
    return solve_triangular(lower.mH, solve_triangular(lower, b, upper=False), upper=True)


@decomposes("cholesky_inverse")
def _invert_by_cholesky(factor: Tensor, upper: bool) -> Tensor:
    return _solve_by_cholesky(_identity(factor, *factor.shape[-2:]), factor, upper)


@decomposes("triangular_solve")
def _solve_triangular(b: Tensor, a: Tensor, upper: bool, transpose: bool, unitriangular: bool) -> tuple[Tensor, Tensor]:
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, a.expand(*x.shape[:-2], -1, -1)


# QR.


def _reflect(reflectors: Tensor, factors: Tensor, columns: int) -> Tensor:
    """The first columns of Q."""
    return torch.linalg.householder_product(
        aten.constant_pad_nd(reflectors, [0, columns - reflectors.shape[-1]]), factors
    )


@decomposes("linalg_qr")
def _qr(a: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr received unrecognized mode '{mode}' but expected one of 'reduced', 'r', or 'complete'")
    packed, factors = torch.geqrf(a)
    kept = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    return a.new_empty(0) if mode == "r" else _reflect(packed, factors, kept), packed[..., :kept, :].triu()


@decomposes("ormqr")
def _multiply_by_q(reflectors: Tensor, factors: Tensor, b: Tensor, left: bool, transpose: bool) -> Tensor:
    q = _reflect(reflectors, factors, reflectors.shape[-2])
    q = q.mH if transpose else q
    return q @ b if left else b @ q


@decomposes("linalg_lstsq")
def _least_squares(a: Tensor, b: Tensor, rcond: float | None, driver: str | None) -> tuple[Tensor, ...]:
    """As on CUDA, the matrix must have full rank."""
    if driver not in (None, "gels"):
        raise NotImplementedError(f"Tenon has no lowering for linalg.lstsq with the driver {driver}; use 'gels'")
    is_vector, (m, n) = b.dim() == 1 or b.shape == a.shape[:-1], a.shape[-2:]
    b = b.unsqueeze(-1) if is_vector else b
    q, r = torch.linalg.qr(a if m >= n else a.mH)
    x = solve_triangular(r, q.mH @ b, upper=True) if m >= n else q @ solve_triangular(r.mH, b, upper=False)
    nothing = a.new_empty(0, dtype=a.dtype.to_real())
    residuals = (a @ x - b).abs().square().sum(-2) if m > n else nothing
    return x.squeeze(-1) if is_vector else x, residuals, nothing.long(), nothing
