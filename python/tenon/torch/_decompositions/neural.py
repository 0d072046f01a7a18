"""Layers of neural networks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._ops import scaled_dot_product_attention
from .table import decomposes, inlines

aten = torch.ops.aten

_MEAN = 1  # of the reductions of a loss
_PADDING_MASK = 1  # of the types of mask: one row for each sequence


@inlines("native_batch_norm _native_batch_norm_legit")
def _batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor | None, variance: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    if mean is None or variance is None:
        return tuple(aten._native_batch_norm_legit.no_stats(x, weight, bias, *rest))
    *results, new_mean, new_variance = aten._native_batch_norm_legit_functional(x, weight, bias, mean, variance, *rest)
    if rest[0]:  # training
        mean.copy_(new_mean)
        variance.copy_(new_variance)
    return tuple(results)


@inlines("_batch_norm_with_update")
def _batch_norm_in_training(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return *_batch_norm(x, *rest[:4], True, *rest[4:]), x.new_empty(0, dtype=torch.uint8)


@decomposes("hardshrink_backward softshrink_backward")
def _shrink_backward(gradient: Tensor, x: Tensor, margin: float) -> Tensor:
    return gradient.masked_fill(x.abs() <= margin, 0)


@decomposes("native_dropout")
def _dropout(x: Tensor, chance: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    keeps = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - chance)
    return x * keeps * (0 if chance == 1 else 1 / (1 - chance)), keeps


@inlines("rrelu_with_noise")
def _random_relu(x: Tensor, noise: Tensor, low: float, high: float, is_training: bool, generator: Any) -> Tensor:
    if not is_training:
        return aten.leaky_relu(x, (low + high) / 2)
    return x * noise.copy_(torch.where(x <= 0, torch.empty_like(x).uniform_(low, high, generator=generator), 1))


@inlines("rrelu_with_noise_")
def _random_relu_in_place(x: Tensor, *args: Any) -> Tensor:
    return x.copy_(_random_relu(x, *args))


# The fast paths that nn.MultiheadAttention and nn.TransformerEncoderLayer take in inference.


@decomposes("_native_multi_head_attention")
def _multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    gives_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor | None]:
    """The mask is not zero where a key is hidden."""
    q, k, v = (
        functional.linear(*own).unflatten(-1, (heads, -1)).transpose(1, 2)
        for own in zip((q, k, v), weight.chunk(3), bias.chunk(3), strict=True)
    )
    sees = None if mask is None else (mask[:, None, None] if mask_type == _PADDING_MASK else mask) == 0
    y, weights = scaled_dot_product_attention(q, k, v, sees), None
    if gives_weights:
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        weights = (scores if sees is None else torch.where(sees, scores, -math.inf)).softmax(-1)
        weights = weights.mean(1) if averages_weights else weights
    return functional.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


@decomposes("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    attention, (uses_gelu, norms_first, eps), weights = arguments[:6], arguments[6:9], arguments[9:17]
    mask, mask_type = arguments[17:]

    def attend(x: Tensor) -> Tensor:
        return aten._native_multi_head_attention(x, x, x, *attention, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *weights[4:6])), *weights[6:])

    for block, scale, shift in ((attend, *weights[:2]), (feed_forward, *weights[2:4])):
        norm = functools.partial(
            functional.layer_norm, normalized_shape=x.shape[-1:], weight=scale, bias=shift, eps=eps
        )
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    return x


# Resampling and pooling.


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's, with a = -1/2."""
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, -0.5 * (distance - 1) * (distance - 2) ** 2
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _antialiased(kernel: Callable[[Tensor], Tensor], radius: int) -> Callable[..., Tensor]:
    """Resampling by a filter that is stretched to the pixels of a smaller result."""

    def along(x: Tensor, dim: int, count: int, aligns_corners: bool, factor: float | None) -> Tensor:
        n = x.shape[dim]
        step = (n - 1) / max(count - 1, 1) * (count > 1) if aligns_corners else 1 / factor if factor else n / count
        stretch = max(step, 1)
        centres = (torch.arange(count, dtype=x.dtype, device=x.device)[:, None] + 0.5) * step
        taps = torch.arange(2 * math.ceil(radius * stretch) + 1, device=x.device)
        places = (centres - radius * stretch + 0.5).long().clamp(min=0) + taps
        weights = kernel((places + 0.5 - centres).abs() / stretch) * (places < n)
        windows = aten._unsafe_index(x.movedim(dim, -1), [None] * 3 + [places.clamp(max=n - 1)])
        return (
            torch.where(weights != 0, windows * (weights / weights.sum(-1, keepdim=True)), 0).sum(-1).movedim(-1, dim)
        )

    def resample(x: Tensor, sizes: Sequence[int], aligns_corners: bool, *factors: float | None) -> Tensor:
        if not x.is_floating_point():
            raise NotImplementedError(f"Tenon has no lowering for antialiased resampling of {x.dtype}")
        wide = along(x.to(torch.promote_types(x.dtype, torch.float32)), 3, sizes[1], aligns_corners, factors[1])
        return along(wide, 2, sizes[0], aligns_corners, factors[0]).to(x.dtype).contiguous()

    return resample


decomposes("_upsample_bilinear2d_aa")(_antialiased(_triangle, 1))
decomposes("_upsample_bicubic2d_aa")(_antialiased(_cubic, 2))


@decomposes("nll_loss_backward nll_loss2d_backward")
def _loss_gradient(
    gradient: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    """Each class is compared with the target. torch would scatter into zeros, which then have to be stored."""
    dim = min(x.dim() - 1, 1)
    along_classes = [-1] + [1] * (x.dim() - 1 - dim)
    gradient = gradient / total if reduction == _MEAN else gradient
    gradient = gradient.unsqueeze(dim) if 0 < gradient.dim() < x.dim() else gradient
    gradient = gradient if weight is None else gradient * weight.reshape(along_classes)
    classes, target = torch.arange(x.shape[dim], device=x.device).view(along_classes), target.unsqueeze(dim)
    return torch.where((classes == target) & (target != ignored), -gradient, 0)


def _adaptive_windows(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The elements of each window, which are in a last dimension; their places in a plane; and which of them are real."""
    rank, places, is_inside = len(sizes), x.new_zeros((), dtype=torch.int64), x.new_ones((), dtype=torch.bool)
    for dim, (n, count) in enumerate(zip(x.shape[-rank:], sizes, strict=True)):
        longest = max((-(-(i + 1) * n // count) - i * n // count for i in range(count)), default=1)
        outputs = torch.arange(count, device=x.device).view([-1] + [1] * (2 * rank - 1 - dim))
        own = outputs * n // max(count, 1) + torch.arange(longest, device=x.device).view([-1] + [1] * (rank - 1 - dim))
        places, is_inside = places * n + own.clamp(max=n - 1), is_inside & (own * count < (outputs + 1) * n)
    places, is_inside = places.flatten(rank), is_inside.flatten(rank)
    return aten._unsafe_index(x.flatten(-rank), [None] * (x.dim() - rank) + [places]), places, is_inside


@decomposes("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(x: Tensor, sizes: Sequence[int]) -> Tensor:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if all(count and n % count == 0 for n, count in pairs):
        return (aten.avg_pool2d if len(sizes) == 2 else aten.avg_pool3d)(x, [n // count for n, count in pairs])
    windows, _, is_inside = _adaptive_windows(x.to(torch.promote_types(x.dtype, torch.float32)), sizes)
    return (torch.where(is_inside, windows, 0).sum(-1) / is_inside.sum(-1)).to(x.dtype)


@decomposes("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    windows, places, is_inside = _adaptive_windows(x, sizes)
    values, choices = torch.where(is_inside, windows, -torch.inf).max(-1, keepdim=True)
    return values.squeeze(-1), places.expand(windows.shape).gather(-1, choices).squeeze(-1)


@decomposes("adaptive_max_pool2d_backward")
def _scatter_to_maxima(gradient: Tensor, x: Tensor, places: Tensor, rank: int = 2) -> Tensor:
    flat = x.new_zeros(x.shape).flatten(-rank)
    return flat.scatter_add(-1, places.flatten(-rank), gradient.flatten(-rank)).view(x.shape)


decomposes("adaptive_max_pool3d_backward")(functools.partial(_scatter_to_maxima, rank=3))
