"""Shortens an encoded source to its most important tokens."""

import math

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.layout import Layout, Memory, share_of

_FINE = 2**30


class Pruning(nn.Module):
    """With x = LayerNorm(h), a token's importance is g = sigmoid(w x + b). The `share` of each
    sentence with the highest is kept, as g x: that product is how the importance learns."""

    def __init__(self, dim: int, share: float) -> None:
        super().__init__()
        self.share = share
        self.norm = nn.LayerNorm(dim)
        self.importance = nn.Parameter(torch.randn(dim) * dim**-0.5)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, memory: Memory) -> tuple[Memory, Tensor]:
        """The shorter memory, and where in the source each of its tokens was: [batch, kept]."""
        mask = memory.layout.mask
        x = memory.layout.unpack(self.norm(memory.rows))
        scores = (x @ self.importance + self.bias).masked_fill(~mask, -math.inf)
        # Known without a look at the tokens. In a trace the length is a tensor, with no `ceil`.
        most = (mask.size(1) * int(self.share * _FINE) + _FINE - 1) // _FINE
        places = scores.argsort(dim=1, descending=True, stable=True)[:, :most]
        layout = Layout(torch.arange(most, device=mask.device) < share_of(mask, self.share))
        kept = x.gather(1, places[:, :, None].expand(-1, -1, x.size(2)))
        gates = scores.gather(1, places).sigmoid()[:, :, None].to(kept.dtype)
        return Memory(layout.pack(kept * gates), layout), places
