"""Attention and its gradient, spelt so that the compiler's matcher makes fused kernels of them.

Nothing but the output and the three gradients may leave the pattern. So the gradient starts again from the queries and
keys, and where both are in one program the builder finds that they share those ops.
"""

import math

import torch

from .._builder import Value, common_shape, widened
from .matmul import contract
from .table import Site, lowers

# Finite, so that a row with nothing to see makes no NaNs before it is zeroed.
_MASKED = -1e30


class _Attention:
    """Queries are [batch..., key heads, group, queries, depth]. Keys and values lack the group."""

    def __init__(
        self, site: Site, q: Value, k: Value, mask: Value | None, is_causal: bool, scale: float | None
    ) -> None:
        self.site, self.batch_rank, self.dtype = site, k.rank - 2, q.dtype
        self.groups = (*k.shape[:-2], q.shape[-3] // k.shape[-3])
        self.q, self.scale = self.group(q), 1 / math.sqrt(q.shape[-1]) if scale is None else scale
        self.sees_any: Value | None = None

        scores = self.contract(self.q, k, [-1], [-1], widened(q.dtype)) * self.scale
        if is_causal:
            positions = [site.builder.iota(scores.shape, dim, torch.int32) for dim in (-2, -1)]
            scores = scores.where(positions[0] >= positions[1], -math.inf)
        if mask is not None:
            sees_any = (mask if mask.dtype == torch.bool else mask.ne(-math.inf)).reduce("or", [-1], keeps_dims=True)
            self.sees_any = self.group(sees_any.broadcast((*q.shape[:-1], 1)))
            full = common_shape((*q.shape[:-1], k.shape[-2]), mask.shape)
            if mask.dtype == torch.bool:
                scores = scores.where(self.group(mask.broadcast(full)), _MASKED)
            else:
                scores = scores + self.group(mask.where(sees_any, 0).broadcast(full))
        exponentials = (scores - scores.reduce("maximum", [-1], keeps_dims=True)).apply("exponential")
        self.weights = exponentials / exponentials.reduce("add", [-1], keeps_dims=True)

    def group(self, x: Value) -> Value:
        return x.reshape((*self.groups, *x.shape[-2:]))

    def contract(self, a: Value, b: Value, of_a: list[int], of_b: list[int], dtype: torch.dtype | None = None) -> Value:
        return contract(self.site, a.to(self.dtype), b, self.batch_rank, (of_a, of_b), dtype or self.dtype)

    def zero_blind_rows(self, x: Value) -> Value:
        """As in torch, a query whose keys are all masked gets zeros."""
        return x if self.sees_any is None else x.where(self.sees_any, 0)


@lowers("tenon::attention")
def _attend(
    site: Site, q: Value, k: Value, v: Value, mask: Value | None, is_causal: bool, scale: float | None
) -> Value:
    own = _Attention(site, q, k, mask, is_causal, scale)
    return own.zero_blind_rows(own.contract(own.weights, v, [-1], [-2])).reshape(site.shape)


@lowers("tenon::attention_backward")
def _attend_backward(
    site: Site, gradient: Value, q: Value, k: Value, v: Value, mask: Value | None, is_causal: bool, scale: float | None
) -> list[Value]:
    own = _Attention(site, q, k, mask, is_causal, scale)
    gradient = own.zero_blind_rows(own.group(gradient))
    of_weights = own.contract(gradient, v, [-1], [-1], own.weights.dtype)
    of_scores = own.weights * (of_weights - (own.weights * of_weights).reduce("add", [-1], keeps_dims=True)) * own.scale
    return [
        own.contract(of_scores, k, [-1], [-2]).reshape(q.shape),
        own.contract(of_scores, own.q, [-3, -2], [-3, -2]),
        own.contract(own.weights, gradient, [-3, -2], [-3, -2]),
    ]
