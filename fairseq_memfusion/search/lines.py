"""From lines of text to the sources that a search takes, and back to whole lines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairseq_memfusion.search.beam import Source
from fairseq_memfusion.text.dictionary import EOS, SPECIALS, UNK
from fairseq_memfusion.text.segments import Segmenter

Annotate = Callable[[list[str]], Mapping[str, Sequence[Any]]]


@dataclass(frozen=True)
class Line:
    """A source for each of its segments: none if it is blank, and several if it is long."""

    sources: list[Source]
    pieces: list[list[str]]


class LineEncoder:
    def __init__(self, segmenter: Segmenter, annotators: Sequence[Annotate] = ()) -> None:
        self.segmenter, self.annotators = segmenter, annotators
        symbols = segmenter.pipeline.dictionaries[segmenter.lang]
        self._ids = {symbol: index for index, symbol in enumerate(symbols, len(SPECIALS))}

    def __call__(self, texts: Sequence[str]) -> list[Line]:
        by_line = [self.segmenter(text) for text in texts]
        segments = [segment for line in by_line for segment in line]
        annotations: dict[str, Sequence[Any]] = {}
        for annotate in self.annotators:
            annotations |= annotate([segment.text for segment in segments])
        sources = (
            Source(
                np.array([*(self._ids.get(piece, UNK) for piece in segment.pieces), EOS]),
                {key: rows[index] for key, rows in annotations.items()},
            )
            for index, segment in enumerate(segments)
        )
        return [Line([next(sources) for _ in line], [s.pieces for s in line]) for line in by_line]


def best_combinations(scores: list[list[float]], count: int) -> list[tuple[float, list[int]]]:
    """The best ways to pick one hypothesis for each segment, with the mean of their scores."""
    best: list[tuple[float, dict[int, int]]] = [(0.0, {})]  # only picks other than the first
    for segment, options in enumerate(scores):
        longer = [
            (total + score, picks | {segment: pick} if pick else picks)
            for total, picks in best
            for pick, score in enumerate(options)
        ]
        best = sorted(longer, key=lambda way: -way[0])[:count]
    segments = range(len(scores))
    return [(total / max(1, len(scores)), [p.get(s, 0) for s in segments]) for total, p in best]
