"""Keep a line's exact spacing in few tokens: predict it, and mark only the exceptions.

The rule is part of the stored format. Changing it changes what trained models write.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import regex

GLUE = "￭"  # no space, where the rule expects one
SPACE = "␣"  # one for each space, where the rule expects another number
ESCAPE = "␛"  # starts a character's code point: a tab is ␛9
MARKS = (GLUE, SPACE)
ESCAPE_ALPHABET = ESCAPE + "0123456789ABCDEF"

# The insides of two character classes, which the word tokenizer uses too.
# Characters that fairseq would split at or lose, and our own:
RESERVED = rf"\p{{Z}}\p{{Cc}}\ufeff{GLUE}{SPACE}{ESCAPE}"
UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
UNSPACED = "".join(rf"\p{{{script}}}" for script in UNSPACED_SCRIPTS) + "ー"

_RESERVED = regex.compile(f"[{RESERVED}]")
_ESCAPED = regex.compile(f"{ESCAPE}([0-9A-F]{{1,4}})")
_KINDS = regex.compile(
    rf"(?P<tight>[{RESERVED}/\\@·、。〈-】〔-〟・！-／：-＠［-｀｛-･\u200b]|——)"
    rf"|(?P<unspaced>[{UNSPACED}])"
    r"|(?P<opening>[\p{Ps}¿¡$£€#<](?!\)))"
    r"|(?P<closing>[\p{Pe},;:!?%…>°®™،؛؟।]|\.(?!\w)|\(\))"
)
_RUNNING_ON = regex.compile(rf"[\w--[{UNSPACED}]]\n(?:[\w--[{UNSPACED}]].?|[-.][0-9])", regex.V1)
_CLOSES = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’", "„": "“", "«": "»"}


@lru_cache(maxsize=4096)
def _kind(edge: str) -> str:
    match = _KINDS.match(edge)
    return match.lastgroup if match else "word"


class Verbatim(str):
    """Text that `join` writes as it is, and spaces as one word: %s and /dev/tty too."""

    def outline(self) -> str:
        edges = self[0], self[-1]
        return "".join(c if c > "~" and _kind(c) in ("unspaced", "tight") else "x" for c in edges)


class _Rule:
    """Told each token of a line in turn, says how many spaces usually come before it."""

    def __init__(self, tokenized: bool) -> None:
        self.tokenized = tokenized
        self.left = "tight"
        self.awaited: set[str] = set()  # the quotation marks that would close an open one

    def spaces_before(self, token: str) -> int:
        left = self.left
        right, self.left = self._edges(token)
        if "tight" in (left, right) or left == "opening" or right == "closing":
            return 0
        if "unspaced" in (left, right):
            # A space sets Latin text off from Chinese, but not a bracket or quotation mark.
            return int("word" in (left, right))
        return 1

    def _edges(self, token: str) -> tuple[str, str]:
        """The kinds of the token's start and end."""
        if self.tokenized:
            kind = "tight" if _RESERVED.match(token) else "word"
        elif token in self.awaited or token in ("”", "’", "»"):
            self.awaited.discard(token)
            kind = "closing"
        elif token in _CLOSES:
            self.awaited.add(_CLOSES[token])
            kind = "opening"
        elif token in ("()", "——"):
            kind = _kind(token)
        else:
            return _kind(token[:2] if token[0] == "." else token[0]), _kind(token[-1])
        return kind, kind


def mark(tokens: Iterable[str], tokenized: bool) -> Iterator[str]:
    """Turn a line's tokens, with " " for each space, into words and marks with no white space."""
    rule = _Rule(tokenized)
    spaces = 0
    for token in tokens:
        if token == " ":
            spaces += 1
            continue
        if spaces != rule.spaces_before(token):
            yield from [SPACE] * spaces or [GLUE]
        yield f"{ESCAPE}{ord(token):X}" if _RESERVED.match(token) else token
        spaces = 0
    yield from [SPACE] * spaces


def located(words: Iterable[str], text: str) -> Iterator[tuple[str, int, int]]:
    """Each word of `text`, with where it starts and ends. The glue mark's span is empty."""
    end = 0
    for word in words:
        while word not in MARKS and text[end : end + 1] in (" ", "\n"):  # a usual space has no mark
            end += 1
        start, end = end, end + (word != GLUE if word in MARKS else len(_unescape(word)))
        yield word, start, end


def join(words: Iterable[str], tokenized: bool) -> str:
    """Undo `mark`. Any other sequence gives one line of text too."""
    rule = _Rule(tokenized)
    parts = []
    spaces, last = None, ""
    for word in words:
        if word in MARKS and not isinstance(word, Verbatim):
            spaces = (spaces or 0) + (word == SPACE)
        elif token := word if isinstance(word, Verbatim) else _unescape(word):
            usual = rule.spaces_before(word.outline() if isinstance(word, Verbatim) else token)
            if spaces == 0 and _would_merge(last, token):
                spaces = 1
            parts.append(" " * (usual if spaces is None else spaces) + token)
            spaces, last = None, token
    return "".join(parts) + " " * (spaces or 0)


def _would_merge(left: str, right: str) -> bool:
    """A model cannot see that to glue two slots would make 3.3 and 5 into 3.35."""
    is_slot = isinstance(left, Verbatim) or isinstance(right, Verbatim)
    return is_slot and bool(_RUNNING_ON.fullmatch(f"{left[-1:]}\n{right[:2]}"))


def _unescape(word: str) -> str:
    if ESCAPE not in word:
        return word
    if match := _ESCAPED.fullmatch(word):
        character = chr(int(match[1], 16))
        if character != "\n" and _RESERVED.match(character):
            return character
    return word.partition(ESCAPE)[0]  # a model's broken escape
