"""Fourier transforms. Tenon's act on the last one to three dimensions, and its inverses divide by their size."""

import math
from collections.abc import Sequence

from .._builder import Value, concatenate, replaced
from .table import Site, lowers

_MOST_DIMS = 3


def _transform(x: Value, kind: str, dims: Sequence[int], lengths: Sequence[int]) -> Value:
    order = [dim for dim in range(x.rank) if dim not in dims] + list(dims)
    fft_type = f"#stablehlo<fft_type {kind}>"
    return x.builder.op("fft", x.transpose(order), fft_type=fft_type, fft_length=lengths).untranspose(order)


def _complex(x: Value, kind: str, dims: Sequence[int]) -> Value:
    for first in range(0, len(dims), _MOST_DIMS):
        part = dims[first : first + _MOST_DIMS]
        x = _transform(x, kind, part, [x.shape[dim] for dim in part])
    return x


def _normalise(x: Value, size: int, mode: int, is_inverse: bool) -> Value:
    """torch's modes 0, 1 and 2 divide by 1, by the root of the size, and by the size."""
    return x * math.pow(size, is_inverse - mode / 2)


@lowers("_fft_c2c")
def _complex_to_complex(site: Site, x: Value, dims: Sequence[int], mode: int, is_forward: bool) -> Value:
    size = math.prod(x.shape[dim] for dim in dims)
    return _normalise(_complex(x, "FFT" if is_forward else "IFFT", dims), size, mode, not is_forward)


@lowers("_fft_r2c")
def _real_to_complex(site: Site, x: Value, dims: Sequence[int], mode: int, is_one_sided: bool) -> Value:
    lengths = [x.shape[dim] for dim in dims]
    if not is_one_sided:
        return _complex_to_complex(site, x.to(site.dtype), dims, mode, True)
    half = _transform(x, "RFFT", dims[-_MOST_DIMS:], lengths[-_MOST_DIMS:])
    return _normalise(_complex(half, "FFT", dims[:-_MOST_DIMS]), math.prod(lengths), mode, False)


@lowers("_fft_c2r")
def _complex_to_real(site: Site, x: Value, dims: Sequence[int], mode: int, last_length: int) -> Value:
    lengths, wanted = [site.shape[dim] for dim in dims], last_length // 2 + 1
    missing = site.builder.full(replaced(x.shape, dims[-1], max(wanted - x.shape[dims[-1]], 0)), 0, x.dtype)
    x = _complex(concatenate([x, missing], dims[-1]).narrow(dims[-1], 0, wanted), "IFFT", dims[:-_MOST_DIMS])
    return _normalise(_transform(x, "IRFFT", dims[-_MOST_DIMS:], lengths[-_MOST_DIMS:]), math.prod(lengths), mode, True)
