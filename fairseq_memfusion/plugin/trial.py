"""Translates a split with a trained network as its weights now are, and scores that."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.plugin.trained import Trained
from fairseq_memfusion.processes import usable_cores
from fairseq_memfusion.search.batches import search
from fairseq_memfusion.search.beam import Hypothesis, Settings, Source
from fairseq_memfusion.search.engines import Engines
from fairseq_memfusion.search.lines import SourceEncoder
from fairseq_memfusion.search.steps import Steps
from fairseq_memfusion.text.filling import Segment

_MOST_SENTENCES = 2000


class Trial:
    def __init__(self, trained: Trained, split: str, beam: int, only: Sequence[int] = ()) -> None:
        """Raises FileNotFoundError if the data folder lacks the split. `only` names sentences."""
        self._task = task = trained.task
        task.load_dataset(split)
        dataset, most = task.dataset(split), trained.config.max_source_positions
        fitting = (dataset.src_sizes <= most).nonzero()[0].tolist()
        spread = fitting[:: 1 + len(fitting) // _MOST_SENTENCES]
        self.chosen: list[int] = [i for i in only if i in fitting] if only else spread
        annotations = task.annotator.of_split(split, dataset.src_sizes, None)
        self.sources = [
            Source(dataset.src[i].numpy(), {key: rows[i] for key, rows in annotations.items()})
            for i in self.chosen
        ]
        self.segments: list[Segment | None] = [None] * len(self.chosen)
        if task.folder.has_text(split):
            texts, lines = (task.folder.references(split, c, len(dataset)) for c in trained.langs)
            encoder = SourceEncoder(task.marker(task.pipeline))
            segments = [encoder.segment(texts[i], most) for i in self.chosen]
            pairs = zip(segments, self.sources, strict=True)
            self.sources = [encoder(segment, plain.annotations) for segment, plain in pairs]
            self.segments, self.references = list(segments), [lines[i] for i in self.chosen]
        else:
            self.references = [self._text(dataset.tgt[i]) for i in self.chosen]
        self.steps = Steps([trained.network], trained.config.max_target_positions)
        self._engines, self._settings = Engines(self.steps, usable_cores()), Settings(beam)
        self.scorer = Scorer(trained.langs[1], not task.pipeline or task.pipeline.tokenized)

    def translations(
        self, nbest: int = 1, find: Callable[..., list[list[Hypothesis]]] = search
    ) -> list[list[str]]:
        self._engines.weights_changed()
        settings = replace(self._settings, nbest=nbest, beam=max(self._settings.beam, nbest))
        beams = find(self._engines.choose(len(self.sources)), self.sources, settings)
        pairs = zip(beams, self.segments, strict=True)
        return [[self._text(h.tokens, segment) for h in beam] for beam, segment in pairs]

    def with_attention(self) -> list[Hypothesis]:
        engine = self._engines.choose(len(self.sources), wants_attention=True)
        return [best for (best,) in search(engine, self.sources, self._settings)]

    def bleu(self) -> float:
        return self.scorer.score([best for (best,) in self.translations()], self.references)["bleu"]

    def _text(self, tokens: Any, segment: Segment | None = None) -> str:
        pipeline, spell = self._task.pipeline, self._task.tgt_dict.string
        if segment:
            return pipeline.words.join(segment.fill(spell(tokens).split())[0])
        return pipeline.decode(spell(tokens)) if pipeline else spell(tokens, "subword_nmt")
