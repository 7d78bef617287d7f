"""A batch as rows without its padding.

Everything that works on one token at a time takes rows, [rows, dim]. Only attention and
recurrence need the grid, [batch, length, dim]. Padding may be anywhere in that grid.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_memfusion.layers.cpu import runs_on_cpu
from fairseq_memfusion.layers.linear import round_up_rows


@dataclass(frozen=True)
class Selection:
    """Rows picked from a matrix. The `blank` rows of the result are zero; no other is a repeat."""

    index: Tensor
    blank: Tensor | None = None

    def of(self, x: Tensor) -> Tensor:
        picked = x.index_select(0, self.index)
        return picked if self.blank is None else picked.index_fill_(0, self.blank, 0)


class _MoveRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, there: Selection, back: Selection) -> Tensor:
        ctx.back = back
        return there.of(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.back.of(grad), None, None


def move_rows(x: Tensor, there: Selection, back: Selection) -> Tensor:
    """`there.of(x)`. Knowing the way back makes the gradient a copy and not a scatter."""
    return _MoveRows.apply(x, there, back) if x.requires_grad else there.of(x)


class Layout:
    """Moves values between the grid and rows."""

    def __init__(self, mask: Tensor, packed: bool = True) -> None:
        self.mask = mask  # [batch, length], true at tokens
        self._moves: tuple[Selection, Selection] | None = None  # to rows, to the grid
        self._by_step: dict[tuple[bool, bool], tuple[Selection, Selection]] = {}
        self._visible = mask[:, None, None, :]
        # On a GPU, counting the tokens would stall the host, so there every cell is a row.
        if packed and runs_on_cpu(mask):
            is_token = mask.flatten()
            cells = is_token.nonzero()[:, 0]
            count = len(cells)
            rows = round_up_rows(count) if torch.is_grad_enabled() else count
            if not count == rows == len(is_token):
                self._moves = (
                    Selection(F.pad(cells, (0, rows - count)), torch.arange(count, rows)),
                    Selection((is_token.cumsum(0) - 1).clamp_(min=0), (~is_token).nonzero()[:, 0]),
                )

    def pack(self, grid: Tensor) -> Tensor:
        """[batch, length, ...] -> [rows, ...]. Some rows may be padding, or zeros."""
        return self.pack_cells(grid.flatten(0, 1))

    def pack_cells(self, cells: Tensor) -> Tensor:
        """[batch length, ...] -> [rows, ...]."""
        return move_rows(cells, *self._moves) if self._moves else cells

    def unpack(self, rows: Tensor, *cell_shape: int) -> Tensor:
        """[rows, ...] -> [batch, length, ...], or [batch, length, *cell_shape]. Padding cells hold
        finite values of no meaning."""
        cells = move_rows(rows, *reversed(self._moves)) if self._moves else rows
        return cells.reshape(*self.mask.shape, *(cell_shape or cells.shape[1:]))

    def by_step(self, reverse: bool, padding_first: bool = False) -> tuple[Selection, Selection]:
        """From rows to [length batch] in reading order, with all padding at one end, and back."""
        if (reverse, padding_first) not in self._by_step:
            mask = self.mask
            cells = torch.arange(mask.numel(), device=mask.device).view(mask.shape)
            if reverse:
                cells, mask = cells.flip(1), mask.flip(1)
            later = (mask if padding_first else ~mask).byte()  # not every GPU build sorts bool
            order = cells.gather(1, torch.argsort(later, dim=1, stable=True)).T.flatten()
            place = torch.argsort(order)
            moves = Selection(order), Selection(place)
            if self._moves:
                to_rows, to_grid = self._moves
                moves = (
                    Selection(to_grid.index[order], place[to_grid.blank]),
                    Selection(place[to_rows.index], to_rows.blank),
                )
            self._by_step[reverse, padding_first] = moves
        return self._by_step[reverse, padding_first]

    def to_steps(self, rows: Tensor, reverse: bool = False, padding_first: bool = False) -> Tensor:
        """[rows, ...] -> [length, batch, ...]."""
        there, back = self.by_step(reverse, padding_first)
        return move_rows(rows, there, back).view(*self.mask.T.shape, *rows.shape[1:])

    def from_steps(
        self, steps: Tensor, reverse: bool = False, padding_first: bool = False
    ) -> Tensor:
        there, back = self.by_step(reverse, padding_first)
        return move_rows(steps.flatten(0, 1), back, there)

    def last(self, rows: Tensor, reverse: bool = False) -> Tensor:
        """[rows, ...] -> [batch, ...]: the row of the token that each sentence's reader ends on."""
        read = self.by_step(reverse)[0].index.view(self.mask.T.shape)
        return rows.index_select(0, read.gather(0, self.mask.sum(1)[None] - 1)[0])

    def positions(self) -> Tensor:
        """[rows]: each token's place in its sentence, from 0."""
        return self.pack(self.mask.cumsum(1, dtype=torch.long) - 1).clamp_(min=0)

    def visible(self, causal: bool = False) -> Tensor:
        """[batch, 1, 1 or length, length]: the keys that each query may attend to."""
        if not causal:
            return self._visible
        steps = torch.arange(self.mask.size(1), device=self.mask.device)
        # Left padding sees itself, so that no softmax is over nothing.
        return (self._visible & (steps[:, None] > steps)) | (steps[:, None] == steps)


class Hypotheses(Layout):
    """The grid of one decoding step, [sentences, hypotheses]. Every cell is a row, unless only
    some are `alive`."""

    def __init__(self, tokens: Tensor, alive: Tensor | None = None) -> None:
        super().__init__(tokens >= 0 if alive is None else alive, packed=False)
        self._tokens = tokens
        self._cells = self._rows = None
        if alive is not None:
            self._cells = alive.flatten().nonzero()[:, 0]
            self._rows = (alive.flatten().cumsum(0, dtype=torch.long) - 1).view_as(alive)

    def pack(self, grid: Tensor) -> Tensor:
        return self.pack_cells(grid.reshape(-1) if grid.ndim == 2 else grid.flatten(0, 1))

    def pack_cells(self, cells: Tensor) -> Tensor:
        return cells if self._cells is None else cells.index_select(0, self._cells)

    def unpack(self, rows: Tensor, *cell_shape: int) -> Tensor:
        """[rows, features] -> [sentences, hypotheses, features]."""
        return rows.reshape(*self._tokens.shape, -1) if self._rows is None else rows[self._rows]


def share_of(mask: Tensor, share: float) -> Tensor:
    """[batch, 1]: that share of each sentence's tokens, rounded up."""
    return (mask.sum(1, keepdim=True) * share - 1e-4).ceil().clamp(min=1)


@dataclass(frozen=True)
class Memory:
    """An encoded batch for a decoder to attend to."""

    rows: Tensor
    layout: Layout

    def select(self, sentences: Tensor) -> "Memory":
        layout = Layout(self.layout.mask[sentences], packed=False)
        return Memory(layout.pack(self.layout.unpack(self.rows)[sentences]), layout)
