"""The steps of a GRU on a CPU, where torch has no fused kernel.

r = sigmoid(W_r x + b_r + U_r h + c_r)      n = tanh(W_n x + b_n + r (U_n h + c_n))
z = sigmoid(W_z x + b_z + U_z h + c_z)      h' = (1 - z) n + z h
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.linear import linear, product, round_up_rows, weight_gradient

# Multiply-adds below which a step's product is quickest as it is: in place, with no cast.
_SMALL_STEP = 3_000_000


def _add_product(total: Tensor, x: Tensor, weight: Tensor, small: bool) -> None:
    if small:
        total.addmm_(x, weight.T)
    else:
        total += product(x.to(weight.dtype), weight)


def _rounded_up(x: Tensor, dtype: torch.dtype) -> Tensor:
    """[steps, batch, ...] -> [rows, features], with zeros in the added rows."""
    x = x.flatten(2).flatten(0, 1)
    rows = x.new_empty(round_up_rows(len(x)), x.size(1), dtype=dtype)
    rows[: len(x)], rows[len(x) :] = x, 0
    return rows


def _slopes(gates: Tensor, n: Tensor, before: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How h' changes with each third of U h + c, with what goes into n's tanh, and with h itself.

    The first is written over the gates, as [steps, batch, 3, dim].
    """
    r, z, recalled = gates.chunk(3, dim=2)
    kept, by_n = z.clone(), torch.ops.aten.tanh_backward(1 - z, n)
    sigmoid_slope = torch.ops.aten.sigmoid_backward.grad_input
    sigmoid_slope(torch.sub(before, n, out=n), kept, grad_input=z)
    by_r = torch.mul(by_n, recalled, out=n)
    torch.mul(by_n, r, out=recalled)
    sigmoid_slope(by_r, r, grad_input=r)
    return gates.unflatten(2, (3, -1)), by_n, kept


class _Recurrence(torch.autograd.Function):
    """Autograd would record dozens of small operations a step. This takes about ten, and does
    all the work that no step waits for in one go."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        new_bias: Tensor,
        start: Tensor | None,
        learn: bool,
    ) -> Tensor:
        """W x + b + (c_r, c_z, 0) as [steps, batch, 3 dim], U, c_n -> [steps, batch, dim]."""
        steps, batch, dim = *inputs.shape[:2], weight.size(1)
        exact = torch.promote_types(inputs.dtype, torch.float32)
        ctx.fast, ctx.small = inputs.dtype, batch * weight.numel() < _SMALL_STEP
        weight = weight.to(exact if ctx.small else ctx.fast)
        gates = inputs.new_empty(inputs.shape, dtype=exact)  # becomes r, z, U_n h + c_n
        both, news = gates[..., : 2 * dim], inputs[..., 2 * dim :].to(exact, copy=True)
        both[...], gates[..., 2 * dim :] = inputs[..., : 2 * dim], new_bias
        states = gates.new_empty(steps + 1, batch, dim)
        h = states.unbind()
        ctx.has_start = start is not None
        h[0][...] = 0 if start is None else start
        each_step = zip(gates, both, *gates.chunk(3, dim=2), news, strict=True)
        for t, (gate, rz, r, z, recalled, n) in enumerate(each_step):
            if t or ctx.has_start:
                _add_product(gate, h[t], weight, ctx.small)
            rz.sigmoid_()
            torch.lerp(n.addcmul_(r, recalled).tanh_(), h[t], z, out=h[t + 1])
        if learn:  # now, while the gates are still in the cache
            before = _rounded_up(states[:-1], ctx.fast)
            ctx.save_for_backward(*_slopes(gates, news, states[:-1]), before, weight)
        return states[1:].to(ctx.fast)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        slopes, by_n, z, before, weight = ctx.saved_tensors
        steps, batch, dim = grad.shape
        grad = grad.to(slopes.dtype, memory_format=torch.contiguous_format, copy=True)
        grad_start = torch.zeros_like(grad[0]) if ctx.has_start else None
        grad_h, back = grad.unbind(), weight.T.contiguous()
        each_step = zip(slopes, slopes.flatten(2), grad[:, :, None], z, strict=True)
        for t, (slope, grad_gate, grad_now, kept) in reversed(list(enumerate(each_step))):
            slope *= grad_now
            if (earlier := grad_h[t - 1] if t else grad_start) is not None:
                _add_product(earlier.addcmul_(grad_h[t], kept), grad_gate, back, ctx.small)

        grad_gates = _rounded_up(slopes, ctx.fast)
        grad_weight = weight_gradient(grad_gates, before)
        grad_inputs = grad_gates[: steps * batch].view(steps, batch, 3 * dim)
        grad_inputs[..., 2 * dim :] = grad.mul_(by_n)  # W_n x is not behind the reset gate
        return grad_inputs, grad_weight, slopes[:, :, 2].sum((0, 1)), grad_start, None


def gru_step(inputs: Tensor, recalled: Tensor, h: Tensor) -> Tensor:
    """W x + b and U h + c, each [batch, 3 dim], and h -> h'."""
    sizes = [2 * h.size(1), h.size(1)]
    (gates, new), (recalled_gates, recalled) = inputs.split(sizes, 1), recalled.split(sizes, 1)
    r, z = (gates + recalled_gates).sigmoid_().chunk(2, dim=1)
    return torch.lerp(torch.addcmul(new, r, recalled).tanh_(), h.to(z.dtype), z)


def gru_over_rows(
    cell: nn.RNNBase, x: Tensor, layout: Layout, reverse: bool, start: Tensor | None
) -> Tensor:
    """[rows, in_dim] -> [rows, dim], with the weights of `cell`."""
    input_weight, weight, input_bias, bias = cell.parameters()
    dim = weight.size(1)
    inputs = linear(x, input_weight, input_bias + F.pad(bias[: 2 * dim], (0, dim)))
    steps = layout.to_steps(inputs, reverse)
    states = _Recurrence.apply(steps, weight, bias[2 * dim :], start, torch.is_grad_enabled())
    return layout.from_steps(states, reverse)
