"""The fused steps of optimisers, and those of GradScaler."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .._builder import widened
from .table import inlines


def _store(old: Tensor, new: Tensor, found_inf: Tensor | None) -> None:
    old.copy_(new if found_inf is None else torch.where(found_inf == 1, old, new))


def _ascent(gradient: Tensor, maximize: bool, grad_scale: Tensor | None, found_inf: Tensor | None) -> Tensor:
    """The direction that a step goes against. A scaled gradient is also unscaled in place."""
    if grad_scale is not None:
        scaled, gradient = gradient, gradient.to(widened(gradient.dtype)) / grad_scale
        _store(scaled, gradient, found_inf)
    return -gradient if maximize else gradient


@inlines("_fused_sgd_ _fused_sgd_.tensor_lr")
def _fused_sgd(
    parameters: list[Tensor],
    gradients: list[Tensor],
    velocities: list[Tensor],
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None,
    found_inf: Tensor | None,
) -> None:
    for i, x in enumerate(parameters):
        step = _ascent(gradients[i], maximize, grad_scale, found_inf).to(widened(x.dtype))
        step = step.add(x, alpha=weight_decay) if weight_decay else step
        if momentum:
            velocity = step if is_first_step else (step * (1 - dampening)).add(velocities[i], alpha=momentum)
            _store(velocities[i], velocity, found_inf)
            step = step.add(velocity, alpha=momentum) if nesterov else velocity
        _store(x, x - step * lr, found_inf)


def _fused_adam(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    peaks: list[Tensor],
    steps: list[Tensor],
    *,
    decouples_decay: bool,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None,
    found_inf: Tensor | None,
) -> None:
    update = torch.ops.tenon.adam.tensor_rate if isinstance(lr, Tensor) else torch.ops.tenon.adam.default
    factors = 1 - beta1, 1 - beta2, _logarithm(beta1), _logarithm(beta2), eps, weight_decay or None
    for i, step in enumerate(steps):
        gradient = _ascent(gradients[i], maximize, grad_scale, found_inf)
        state = [own[i] for own in (parameters, means, squares, peaks)[: 3 + amsgrad]]
        new_state = update(state, gradient, step, lr, *factors, decouples_decay)
        for old, new in zip(state, new_state, strict=True):
            _store(old, new, found_inf)


def _logarithm(x: float) -> float:
    return math.log(x) if x else -math.inf


inlines("_fused_adam_ _fused_adam_.tensor_lr")(functools.partial(_fused_adam, decouples_decay=False))
inlines("_fused_adamw_ _fused_adamw_.tensor_lr")(functools.partial(_fused_adam, decouples_decay=True))


@inlines("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(gradients: list[Tensor], found_inf: Tensor, factor: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(factor.reshape(()))


@inlines("_amp_update_scale_")
def _update_scale(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    has_failed, grows = found_inf.reshape(()) != 0, streak.reshape(()) + 1 == interval
    streak.copy_(torch.where(has_failed | grows, 0, streak + 1))
    grown = torch.where(grows & (scale * growth).isfinite(), scale * growth, scale)
    return scale.copy_(torch.where(has_failed, scale * backoff, grown))
