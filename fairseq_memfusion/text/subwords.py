"""Learn and apply subword-nmt's byte-pair encoding, and join its pieces again."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from subword_nmt import apply_bpe

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.merges import learn_merges
from fairseq_memfusion.text.slots import SLOT_SYMBOLS
from fairseq_memfusion.text.spacing import ESCAPE, MARKS

CONTINUED = "@@"
UNKNOWN = "<unk>"
_SILENT = re.compile(r"</?s>|<pad>|madeupword\d{4}")  # fairseq's symbols that stand for no text
_LONGEST_WORD = 1024  # BPE takes quadratic time, and nothing longer is a word
_LEAST_TO_GROW = 10  # uses of a new piece. With fewer, the parent's own pieces are better known
_CUTTINGS = 64  # of a word under dropout. With no limit, none could be cached


def default_merges(words: int) -> int:
    """Vocabulary grows about as the root of a text's length: 6,000 merges for 600,000 words."""
    return min(32_000, max(500, 500 * round(7.7 * math.sqrt(words) / 500)))


def learn_codes(counts: Mapping[str, int], merges: int) -> list[str]:
    """The lines of a subword-nmt codes file."""
    words = {word: n for word, n in counts.items() if 1 < len(word) <= _LONGEST_WORD}
    return ["#version: 0.2", *map(" ".join, islice(learn_merges(words), merges))]


def grow_codes(codes: Sequence[str], counts: Mapping[str, int], merges: int) -> list[str]:
    """Further merges, of the pieces that `codes` leave. The older format takes none."""
    if codes[0] != "#version: 0.2":
        return list(codes)
    words = {word: n for word, n in counts.items() if 1 < len(word) <= _LONGEST_WORD}
    found = learn_merges(words, Subwords(codes).merged, _LEAST_TO_GROW)
    return [*codes, *map(" ".join, islice(found, merges))]


def read_codes(path: Path) -> list[str]:
    lines = [line.strip(" ") for line in read_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise InputError(f"{path}: no BPE codes in it")
    for number, line in enumerate(lines, 1):
        if line.count(" ") != 1:
            raise InputError(f"{path}, line {number}: subword-nmt codes have two symbols a line")
    if lines[0].startswith("#version:"):
        if lines[0] not in ("#version: 0.1", "#version: 0.2"):
            raise InputError(f"{path}, line 1: unknown version of the codes format")
    elif all(line.split(" ")[1].isdigit() for line in lines):
        raise InputError(f"{path}: this is a dictionary of counts, not subword-nmt codes")
    return lines


class _Dropping:
    """Merges that are now and then missing. subword-nmt's own dropout cannot be given a seed."""

    def __init__(self, ranks: Mapping[Any, int], dropout: float, seed: str) -> None:
        self._ranks, self._dropout, self._random = ranks, dropout, Random(seed)

    def __contains__(self, pair: Any) -> bool:
        return pair in self._ranks and self._random.random() >= self._dropout

    def __getitem__(self, pair: Any) -> int:
        return self._ranks[pair]


class Subwords:
    """Cuts one language's words into pieces. With no codes, words stay whole."""

    def __init__(self, codes: Sequence[str] | None, vocabulary: Iterable[str] = ()) -> None:
        self.codes = codes
        self.vocabulary = frozenset(vocabulary)
        self._version = (0, 2) if codes and codes[0] == "#version: 0.2" else (0, 1)
        merges = [
            tuple(line.split(" ")) for line in codes or () if not line.startswith("#version:")
        ]
        self._ranks = {pair: rank for rank, pair in reversed(list(enumerate(merges)))}
        self._halves = {"".join(pair): pair for pair in self._ranks}

    def cut(self, words: Iterable[str]) -> list[str]:
        return [piece for word in words for piece in _cached_pieces(self, word)]

    def cut_with_dropout(self, words: Iterable[str], dropout: float, random: Random) -> list[str]:
        """BPE-dropout (Provilkov et al., 2020): each merge is passed over with that chance."""
        if not dropout:
            return self.cut(words)
        draws = ((word, int(random.random() * _CUTTINGS)) for word in words)
        return [piece for word, n in draws for piece in _cached_pieces(self, word, dropout, n)]

    def pieces(self, word: str, dropout: float = 0.0, draw: int = 0) -> list[str]:
        if word in SLOT_SYMBOLS:
            return [word]
        if word in MARKS:
            # Someone else's dictionary has no marks, and usual spacing is better than <unk>.
            return [word] if word in self.vocabulary or not self.vocabulary else []
        parts = [word] if self.codes is None else self.merged(word, dropout, draw)
        last = parts[-1]
        if last.endswith(CONTINUED) or last == UNKNOWN or _SILENT.fullmatch(last):
            parts[-1:] = last  # spelled out, it cannot be taken for a symbol
        return [part + CONTINUED for part in parts[:-1]] + parts[-1:]

    def merged(self, word: str, dropout: float = 0.0, draw: int = 0) -> list[str]:
        if len(word) > _LONGEST_WORD or "</w>" in word:  # subword-nmt's own end-of-word symbol
            return list(word)
        ranks = _Dropping(self._ranks, dropout, f"{draw} {word}") if dropout else self._ranks
        parts = apply_bpe.encode(
            word, ranks, self._halves, self.vocabulary, CONTINUED, self._version, cache={}
        )
        return [part for part in parts if part]  # version 0.1 codes can leave an empty one


# Bounded, unlike subword-nmt's cache, since a translator may run for months.
_cached_pieces = lru_cache(maxsize=200_000)(Subwords.pieces)


def piece_text(symbol: str) -> tuple[str, bool]:
    """A dictionary symbol's plain text, and whether its word continues after it.

    fairseq's own symbols, spacing marks and pieces that start an escape have no text.
    """
    if symbol in MARKS or symbol == UNKNOWN or _SILENT.fullmatch(symbol):
        return "", False
    text = "" if symbol.startswith(ESCAPE) else symbol.removesuffix(CONTINUED)
    return text, symbol.endswith(CONTINUED)


def join_pieces(pieces: Iterable[str]) -> Iterator[str]:
    """Undo `Subwords.cut`. A word that a model leaves unfinished ends where it stops."""
    start = ""
    for piece in pieces:
        if piece.endswith(CONTINUED):
            start += piece.removesuffix(CONTINUED)
        elif piece in MARKS:
            yield from filter(None, (start, piece))
            start = ""
        elif not _SILENT.fullmatch(piece):
            yield start + piece
            start = ""
    if start:
        yield start
