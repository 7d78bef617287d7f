"""A GRU over rows that never reads padding, wherever in the grid that is.

r = sigmoid(W_r x + b_r + U_r h + c_r)      n = tanh(W_n x + b_n + r (U_n h + c_n))
z = sigmoid(W_z x + b_z + U_z h + c_z)      h' = (1 - z) n + z h
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_memfusion.layers.layout import Layout, Selection, move_rows
from fairseq_memfusion.layers.linear import (
    compute_dtype,
    linear,
    product,
    round_up_rows,
    weight_gradient,
)

_SMALL_WEIGHT = 100_000  # below this, a step's product is quickest as it is: in place, with no cast


def _add_product(total: Tensor, x: Tensor, weight: Tensor) -> None:
    if weight.numel() < _SMALL_WEIGHT:
        total.addmm_(x, weight.T)
    else:
        total += product(x.to(weight.dtype), weight)


class _Recurrence(torch.autograd.Function):
    """The steps of a GRU on a CPU, where torch has no fused kernel.

    Autograd would record some forty small operations a step. This takes ten, and does all the
    work that no step waits for in one go.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """W x + b as [steps, batch, 3 dim], U, c -> states [steps, batch, dim]."""
        steps, batch, dim = *inputs.shape[:2], weight.size(1)
        exact = torch.promote_types(bias.dtype, torch.float32)
        ctx.fast = compute_dtype(weight)
        weight = weight.to(exact if weight.numel() < _SMALL_WEIGHT else ctx.fast)
        gates = inputs.to(exact, copy=True)  # becomes r, z, U_n h + c_n
        news = gates[..., 2 * dim :].clone()
        gates[..., 2 * dim :] = 0
        gates += bias
        states = gates.new_zeros(steps + 1, batch, dim)
        h, both = states.unbind(), gates[..., : 2 * dim]
        each_step = zip(gates, both, *gates.chunk(3, dim=2), news, strict=True)
        for t, (gate, rz, r, z, recalled, n) in enumerate(each_step):
            if t:
                _add_product(gate, h[t], weight)
            rz.sigmoid_()
            torch.lerp(n.addcmul_(r, recalled).tanh_(), h[t], z, out=h[t + 1])
        ctx.save_for_backward(gates, news, states, weight)
        return states[1:].to(bias.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gates, n, states, weight = ctx.saved_tensors
        r, z, recalled = gates.chunk(3, dim=2)
        # How h' changes with what goes into n's tanh, and with each third of U h + c.
        by_n = torch.ops.aten.tanh_backward(1 - z, n)
        slopes = gates.new_empty(*n.shape[:2], 3, n.size(2))
        sigmoid_slope = torch.ops.aten.sigmoid_backward.grad_input
        sigmoid_slope(by_n * recalled, r, grad_input=slopes[:, :, 0])
        sigmoid_slope(states[:-1] - n, z, grad_input=slopes[:, :, 1])
        torch.mul(by_n, r, out=slopes[:, :, 2])

        grad = grad.to(gates.dtype, memory_format=torch.contiguous_format, copy=True)
        grad_h, back = grad.unbind(), weight.T.contiguous()
        each_step = zip(slopes, slopes.flatten(2), grad[:, :, None], z, strict=True)
        for t, (slope, grad_gate, grad_now, kept) in reversed(list(enumerate(each_step))):
            slope *= grad_now
            if t:
                _add_product(grad_h[t - 1].addcmul_(grad_h[t], kept), grad_gate, back)
        grad_gates, before = slopes.flatten(2).flatten(0, 1), states[:-1].flatten(0, 1)
        blank = (0, 0, 0, round_up_rows(len(before)) - len(before))
        grad_weight = weight_gradient(*(F.pad(x.to(ctx.fast), blank) for x in (grad_gates, before)))
        grad_bias = grad_gates.sum(0)
        torch.mul(by_n, grad, out=slopes[:, :, 2])  # W_n x + b_n is not behind the reset gate
        return slopes.flatten(2), grad_weight, grad_bias


class GRU(nn.Module):
    """One direction of one layer."""

    def __init__(self, in_dim: int, dim: int, reverse: bool = False) -> None:
        super().__init__()
        self.cell = nn.GRU(in_dim, dim)
        self.reverse = reverse

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        """[rows, in_dim] -> [rows, dim]."""
        batch, length = layout.mask.shape
        there, back = self._reading_order(layout.mask)

        def by_step(rows: Tensor) -> Tensor:
            cells = layout.unpack(rows).flatten(0, 1)
            return move_rows(cells, there, back).unflatten(0, (length, batch))

        if x.is_cpu:
            input_weight, weight, input_bias, bias = self.cell.parameters()
            states = _Recurrence.apply(by_step(linear(x, input_weight, input_bias)), weight, bias)
        else:
            states = self.cell(by_step(x))[0].to(x.dtype)
        cells = move_rows(states.flatten(0, 1), back, there)
        return layout.pack(cells.unflatten(0, (batch, length)))

    def _reading_order(self, mask: Tensor) -> tuple[Selection, Selection]:
        """The grid's cells by step, with each sentence's padding last, and the way back."""
        cells = torch.arange(mask.numel(), device=mask.device).view(mask.shape)
        if self.reverse:
            cells, mask = cells.flip(1), mask.flip(1)
        order = cells.gather(1, torch.argsort(~mask, dim=1, stable=True)).T.flatten()
        return Selection(order), Selection(torch.argsort(order))
