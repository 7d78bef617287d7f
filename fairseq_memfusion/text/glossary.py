"""A list of terms with their translations, and where a line has them."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import regex

from fairseq_memfusion.text.languages import is_chinese, same_language
from fairseq_memfusion.text.literals import find_literals
from fairseq_memfusion.text.normalize import Normalizer
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.slots import TERM, Span, without_overlaps
from fairseq_memfusion.text.spacing import UNSPACED
from fairseq_memfusion.text.words import WordCutter

logger = logging.getLogger(__name__)

Terms = str | os.PathLike[str] | Mapping[str, str]  # a file, or each term's translation

# Spaces and joining hyphens lie between units, so that "open loop" is "open-loop".
_UNIT = regex.compile(rf"[\w--[{UNSPACED}]]+|(?<!\w)-|-(?!\w)|[^\s\-‐‑]", regex.V1)
_ALIKE = str.maketrans("’（）", "'()")
_NOT_SINGULARS = ("new", "doe", "mean", "good")  # of news, does...
_TIDY = Normalizer(tidies=True)


class _Entry(NamedTuple):
    units: tuple[str, ...]
    translation: str
    pair: Pair


class Glossary:
    """A line's cost does not depend on the number of terms: each unit is looked up in a table."""

    def __init__(
        self,
        pairs: Iterable[Pair],
        source_lang: str,
        normalize: Normalizer = _TIDY,
        words: WordCutter | None = None,
    ) -> None:
        """`normalize` and `words` are those that the lines go through."""
        self._words = (words or WordCutter()) if is_chinese(source_lang) else None
        self._normalize = partial(normalize, lang=source_lang)
        self._entries: dict[tuple[str, ...], list[_Entry]] = {}  # by their units in lower case
        self._beginnings: set[tuple[str, ...]] = set()
        entries = [
            _Entry(_units(self._normalize(_tidy(p.source))), _tidy(p.target), p) for p in pairs
        ]
        if clashes := [(older, e) for e in entries if (older := self._add(e))]:
            first, second = (entry.pair for entry in clashes[0])
            logger.warning(
                f"warning: {second.place}: {second.source!r} has another translation on line "
                f"{first.line}, which is the one used ({len(clashes):,} such in all)"
            )
        for entry in entries if same_language(source_lang, "en") else ():
            for plural in _plurals(entry.units[-1]) if entry.units else ():
                self._add(entry._replace(units=(*entry.units[:-1], plural)))

    def _add(self, entry: _Entry) -> _Entry | None:
        """Gives the entry that is in its way, if there is one."""
        key = tuple(map(str.casefold, entry.units))
        alike = self._entries.setdefault(key, [])
        for other in alike:
            if other.units == entry.units:
                return other if other.translation != entry.translation else None
        alike.append(entry)
        self._beginnings.update(key[:length] for length in range(1, len(key)))
        return None

    def find(self, text: str) -> list[Span]:
        """The longest terms, in order. None begins or ends inside a word, a number or a URL."""
        if not (spans := list(self._matches(text))):
            return []
        inside = self._words.inside_words(text) if self._words else set()
        inside.update(n for span in find_literals(text) for n in range(span.start + 1, span.end))
        return without_overlaps(span for span in spans if inside.isdisjoint(span[:2]))

    def translations(self, line: str) -> list[str]:
        """One for each match in a line as it was typed."""
        return [span.text for span in self.find(self._normalize(_tidy(line)))]

    def _matches(self, text: str) -> Iterator[Span]:
        found = list(_UNIT.finditer(text.translate(_ALIKE)))
        units = [match[0] for match in found]
        folded = tuple(map(str.casefold, units))
        for first in range(len(units)):
            for last in range(first, len(units)):
                key = folded[first : last + 1]
                if key in self._entries and (
                    entry := _fitting(self._entries[key], tuple(units[first : last + 1]))
                ):
                    yield Span(found[first].start(), found[last].end(), TERM, entry.translation)
                if key not in self._beginnings:
                    break


def load_glossary(
    terms: Terms,
    langs: tuple[str, str],
    encoding: str | None = None,
    pipeline: TextPipeline | None = None,
) -> Glossary:
    from fairseq_memfusion.text.readers.terms import read_terms  # the readers are slow to import

    pairs = read_terms(terms, langs, encoding)
    if pipeline:
        return Glossary(pairs, langs[0], pipeline.normalize, pipeline.words)
    return Glossary(pairs, langs[0])


def _tidy(text: str) -> str:
    return _TIDY(unicodedata.normalize("NFC", text), "")


def _units(term: str) -> tuple[str, ...]:
    return tuple(_UNIT.findall(term.translate(_ALIKE)))


def _is_ordinary(word: str) -> bool:
    """Unlike CAN, KiCad and the A of "class A", whose case is a part of them."""
    return word.islower() or word[1:].islower()


def _fitting(entries: list[_Entry], units: tuple[str, ...]) -> _Entry | None:
    """The one that is written exactly so, or else the first that may be."""
    fitting = [
        entry
        for entry in entries
        if all(a == b or _is_ordinary(a) for a, b in zip(entry.units, units, strict=True))
    ]
    return min(fitting, key=lambda entry: entry.units != units, default=None)


def _plurals(word: str) -> list[str]:
    if not (word.isascii() and word[-1].isalpha()) or len(word) < 2 + _is_ordinary(word):
        return []
    if word.lower() in _NOT_SINGULARS:
        return []
    if word.endswith(("s", "x", "z", "ch", "sh")):
        return [f"{word}es"]
    if word[-1] == "y" and word[-2] not in "aeiou":
        return [f"{word[:-1]}ies"]
    return [f"{word}s", f"{word}es"] if word[-1] == "o" else [f"{word}s"]
