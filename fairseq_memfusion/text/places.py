"""Where in the training pairs a word and its translation could be swapped for others."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import regex

from fairseq_memfusion.text.languages import same_language
from fairseq_memfusion.text.lexicon import Lexicon, Words
from fairseq_memfusion.text.literals import literals_and_doubts
from fairseq_memfusion.text.spacing import UNSPACED, located
from fairseq_memfusion.text.words import WordCutter

_UNSPACED = regex.compile(f"[{UNSPACED}]")
_ENDING = regex.compile(r"(?:(?<![sui])s|(?<!e)ed|ing|ly)$")

Pair = tuple[Words, Words]


class Place(NamedTuple):
    pair: int
    indices: tuple[int, int]  # among the source's words, and the target's
    words: tuple[str, str]


def find_places(pairs: Sequence[Pair], cutter: WordCutter, random: Random) -> Iterator[Place]:
    """Each is a word that its pair has once, and that is linked to its trusted translation only."""
    lexicon = Lexicon(pairs)
    trusted = lexicon.trusted()
    for number, (source, target) in enumerate(pairs):
        found = []
        for ones, others in lexicon.links(source, target, random):
            if len(ones) == len(ones[0]) == len(others[0]) == 1:
                indices = ones[0][0], others[0][0]
                words = source[indices[0]], target[indices[1]]
                one, other = (word.lower() for word in words)
                if trusted.get(one) == other != one and all(map(_is_ordinary, words)):
                    found.append(Place(number, indices, words))
        if found:
            copied = _in_literals(source, cutter), _in_literals(target, cutter)
            yield from (p for p in found if not any(map(set.__contains__, copied, p.indices)))


def _is_ordinary(word: str) -> bool:
    """Not an acronym, a compound or a lone letter."""
    is_word = len(word) > 1 or bool(_UNSPACED.match(word))
    return is_word and word.isalpha() and word[1:] == word[1:].lower()


def _in_literals(words: Words, cutter: WordCutter) -> set[int]:
    """The words that are part of something to be copied, such as `docs` in /docs/index.html."""
    text = cutter.join(words)
    sure, doubtful = literals_and_doubts(text)
    taken = {at for span in sure + doubtful for at in range(span.start, span.end)}
    return {i for i, (_, at, _) in enumerate(located(words, text) if taken else ()) if at in taken}


def form_of(place: Place, langs: Sequence[str]) -> tuple[object, ...]:
    """Words of one form can trade places with no change of capitals, spacing or inflection.

    A small language model sees too little of a rare word to learn its number or tense.
    """
    return tuple(
        (word[0].isupper(), bool(_UNSPACED.match(word)), _english_ending(word, lang))
        for word, lang in zip(place.words, langs, strict=True)
    )


def _english_ending(word: str, lang: str) -> str:
    match = same_language(lang, "en") and _ENDING.search(word)
    return match[0] if match else ""


def swapped(words: Words, index: int, word: str, lang: str) -> list[str] | None:
    """None if the sentence has the word already, or its a or an might not suit it."""
    if word.lower() in map(str.lower, words):
        return None
    before = words[index - 1].lower() if index and same_language(lang, "en") else ""
    if before in ("a", "an"):
        first = word[0].lower()  # a unit but an update, a host but an hour
        if first in "hu" or (first in "aeio") != (before == "an"):
            return None
    return [*words[:index], word, *words[index + 1 :]]
