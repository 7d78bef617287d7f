"""softmax(Q K^T / sqrt(head_dim)) V, by the faster route for the device and the lengths."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_VECTOR_WIDTH = 16  # torch's CPU softmax drops to scalar code on rows shorter than this
_KEPT_KEYS = 48  # the weights over more keys than this are worked out again rather than kept
_MASK_ALIGNMENT = 16  # a GPU's fused kernel copies a mask whose rows start elsewhere
NEWER_ONNX = "newer"  # marks a standard operator that is newer than torch's tracing exporter


def _by_head(x: Tensor) -> Tensor:
    """[batch, heads, length, dim] -> [batch heads, length, dim], in float32 or better.

    In bfloat16 the CPU would compile and keep a kernel for every shape of batch.
    """
    exact = torch.promote_types(x.dtype, torch.float32)
    return torch.empty(x.shape, dtype=exact).copy_(x).flatten(0, 1)


def _by_token(x: Tensor, like: Tensor) -> Tensor:
    """Undo `_by_head`, and lay each token's heads side by side in memory."""
    batch, heads, length, dim = like.shape
    return like.new_empty(batch, length, heads, dim).transpose(1, 2).copy_(x.view(like.shape))


def _weights(query: Tensor, key: Tensor, visible: Tensor) -> Tensor:
    """[batch heads, queries, keys]."""
    keys, scale = key.size(1), query.size(2) ** -0.5
    products = torch.bmm(query, key.mT).unflatten(0, (len(visible), -1))
    scores = products
    if keys < _VECTOR_WIDTH:
        scores = products.new_full((*products.shape[:3], _VECTOR_WIDTH), -math.inf)
    torch.add(torch.where(visible, 0.0, -math.inf), products, alpha=scale, out=scores[..., :keys])
    return torch.softmax(scores, 3, out=scores)[..., :keys].flatten(0, 1)


class _SentenceAttention(torch.autograd.Function):
    """The CPU's fused kernel is tuned for long texts. Sentences train faster on plain products."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            weights = _weights(_by_head(query), _by_head(key), visible)
            read = _by_token(torch.bmm(weights, _by_head(value)), query)
        kept = weights if key.size(2) <= _KEPT_KEYS else None
        ctx.save_for_backward(query, key, value, visible, kept)
        return read

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value, visible, weights = ctx.saved_tensors
        q, k, v, grad = map(_by_head, (query, key, value, grad))
        weights = _weights(q, k, visible) if weights is None else weights
        # Through the softmax: p (g - sum(p g)), and then through the scale.
        scores = torch.bmm(grad, v.mT).mul_(weights)
        scores.addcmul_(weights, scores.sum(2, keepdim=True), value=-1).mul_(q.size(2) ** -0.5)
        return (
            _by_token(torch.bmm(scores, k), query),
            _by_token(torch.bmm(scores.mT, q), key),
            _by_token(torch.bmm(weights.mT, grad), value),
            None,
        )


def masked_softmax(scores: Tensor, visible: Tensor) -> Tensor:
    """Over the last axis, of which `visible` leaves at least one."""
    return torch.where(visible, scores, -math.inf).softmax(-1).to(scores.dtype)


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """The mask as a GPU's kernel reads it. torch would convert and pad it again in each layer."""
    made = vars(visible).setdefault("additive", {})  # lives as long as the mask
    if dtype not in made:
        *rows, keys = visible.shape
        room = visible.new_full((*rows, keys + -keys % _MASK_ALIGNMENT), -math.inf, dtype=dtype)
        made[dtype] = room[..., :keys].masked_fill_(visible, 0.0)
    return made[dtype]


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, length, heads head_dim] -> [batch, heads, length, head_dim]."""
    return x.view(x.size(0), x.size(1), heads, -1).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, visible: Tensor, heads: int, dropout: float
) -> Tensor:
    query, key, value = (split_heads(x, heads) for x in (query, key, value))
    if query.is_cpu and query.requires_grad and not dropout:
        return join_heads(_SentenceAttention.apply(query, key, value, visible))
    mask = visible if query.is_cpu else _additive(visible, query.dtype)
    return join_heads(F.scaled_dot_product_attention(query, key, value, mask, dropout))


class _TracedAttention(torch.autograd.Function):
    """In a graph it is ONNX's own operator, which reads the heads where they lie."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        query, key, value, mask, heads = inputs
        return _attend(query, key, value, mask, heads, 0.0)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        *tensors, heads = inputs
        read = graph.op(
            f"{NEWER_ONNX}::Attention", *tensors, q_num_heads_i=heads, kv_num_heads_i=heads
        )
        return read.setType(tensors[0].type().with_sizes([None] * 3))


def attend(
    query: Tensor, key: Tensor, value: Tensor, visible: Tensor, heads: int, dropout: float
) -> Tensor:
    """All are [batch, length, heads head_dim]; `visible` is [batch, 1, 1 or queries, keys]."""
    if not torch.jit.is_tracing():
        return _attend(query, key, value, visible, heads, dropout)
    if "traced" not in vars(visible):  # once for all layers, with a row for each query
        mask, has_rows = torch.where(visible, 0.0, -math.inf), int(visible.size(2)) > 1
        vars(visible)["traced"] = mask if has_rows else mask.repeat(1, 1, query.size(1), 1)
    return _TracedAttention.apply(query, key, value, vars(visible)["traced"], heads)
