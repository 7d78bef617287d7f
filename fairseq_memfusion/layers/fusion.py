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

    def begin_with_global(self, source: CrossAttentionBlock, memory: CrossAttentionBlock) -> None:
        """Set the weights, those of the two blocks too, so that F is what G has been until now.
        Every weight of the memory is still learnt from there. This is for F = (G + M) / 2."""
        if source.normalize_before:  # G = T + a and M = T + b, so a is doubled and b is zero
            _scale(source.attention.out, 2)
            _scale(memory.attention.out, 0)
        else:  # each ends in a norm with a gain and a bias
            _scale(source.norm, 2)
            _scale(memory.norm, 0)


def _scale(module: nn.Module, factor: float) -> None:
    for parameter in module.parameters():
        parameter.data.mul_(factor)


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

    def begin_with_global(self, source: CrossAttentionBlock, memory: CrossAttentionBlock) -> None:
        nn.init.eye_(self.merge.weight)  # [I 0]


class GateFusion(Fusion):
    """y = sigmoid(W [G ; M] + b), F = y G + (1 - y) M, with one gate for each feature."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.gate = Gate(shape.dim)

    def forward(self, g: Tensor, m: Tensor, layout: Layout, history: History) -> Tensor:
        return self.gate.blend(g, m)

    def begin_with_global(self, source: CrossAttentionBlock, memory: CrossAttentionBlock) -> None:
        _scale(self.gate, 0)  # y = 1/2: a gate that was shut would hardly learn to open
        super().begin_with_global(source, memory)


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

    def begin_with_global(self, source: CrossAttentionBlock, memory: CrossAttentionBlock) -> None:
        _scale(self.block.attention.out, 0)
        if not source.normalize_before:  # a second norm changes nothing but its gain and bias
            self.block.norm.load_state_dict(source.norm.state_dict())
            source.norm.reset_parameters()


FUSIONS: dict[str, type[Fusion]] = {
    "cat": CatFusion,
    "gate": GateFusion,
    "mean": MeanFusion,
    "attn": AttentionFusion,
}
