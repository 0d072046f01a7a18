"""Special functions that the compiler lacks."""

import math

import torch
from torch import Tensor

from .table import decomposes


def _as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def _scaled_bessel_i0(x: Tensor) -> Tensor:
    """exp(-|x|) I0(x), in at least f32. Near 0 it is the power series, whose terms are positive. Beyond that it is the
    asymptotic series, whose least term is about exp(-2 |x|)."""
    x = x.to(torch.promote_types(x.dtype, torch.float32)).abs()
    border, near_terms, far_terms = (19, 38, 32) if x.dtype == torch.float64 else (9, 17, 12)
    near = far = torch.ones_like(x)
    quarter_square, reciprocal = x * x / 4, 1 / (8 * x)
    for k in range(near_terms, 0, -1):
        near = 1 + near * quarter_square * (1 / k**2)
    for k in range(far_terms, 0, -1):
        far = 1 + far * reciprocal * ((2 * k - 1) ** 2 / k)
    return torch.where(x < border, near * (-x).exp(), far * x.rsqrt() / math.sqrt(2 * math.pi))


def _unscaled(scaled: Tensor, x: Tensor) -> Tensor:
    """exp(|x|) alone would overflow before the result does."""
    root = (x.to(scaled.dtype).abs() / 2).exp()
    return (scaled * root * root).to(_as_float(x).dtype)


@decomposes("special_i0e")
def _i0e(x: Tensor) -> Tensor:
    return _scaled_bessel_i0(x).to(_as_float(x).dtype)


@decomposes("i0 special_modified_bessel_i0")
def _i0(x: Tensor) -> Tensor:
    return _unscaled(_scaled_bessel_i0(x), x)


@decomposes("special_i1 special_modified_bessel_i1")
def _i1(x: Tensor) -> Tensor:
    return _unscaled(torch.special.i1e(x.to(torch.promote_types(x.dtype, torch.float32))), x)
