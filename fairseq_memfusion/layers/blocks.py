"""Transformer sublayers, each with its residual connection and norm."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_memfusion.layers.attention import CrossAttention, History, Keys, SelfAttention
from fairseq_memfusion.layers.dropout import Dropout
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.linear import Linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "gelu": F.gelu}


@dataclass(frozen=True)
class Shape:
    """What the sublayers of one stack have in common."""

    dim: int
    ffn_dim: int
    heads: int
    normalize_before: bool = False
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    activation: str = "relu"

    def final_norm(self) -> nn.Module:
        """With the norm before each sublayer, a stack's output still needs one."""
        return nn.LayerNorm(self.dim) if self.normalize_before else nn.Identity()


class Block(nn.Module):
    """Norm after: LayerNorm(x + dropout(f(x))). Norm before: x + dropout(f(LayerNorm(x)))."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.dim)
        self.dropout = Dropout(shape.dropout)
        self.normalize_before = shape.normalize_before

    def _enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.normalize_before else x

    def _leave(self, x: Tensor, update: Tensor) -> Tensor:
        x = self.dropout(update, residual=x)
        return x if self.normalize_before else self.norm(x)


class FeedForwardBlock(Block):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.expand = Linear(shape.dim, shape.ffn_dim)
        self.activation = ACTIVATIONS[shape.activation]
        self.activation_dropout = Dropout(shape.activation_dropout)
        self.contract = Linear(shape.ffn_dim, shape.dim)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation_dropout(self.activation(self.expand(self._enter(x))))
        return self._leave(x, self.contract(hidden))


class SelfAttentionBlock(Block):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.attention = SelfAttention(shape.dim, shape.heads, shape.attention_dropout)

    def forward(self, x: Tensor, layout: Layout, history: History | None = None) -> Tensor:
        return self._leave(x, self.attention(self._enter(x), layout, history))


class CrossAttentionBlock(Block):
    def __init__(self, shape: Shape, memory_dim: int, width: int = 0) -> None:
        super().__init__(shape)
        self.attention = CrossAttention(
            shape.dim, memory_dim, shape.heads, shape.attention_dropout, width
        )

    def forward(self, x: Tensor, layout: Layout, keys: Keys) -> Tensor:
        return self._leave(x, self.attention(self._enter(x), layout, keys))

    def weights(self, x: Tensor, layout: Layout, keys: Keys) -> Tensor:
        return self.attention.weights(self._enter(x), layout, keys)


class EncoderLayer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.self_attention = SelfAttentionBlock(shape)
        self.feed_forward = FeedForwardBlock(shape)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.feed_forward(self.self_attention(x, layout))
