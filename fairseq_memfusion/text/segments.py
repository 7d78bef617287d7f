"""Cut a line that is longer than a model's training lines into parts that it can translate."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import regex
import sentencex

from fairseq_memfusion.text.documents import even_runs, joined
from fairseq_memfusion.text.filling import Segment
from fairseq_memfusion.text.marking import Marker
from fairseq_memfusion.text.pipeline import TextPipeline

_SAMPLE = 2000  # training lines whose sentences are counted
_CLOSERS = r"[\p{Pe}\p{Pf}\"']*"
# sentencex fails on unusual spaces and half characters, and takes quadratic time on Chinese.
_ODD = regex.compile(r"[\s\p{Cs}]")
_BLOCK = regex.compile(rf".{{2000}}.*?[。！？]+{_CLOSERS}|.+")
_AFTER_A_UNIT = regex.compile(r"(?<=[0-9] ?°?[ACFHJKNVW]\. )(?=\p{Lu})")  # it sees an initial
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


def sentences_of(text: str, lang: str) -> list[str]:
    language, blocks = lang.partition("_")[0], _BLOCK.findall(_ODD.sub(" ", text))
    found = (sentence for block in blocks for sentence in sentencex.segment(language, block))
    return [part for sentence in found for part in _AFTER_A_UNIT.split(sentence)]


@dataclass(frozen=True)
class Lengths:
    """Of a model's training sources."""

    usual: int  # tokens, with the end mark. All but one in a thousand have no more
    longest: int
    sentences: int = 1  # nine in ten have no more. Given more, a model leaves some out
    run: int = 0  # tokens of the longest run of a document, if it learnt from those

    @classmethod
    def of(
        cls, sizes: Sequence[int] | np.ndarray, most: int, lines: Iterable[str] = (), lang: str = ""
    ) -> "Lengths":
        """`most` is what the model can take: training left out longer ones."""
        sizes = np.minimum(sizes, most)
        sample = islice(lines, 0, None, 1 + len(sizes) // _SAMPLE)
        counts = [len(sentences_of(line, lang)) for line in sample] or [1]
        usual, sentences = np.quantile(sizes, 0.999), np.quantile(counts, 0.9)
        return cls(math.ceil(usual), int(sizes.max()), max(1, math.ceil(sentences)))


@dataclass(frozen=True)
class Segmenter:
    marker: Marker
    lengths: Lengths
    counts_sentences: bool = True  # or only a line of too many tokens is split

    @property
    def pipeline(self) -> TextPipeline:
        return self.marker.pipeline

    @property
    def lang(self) -> str:
        return self.marker.lang

    def __call__(self, line: str) -> list[Segment]:
        """A blank line has none. Only a sentence longer than any in training is itself cut."""
        text = self.pipeline.normalize(self._composed(line), self.lang).strip()
        lengths = self.lengths
        counted = self._sentences(text) if self.counts_sentences and not lengths.run else []
        if len(counted) <= lengths.sentences:
            whole = self._segment(text)
            if len(whole.marked) < max(lengths.usual, lengths.run):
                return [whole] if whole.pieces else []
        sentences = counted or self._sentences(text)
        parts = [part for sentence in sentences for part in self._fitting(self._segment(sentence))]
        return list(self._runs(parts)) if lengths.run else parts

    def _runs(self, parts: list[Segment]) -> Iterator[Segment]:
        for run in even_runs([len(part.marked) for part in parts], self.lengths.run):
            own = parts[run.start : run.stop]
            whole = self._segment(joined(part.text for part in own)) if own[1:] else own[0]
            yield from [whole] if len(whole.marked) < self.lengths.run else own

    def _sentences(self, text: str) -> list[str]:
        """None ends inside a slot's text, such as System.Console.WriteLine()."""
        sentences = sentences_of(text, self.lang)
        if not (sentences[1:] and (spans := self.marker.spans(text))):
            return sentences
        inside = {place for span in spans for place in range(span.start + 1, span.end)}
        starts, plain, end = [0], _ODD.sub(" ", text), 0
        for sentence in filter(None, map(str.strip, sentences)):
            start = plain.find(sentence, end)
            starts += [start] * (end > 0 and start not in inside)
            end = start + len(sentence)
        return [plain[start:end] for start, end in pairwise([*starts, len(text)])]

    def _composed(self, line: str) -> str:
        """A Mac may save é as e and an accent. That stays only for a model that learnt it so."""
        if unicodedata.is_normalized("NFC", line):
            return line
        known = self.pipeline.dictionaries.get(self.lang, {}).keys()

        def composed(letter: str) -> str:
            one = unicodedata.normalize("NFC", letter)
            return letter if known >= set(letter) and (letter in known or one not in known) else one

        return "".join(map(composed, regex.findall(r"\X", line)))

    def _segment(self, text: str) -> Segment:
        return self.marker(self.pipeline.normalize(text, self.lang).strip())

    def _fitting(self, sentence: Segment) -> Iterator[Segment]:
        if len(sentence.marked) < self.lengths.longest or len(sentence.text) == 1:
            if sentence.pieces:
                yield sentence
            return
        # No slot's text is cut.
        edges = {n: s.start or s.end for _, s in sentence.slots for n in range(s.start + 1, s.end)}
        wanted = {edges.get(cut, cut) for cut in self._cuts(sentence)}
        cuts = sorted(wanted - {0, len(sentence.text)}) or [1]
        for start, end in pairwise([0, *cuts, len(sentence.text)]):
            yield from self._fitting(self._segment(sentence.text[start:end]))

    def _cuts(self, sentence: Segment) -> Iterator[int]:
        """Each at the best break that leaves a part of a quarter of the usual length or more."""
        text, marks = sentence.text, max(1, len(sentence.marked) / len(sentence.pieces))
        starts = [start for start, _ in self.pipeline.spans(text, self.lang)]
        room, first = max(1, int((self.lengths.usual - 1) / marks)), 0
        while (left := len(starts) - first) > room:
            even = first + math.ceil(left / math.ceil(left / room))  # so that no stub is left over
            places = range(first + max(1, room // 4), min(first + room, len(starts) - 1) + 1)
            nearest = sorted(places, key=lambda place: abs(place - even))
            breaks = (p for kind in _BREAKS for p in nearest if kind.match(text, starts[p]))
            first = next(breaks, even)
            yield starts[first]
