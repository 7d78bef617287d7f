"""The Transformer, with an optional second memory and optional fusion of its layers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.attention import History, Keys
from fairseq_memfusion.layers.blocks import (
    CrossAttentionBlock,
    EncoderLayer,
    FeedForwardBlock,
    SelfAttentionBlock,
)
from fairseq_memfusion.layers.embedding import InputEmbedding
from fairseq_memfusion.layers.fusion import FUSIONS
from fairseq_memfusion.layers.layer_fusion import LAYER_FUSIONS
from fairseq_memfusion.layers.layout import Hypotheses, Layout, Memory
from fairseq_memfusion.layers.linear import linear
from fairseq_memfusion.layers.nested import rows_of
from fairseq_memfusion.models.network import Annotations, Encoded, Network, Vocabularies
from fairseq_memfusion.models.second_memory import (
    GRUMemory,
    KeyWordMemory,
    LayerMemory,
    SecondMemory,
)
from fairseq_memfusion.models.tables import embedding_tables, output_weight
from fairseq_memfusion.models.transformer_config import TransformerConfig


@dataclass
class TransformerState:
    source_keys: list[list[Keys]]  # by layer, then by memory
    history: History
    position: Tensor  # [1] at a step, and [rows] for a whole target
    wants_attention: bool = False
    attention: Tensor | None = None
    words: Tensor | None = None

    def follow(self, parents: Tensor) -> None:
        self.history.follow(parents)

    def keep(self, sentences: Tensor) -> None:
        self.history.keep(sentences)
        self.source_keys = rows_of(self.source_keys, sentences)


class Encoder(nn.Module):
    def __init__(self, config: TransformerConfig, table: nn.Embedding) -> None:
        super().__init__()
        shape = config.shape("encoder")
        self.embedding = InputEmbedding(table, config.max_source_positions, config.dropout)
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(config.encoder_layers))
        self.layer_fusion = LAYER_FUSIONS[config.layer_fusion](shape.dim, config.encoder_layers)
        self.norm = shape.final_norm()
        self.memory: SecondMemory | None = None
        if config.memory == "gru":
            self.memory = GRUMemory(
                shape, config.memory_layers, config.memory_bidirectional, config.memory_residual
            )
        elif config.memory == "layers":
            self.memory = LayerMemory(shape, config.encoder_layers)
        elif config.memory == "keywords":
            share, size = config.key_word_share, table.num_embeddings
            self.memory = KeyWordMemory(shape, config.memory_layers, share, size)

    def forward(self, source: Tensor, layout: Layout) -> Encoded:
        x = embedded = self.embedding(layout.pack(source), layout.positions())
        outputs = [x := layer(x, layout) for layer in self.layers]
        memories = [Memory(self.norm(self.layer_fusion(outputs)), layout)]
        if self.memory is not None:
            memories.append(self.memory(source, Memory(embedded, layout), outputs))
        return Encoded(tuple(memories))


class DecoderLayer(nn.Module):
    """T = AddNorm(x, MaskedSelfAttention(x))
    G = AddNorm(T, Attention(T, S))
    M = AddNorm(T, Attention(T, R))
    output = AddNorm(F, FeedForward(F)), where F = fusion(G, M), or G with no second memory
    """

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        shape, dual = config.shape("decoder"), config.memory != "none"
        self.self_attention = SelfAttentionBlock(shape)
        self.source_attention = CrossAttentionBlock(shape, config.encoder_embed_dim)
        self.fusion = FUSIONS[config.fusion](shape) if dual else None
        if dual:
            self.memory_attention = CrossAttentionBlock(shape, config.encoder_embed_dim)
        self.feed_forward = FeedForwardBlock(shape)

    def source_keys(self, encoded: Encoded) -> list[Keys]:
        blocks = [self.source_attention, *([self.memory_attention] if self.fusion else [])]
        pairs = zip(blocks, encoded.memories, strict=True)
        return [block.attention.keys(memory.rows, memory.layout) for block, memory in pairs]

    def forward(
        self, x: Tensor, layout: Layout, keys: list[Keys], state: TransformerState, last: bool
    ) -> Tensor:
        t = self.self_attention(x, layout, state.history)
        if last and state.wants_attention:
            state.attention = self.source_attention.weights(t, layout, keys[0]).flatten(0, 1)
        x = self.source_attention(t, layout, keys[0])
        if self.fusion is not None:
            x = self.fusion(x, self.memory_attention(t, layout, keys[1]), layout, state.history)
        return self.feed_forward(x)


class Decoder(nn.Module):
    def __init__(self, config: TransformerConfig, table: nn.Embedding) -> None:
        super().__init__()
        shape = config.shape("decoder")
        self.embedding = InputEmbedding(table, config.max_target_positions, config.dropout)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.layer_fusion = LAYER_FUSIONS[config.layer_fusion](shape.dim, config.decoder_layers)
        self.norm = shape.final_norm()

    def forward(self, tokens: Tensor, layout: Layout, state: TransformerState) -> Tensor:
        """[batch, length] -> [rows, dim]."""
        x = self.embedding(layout.pack(tokens), state.position)
        outputs: list[Tensor] = []
        for layer, keys in zip(self.layers, state.source_keys, strict=True):
            x = layer(x, layout, keys, state, last=len(outputs) + 1 == len(self.layers))
            outputs.append(x)
        return self.norm(self.layer_fusion(outputs))


class Transformer(Network):
    def __init__(self, config: TransformerConfig, vocabularies: Vocabularies) -> None:
        super().__init__(vocabularies)
        source, target = embedding_tables(config, vocabularies)
        self.encoder = Encoder(config, source)
        self.decoder = Decoder(config, target)
        self.output_weight = output_weight(config, target, config.decoder_embed_dim)
        self.needs_document_counts = config.memory == "keywords"

    def set_document_counts(self, counts: Tensor) -> None:
        self.encoder.get_buffer("memory.document_counts").copy_(counts)

    def encode(self, source: Tensor, annotations: Annotations) -> Encoded:
        return self.encoder(source, Layout(source != self.pad))

    def features(self, previous: Tensor, layout: Layout, encoded: Encoded) -> Tensor:
        history = History(layout.visible(causal=True))
        state = TransformerState(self._source_keys(encoded), history, layout.positions())
        return self.decoder(previous, layout, state)

    def start(self, encoded: Encoded) -> TransformerState:
        mask = encoded.memories[0].layout.mask
        history = History(mask[:, None, None, :0])
        position = mask.new_zeros(1, dtype=torch.long)
        return TransformerState(self._source_keys(encoded), history, position)

    def _source_keys(self, encoded: Encoded) -> list[list[Keys]]:
        layers = (layer for layer in self.decoder.layers if isinstance(layer, DecoderLayer))
        return [layer.source_keys(encoded) for layer in layers]

    def step(self, tokens: Tensor, layout: Hypotheses, state: TransformerState) -> Tensor:
        state.history.grow(tokens)
        features = self.decoder(tokens, layout, state)
        state.position = state.position + 1
        return linear(features, self.output_weight)
