"""Searches whose candidates are ranked anew: by a second model, or led by single heads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.heads import led_by_each_head
from fairseq_memfusion.models.network import Network
from fairseq_memfusion.search.batches import BatchEngine, search
from fairseq_memfusion.search.beam import Hypothesis, Settings, Source
from fairseq_memfusion.search.engines import Engines
from fairseq_memfusion.search.steps import Steps, inputs_of
from fairseq_memfusion.text.dictionary import EOS, PAD

Beams = list[list[Hypothesis]]

_BATCH_TOKENS = 2048  # of target, whose logits are held at once


class Reranker:
    """A hypothesis scores the mean of what the searching model and this one give it."""

    def __init__(self, network: Network) -> None:
        self._network = network

    def search(self, engine: BatchEngine, sources: list[Source], settings: Settings) -> Beams:
        beams = search(engine, sources, replace(settings, nbest=settings.beam, prune=None))
        second = rescored(self._network, sources, beams, settings.length_penalty)
        return [
            _ranked([replace(a, score=(a.score + b.score) / 2) for a, b in zip(*two, strict=True)])[
                : settings.nbest
            ]
            for two in zip(beams, second, strict=True)
        ]


def require_room(reranker: Sequence[int], others: Sequence[Sequence[int]]) -> None:
    """Each is a model's limits on the source and on the target."""
    needed = list(map(min, zip(*others, strict=True)))
    for side, has, needs in zip(("source", "target"), reranker, needed, strict=True):
        if has < needs:
            raise InputError(
                f"the reranker has --max-{side}-positions {has}, and must have at least the "
                f"{needs} of the model that it reranks"
            )


class HeadSearch:
    """The model's best translation, and then those that its heads lead to, where they differ."""

    def __init__(self, steps: Steps, workers: int, fast: bool = False) -> None:
        (self._network,) = steps.networks
        self._engines = [
            Engines(Steps([led], steps.longest_target), workers, fast)
            for led in led_by_each_head(self._network)
        ]
        self.most = 1 + len(self._engines)

    def search(self, engine: BatchEngine, sources: list[Source], settings: Settings) -> Beams:
        one = replace(settings, nbest=1)
        beams = search(engine, sources, one)
        if settings.nbest == 1:
            return beams
        by_head = [search(engines.choose(len(sources)), sources, one) for engines in self._engines]
        led = [[best for (best,) in own] for own in zip(*by_head, strict=True)]
        scored = rescored(self._network, sources, led, settings.length_penalty)
        for beam, others in zip(beams, scored, strict=True):
            for other in _ranked(others):
                if len(beam) < settings.nbest and all(other.tokens != h.tokens for h in beam):
                    beam.append(other)
        return beams


def _ranked(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: (hypothesis.missing, -hypothesis.score))


@torch.no_grad()
def rescored(
    network: Network, sources: Sequence[Source], beams: Beams, length_penalty: float
) -> Beams:
    """The same hypotheses with this network's scores, in whichever direction it writes."""
    found: Beams = [[] for _ in beams]
    device = network.output_weight.device
    for batch in _batches(beams):
        rows = [(place, h) for place, index in enumerate(batch) for h in beams[index]]
        encoded = network.encode(*inputs_of([sources[index] for index in batch], device))
        encoded = encoded.select(torch.tensor([place for place, _ in rows], device=device))
        previous, target = (
            pad_sequence([torch.tensor(tokens) for tokens in side], True, PAD).to(device)
            for side in ([[EOS, *h.tokens[:-1]] for _, h in rows], [h.tokens for _, h in rows])
        )
        scores = network.logits(previous, encoded)[0].log_softmax(2, dtype=torch.float32)
        all_totals = scores.gather(2, target[:, :, None])[:, :, 0].cumsum(1).tolist()
        for (place, hypothesis), totals in zip(rows, all_totals, strict=True):
            totals = totals[: len(hypothesis.tokens)]
            score = totals[-1] / len(totals) ** length_penalty
            found[batch[place]].append(replace(hypothesis, score=score, totals=totals))
    return found


def _batches(beams: Beams) -> Iterator[list[int]]:
    longest = [max(len(hypothesis.tokens) for hypothesis in beam) for beam in beams]
    batch: list[int] = []
    rows = 0
    for index in sorted(range(len(beams)), key=longest.__getitem__):
        rows += len(beams[index])
        if batch and rows * longest[index] > _BATCH_TOKENS:
            yield batch
            batch, rows = [], len(beams[index])
        batch.append(index)
    if batch:
        yield batch
