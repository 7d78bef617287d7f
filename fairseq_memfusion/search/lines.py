"""From lines of text to the sources that a search takes, and back to whole lines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fairseq_memfusion.search.beam import Source
from fairseq_memfusion.search.carried import Shown, carried
from fairseq_memfusion.text.dictionary import EOS, SPECIALS, UNK
from fairseq_memfusion.text.filling import Missing, Segment
from fairseq_memfusion.text.marking import Marker
from fairseq_memfusion.text.segments import Segmenter
from fairseq_memfusion.text.slots import SLOT_SYMBOLS

Annotate = Callable[[list[str]], Mapping[str, Sequence[Any]]]
T = TypeVar("T")


@dataclass(frozen=True)
class Line:
    """A source for each of its segments: none if it is blank, and several if it is long."""

    sources: list[Source]
    segments: list[Segment]


class SourceEncoder:
    def __init__(self, marker: Marker) -> None:
        self.marker = marker
        self._ids, self._target_ids = (
            {symbol: i for i, symbol in enumerate(marker.pipeline.dictionaries[c], len(SPECIALS))}
            for c in (marker.lang, marker.target_lang)
        )
        self._all_slots = tuple(self._target_ids[s] for s in SLOT_SYMBOLS * marker.knows_slots)

    def __call__(self, segment: Segment, annotations: Mapping[str, Any]) -> Source:
        """`annotations` are of the plain pieces."""
        tokens = self.tokens(segment.marked)
        if segment.marked is segment.pieces:
            return Source(tokens, annotations)
        trial = replace(self(segment.trial, annotations), is_trial=True) if segment.trial else None
        if annotations:
            annotations = carried(annotations, self.tokens(segment.pieces), tokens)
        slots = (self._target_ids.get(symbol) for symbol, _ in segment.slots)
        return Source(tokens, annotations, tuple(filter(None, slots)), self._all_slots, trial)

    def segment(self, line: str, most_tokens: int) -> Segment:
        """Of a line that is not to be split."""
        marker = self.marker
        return marker(marker.pipeline.normalize(line, marker.lang)).within(most_tokens)

    def whole(self, line: str, annotations: Mapping[str, Any], most_tokens: int) -> Line:
        segment = self.segment(line, most_tokens)
        return Line([self(segment, annotations)], [segment]) if segment.pieces else Line([], [])

    def shown(self, segment: Segment, pieces: list[str], filled: list[str]) -> Shown:
        """A hypothesis as pieces of its filled words, for where users see pieces."""
        pipeline, lang = self.marker.pipeline, self.marker.target_lang
        if not segment.slots:
            return Shown(segment, pieces, pieces)
        words = pipeline.words.cut(pipeline.words.join(filled), lang)
        return Shown(segment, pieces, pipeline.subwords[lang].cut(words))

    def tokens(self, pieces: list[str]) -> np.ndarray:
        return np.array([*(self._ids.get(piece, UNK) for piece in pieces), EOS])


class LineEncoder:
    def __init__(self, segmenter: Segmenter, annotators: Sequence[Annotate] = ()) -> None:
        self.segmenter, self.annotators = segmenter, annotators
        self.source = SourceEncoder(segmenter.marker)

    def __call__(self, texts: Sequence[str]) -> list[Line]:
        by_line = [self.segmenter(text) for text in texts]
        segments = [segment for line in by_line for segment in line]
        annotations: dict[str, Sequence[Any]] = {}
        for annotate in self.annotators:
            annotations |= annotate([segment.text for segment in segments])
        sources = (
            self.source(segment, {key: rows[index] for key, rows in annotations.items()})
            for index, segment in enumerate(segments)
        )
        return [Line([next(sources) for _ in line], line) for line in by_line]


def searched(
    lines: list[Line],
    search: Callable[[list[Source]], list[list[T]]],
    pieces_of: Callable[[T], list[str]],
) -> list[list[T]]:
    """A beam for each of the lines' sources. A slot hides its words from the decoder, so a trial
    without it comes first. Where that has its terms, it takes its segment's place in the line."""
    places = [(line, index) for line in lines for index in range(len(line.sources))]
    sources = [line.sources[index] for line, index in places]
    beams, failed = search([source.trial or source for source in sources]), []
    for number, (line, index) in enumerate(places):
        if trial := line.segments[index].trial:
            if all(trial.is_honoured(pieces_of(hypothesis)) for hypothesis in beams[number]):
                line.segments[index] = trial
            else:
                failed.append(number)
    again = search([sources[number] for number in failed]) if failed else []
    for number, beam in zip(failed, again, strict=True):
        beams[number] = beam
    return beams


def by_line(
    lines: list[Line],
    beams: list[list[T]],
    score: Callable[[T], float],
    count: int,
    by_rank: bool = False,
) -> Iterator[list[tuple[float, list[T]]]]:
    """`beams` are those of all the lines' sources. For each line, the best ways to pick one
    hypothesis for each segment, with the mean of their scores. `by_rank`, the nth way has each
    segment's nth, and so differs from the others all along."""
    waiting = iter(beams)
    for line in lines:
        own = [next(waiting) for _ in line.sources]
        if len(own) == 1:
            yield [(score(one), [one]) for one in own[0][:count]]
            continue
        combine = _same_ranks if by_rank and own else best_combinations
        ways = combine([list(map(score, beam)) for beam in own], count)
        yield [(mean, [b[i] for b, i in zip(own, picks, strict=True)]) for mean, picks in ways]


def best_combinations(scores: list[list[float]], count: int) -> list[tuple[float, list[int]]]:
    """Each segment's first stays the first choice: it may have fewer slots missing."""
    best: list[tuple[float, dict[int, int]]] = [(0.0, {})]  # only picks other than the first
    for segment, options in enumerate(scores):
        longer = [
            (total + score, picks | {segment: pick} if pick else picks)
            for total, picks in best
            for pick, score in enumerate(options)
        ]
        best = sorted(longer, key=lambda way: (bool(way[1]), -way[0]))[:count]
    segments = range(len(scores))
    return [(total / max(1, len(scores)), [p.get(s, 0) for s in segments]) for total, p in best]


def _same_ranks(scores: list[list[float]], count: int) -> list[tuple[float, list[int]]]:
    ranks = range(min(count, max(map(len, scores))))
    ways = [[rank % len(options) for options in scores] for rank in ranks]
    return [(sum(map(list.__getitem__, scores, picks)) / len(scores), picks) for picks in ways]


def report(number: int, missing: Sequence[Missing]) -> str:
    """For the line with that number, from 1."""
    each = (repr(m.source) + f" as {m.target!r}" * (m.target != m.source) for m in missing)
    return f"warning: line {number}: the translation lacks {', '.join(each)}"
