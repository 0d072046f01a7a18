"""`torch.autocast("tenon")`. Each op has the policy that it has on CUDA."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._pytree import tree_leaves, tree_map

from .. import _schemas
from .._recorder import hide_from_dynamo
from .._schemas import Op

_NARROW = """conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution
    _convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul
    linalg_multi_dot _thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    scaled_dot_product_attention"""
_SINGLE = """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Scalar
    pow.Tensor_Tensor pow.Scalar softplus layer_norm native_layer_norm group_norm frobenius_norm.dim nuclear_norm
    nuclear_norm.dim cosine_similarity poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss
    kl_div l1_loss smooth_l1_loss huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
    triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp
    upsample_nearest1d _upsample_nearest_exact1d upsample_nearest2d _upsample_nearest_exact2d upsample_nearest3d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d prod
    prod.dim_int softmax.int log_softmax.int cumprod cumsum linalg_vector_norm linalg_matrix_norm
    linalg_matrix_norm.str_ord sum sum.dim_IntList norm.Scalar norm.ScalarOpt_dim"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"

_KEY = DispatchKeySet(DispatchKey.AutocastPrivateUse1)


def _is_eligible(x: Any) -> bool:
    return isinstance(x, Tensor) and x.device.type == "tenon" and x.is_floating_point() and x.dtype != torch.float64


@hide_from_dynamo
def _call(op: Op, choose: Callable[[Any], torch.dtype], /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_KEY):
        if not any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values())):
            dtype = choose(args)
            args = tuple(_cast(x, dtype) for x in args)
        return op(*args, **kwargs)


def _cast(x: Any, dtype: torch.dtype) -> Any:
    if isinstance(x, list):
        return tree_map(lambda own: _cast(own, dtype), x)
    return x.to(dtype) if _is_eligible(x) else x


def _narrow(args: Any) -> torch.dtype:
    return torch.get_autocast_dtype("tenon")


def _widest(args: Any) -> torch.dtype:
    return (
        torch.float32 if any(_is_eligible(x) and x.dtype == torch.float32 for x in tree_leaves(args)) else _narrow(args)
    )


def register(library: torch.library.Library) -> None:
    for names, choose in ((_NARROW, _narrow), (_SINGLE, lambda _: torch.float32), (_WIDEST, _widest)):
        for op in filter(None, map(_schemas.find, names.split())):
            library.impl(op, functools.partial(_call, op, choose), "AutocastPrivateUse1")
