"""The output layer and label-smoothed cross entropy as one operation, a chunk of rows at a time.

The [rows, vocabulary] logits are the largest tensor of a small model. Here they exist only for
one chunk, whose gradients are worked out while it is still in the cache.
"""

from typing import Any

import torch
from torch import Tensor

from fairseq_memfusion.layers.linear import compute_dtype, product, weight_gradient

_CPU_CHUNK_ROWS = 512
_GPU_CHUNK_ROWS = 4096


class _SmoothedLoss(torch.autograd.Function):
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
        # As in fairseq, every word's share of the target is `spread`, and the right word has
        # `peak` more:  loss = logsumexp(z) - peak z[target] - spread sum(z),  z = W x.
        spread = eps / (len(weight) - 1)
        peak = 1 - eps - spread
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
        fast_weight, size = weight.to(fast), _CPU_CHUNK_ROWS if x.is_cpu else _GPU_CHUNK_ROWS
        for rows, grad_rows in zip(exact_x.to(fast).split(size), grad_x.split(size), strict=True):
            logits = product(rows, fast_weight)
            largest = logits.amax(1)
            probs = torch.softmax(logits, 1, out=logits)
            normalizers.append(largest.to(exact) - probs.amax(1).to(exact).log())
            if learn:
                grad_rows += product(probs, fast_weight.T)
                grad_weight += weight_gradient(probs, rows)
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
    log-likelihood, each summed over the counted rows."""
    return _SmoothedLoss.apply(
        features, weight, target, counted, smoothing, torch.is_grad_enabled()
    )
