"""Cut a line into words. Latin text is cut alike in every language, so a model can copy it."""

from collections.abc import Iterable, Iterator

import regex

from fairseq_memfusion.text import spacing
from fairseq_memfusion.text.chinese import ChineseCutter
from fairseq_memfusion.text.languages import is_chinese
from fairseq_memfusion.text.spacing import RESERVED, UNSPACED, UNSPACED_SCRIPTS

_LETTER = rf"[[\w\p{{N}}]--[{UNSPACED}]]"  # \w takes in combining marks and joiners
_INSIDE = r"(?:[-.'’·]|(?<=\d)[,:](?=\d))"  # ESP32-S3, main.c, don't, kV·A, 12,480
_RUNS = [rf"[\p{{{script}}}&&\w][[\p{{{script}}}&&\w]\p{{M}}ー]*" for script in UNSPACED_SCRIPTS]
_TOKEN = regex.compile(
    "|".join(
        [
            rf"(?:(?<![^ ])(?:--?|\.))?{_LETTER}+(?:{_INSIDE}{_LETTER}+)*",  # also -40, .bin
            *_RUNS,
            rf"\(\)|\.\.+|——|[^{RESERVED}][\p{{M}}\p{{Emoji_Modifier}}]*|.",
        ]
    ),
    regex.V1 | regex.DOTALL,
)
_GIVEN_TOKEN = regex.compile(rf"[^{RESERVED}]+|.", regex.DOTALL)
_HAN = regex.compile(r"\p{Han}")
# jieba sees only Chinese runs, so user terms such as PN结 have to be found beforehand.
_MIXED_TERM = regex.compile(rf"(?=.*\p{{Han}})(?=.*\P{{Han}})[^{RESERVED}]+")
_NOT_MID_WORD = rf"(?!(?<={_LETTER}){_LETTER})"


class WordCutter:
    def __init__(self, tokenized: bool = False, user_dict: Iterable[str] = ()) -> None:
        self.tokenized = tokenized
        self._chinese = ChineseCutter(user_dict)
        entries = self._chinese.user_words.items()
        terms = [word for word, count in entries if count != 0 and _MIXED_TERM.fullmatch(word)]
        pattern = rf"{_NOT_MID_WORD}(\L<terms>){_NOT_MID_WORD}"
        self._terms = regex.compile(pattern, regex.V1, terms=terms) if terms else None

    def cut(self, line: str, lang: str) -> list[str]:
        """The line's words, with marks where the spacing is unusual."""
        line = line.replace("\n", " ")
        if self.tokenized:
            tokens = _GIVEN_TOKEN.findall(line)
        elif is_chinese(lang):
            tokens = self._chinese_tokens(line)
        else:
            tokens = _TOKEN.findall(line)
        return list(spacing.mark(tokens, self.tokenized))

    def join(self, words: Iterable[str]) -> str:
        return spacing.join(words, self.tokenized)

    def inside_words(self, text: str) -> set[int]:
        """The places in Chinese text that lie between two characters of a known word."""
        return {
            place
            for word, start, end in spacing.located(self.cut(text, "zh"), text)
            if _HAN.match(word) and (self.tokenized or self._chinese.is_listed(word))
            for place in range(start + 1, end)
        }

    def _chinese_tokens(self, line: str) -> Iterator[str]:
        for index, part in enumerate(self._terms.split(line) if self._terms else [line]):
            if index % 2:
                yield part
                continue
            for token in _TOKEN.findall(part):
                if _HAN.match(token):
                    yield from self._chinese.cut(token)
                else:
                    yield token
