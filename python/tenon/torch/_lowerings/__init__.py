"""The table of lowerings from ATen to Tenon's builder. Every other op is decomposed into these."""

from . import (  # noqa: F401 (each adds its rows)
    attention,
    convolution,
    fft,
    indexing,
    linalg,
    matmul,
    optimisers,
    ordering,
    pointwise,
    pooling,
    random,
    reductions,
    shapes,
)
from .table import LOWERINGS, Lowering, NeedsValues, Settings, Site

__all__ = ["LOWERINGS", "Lowering", "NeedsValues", "Settings", "Site"]
