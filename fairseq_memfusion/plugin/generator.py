"""Our beam search, in the place of fairseq's generator wherever it gives the same."""

from itertools import pairwise
from typing import Any

import torch
from fairseq.search import BeamSearch
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor

from fairseq_memfusion.search.batches import search
from fairseq_memfusion.search.beam import Hypothesis, Settings, Source
from fairseq_memfusion.search.engines import Engines
from fairseq_memfusion.search.steps import Steps
from fairseq_memfusion.text.dictionary import EOS, PAD

Beam = list[dict[str, Any]]  # fairseq's hypotheses for one sentence, best first


def can_replace(generator: Any) -> bool:
    """Whether it is a plain beam search over our networks, which may be in DDP's wrapper."""
    return (
        type(generator) is SequenceGenerator
        and type(generator.search) is BeamSearch
        and all(hasattr(model, "network") for model in generator.model.models)
        and generator.lm_model is None
        and generator.repeat_ngram_blocker is None
        and getattr(generator, "token_indices_to_suppress", None) is None
        and (generator.temperature, generator.eos) == (1, EOS)
        and generator.unk_penalty >= 0
    )


class Generator:
    """Takes its settings from a generator that it `can_replace`, and leaves prefixes to that."""

    def __init__(self, stock: Any, nbest: int | None = None) -> None:
        self.stock = stock
        self.symbols_to_strip_from_output = stock.symbols_to_strip_from_output
        steps = Steps([model.network for model in stock.model.models], stock.max_len)
        self.engines = Engines(steps, torch.get_num_threads())
        self.find = search
        self.settings = Settings(
            beam=stock.beam_size,
            nbest=nbest or stock.beam_size,
            max_len_a=stock.max_len_a,
            max_len_b=stock.max_len_b,
            min_len=stock.min_len,
            length_penalty=stock.len_penalty if stock.normalize_scores else 0.0,
            unknown_penalty=stock.unk_penalty,
        )

    def generate(self, models: Any, sample: dict[str, Any], **forced: Any) -> list[Beam]:
        if any(value is not None for value in forced.values()):
            return self.stock.generate(models, sample, **forced)
        return self.search(sources_of(sample["net_input"]))

    def search(self, sources: list[Source]) -> list[Beam]:
        beams = self.find(self.engines.choose(len(sources)), sources, self.settings)
        return [[_as_fairseqs(hypothesis) for hypothesis in beam] for beam in beams]


def sources_of(inputs: dict[str, Tensor]) -> list[Source]:
    tokens = inputs["src_tokens"].cpu().numpy()
    grids = {key: inputs[key].cpu() for key in ("src_analysis", "src_vectors") if key in inputs}
    return [
        Source(row[row != PAD], {key: grid[index][row != PAD] for key, grid in grids.items()})
        for index, row in enumerate(tokens)
    ]


def _as_fairseqs(hypothesis: Hypothesis) -> dict[str, Any]:
    steps = [after - before for before, after in pairwise([0.0, *hypothesis.totals])]
    return fairseq_hypothesis(
        torch.tensor(hypothesis.tokens), torch.tensor(steps), torch.tensor(hypothesis.score)
    )


def fairseq_hypothesis(tokens: Tensor, scores: Tensor, score: Tensor) -> dict[str, Any]:
    nothing = {"attention": torch.empty(0), "alignment": torch.empty(0)}
    return {"tokens": tokens, "score": score, "positional_scores": scores, **nothing}
