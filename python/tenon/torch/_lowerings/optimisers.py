"""Optimisers' steps. Each is one op, so that recording it costs little, and any of its numbers may change."""

from collections.abc import Sequence
from typing import Any

from .._builder import Value
from .pointwise import interpolate
from .table import Site, lowers


@lowers("tenon::adam tenon::adam.tensor_rate", any_numbers=True)
def _adam(site: Site, state: Sequence[Value], *rest: Any) -> list[Value]:
    """A share is 1 - beta, the weight of the new gradient in a moment."""
    *operands, decay, decouples_decay = rest
    gradient, step, rate, share1, share2, log_beta1, log_beta2, eps = map(site.operand, operands)
    x, mean, square, *peak = map(site.operand, state)
    rate = rate.reshape(())
    if decay is not None and decouples_decay:
        x = x * (1 - rate * decay)
    elif decay is not None:
        gradient = gradient + x * decay
    mean, square = interpolate(mean, gradient, share1), interpolate(square, gradient * gradient, share2)
    peak = [own.maximum(square) for own in peak]
    # 1 - beta^step, without the cancellation.
    first, second = (-(step * log_beta).apply("exponential_minus_one") for log_beta in (log_beta1, log_beta2))
    scale = ((peak[0] if peak else square) / second).apply("sqrt") + eps
    return [x - mean * rate / first / scale, mean, square, *peak]
