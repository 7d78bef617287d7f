"""The second memory R that a dual-encoder Transformer reads beside the encoder's output S."""

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.blocks import EncoderLayer, SelfAttentionBlock, Shape
from fairseq_memfusion.layers.layer_fusion import LayerWeightedSum
from fairseq_memfusion.layers.layout import Layout, Memory, share_of
from fairseq_memfusion.layers.recurrent import GRU


class SecondMemory(nn.Module):
    def forward(self, source: Tensor, embedded: Memory, layer_outputs: list[Tensor]) -> Memory:
        """R, from the source's tokens, its embeddings and the output of each encoder layer."""
        raise NotImplementedError


class GRUMemoryLayer(nn.Module):
    """h = GRU(x), then AddNorm(h, SelfAttention(h)). Two directions get half the width each.

    With `residual`, which the paper does not have, h = x + GRU(x).
    """

    def __init__(self, shape: Shape, bidirectional: bool, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        directions = (False, True) if bidirectional else (False,)
        width = shape.dim // len(directions)
        self.grus = nn.ModuleList(GRU(shape.dim, width, reverse) for reverse in directions)
        self.self_attention = SelfAttentionBlock(shape)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        states = [gru(x, layout) for gru in self.grus]
        h = torch.cat(states, 1) if states[1:] else states[0]
        return self.self_attention(x + h if self.residual else h, layout)


class GRUMemory(SecondMemory):
    """The memory encoder of Chen, Liu and Zhang (2023)."""

    def __init__(self, shape: Shape, layers: int, bidirectional: bool, residual: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            GRUMemoryLayer(shape, bidirectional, residual) for _ in range(layers)
        )
        self.norm = shape.final_norm()

    def forward(self, source: Tensor, embedded: Memory, layer_outputs: list[Tensor]) -> Memory:
        x = embedded.rows
        for layer in self.layers:
            x = layer(x, embedded.layout)
        return Memory(self.norm(x), embedded.layout)


class LayerMemory(SecondMemory):
    """A learned weighted sum of the encoder's layers."""

    def __init__(self, shape: Shape, encoder_layers: int) -> None:
        super().__init__()
        self.mix = LayerWeightedSum(shape.dim, encoder_layers)
        self.norm = shape.final_norm()

    def forward(self, source: Tensor, embedded: Memory, layer_outputs: list[Tensor]) -> Memory:
        return Memory(self.norm(self.mix(layer_outputs)), embedded.layout)


class KeyWordMemory(SecondMemory):
    """A second Transformer encoder that reads only the tokens of highest IDF, in their places."""

    document_counts: Tensor

    def __init__(self, shape: Shape, layers: int, share: float, vocabulary_size: int) -> None:
        super().__init__()
        self.share = share
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(layers))
        self.norm = shape.final_norm()
        # IDF falls as the count rises. Whole numbers keep their order in half precision too.
        self.register_buffer("document_counts", torch.zeros(vocabulary_size, dtype=torch.long))

    def key_words(self, source: Tensor, mask: Tensor) -> Tensor:
        """[batch, length]: true at each sentence's rarest tokens. Of equals, the earlier wins."""
        counts = self.document_counts[source].masked_fill(~mask, torch.iinfo(torch.long).max)
        ranks = counts.argsort(dim=1, stable=True).argsort(dim=1)
        return ranks < share_of(mask, self.share)

    def forward(self, source: Tensor, embedded: Memory, layer_outputs: list[Tensor]) -> Memory:
        layout = Layout(self.key_words(source, embedded.layout.mask))
        x = layout.pack(embedded.layout.unpack(embedded.rows))
        for layer in self.layers:
            x = layer(x, layout)
        return Memory(self.norm(x), layout)
