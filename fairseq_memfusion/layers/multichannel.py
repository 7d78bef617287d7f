"""A GRU with an external memory, for the multi-channel encoder."""

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.dot_product import masked_softmax
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.linear import Linear
from fairseq_memfusion.layers.recurrent import GRU


class MemoryGRU(nn.Module):
    """One direction. The memory M has a slot for each token, which starts as its embedding.

    w = softmax(M (Q s + q) / sqrt(dim))        s' = GRU(x, sum_i w_i M_i)
    M'_i = M_i (1 - w_i sigmoid(E s' + e)) + w_i tanh(A s' + a)
    """

    def __init__(self, dim: int, reverse: bool) -> None:
        super().__init__()
        self.gru = GRU(dim, dim)
        self.query = Linear(dim, dim)
        self.write = Linear(dim, 2 * dim)
        self.reverse = reverse

    def forward(self, x: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """[rows, dim] -> each token's state, and its slot after the whole sentence."""
        memory, visible = layout.unpack(x), layout.mask[:, :, None]
        steps = layout.to_steps(x, self.reverse)
        at_token = layout.to_steps(layout.pack(visible), self.reverse)
        state, states = torch.zeros_like(steps[0]), []
        for inputs, writes in zip(steps.unbind(), at_token, strict=True):
            query = self.query(state)[:, None] * x.size(1) ** -0.5
            weights = masked_softmax(query @ memory.mT, visible.mT)  # [batch, 1, slots]
            (state,) = self.gru.step(inputs, ((weights @ memory)[:, 0],))
            erase, add = self.write(state)[:, None].chunk(2, dim=2)
            change = torch.addcmul(add.tanh(), memory, erase.sigmoid(), value=-1)
            memory = torch.addcmul(memory, weights.mT * writes[:, None], change)
            states.append(state)
        return layout.from_steps(torch.stack(states), self.reverse), layout.pack(memory)
