"""Put slots into a text that is to be translated, and fill those of its translation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import regex

from fairseq_memfusion.text import spacing
from fairseq_memfusion.text.glossary import Glossary
from fairseq_memfusion.text.literals import literals_and_doubts
from fairseq_memfusion.text.number_words import LEFT_TO_THE_MODEL, number_words
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.slots import (
    NAME,
    SLOTS,
    TERM,
    Span,
    assign,
    with_room,
    with_slots,
    without_overlaps,
)
from fairseq_memfusion.text.subwords import CONTINUED, join_pieces

# For a model that was taught no slots. Any model has learnt to copy a lone capital.
_STAND_INS = "XYZNKQWMPRBCDEFGHJLSTUV"
# A model that does not know one of these cannot translate it, but a reader may know it.
_COPIED_IF_UNKNOWN = regex.compile(rf"[^{spacing.RESERVED}{spacing.UNSPACED}]+")
_IS_SENTENCE = regex.compile(r"\p{Lu}|.*[.!?。！？]\W*$")


class Missing(NamedTuple):
    """What a translation should have had, and for which words of the source."""

    source: str
    target: str


@dataclass(frozen=True)
class Segment:
    """A text that is translated in one piece."""

    text: str
    pieces: list[str]
    marked: list[str]  # the pieces that the model reads
    slots: list[tuple[str, Span]] = field(default_factory=list)  # each with its symbol
    capitalizes: bool = False  # a term that comes first in the translation

    def within(self, tokens: int) -> "Segment":
        """Where the marks would take it past a model's limit, it goes without and lacks them."""
        return self if len(self.marked) < tokens else replace(self, marked=self.pieces)

    def fill(self, pieces: Sequence[str]) -> tuple[list[str], list[Missing]]:
        """A translation's words, and what it left out."""
        waiting: dict[str, list[Span]] = defaultdict(list)
        for symbol, span in self.slots:
            waiting[symbol].append(span)
        words: list[str] = []
        for are_slots, run in groupby(pieces, waiting.__contains__):
            if not are_slots:
                words += join_pieces(run)
                continue
            for span in (waiting[symbol].pop(0) for symbol in run if waiting[symbol]):
                text = span.text
                if self.capitalizes and not words and span.kind == TERM and text.islower():
                    text = text[0].upper() + text[1:]
                words.append(spacing.Verbatim(text))
        left = sorted(span for spans in waiting.values() for span in spans)
        return words, [Missing(self.text[span.start : span.end], span.text) for span in left]


@dataclass(frozen=True)
class Marker:
    """With its defaults, it leaves every text as it is."""

    pipeline: TextPipeline
    lang: str
    knows_slots: bool = False
    copies: bool = False  # numbers and identifiers, if the model knows slots
    glossary: Glossary | None = None
    forced: str = ""  # text that the translation gets by other means, and so needs no slots for

    @property
    def target_lang(self) -> str:
        ours = self.pipeline
        return ours.target_lang if self.lang == ours.source_lang else ours.source_lang

    @property
    def is_active(self) -> bool:
        return bool(self.glossary) or (self.copies and self.knows_slots)

    def __call__(self, text: str) -> Segment:
        """`text` is normalised."""
        subwords = self.pipeline.subwords[self.lang]
        words = self.pipeline.words.cut(text, self.lang)
        pieces = subwords.cut(words)
        spans = self.spans(text, self._unknown(text, words, pieces))
        if not (spans := [span for span in spans if span.text not in self.forced]):
            return Segment(text, pieces, pieces)
        if self.knows_slots:
            spans, choices = with_room(spans, text)
        else:
            choices = {TERM: self._stand_ins(pieces)}
        symbols = assign(spans, choices)
        marked = subwords.cut(with_slots(words, text, spans, symbols, is_source=True))
        capitalizes = not self.pipeline.tokenized and bool(_IS_SENTENCE.match(text))
        return Segment(text, pieces, marked, [*zip(symbols, spans, strict=True)], capitalizes)

    def spans(self, text: str, unknown: Iterable[Span] = ()) -> list[Span]:
        """In order. A term comes before all else."""
        terms = self.glossary.find(text) if self.glossary else []
        if not (self.copies and self.knows_slots):
            return terms
        literals, doubts = literals_and_doubts(text)
        if literals:
            literals[:0] = number_words(text, self.lang, self.target_lang)
        if doubts and not (text.isascii() and text.isupper() and " " in text):  # or it is shouted
            literals += filter(self._is_a_name, doubts)
        spans = without_overlaps([*literals, *unknown], first=terms)
        return [span for span in spans if span.text != LEFT_TO_THE_MODEL]

    def _is_a_name(self, span: Span) -> bool:
        """The model can be trusted with words that it knows."""
        known = self.pipeline.dictionaries[self.lang]
        return not all(part in known or part.lower() in known for part in span.text.split("-"))

    def _unknown(self, text: str, words: list[str], pieces: list[str]) -> Iterator[Span]:
        subwords = self.pipeline.subwords[self.lang]
        if subwords.codes is None or subwords.vocabulary.issuperset(pieces):
            return
        for word, start, end in spacing.located(words, text):
            unknown = [p for p in subwords.cut([word]) if p not in subwords.vocabulary]
            characters = "".join(piece.removesuffix(CONTINUED) for piece in unknown)
            if _COPIED_IF_UNKNOWN.fullmatch(characters) and "’" not in characters:
                yield Span(start, end, NAME, text[start:end])

    def _stand_ins(self, pieces: list[str]) -> list[str]:
        both = self.pipeline.dictionaries.values()
        free = [c for c in _STAND_INS if c not in pieces and all(c in known for known in both)]
        return free or [SLOTS[TERM][0]]  # which no such model writes, so the terms are reported
