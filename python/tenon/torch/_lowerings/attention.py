"""Attention and its gradient, spelt so that the compiler's matcher makes fused kernels of them.

Nothing but the output and the gradients may leave the pattern. So the gradient starts again from the queries and
keys, and where both are in one program the builder finds that they share those ops.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Value, common_shape, replaced, widened
from .._layout import from_memory
from .matmul import contract
from .table import Site, lowers

# Finite, so that a row with nothing to see makes no NaNs before it is zeroed.
_MASKED = -1e30


def _hash(seed: Value, shape: tuple[int, ...]) -> Value:
    """SplitMix64, less a last step that changes only low bits. Philox makes four numbers at once, so a kernel could not
    draw one for each score as it goes."""
    counts = seed.builder.iota([math.prod(shape)], 0, torch.uint64).reshape(shape)
    x = counts * 0x9E3779B97F4A7C15 + seed.bitcast(torch.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = x.apply("xor", x.apply("shift_right_logical", shift)) * factor
    return x


class _Attention:
    """Queries are [batch..., key heads, group, queries, depth]. Keys and values lack the group, and so do queries if
    each has its own keys."""

    def __init__(
        self,
        site: Site,
        q: Value,
        k: Value,
        mask: Value | None,
        seed: Value | None,
        is_causal: bool,
        scale: float | None,
        dropout: float,
    ) -> None:
        self.site, self.batch_rank, self.dtype = site, k.rank - 2, q.dtype
        self.is_grouped = q.shape[-3] != k.shape[-3]
        self.groups = (*k.shape[:-2], q.shape[-3] // k.shape[-3]) if self.is_grouped else k.shape[:-2]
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
        self.dropout = dropout
        self.kept = None if seed is None else _hash(seed, scores.shape) >= int(dropout * 2**64)

    def drop(self, x: Value) -> Value:
        return x if self.kept is None else (x * (1 / (1 - self.dropout))).where(self.kept, 0)

    def group(self, x: Value) -> Value:
        return x.reshape((*self.groups, *x.shape[-2:]))

    def contract(self, a: Value, b: Value, of_a: list[int], of_b: list[int], dtype: torch.dtype | None = None) -> Value:
        return contract(self.site, a.to(self.dtype), b, self.batch_rank, (of_a, of_b), dtype or self.dtype)

    def zero_blind_rows(self, x: Value, order: Sequence[int]) -> Value:
        """As in torch, a query whose keys are all masked gets zeros. `x` has been transposed to `order`."""
        return x if self.sees_any is None else x.where(self.sees_any.transpose(order), 0)

    def ungroup(self, x: Value, zeroes_blind_rows: bool) -> Value:
        """The op's first result. It takes its order in memory at once, since a kernel's stores can do only a transpose
        that directly follows its dot."""
        result, heads = self.site.results[0], self.batch_rank - 1
        order = result.order
        if self.is_grouped:
            order = [own for dim in order for own in ([dim, dim + 1] if dim == heads else [dim + (dim > heads)])]
        x = x.transpose(order)
        return from_memory(self.zero_blind_rows(x, order) if zeroes_blind_rows else x, result)


def _without_repeated_heads(x: Value) -> Value:
    """Many models copy each head of keys and values for the queries that share it. The kernels can share it as it is."""
    spread = x if x.reshaped_from is None else x.reshaped_from
    if (source := spread.broadcast_from) is None or source.rank != x.rank + 1:
        return x
    shape = (*x.shape[:-3], source.shape[-4], *x.shape[-2:])
    is_repeat = source.shape == (*shape[:-2], 1, *shape[-2:]) == tuple(replaced(spread.shape, -3, 1))
    return source.reshape(shape) if is_repeat else x


@lowers("tenon::attention", contracts=True)
def _attend(site: Site, q: Value, k: Value, v: Value, *rest: Any) -> Value:
    keys, values = _without_repeated_heads(k), _without_repeated_heads(v)
    if keys.shape[-3] == values.shape[-3]:
        k, v = keys, values
    own = _Attention(site, q, k, *rest)
    return own.ungroup(own.contract(own.drop(own.weights), v, [-1], [-2]), zeroes_blind_rows=True)


@lowers("tenon::attention_backward", contracts=True)
def _attend_backward(
    site: Site, gradient: Value, mask_learns: bool, q: Value, k: Value, v: Value, mask: Value | None, *rest: Any
) -> list[Value]:
    own = _Attention(site, q, k, mask, *rest)
    gradient = own.zero_blind_rows(own.group(gradient), range(own.q.rank))
    of_weights = own.drop(own.contract(gradient, v, [-1], [-1], own.weights.dtype))
    of_scores = own.weights * (of_weights - (own.weights * of_weights).reduce("add", [-1], keeps_dims=True))
    queries = [-3, -2] if own.is_grouped else [-2]
    gradients = [
        own.ungroup(own.contract(of_scores * own.scale, k, [-1], [-2]), zeroes_blind_rows=False),
        own.contract(of_scores * own.scale, own.q, queries, queries),
        own.contract(own.drop(own.weights), gradient, queries, queries),
    ]
    if mask is not None and mask_learns:
        of_scores, sizes = of_scores.reshape((*q.shape[:-1], k.shape[-2])), (1,) * (q.rank - mask.rank) + mask.shape
        gradients.append(of_scores.reduce("add", [dim for dim, n in enumerate(sizes) if n == 1]).reshape(mask.shape))
    return gradients
