"""Ways to merge a decoder layer's two readings of the source: G (global) and M (memory)."""

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.attention import History
from fairseq_memfusion.layers.blocks import CrossAttentionBlock, Shape
from fairseq_memfusion.layers.gate import Gate
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.linear import Linear


class Fusion(nn.Module):
    """G and M, each [rows, dim] -> F, [rows, dim]."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()

    def forward(self, g: Tensor, m: Tensor, layout: Layout, history: History) -> Tensor:
        raise NotImplementedError


class MeanFusion(Fusion):
    """F = (G + M) / 2."""

    def forward(self, g: Tensor, m: Tensor, layout: Layout, history: History) -> Tensor:
        return torch.lerp(g, m, 0.5)


class CatFusion(Fusion):
    """F = W [G ; M]."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.merge = Linear(2 * shape.dim, shape.dim, bias=False)
        if shape.normalize_before:  # W lies on the residual path, so it starts as the mean
            self.merge.weight.data.copy_(torch.eye(shape.dim).repeat(1, 2) / 2)

    def forward(self, g: Tensor, m: Tensor, layout: Layout, history: History) -> Tensor:
        return self.merge(torch.cat([g, m], dim=1))


class GateFusion(Fusion):
    """y = sigmoid(W [G ; M] + b), F = y G + (1 - y) M, with one gate for each feature."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.gate = Gate(shape.dim)

    def forward(self, g: Tensor, m: Tensor, layout: Layout, history: History) -> Tensor:
        return self.gate.blend(g, m)


class AttentionFusion(Fusion):
    """F = AddNorm(G, Attention(query G, keys and values M)).

    M has one row for each target position, so the attention is causal: a later row has seen the
    very token that this position must predict.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.memory_norm = shape.final_norm()
        self.block = CrossAttentionBlock(shape, shape.dim)

    def forward(self, g: Tensor, m: Tensor, layout: Layout, history: History) -> Tensor:
        keys = self.block.attention.keys(self.memory_norm(m), layout)
        return self.block(g, layout, history.extend(self, keys.key, keys.value))


FUSIONS: dict[str, type[Fusion]] = {
    "cat": CatFusion,
    "gate": GateFusion,
    "mean": MeanFusion,
    "attn": AttentionFusion,
}
