"""Rewrites a dataset's pairs as they are batched. The data folder itself holds plain pieces."""

from functools import cached_property
from random import Random
from typing import Any

import torch

from fairseq_memfusion.text.dictionary import EOS, UNK
from fairseq_memfusion.text.lessons import Lessons, Words
from fairseq_memfusion.text.lexicon import Lexicon
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.slots import Span
from fairseq_memfusion.text.subwords import join_pieces

_LEXICON_PAIRS = 30_000
_UNKNOWN = "\uffff"  # no character, and so cut into <unk> again, where "<unk>" would be spelled
_NO_LITERALS: tuple[list[Span], list[Span]] = [], []


class Examples:
    """What a pair becomes depends on the seed, the epoch and its number alone, so that a run can
    resume, on any devices. With no seed it is for validation: slots for literals, and no more."""

    def __init__(
        self, dataset: Any, pipeline: TextPipeline, cfg: Any, copies: bool, seed: int | None
    ) -> None:
        self._sides = dataset.src, dataset.tgt
        self._dictionaries = dataset.src_dict, dataset.tgt_dict
        self._subwords = [pipeline.subwords[lang] for lang in (cfg.source_lang, cfg.target_lang)]
        self._limits = cfg.max_source_positions, cfg.max_target_positions
        self._pipeline, self._copies, self._seed = pipeline, copies, seed or 0
        self._is_training = seed is not None
        self._dropout = cfg.bpe_dropout if self._is_training else 0.0
        self._literals: dict[int, tuple[list[Span], list[Span]]] = {}
        self._epoch = torch.zeros((), dtype=torch.long).share_memory_()  # loaders outlive an epoch

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch if self._is_training and self._lessons else 0)

    @cached_property
    def _lessons(self) -> Lessons:
        if not (self._copies and self._is_training):
            return Lessons(self._pipeline)
        sources, targets = self._sides
        chosen = range(0, len(sources), 1 + len(sources) // _LEXICON_PAIRS)
        pairs = [(self._words(sources[i], 0), self._words(targets[i], 1)) for i in chosen]
        return Lessons(self._pipeline, Lexicon(pairs))

    def rewritten(self, samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
        epoch = int(self._epoch)
        return [self._rewritten(sample, epoch) for sample in samples]

    def _rewritten(self, sample: dict[str, Any], epoch: int) -> dict[str, Any]:
        index = int(sample["id"])
        random = Random((self._seed << 64) + (epoch << 40) + index)
        has_literals, has_terms = self._lessons.draw(random) if self._copies else (False, False)
        literals = self._literals.get(index) if has_literals else _NO_LITERALS
        if literals is _NO_LITERALS and not (has_terms or self._dropout):
            return sample
        pair = [self._words(sample["source"], 0), self._words(sample["target"], 1)]
        if literals is None:
            found = self._lessons.literals(*pair)
            literals = self._literals[index] = found if found[0] else _NO_LITERALS
        if literals[0] or has_terms:
            pair = self._lessons.with_slots(pair, literals, has_terms, random)
        changed = {}
        for side, key in enumerate(("source", "target")):
            subwords, ids = self._subwords[side], self._dictionaries[side].indices
            pieces = subwords.cut_with_dropout(pair[side], self._dropout, random)
            if len(pieces) >= self._limits[side]:
                return sample
            changed[key] = torch.tensor([*(ids.get(piece, UNK) for piece in pieces), EOS])
        return sample | changed

    def _words(self, tokens: torch.Tensor, side: int) -> Words:
        symbols = self._dictionaries[side].symbols
        return list(join_pieces(_UNKNOWN if i == UNK else symbols[i] for i in tokens.tolist()))
