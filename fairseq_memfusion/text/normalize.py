"""The few changes made to text before it is cut, alike in training and in translation.

The rule is part of the stored format. Changing it changes what trained models read.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from fairseq_memfusion.text.languages import is_chinese

CONVERSIONS = {"simplified": "t2s", "traditional": "s2t"}  # OpenCC's names
_WIDE = 0xFF01 - ord("!")
_UNUSUAL = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\ufeff０-９Ａ-Ｚａ-ｚ．]")
_WIDE_POINT = re.compile("(?<=[0-9])．(?=[0-9])")


def _usual(match: re.Match[str]) -> str:
    character = match[0]
    if character.isalnum():
        return chr(ord(character) - _WIDE)
    return {"\u200b": "", "\ufeff": "", "．": "．"}.get(character, " ")


@cache
def converter(script: str) -> Any:
    import opencc

    return opencc.OpenCC(CONVERSIONS[script])


@dataclass(frozen=True)
class Normalizer:
    tidies: bool = False  # spaces, and full-width letters and digits
    chinese_script: str | None = None

    def __call__(self, text: str, lang: str) -> str:
        """Doing it twice changes no more. Unchanged text is the same object, to save memory."""
        new = text
        if self.tidies:
            new, found = _UNUSUAL.subn(_usual, new)
            new = " ".join((_WIDE_POINT.sub(".", new) if found else new).split())
        if self.chinese_script and is_chinese(lang):
            for _ in range(4):  # a converted character can complete a phrase with its own rule
                before, new = new, converter(self.chinese_script).convert(new)
                if new == before:
                    break
        return text if new == text else new
