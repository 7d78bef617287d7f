"""The shares of numbers, identifiers and terms that translations keep.

What counts as a number or an identifier is defined here, and not by the code that copies them:
a score that asked that code could not show what it overlooks.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypedDict

_TOKEN = re.compile(
    r"\{\w*\}|(?<![0-9])%[a-z](?![a-z])|(?:(?<![\w)])[-±](?=\d))?\w+(?:(?:[-.]|(?<=\d)[,:](?=\d))\w+)*",
    re.A,
)
# A digit, an underscore, a capital inside a word, a file's ending, or a placeholder.
_IS_COUNTED = re.compile(r"[0-9{%]|_\w|\w_|[a-z][A-Z]|\w\w\.[a-z]")
_UNIT_AFTER = re.compile(r"([-±]?[0-9.,]*[0-9])-?[A-Za-z]+")  # 3.3V and 16-bit hold 3.3 and 16
_WORD_AFTER = re.compile(r"(.*[A-Z0-9])(?:-[a-z]{3,})+")  # ESP32-based


class Share(TypedDict):
    kept: int
    of: int
    percent: float | None


def _share(kept: int, of: int) -> Share:
    return Share(kept=kept, of=of, percent=100 * kept / of if of else None)


def _counted(line: str) -> Counter[str]:
    tokens = (token for token in _TOKEN.findall(line) if _IS_COUNTED.search(token))
    parts = ((t, _UNIT_AFTER.fullmatch(t) or _WORD_AFTER.fullmatch(t)) for t in tokens)
    return Counter(part[1] if part else token for token, part in parts)


def numbers_kept(sources: Sequence[str], hyps: Sequence[str], refs: Sequence[str]) -> Share:
    """Of those that a source shares with its reference, each as often as both have it."""
    kept = of = 0
    for source, hyp, ref in zip(sources, hyps, refs, strict=True):
        if shared := _counted(source) & _counted(ref):
            kept, of = kept + (shared & _counted(hyp)).total(), of + shared.total()
    return _share(kept, of)


def terms_kept(wanted: Iterable[Sequence[str]], hyps: Sequence[str]) -> Share:
    """`wanted` has the translation of each match in each line. A character serves only one."""
    kept = of = 0
    for terms, hyp in zip(wanted, hyps, strict=True):
        for term in sorted(terms, key=len, reverse=True):
            pattern = rf"(?<![A-Za-z0-9](?=[A-Za-z0-9])){re.escape(term)}"
            hyp, found = re.subn(pattern, "\n", hyp, count=1, flags=re.IGNORECASE)
            kept, of = kept + found, of + 1
    return _share(kept, of)
