"""The encoder that all recurrent models share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.attention import RelativeSelfAttention
from fairseq_memfusion.layers.dropout import Dropout
from fairseq_memfusion.layers.gate import Gate
from fairseq_memfusion.layers.layout import Layout, Memory
from fairseq_memfusion.layers.linear import Linear, compute_dtype
from fairseq_memfusion.layers.multichannel import MemoryGRU
from fairseq_memfusion.layers.order import reordered, reversal
from fairseq_memfusion.layers.pruning import Pruning
from fairseq_memfusion.layers.recurrent import ENCODER_CELLS, CellState, RecurrentLayer
from fairseq_memfusion.models.network import Annotations, Encoded, Vocabularies
from fairseq_memfusion.models.recurrent_config import RecurrentConfig

# Embeddings and a cell's states are small. An update made from normalised vectors would drown them.
_UPDATE_SCALE = 0.1


@dataclass(frozen=True)
class RecurrentEncoded(Encoded):
    """The memories are the annotations of all tokens and then, with pruning, those it kept."""

    summary: Tensor  # [batch, annotation_dim]: the one fixed vector
    last: list[CellState]  # of each layer
    analysis: Tensor | None
    kept: Tensor | None  # [batch, kept]: where in the source the pruned memory's tokens were

    def select(self, sentences: Tensor) -> "RecurrentEncoded":
        return RecurrentEncoded(
            super().select(sentences).memories,
            self.summary[sentences],
            [tuple(part[sentences] for part in state) for state in self.last],
            *(None if x is None else x[sentences] for x in (self.analysis, self.kept)),
        )


def _joined(directions: list[Tensor]) -> Tensor:
    return torch.cat(directions, 1) if directions[1:] else directions[0]


class Layer(nn.ModuleList):
    """One or both directions. Their states are concatenated."""

    def __init__(self, cell: str, in_dim: int, dim: int, two_way: bool) -> None:
        super().__init__(ENCODER_CELLS[cell](in_dim, dim, r) for r in (False, True)[: 1 + two_way])

    def forward(self, x: Tensor, layout: Layout) -> tuple[Tensor, CellState]:
        directions = cast(Iterable[RecurrentLayer], self)
        states, last = zip(*(direction.read(x, layout) for direction in directions), strict=True)
        return _joined(list(states)), tuple(_joined(list(p)) for p in zip(*last, strict=True))


class MultiChannel(nn.Module):
    """The first layer, with its memory M, and the blend of M, the top states h and the embeddings:

    annotation = Gate([e ; e], Gate(M, h))
    """

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        ways = (False, True)[: 1 + config.encoder_bidirectional]
        self.directions = nn.ModuleList(MemoryGRU(config.encoder_hidden_size, r) for r in ways)
        self.memory_gate, self.embedding_gate = Gate(config.states_dim), Gate(config.states_dim)

    def forward(self, x: Tensor, layout: Layout) -> tuple[Tensor, CellState, Tensor]:
        states, memories = zip(*(way(x, layout) for way in self.directions), strict=True)
        last = [layout.last(rows, reverse=bool(way)) for way, rows in enumerate(states)]
        return _joined(list(states)), (_joined(last),), _joined(list(memories))

    def blend(self, embedded: Tensor, states: Tensor, memory: Tensor) -> Tensor:
        embedded = _joined([embedded] * len(self.directions))
        return self.embedding_gate.blend(embedded, self.memory_gate.blend(memory, states))


class Encoder(nn.Module):
    def __init__(self, config: RecurrentConfig, sizes: Vocabularies, table: nn.Embedding) -> None:
        super().__init__()
        self.pad, self.eos, self.reverses = sizes.pad, sizes.eos, config.reverse_source
        self.table, self.dropout = table, Dropout(config.dropout)
        self.vectors = Linear(sizes.vector_dim, table.embedding_dim) if config.source_bert else None
        self.multichannel = MultiChannel(config) if config.multichannel else None
        inputs = [table.embedding_dim] + [config.states_dim] * (config.encoder_layers - 1)
        self.layers = nn.ModuleList(
            Layer(config.cell, in_dim, config.encoder_hidden_size, config.encoder_bidirectional)
            for in_dim in inputs[config.multichannel :]
        )
        self.self_attention = self.tags = self.pruning = None
        if config.relative_positions:
            heads, reach = config.attention_heads, config.max_relative_distance
            self.norm = nn.LayerNorm(config.states_dim)
            self.self_attention = RelativeSelfAttention(
                config.states_dim, heads, reach, config.attention_dim
            )
        if config.tag_dim:
            self.tag_table = nn.Embedding(sizes.tags, config.tag_dim)
            self.tags = Layer("gru", config.tag_dim, config.tag_dim, two_way=True)
        if config.pruning_attention:
            self.pruning = Pruning(config.annotation_dim, config.kept_share)

    def forward(self, source: Tensor, annotations: Annotations) -> RecurrentEncoded:
        layout = Layout(source != self.pad)
        order = reversal(source, self.pad, self.eos) if self.reverses else None
        states, last = self._read(self._embed(source, annotations, layout, order), layout)
        if order is not None:
            states = layout.pack(reordered(layout.unpack(states), order))
        summary = last[-1][0]
        if self.self_attention is not None:
            update = _UPDATE_SCALE * self.dropout(self.self_attention(self.norm(states), layout))
            states, summary = states + update, summary + layout.last(update)
        if self.tags is not None:
            assert annotations.analysis is not None
            tags = self.tag_table(layout.pack(annotations.analysis[..., 0])).to(states.dtype)
            tag_states, (tag_summary,) = self.tags(self.dropout(tags), layout)
            states, summary = _joined([states, tag_states]), _joined([summary, tag_summary])
        memories, kept = [Memory(states, layout)], None
        if self.pruning is not None:
            pruned, kept = self.pruning(memories[0])
            memories.append(pruned)
        return RecurrentEncoded(tuple(memories), summary, last, annotations.analysis, kept)

    def _embed(
        self, source: Tensor, annotations: Annotations, layout: Layout, order: Tensor | None
    ) -> Tensor:
        x = self.table(layout.pack(reordered(source, order)))
        x = x.to(compute_dtype(x))
        if self.vectors is not None:
            assert annotations.vectors is not None
            vectors = layout.pack(reordered(annotations.vectors, order)).to(x.dtype)
            x = x + _UPDATE_SCALE * self.vectors(self.dropout(vectors))
        return self.dropout(x)

    def _read(self, embedded: Tensor, layout: Layout) -> tuple[Tensor, list[CellState]]:
        x, last = embedded, []
        if self.multichannel is not None:
            x, state, memory = self.multichannel(x, layout)
            last.append(state)
        for layer in self.layers:
            x, state = layer(self.dropout(x) if last else x, layout)
            last.append(state)
        if self.multichannel is not None:
            x = self.multichannel.blend(embedded, x, memory)
        return x, last
