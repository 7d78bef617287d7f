"""The settings of the Transformer family."""

from dataclasses import dataclass
from typing import Any, ClassVar

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.blocks import ACTIVATIONS, Shape
from fairseq_memfusion.layers.fusion import FUSIONS
from fairseq_memfusion.layers.layer_fusion import LAYER_FUSIONS
from fairseq_memfusion.models.config import NetworkConfig, option


def _size(layers: int, dim: int, ffn_dim: int, heads: int) -> dict[str, Any]:
    stack = {"layers": layers, "embed_dim": dim, "ffn_embed_dim": ffn_dim, "attention_heads": heads}
    return {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in stack.items()}


@dataclass
class TransformerConfig(NetworkConfig):
    SIZES: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": _size(4, 128, 256, 4),
        "small": _size(6, 256, 1024, 4),
        "base": _size(6, 512, 2048, 8),
    }

    encoder_layers: int = option(6, "number of encoder layers")
    encoder_ffn_embed_dim: int = option(2048, "width of the encoder's feed-forward blocks")
    encoder_attention_heads: int = option(8, "number of encoder attention heads")
    encoder_normalize_before: bool = option(False, "normalise before each encoder block")
    decoder_layers: int = option(6, "number of decoder layers")
    decoder_ffn_embed_dim: int = option(2048, "width of the decoder's feed-forward blocks")
    decoder_attention_heads: int = option(8, "number of decoder attention heads")
    decoder_normalize_before: bool = option(False, "normalise before each decoder block")
    activation_fn: str = option("relu", "feed-forward activation", tuple(ACTIVATIONS))
    dropout: float = option(0.1, "dropout on the embeddings and each block's output")
    attention_dropout: float = option(0.0, "dropout on attention weights")
    activation_dropout: float = option(0.0, "dropout inside the feed-forward blocks")

    memory: str = option("none", "the second memory", ("none", "gru", "layers", "keywords"))
    fusion: str = option("cat", "how the decoder merges the two memories", tuple(FUSIONS))
    memory_layers: int = option(0, "depth of the second encoder (default: as the first)")
    memory_bidirectional: bool = option(False, "the memory GRUs read in both directions")
    memory_residual: bool = option(False, "add each memory GRU's input to its output")
    key_word_share: float = option(0.3, "share of a source's tokens that are key words")
    layer_fusion: str = option("none", "how a stack's layers make its output", tuple(LAYER_FUSIONS))

    def __post_init__(self) -> None:
        self.memory_layers = self.memory_layers or self.encoder_layers
        super().__post_init__()
        for side in ("encoder", "decoder"):
            shape = self.shape(side)
            if shape.dim % shape.heads or shape.dim % 2 or shape.dim < 4:
                raise InputError(
                    f"--{side}-embed-dim is {shape.dim}, and must be even, at least 4 and a "
                    f"multiple of --{side}-attention-heads ({shape.heads})"
                )

    def shape(self, side: str) -> Shape:
        """Of the "encoder" or the "decoder"."""
        return Shape(
            dim=getattr(self, f"{side}_embed_dim"),
            ffn_dim=getattr(self, f"{side}_ffn_embed_dim"),
            heads=getattr(self, f"{side}_attention_heads"),
            normalize_before=getattr(self, f"{side}_normalize_before"),
            dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            activation_dropout=self.activation_dropout,
            activation=self.activation_fn,
        )
