"""The recurrent encoder-decoder, with its initialisation and its optional candidate box."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_memfusion.layers.candidate_box import CandidateBox, logits_of
from fairseq_memfusion.layers.layout import Hypotheses, Layout
from fairseq_memfusion.layers.linear import linear
from fairseq_memfusion.models.config import Needs
from fairseq_memfusion.models.network import Annotations, Encoded, Network, Vocabularies
from fairseq_memfusion.models.recurrent_config import RecurrentConfig
from fairseq_memfusion.models.recurrent_decoder import Decoder, RecurrentState
from fairseq_memfusion.models.recurrent_encoder import Encoder, RecurrentEncoded
from fairseq_memfusion.models.tables import embedding_tables, output_weight
from fairseq_memfusion.pretrained.bert import Bert


class Recurrent(Network):
    def __init__(self, config: RecurrentConfig, vocabularies: Vocabularies) -> None:
        super().__init__(vocabularies)
        source, target = embedding_tables(config, vocabularies)
        self.encoder = Encoder(config, vocabularies, source)
        self.decoder = Decoder(config, target)
        self.output_weight = output_weight(config, target, config.output_dim)
        self.target_bert, self.box = config.target_bert, None
        if config.candidate_box:
            self.box = CandidateBox(
                config.decoder_embed_dim + config.output_dim,
                config.candidate_rank,
                vocabularies.target_size,
                config.candidate_words,
            )
            self.words_a_step = self.box.words and self.box.words + 1
        self.has_attention = config.attends_in_turn or config.pruning_attention
        self.traceable = config.needs() == Needs() and not config.multichannel
        self._start_uniformly(config.init_ranges())

    def _start_uniformly(self, ranges: list[float | None]) -> None:
        """The first range is also that of the embeddings, the output layer and the attention."""
        depths = {
            parameter: depth
            for layers, first in (
                (self.encoder.layers, int(self.encoder.multichannel is not None)),
                (self.decoder.layers, 0),
            )
            for depth, layer in enumerate(layers, first)
            for parameter in layer.parameters()
        }
        norms = {p for m in self.modules() if isinstance(m, nn.LayerNorm) for p in m.parameters()}
        for parameter in self.parameters():
            bound = ranges[min(depths.get(parameter, 0), len(ranges) - 1)]
            if bound and parameter not in norms:
                nn.init.uniform_(parameter, -bound, bound)

    @torch.no_grad()
    def load_pretrained(self, target_symbols: list[str]) -> None:
        if self.target_bert:
            table = self.decoder.table.weight
            rows, known = Bert(self.target_bert).static_table(target_symbols, table.size(1))
            table[known] = rows[known].to(table) * table.std()

    def encode(self, source: Tensor, annotations: Annotations) -> RecurrentEncoded:
        return self.encoder(source, annotations)

    def features(self, previous: Tensor, layout: Layout, encoded: Encoded) -> Tensor:
        assert isinstance(encoded, RecurrentEncoded)
        return self.decoder(previous, layout, self.decoder.start(encoded))

    def start(self, encoded: Encoded) -> RecurrentState:
        assert isinstance(encoded, RecurrentEncoded)
        return self.decoder.start(encoded)

    def step(self, tokens: Tensor, layout: Hypotheses, state: RecurrentState) -> Tensor:
        features = layout.pack_cells(self.decoder.step(tokens, state))
        if self.box is None or not self.words_a_step:
            return linear(features, self.output_weight)
        words, odds = self.box.propose(self.decoder.table(layout.pack(tokens)), features)
        state.words = F.pad(words, (0, 1), value=self.pad)  # for the others: no search picks it
        return logits_of(words, odds, features, self.output_weight)

    def side_outputs(self, previous: Tensor, features: Tensor) -> list[tuple[Tensor, Tensor]]:
        if self.box is None:
            return []
        return [(self.box(self.decoder.table(previous), features), self.box.table.weight)]

    def validation_counts(self, previous: Tensor, encoded: Encoded) -> dict[str, Tensor]:
        """How often the box holds the full softmax's best word, after the reference's prefix."""
        assert self.box is not None
        layout, previous = Layout(previous != self.pad), self.as_written(previous)
        features = self.features(previous, layout, encoded)
        embedded = self.decoder.table(layout.pack(previous))
        words, _ = self.box.propose(embedded, features)
        best = torch.cat([linear(x, self.output_weight).argmax(1) for x in features.split(512)])
        return {"box_hits": ((words == best[:, None]).any(1) & layout.pack(layout.mask)).sum()}
