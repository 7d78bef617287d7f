"""The output layer and label-smoothed cross entropy, with as few passes over the logits as can be.

The [rows, vocabulary] logits are the largest tensor of a small model. On a CPU they exist only for
one chunk of rows, whose gradients are worked out while it is still in the cache.
"""

from typing import Any

import torch
from torch import Tensor

from fairseq_memfusion.layers.linear import compute_dtype, linear, product, weight_gradient

_CHUNK_ROWS = 512
# Keeps small probabilities above fp16's underflow, until the loss scale is known.
_KEPT_SCALE = 1024.0


def _target_shares(eps: float, words: int) -> tuple[float, float]:
    """As in fairseq, every word's share of the target is `spread`, and the right word has `peak`
    more:  loss = logsumexp(z) - peak z[target] - spread sum(z),  z = W x."""
    spread = eps / (words - 1)
    return spread, 1 - eps - spread


class _WholeLoss(torch.autograd.Function):
    """For half-precision weights and for GPUs. The target is taken from the probabilities before
    they are rounded, and every sum over rows waits for the loss scale, which keeps it in range."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, target: Tensor, counted: Tensor, eps: float, learn: bool
    ) -> tuple[Tensor, Tensor]:
        spread, peak = _target_shares(eps, logits.size(1))
        exact, target = torch.promote_types(logits.dtype, torch.float32), target[:, None]
        probs = logits.softmax(1, dtype=exact)
        largest, best = logits.max(1, keepdim=True)
        normalizer = largest - probs.gather(1, best).log_()  # the target's own may be zero
        right, total = logits.gather(1, target), logits.sum(1, keepdim=True, dtype=exact)
        counted = counted[:, None].to(exact)
        nll = ((normalizer - right) * counted).sum()
        loss = (normalizer.sub_(right, alpha=peak).sub_(total, alpha=spread) * counted).sum()
        if learn:
            probs.scatter_add_(1, target, torch.full_like(counted, -peak))
            offset, slopes = probs.new_full((), -spread * _KEPT_SCALE), torch.empty_like(logits)
            ctx.save_for_backward(torch.add(offset, probs, alpha=_KEPT_SCALE, out=slopes), counted)
        ctx.mark_non_differentiable(nll)
        return loss, nll

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        slopes, counted = ctx.saved_tensors
        return slopes * (counted * (grad / _KEPT_SCALE)).to(slopes.dtype), None, None, None, None


class _ChunkedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        target: Tensor,
        counted: Tensor,
        eps: float,
        learn: bool,
    ) -> tuple[Tensor, Tensor]:
        spread, peak = _target_shares(eps, len(weight))
        fast, exact = compute_dtype(x), torch.promote_types(x.dtype, torch.float32)
        counted = counted.to(exact)
        exact_x, exact_weight = x.to(exact) * counted[:, None], weight.to(exact)
        right, total = exact_weight.index_select(0, target), exact_weight.sum(0)

        # The last two terms are linear in x and W, so they need no logits.
        right_logits = (exact_x * right).sum(1)
        x_total = exact_x.sum(0)
        grad_x = right.mul_(-peak).sub_(total, alpha=spread)
        grad_weight = (-spread * x_total).expand_as(weight).contiguous()
        grad_weight.index_add_(0, target, exact_x, alpha=-peak)

        normalizers = []
        fast_weight = weight.to(fast)
        chunks = (whole.split(_CHUNK_ROWS) for whole in (x.to(fast), exact_x.to(fast), grad_x))
        for rows, counted_rows, grad_rows in zip(*chunks, strict=True):
            logits = product(rows, fast_weight)
            largest = logits.amax(1)
            probs = torch.softmax(logits, 1, out=logits)
            normalizers.append(largest.to(exact) - probs.amax(1).to(exact).log())
            if learn:
                grad_rows += product(probs, fast_weight.T)
                grad_weight += weight_gradient(probs, counted_rows)
        ctx.save_for_backward(grad_x.mul_(counted[:, None]), grad_weight)

        normalizer = torch.cat(normalizers) * counted
        nll = (normalizer - right_logits).sum()
        loss = (normalizer - peak * right_logits).sum() - spread * (x_total * total).sum()
        ctx.mark_non_differentiable(nll)
        return loss, nll

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grad_x, grad_weight = ctx.saved_tensors
        return grad_x * grad, grad_weight * grad, None, None, None, None


def smoothed_cross_entropy(
    features: Tensor, weight: Tensor, target: Tensor, counted: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """[rows, dim], [vocabulary, dim], [rows], [rows] -> the loss and the negative
    log-likelihood, each summed over the rows, times as much as they are `counted`."""
    learn = torch.is_grad_enabled()
    if weight.is_cpu and weight.element_size() > 2:
        return _ChunkedLoss.apply(features, weight, target, counted, smoothing, learn)
    return _WholeLoss.apply(linear(features, weight), target, counted, smoothing, learn)


def divergence(one: Tensor, other: Tensor, weight: Tensor, counted: Tensor) -> Tensor:
    """(KL(P || Q) + KL(Q || P)) / 2 over the counted rows, of two sets of features [rows, dim].

    It is sum (P - Q) (log P - log Q) / 2. The normalisers cancel, as P and Q each sum to 1, and
    that leaves ((P - Q) W) . (one - other) / 2.
    """
    total = weight.new_zeros((), dtype=torch.float32)
    size = _CHUNK_ROWS if weight.is_cpu else len(one)
    for a, b, rows in zip(one.split(size), other.split(size), counted.split(size), strict=True):
        gap = linear(a, weight).softmax(1) - linear(b, weight).softmax(1)
        total = total + ((linear(gap, weight.T) * (a - b)).sum(1, dtype=total.dtype) * rows).sum()
    return total / 2
