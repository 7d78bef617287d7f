"""Matrix products, sent to the fastest library that torch has for this machine."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_memfusion.layers.cpu import onednn_beats_mkl, runs_on_cpu

# Multiply-adds below which oneDNN's cost per call outweighs its speed.
_ONEDNN_MIN_WORK = 4_000_000
# Weights from which oneDNN is the faster even for one row. Only these repay a kernel for each of
# translation's many row counts.
_LARGE_WEIGHT = 150_000


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type that a matrix product of x runs in, under autocast or not."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def round_up_rows(count: int) -> int:
    """The next of eight sizes an octave. oneDNN compiles and keeps a kernel for each shape, so
    a few blank rows cost far less time and memory than a new shape at every batch."""
    step = 1 << max(0, count.bit_length() - 4)
    return -(-count // step) * step


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        runs_on_cpu(x)
        and onednn_beats_mkl()
        and (weight.numel() >= _LARGE_WEIGHT or x.numel() * weight.size(0) >= _ONEDNN_MIN_WORK)
        and compute_dtype(x) == torch.float32
    )


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x weight^T + bias, for code that works out its own gradients."""
    if _suits_onednn(x, weight):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """grad^T x: [rows, out], [rows, in] -> [out, in]."""
    # oneDNN copies a transposed first operand, so the narrower one goes there.
    if grad.size(1) > x.size(1) and _suits_onednn(x.T, grad.T):
        return product(x.T, grad.T).T
    return product(grad.T, x.T)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        grad_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return product(grad, weight.T), weight_gradient(grad, x), grad_bias


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[rows, in] -> [rows, out]."""
    if not torch.is_grad_enabled():
        return (product if weight.numel() >= _LARGE_WEIGHT else F.linear)(x, weight, bias)
    return (_Product.apply if _suits_onednn(x, weight) else F.linear)(x, weight, bias)


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
