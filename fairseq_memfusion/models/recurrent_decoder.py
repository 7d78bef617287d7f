"""The decoder that all recurrent models share."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.additive_attention import AdditiveAttention, SyntaxAttention
from fairseq_memfusion.layers.attention import Keys
from fairseq_memfusion.layers.blocks import CrossAttentionBlock, Shape
from fairseq_memfusion.layers.dropout import Dropout
from fairseq_memfusion.layers.layout import Hypotheses, Layout
from fairseq_memfusion.layers.linear import Linear, compute_dtype
from fairseq_memfusion.layers.nested import rows_of
from fairseq_memfusion.layers.recurrent import DECODER_CELLS, CellState, RecurrentLayer
from fairseq_memfusion.models.recurrent_config import RecurrentConfig
from fairseq_memfusion.models.recurrent_encoder import RecurrentEncoded


@dataclass
class RecurrentState:
    """`cells` and `summary` have a row for each hypothesis, and the rest one for each sentence."""

    cells: list[CellState]  # by layer
    summary: Tensor | None
    keys: Keys | None
    pruned_keys: Keys | None
    kept: Tensor | None
    mask: Tensor  # of the source
    wants_attention: bool = False
    attention: Tensor | None = None
    words: Tensor | None = None

    def follow(self, parents: Tensor) -> None:
        self.cells, self.summary = rows_of((self.cells, self.summary), parents.flatten())

    def keep(self, sentences: Tensor) -> None:
        numbers = torch.arange(self.cells[0][0].size(0), device=sentences.device)
        self.follow(numbers.view(self.mask.size(0), -1)[sentences])
        by_sentence = self.keys, self.pruned_keys, self.kept, self.mask
        self.keys, self.pruned_keys, self.kept, self.mask = rows_of(by_sentence, sentences)


class Decoder(nn.Module):
    """With e the last word's embedding, s the first layer's state and h the top layer's:

    none        s' = Cell(e, s)                                 output = h'
    fixed       s' = Cell([e ; summary], s)                     output = h'
    additive    s' = Cell([e ; c], s), c = Attention(s)         output = tanh(W [h' ; c] + b)
    """

    def __init__(self, config: RecurrentConfig, table: nn.Embedding) -> None:
        super().__init__()
        cell, dim = DECODER_CELLS[config.cell], config.decoder_hidden_size
        source_dim = config.annotation_dim
        self.table, self.dropout = table, Dropout(config.dropout)
        self.reads_summary, self.residual = config.context == "fixed", config.residual_embedding
        first = table.embedding_dim + (0 if config.context == "none" else source_dim)
        inputs = [first] + [dim] * (config.decoder_layers - 1)
        self.layers = nn.ModuleList(cell(in_dim, dim) for in_dim in inputs)
        self.bridge = self.attention = self.pruned_attention = None
        states_fit = config.encoder_layers == config.decoder_layers and source_dim == dim
        if not states_fit or config.tag_dim:
            self.bridge = Linear(source_dim, len(inputs) * cell.state_parts * dim)
        if config.attends_in_turn:
            attention = SyntaxAttention if config.context == "syntax" else AdditiveAttention
            self.attention = attention(dim, source_dim)
            self.read_out = Linear(dim + source_dim, config.output_dim)
        if config.pruning_attention:
            shape = Shape(config.output_dim, 0, config.attention_heads, True, config.dropout)
            self.pruned_attention = CrossAttentionBlock(shape, source_dim, config.attention_dim)
            self.norm = shape.final_norm()

    def start(self, encoded: RecurrentEncoded) -> RecurrentState:
        summary, memory, pruned = encoded.summary, encoded.memories[0], encoded.memories[-1]
        cells = [*encoded.last[:-1], (summary, *encoded.last[-1][1:])]
        if self.bridge is not None:
            parts = len(encoded.last[0])
            by_layer = self.bridge(summary).tanh().chunk(len(self.layers), dim=1)
            cells = [tuple(layer.chunk(parts, dim=1)) for layer in by_layer]
        keys = pruned_keys = None
        if self.attention is not None:
            keys = self.attention.keys(memory, encoded.analysis)
        if self.pruned_attention is not None:
            pruned_keys = self.pruned_attention.attention.keys(pruned.rows, pruned.layout)
        fixed = summary if self.reads_summary else None
        return RecurrentState(cells, fixed, keys, pruned_keys, encoded.kept, memory.layout.mask)

    def forward(self, previous: Tensor, layout: Layout, state: RecurrentState) -> Tensor:
        """A whole target: [batch, length] -> [rows, output_dim]."""
        x = embedded = self._embed(layout.pack(previous))
        context = None
        if state.summary is not None:
            x = torch.cat([x, layout.pack(state.summary[:, None].expand(*previous.shape, -1))], 1)
        for depth, (layer, start) in enumerate(zip(self.layers, state.cells, strict=True)):
            if depth == 0 and self.attention is not None:
                x, context = self._attend_in_turn(x, layout, state)
            else:
                x = layer(self.dropout(x) if depth else x, layout, start)
        return self._output(x, context, embedded, layout, state)

    def step(self, tokens: Tensor, state: RecurrentState) -> Tensor:
        """[sentences, hypotheses] -> [sentences hypotheses, output_dim]."""
        embedded = self._embed(tokens.flatten())
        x, context = self._first_layer_step(embedded, state)
        for depth in range(1, len(self.layers)):
            x = self._advance(depth, self.dropout(x), state)
        return self._output(x, context, embedded, Hypotheses(tokens), state)

    def _embed(self, tokens: Tensor) -> Tensor:
        x = self.table(tokens)
        return self.dropout(x.to(compute_dtype(x)))

    def _first_layer_step(self, x: Tensor, state: RecurrentState) -> tuple[Tensor, Tensor | None]:
        context = state.summary
        if self.attention is not None:
            context, weights = self.attention(state.cells[0][0], state.keys)
            state.attention = weights.float() if state.wants_attention else None
        if context is not None:
            x = torch.cat([x, context], 1)
        return self._advance(0, x, state), context

    def _advance(self, depth: int, x: Tensor, state: RecurrentState) -> Tensor:
        state.cells[depth] = cast(RecurrentLayer, self.layers[depth]).step(x, state.cells[depth])
        return state.cells[depth][0]

    def _attend_in_turn(self, x: Tensor, layout: Layout, state: RecurrentState) -> list[Tensor]:
        """The first layer's states and contexts. Only this layer cannot use a fused kernel."""
        steps = [self._first_layer_step(inputs, state) for inputs in layout.to_steps(x).unbind()]
        return [layout.from_steps(torch.stack(part)) for part in zip(*steps, strict=True)]

    def _output(
        self,
        x: Tensor,
        context: Tensor | None,
        embedded: Tensor,
        layout: Layout,
        state: RecurrentState,
    ) -> Tensor:
        if self.attention is not None:
            assert context is not None
            x = self.read_out(torch.cat([x, context], 1)).tanh()
        if self.pruned_attention is not None:
            if state.wants_attention:
                state.attention = self._pruned_weights(x, layout, state)
            x = self.norm(self.pruned_attention(x, layout, state.pruned_keys))
        return self.dropout(x, residual=embedded if self.residual else None)

    def _pruned_weights(self, x: Tensor, layout: Layout, state: RecurrentState) -> Tensor:
        """[hypotheses, source length], with zeros at the tokens that were pruned."""
        assert self.pruned_attention and state.pruned_keys and state.kept is not None
        weights = self.pruned_attention.weights(x, layout, state.pruned_keys)
        everywhere = weights.new_zeros(*weights.shape[:2], state.mask.size(1))
        return everywhere.scatter_(2, state.kept[:, None].expand_as(weights), weights).flatten(0, 1)
