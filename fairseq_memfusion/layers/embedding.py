"""Token embeddings with sinusoidal positions."""

import math

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.dropout import Dropout
from fairseq_memfusion.layers.linear import compute_dtype


def embedding_table(size: int, dim: int, pad: int) -> nn.Embedding:
    table = nn.Embedding(size, dim, padding_idx=pad)
    nn.init.normal_(table.weight, std=dim**-0.5)
    nn.init.zeros_(table.weight[pad])
    return table


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    """[n] -> [n, dim]: all the sines, then all the cosines."""
    half = dim // 2
    angles = positions[:, None] * torch.exp(torch.arange(half) * (-math.log(10000) / (half - 1)))
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class InputEmbedding(nn.Module):
    """dropout(sqrt(dim) E[token] + sinusoids(position))."""

    positions: Tensor

    def __init__(self, table: nn.Embedding, max_length: int, dropout: float) -> None:
        super().__init__()
        self.table = table
        self.dropout = Dropout(dropout)
        # fairseq numbers positions from pad + 1. Doing the same lets weights move between us.
        positions = torch.arange(max_length) + (table.padding_idx or 0) + 1
        self.register_buffer("positions", sinusoids(positions, table.embedding_dim), False)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """[rows], [rows] -> [rows, dim]."""
        scale = math.sqrt(self.table.embedding_dim)
        x = self.positions.index_select(0, positions).add(self.table(tokens), alpha=scale)
        return self.dropout(x.to(compute_dtype(x)))
