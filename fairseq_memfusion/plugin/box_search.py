"""fairseq's beam search over only the words in a candidate box.

fairseq's generator makes several passes over [hypotheses, vocabulary] at each step, which is work
that a box is meant to save. Here its vocabulary is a few columns: the special symbols, at their
own numbers so that its rules for them hold, and then each hypothesis's box.
"""

import math
from typing import Any

import torch
from fairseq.search import BeamSearch
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor

from fairseq_memfusion.plugin.model import UNSCORED


class _BoxedModel(EnsembleModel):
    words: Tensor  # [hypotheses, columns]: the word in each column of the last step

    def forward_decoder(
        self, tokens: Tensor, encoder_outs: Any, states: Any, temperature: float = 1.0
    ) -> tuple[Tensor, Tensor | None]:
        decoder = self.single_model.decoder
        logits, extra = decoder(tokens, encoder_outs[0], states[0])
        scores = (logits[:, 0] / temperature).log_softmax(1, dtype=torch.float32)
        words, special = extra["words"], decoder.dictionary.nspecial
        columns = torch.arange(special + words.size(1), device=words.device)
        self.words = torch.cat([columns[:special].expand(len(words), -1), words], 1)
        narrow = torch.where(columns < special, UNSCORED, -math.inf).repeat(len(words), 1)
        narrow.scatter_(1, torch.where(words < special, words, columns[special:]), scores)
        return narrow, None if extra["attn"] is None else extra["attn"][:, 0]


class _BoxSearch(BeamSearch):
    def __init__(self, dictionary: Any, model: _BoxedModel) -> None:
        super().__init__(dictionary)
        self.model = model

    def step(self, step: int, lprobs: Tensor, *more: Any) -> tuple[Tensor, Tensor, Tensor]:
        scores, columns, beams = super().step(step, lprobs, *more)
        words = self.model.words.view(len(lprobs), -1)
        return scores, words.gather(1, beams * lprobs.size(2) + columns), beams


def fits_a_box(generator: Any) -> bool:
    """Whether this is a plain beam search of one model, whose box can fill the beam by itself."""
    if type(generator) is not SequenceGenerator or type(generator.search) is not BeamSearch:
        return False
    model, *others = generator.model.models
    words = model.network.words_a_step if hasattr(model, "network") else 0
    by_word = generator.lm_model, generator.repeat_ngram_blocker, *others
    fills_beam = words > generator.beam_size + generator.tgt_dict.nspecial
    return fills_beam and all(part is None for part in by_word)


def narrowed(generator: Any) -> Any:
    """Change a generator that `fits_a_box`. It then takes no prefix."""
    model = generator.model.single_model
    generator.model = _BoxedModel([model])
    generator.search = _BoxSearch(generator.tgt_dict, generator.model)
    generator.vocab_size = generator.tgt_dict.nspecial + model.network.words_a_step
    return generator
