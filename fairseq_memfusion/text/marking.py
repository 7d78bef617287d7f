"""Put slots into a text that is to be translated."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import regex

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text import spacing
from fairseq_memfusion.text.filling import Segment
from fairseq_memfusion.text.glossary import Glossary
from fairseq_memfusion.text.languages import is_chinese, same_language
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
from fairseq_memfusion.text.subwords import CONTINUED

# For a model that was taught no slots. Any model has learnt to copy a lone capital.
_STAND_INS = "XYZNKQWMPRBCDEFGHJLSTUV"
# A model that does not know one of these cannot translate it, but a reader may know it.
_COPIED_IF_UNKNOWN = regex.compile(rf"[^{spacing.RESERVED}{spacing.UNSPACED}]+")
# Symbols, and letters that English and Chinese have only in names.
_ODD = regex.compile(
    rf"[[\p{{L}}\p{{S}}\p{{No}}]--[\x00-\x7f\uff00-\uffff{spacing.RESERVED}{spacing.UNSPACED}]]",
    regex.V1,
)
_LEAST_USES = 20
_JOINING_HYPHEN = regex.compile(r"(?<=\w)-(?=\p{L})")
_LONGEST_FAMILIAR = 10  # characters with no spaces
_MOST_EXPECTED = 2  # terms in a trial. With more, it fails too often to be worth its time
_IS_SENTENCE = regex.compile(r"\p{Lu}|.*[.!?。！？]\W*$")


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
        spans = [span for span in spans if span.text not in self.forced]
        segment = self._marked(text, words, pieces, spans)
        likely = {s for s in spans if s.kind == TERM and self._is_familiar(s.text)}
        if 0 < len(likely) <= _MOST_EXPECTED:
            trial = self._marked(text, words, pieces, [s for s in spans if s not in likely])
            return replace(segment, trial=replace(trial, expects=sorted(s.text for s in likely)))
        return segment

    def _marked(self, text: str, words: list[str], pieces: list[str], spans: list[Span]) -> Segment:
        if not spans:
            return Segment(text, pieces, pieces)
        if self.knows_slots:
            spans, choices = with_room(spans, text)
        else:
            choices = {TERM: self._stand_ins(pieces)}
        symbols = assign(spans, choices)
        edges = {place for s in spans if s.kind == TERM for place in (s.start - 1, s.end)}
        spaced = _JOINING_HYPHEN.sub(lambda found: " " if found.start() in edges else "-", text)
        if spaced != text:  # of motor-driver, a model would not know the "-driver"
            words = self.pipeline.words.cut(spaced, self.lang)
        slotted = with_slots(words, spaced, spans, symbols, is_source=True)
        marked = self.pipeline.subwords[self.lang].cut(slotted)
        capitalizes = not self.pipeline.tokenized and bool(_IS_SENTENCE.match(text))
        return Segment(text, pieces, marked, [*zip(symbols, spans, strict=True)], capitalizes)

    def _is_familiar(self, translation: str) -> bool:
        """Whether it is made of the model's own words, so that it may well come with no slot."""
        known = self.pipeline.dictionaries[self.target_lang]
        if translation.isascii():
            return all(word in known for word in translation.split())
        return translation in known or any(
            translation[:cut] in known and self._is_familiar(translation[cut:])
            for cut in range(2, len(translation) - 1)
            if len(translation) <= _LONGEST_FAMILIAR
        )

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
        """Words with a character that the model has never seen, or too seldom to write it."""
        subwords, counts = self.pipeline.subwords[self.lang], self.pipeline.dictionaries[self.lang]
        is_all_known = subwords.vocabulary.issuperset(pieces) and not _ODD.search(text)
        if subwords.codes is None or is_all_known:
            return
        has_accents = not (is_chinese(self.lang) or same_language(self.lang, "en"))
        for word, start, end in spacing.located(words, text):
            unknown = [p for p in subwords.cut([word]) if p not in subwords.vocabulary]
            characters = "".join(piece.removesuffix(CONTINUED) for piece in unknown)
            is_rare = _ODD.search(word) and counts.get(word, 0) < _LEAST_USES
            if (_COPIED_IF_UNKNOWN.fullmatch(characters) and "’" not in characters) or (
                is_rare and not (has_accents and word[0].isalpha())
            ):
                yield Span(start, end, NAME, text[start:end])

    def _stand_ins(self, pieces: list[str]) -> list[str]:
        both = self.pipeline.dictionaries.values()
        free = [c for c in _STAND_INS if c not in pieces and all(c in known for known in both)]
        return free or [SLOTS[TERM][0]]  # which no such model writes, so the terms are reported


def require_taught_alike(knows_slots: Sequence[bool], copy: bool) -> None:
    """Or the one that was taught would have to spell its numbers, which it does badly."""
    if copy and any(knows_slots) and not all(knows_slots):
        raise InputError(
            "only some of these models were taught to copy numbers: train all alike, or give "
            "--no-copy to have them all spell"
        )
