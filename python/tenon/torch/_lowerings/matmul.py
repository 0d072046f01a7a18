"""Matrix products. Sums are kept in at least f32 until any addend has joined them."""

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Value, widened
from .table import Site, lowers, precision_config

Pairs = tuple[Sequence[int], Sequence[int]]


def contract(site: Site, a: Value, b: Value, batch_rank: int, summed: Pairs, dtype: torch.dtype) -> Value:
    """The result has the leading dimensions that both share, then the rest of `a`'s, then the rest of `b`'s."""
    return site.builder.op(
        "dot_general",
        a,
        b,
        type=(dtype, None),
        lhs_batching_dimensions=range(batch_rank),
        rhs_batching_dimensions=range(batch_rank),
        lhs_contracting_dimensions=[dim % a.rank for dim in summed[0]],
        rhs_contracting_dimensions=[dim % b.rank for dim in summed[1]],
        precision_config=precision_config(site.settings.matmul_precision, a.dtype),
    )


def _product(site: Site, a: Value, b: Value, dtype: torch.dtype) -> Value:
    if a.dtype != b.dtype:
        raise RuntimeError(f"{site.op}: expected both operands to have one dtype, found {a.dtype} and {b.dtype}")
    if a.dtype == torch.bool:
        raise NotImplementedError(f"{site.op}: Tenon does not multiply tensors of {a.dtype}")
    batch_rank = max(a.rank - 2, 0)
    return contract(site, a, b, batch_rank, ([-1], [batch_rank]), dtype)


@lowers("mm bmm mv dot _int_mm mm.dtype bmm.dtype", contracts=True)
def _multiply(site: Site, a: Value, b: Value, out_dtype: Any = None) -> Value:
    return _product(site, a, b, site.dtype)


@lowers("addmm baddbmm addmv addmm.dtype baddbmm.dtype", contracts=True)
def _multiply_and_add(
    site: Site, c: Value, a: Value, b: Value, out_dtype: Any = None, *, beta: Any, alpha: Any
) -> Value:
    """With a `beta` of 0, NaNs in `c` do not spread."""
    if c.dtype not in (a.dtype, out_dtype):
        raise RuntimeError(f"{site.op}: expected the addend to have the dtype {a.dtype}, found {c.dtype}")
    if c.rank > a.rank:
        raise RuntimeError(f"{site.op}: the addend has too many dimensions, {list(c.shape)}")
    if not site.dtype.is_complex and (alpha.imag or beta.imag):
        raise RuntimeError(f"the factors of a product of {site.dtype} must be real, found {alpha} and {beta}")
    product = _product(site, a, b, widened(site.dtype)) * site.operand(alpha)
    addend = site.operand(c).broadcast(product.shape)
    return product + addend * site.operand(beta) if beta else product
