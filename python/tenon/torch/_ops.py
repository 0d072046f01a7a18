"""The ops that Tenon adds to torch. They have lowerings, and no kernels for torch's own devices."""

from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("tenon", "DEF")
_ATTENDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed, bool is_causal, float? scale, float dropout"

# torch's fused ops would also give each row's logsumexp to their gradients, and Tenon's kernels keep that to themselves.
_library.define(f"attention({_ATTENDS}) -> Tensor")
_library.define(f"attention_backward(Tensor gradient, bool mask_learns, {_ATTENDS}) -> Tensor[]")
# Which row of a matrix each row of its LU factors stands for.
_library.define("row_order(Tensor pivots, int count) -> Tensor")
# One parameter's step of Adam. The state is the parameter, its two moments, and for AMSGrad the peak of the second.
for _overload, _rate in (("", "float"), (".tensor_rate", "Tensor")):
    _library.define(
        f"adam{_overload}(Tensor[] state, Tensor gradient, Tensor step, {_rate} rate, float share1, float share2,"
        " float log_beta1, float log_beta2, float eps, float? decay, bool decouples_decay) -> Tensor[]"
    )
    _library.impl(f"adam{_overload}", lambda state, *_: [torch.empty_like(x) for x in state], "Meta")


def _output(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    """It lies as the queries do, like that of torch's fused kernels."""
    return torch.empty_like(q) if q.shape[-1] == v.shape[-1] else q.new_empty((*q.shape[:-1], v.shape[-1]))


def _gradients(gradient: Tensor, mask_learns: bool, *inputs: Any) -> list[Tensor]:
    return [torch.empty_like(x) for x in inputs[: 3 + mask_learns]]


_library.impl("attention", _output, "Meta")
_library.impl("attention_backward", _gradients, "Meta")
_library.impl("row_order", lambda x, count: x.new_empty((*x.shape[:-1], count), dtype=torch.int64), "Meta")


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        ctx.save_for_backward(*inputs[:5])
        ctx.options = inputs[5:]
        return torch.ops.tenon.attention.default(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("Tenon's fused attention has no second derivative; use sdpa_kernel(SDPBackend.MATH)")
        found = torch.ops.tenon.attention_backward(gradient, ctx.needs_input_grad[3], *ctx.saved_tensors, *ctx.options)
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))


def _may_be_differentiated(*inputs: Tensor | None) -> bool:
    is_recorded = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    return bool(is_recorded or torch.autograd.forward_ad._current_level >= 0)


def _can_fuse(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, groups_heads: bool) -> bool:
    """Anything else takes torch's plain formula, which also reports mistakes."""
    settings = torch.backends.cuda
    if not (settings.flash_sdp_enabled() or settings.mem_efficient_sdp_enabled() or settings.cudnn_sdp_enabled()):
        return False
    if torch._C._are_functorch_transforms_active():
        return False
    of_q, of_k, of_v = (*q.shape,), (*k.shape,), (*v.shape,)
    if not (len(of_q) == len(of_k) == len(of_v) >= 3 and q.dtype == k.dtype == v.dtype and q.is_floating_point()):
        return False
    if 0 in of_q + of_k + of_v:
        return False
    if mask is not None and (is_causal or not 2 <= mask.dim() <= q.dim()):
        return False
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, q.dtype):
        return False
    heads_fit = of_q[-3] % of_k[-3] == 0 if groups_heads else of_q[-3] == of_k[-3]
    return bool(heads_fit and of_q[:-3] == of_k[:-3] and of_k[:-1] == of_v[:-1] and of_q[-1] == of_k[-1])


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """What stands in for torch's, above autograd."""
    if 0 <= dropout_p < 1 and _can_fuse(q, k, v, attn_mask, is_causal, enable_gqa):
        seed = torch.randint(1 << 62, (), device=q.device) if dropout_p else None  # the gradient draws from it again
        attend = _Attention.apply if _may_be_differentiated(q, k, v, attn_mask) else torch.ops.tenon.attention.default
        return attend(q, k, v, attn_mask, seed, is_causal, scale, dropout_p)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = q.new_zeros(attn_mask.shape).masked_fill(~attn_mask, -torch.inf)
    plain = torch.ops.aten._scaled_dot_product_attention_math
    return plain(q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
