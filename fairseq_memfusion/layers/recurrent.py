"""Recurrent layers over rows. None reads padding, wherever in the grid that is.

A whole sentence goes through torch's fused kernel: cuDNN's on a GPU, oneDNN's LSTM on a CPU.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.cpu import runs_on_cpu
from fairseq_memfusion.layers.gru import gru_over_rows, gru_step
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.linear import linear

CellState = tuple[Tensor, ...]  # (h,) or an LSTM's (h, c), each [batch, dim]


def _fused(cell: nn.RNNBase, steps: Tensor, start: CellState | None) -> tuple[Tensor, Any]:
    """[length, batch, in_dim] -> [length, batch, dim], and the state after the last step."""
    # A CPU keeps the weights' type: not every one has a bfloat16 LSTM.
    dtype = next(cell.parameters()).dtype
    state = start and tuple(part[None].to(dtype).contiguous() for part in start)
    with torch.autocast("cpu", enabled=False):
        states, last = cell(steps.to(dtype), state[0] if state and len(state) == 1 else state)
    return states.to(steps.dtype), last


def _remembering(cell: nn.LSTM, bias: Tensor) -> nn.LSTM:
    """Start the forget gates open, so that early training sees more than the last few words."""
    bias.data.chunk(4)[1].add_(1)
    return cell


class RecurrentLayer(nn.Module):
    """One direction of one layer."""

    kernel: ClassVar[Callable[..., nn.RNNBase]]
    state_parts = 1

    def __init__(self, in_dim: int, dim: int, reverse: bool = False) -> None:
        super().__init__()
        self.cell = type(self).kernel(in_dim, dim)
        self.reverse = reverse

    def forward(self, x: Tensor, layout: Layout, start: CellState | None = None) -> Tensor:
        """[rows, in_dim] -> [rows, dim]."""
        states, _ = _fused(self.cell, layout.to_steps(x, self.reverse), start)
        return layout.from_steps(states, self.reverse)

    def read(self, x: Tensor, layout: Layout) -> tuple[Tensor, CellState]:
        """From a zero state: the rows, and the state after each sentence's last token."""
        states = self(x, layout)
        return states, (layout.last(states, self.reverse),)

    def step(self, x: Tensor, state: CellState) -> CellState:
        """[batch, in_dim] -> the next state."""
        raise NotImplementedError

    def _products(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """W x + b and U h + c. A CPU's cells are not fused, and would multiply more slowly."""
        input_weight, weight, input_bias, bias = self.cell.parameters()
        return linear(x, input_weight, input_bias), linear(h, weight, bias)


class RNN(RecurrentLayer):
    """h' = tanh(W x + U h + b)."""

    kernel = nn.RNN

    def step(self, x: Tensor, state: CellState) -> CellState:
        return (torch.add(*self._products(x, state[0])).tanh_(),)


class GRU(RecurrentLayer):
    kernel = nn.GRU

    def forward(self, x: Tensor, layout: Layout, start: CellState | None = None) -> Tensor:
        if not runs_on_cpu(x):
            return super().forward(x, layout, start)
        return gru_over_rows(self.cell, x, layout, self.reverse, start[0] if start else None)

    def step(self, x: Tensor, state: CellState) -> CellState:
        if not x.is_cpu:
            return (torch.gru_cell(x, state[0], *self.cell.parameters()),)
        return (gru_step(*self._products(x, state[0]), state[0]),)


class LSTM(RecurrentLayer):
    """For a decoder. `SourceLSTM` is the one that can `read`."""

    state_parts = 2

    @staticmethod
    def kernel(in_dim: int, dim: int) -> nn.LSTM:
        cell = nn.LSTM(in_dim, dim)
        return _remembering(cell, cell.get_parameter("bias_ih_l0"))

    def step(self, x: Tensor, state: CellState) -> CellState:
        if not x.is_cpu:
            return torch.lstm_cell(x, state, *self.cell.parameters())
        into, forget, new, out = torch.add(*self._products(x, state[0])).chunk(4, dim=1)
        c = torch.addcmul(forget.sigmoid() * state[1], into.sigmoid(), new.tanh())
        return out.sigmoid() * c.tanh(), c


class SourceLSTM(RecurrentLayer):
    """A fused kernel gives c only after its last step, so here the padding has to come first.

    The bias is the weight of one more input, which is 1 at a token. Padding is all zeros, that
    input too, and so leaves the zero state as it is.
    """

    @staticmethod
    def kernel(in_dim: int, dim: int) -> nn.LSTM:
        cell = nn.LSTM(in_dim + 1, dim, bias=False)
        return _remembering(cell, cell.get_parameter("weight_ih_l0")[:, -1])

    def read(self, x: Tensor, layout: Layout) -> tuple[Tensor, CellState]:
        is_token = layout.pack(layout.mask)[:, None].to(x.dtype)
        steps = layout.to_steps(torch.cat([x * is_token, is_token], 1), self.reverse, True)
        states, (h, c) = _fused(self.cell, steps, None)
        return layout.from_steps(states, self.reverse, True), (h[0].to(x.dtype), c[0].to(x.dtype))


DECODER_CELLS: dict[str, type[RecurrentLayer]] = {"rnn": RNN, "lstm": LSTM, "gru": GRU}
ENCODER_CELLS = DECODER_CELLS | {"lstm": SourceLSTM}
