"""Cut a line that is too long for a model into parts that it can translate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
import sentencex

from fairseq_memfusion.text.pipeline import TextPipeline

_USUAL_SHARE = 0.999
_CLOSERS = r"[\p{Pe}\p{Pf}\"']*"
# sentencex fails on unusual spaces and half characters, and takes quadratic time on Chinese.
_ODD = regex.compile(r"[\s\p{Cs}]")
_BLOCK = regex.compile(rf".{{2000}}.*?[。！？]+{_CLOSERS}|.+")
# Where a sentence may be cut, best first. Each is matched at the place of the cut.
_BREAKS = [
    regex.compile(pattern)
    for pattern in (
        rf"(?<=[.!?]{_CLOSERS}\s|[。！？]{_CLOSERS})(?![\p{{Pe}}\p{{Pf}}])",
        r"(?<=[;:]\s|[；：])",
        r"(?<=,\s|[，、])",
        r"(?<=\s)|(?<=\p{Han})(?=\p{Han})",
    )
]


@dataclass(frozen=True)
class Lengths:
    """Of a model's training sources, in tokens with the end mark."""

    usual: int  # all but one in a thousand are no longer
    longest: int

    @classmethod
    def of(cls, sizes: Sequence[int] | np.ndarray, most: int) -> "Lengths":
        """`most` is what the model can take: training left out longer ones."""
        sizes = np.minimum(sizes, most)
        return cls(math.ceil(np.quantile(sizes, _USUAL_SHARE)), int(sizes.max()))


class Segment(NamedTuple):
    text: str
    pieces: list[str]


@dataclass(frozen=True)
class Segmenter:
    pipeline: TextPipeline
    lang: str
    lengths: Lengths

    def __call__(self, line: str) -> list[Segment]:
        """A blank line has none. Only a sentence longer than any in training is itself cut."""
        whole = self._segment(self.pipeline.normalize(line, self.lang))
        if len(whole.pieces) < self.lengths.usual:
            return [whole] if whole.pieces else []
        language, blocks = self.lang.partition("_")[0], _BLOCK.findall(_ODD.sub(" ", whole.text))
        sentences = (
            sentence for block in blocks for sentence in sentencex.segment(language, block)
        )
        return [part for sentence in sentences for part in self._fitting(self._segment(sentence))]

    def _segment(self, text: str) -> Segment:
        text = text.strip()
        return Segment(text, self.pipeline.encode(text, self.lang).split())

    def _fitting(self, sentence: Segment) -> Iterator[Segment]:
        if len(sentence.pieces) < self.lengths.longest or len(sentence.text) == 1:
            if sentence.pieces:
                yield sentence
            return
        cuts = sorted(set(self._cuts(sentence.text)) - {0}) or [1]
        for start, end in pairwise([0, *cuts, len(sentence.text)]):
            yield from self._fitting(self._segment(sentence.text[start:end]))

    def _cuts(self, text: str) -> Iterator[int]:
        """Each at the best break that leaves a part of a quarter of the usual length or more."""
        starts = [start for start, _ in self.pipeline.spans(text, self.lang)]
        room, first = max(1, self.lengths.usual - 1), 0
        while (left := len(starts) - first) > room:
            even = first + math.ceil(left / math.ceil(left / room))  # so that no stub is left over
            places = range(first + max(1, room // 4), min(first + room, len(starts) - 1) + 1)
            nearest = sorted(places, key=lambda place: abs(place - even))
            breaks = (p for kind in _BREAKS for p in nearest if kind.match(text, starts[p]))
            first = next(breaks, even)
            yield starts[first]
