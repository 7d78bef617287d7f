"""Build, read and write fairseq's dictionary files, without importing fairseq."""

import re
from collections import Counter
from itertools import count, islice
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.lines import read_lines, write_lines
from fairseq_memfusion.text.slots import SLOT_SYMBOLS
from fairseq_memfusion.text.spacing import ESCAPE_ALPHABET, MARKS
from fairseq_memfusion.text.subwords import CONTINUED

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")  # fairseq adds these itself
PAD, EOS, UNK = 1, 2, 3
Dictionary = dict[str, int]  # each symbol's count, in the order of the ids
_FILLER = "madeupword"
_LEAST_WITH_SLOTS = 500  # symbols. In fewer, the slots would crowd out the words


def dictionary_path(folder: Path, lang: str) -> Path:
    return folder / f"dict.{lang}.txt"


def subword_dictionary(counts: Counter[str]) -> Dictionary:
    """The pieces seen, and each of their characters both inside a word and at its end."""
    characters = set(ESCAPE_ALPHABET).union(*(p.removesuffix(CONTINUED) for p in counts))
    spare = [c + end for c in characters.difference(MARKS) for end in ("", CONTINUED)]
    return _padded(_by_count({**dict.fromkeys([*spare, *MARKS, *SLOT_SYMBOLS], 0), **counts}))


def word_dictionary(counts: Counter[str], size: int | None) -> Dictionary:
    """The commonest words. As in fairseq, `size` includes the special symbols."""
    words = _by_count({word: n for word, n in counts.items() if word not in MARKS})
    ours = [*MARKS, *(SLOT_SYMBOLS if not size or size >= _LEAST_WITH_SLOTS else ())]
    kept = list(words.items())[: size - len(SPECIALS) - len(ours) if size else None]
    return _padded(_by_count({**dict(kept), **{symbol: counts[symbol] for symbol in ours}}))


def grown_dictionary(parent: Dictionary, own: Dictionary) -> Dictionary:
    """The parent's symbols keep their ids."""
    added = {s: n for s, n in own.items() if s not in parent and not s.startswith(_FILLER)}
    return _padded(parent | added) if added else parent


def _by_count(counts: Dictionary) -> Dictionary:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _padded(symbols: Dictionary) -> Dictionary:
    """Fill up to a multiple of 8, which tensor cores need, as fairseq does."""
    missing = -(len(symbols) + len(SPECIALS)) % 8
    fillers = (name for n in count() if (name := f"{_FILLER}{n:04d}") not in symbols)
    return symbols | dict.fromkeys(islice(fillers, missing), 0)


def read_dictionary(path: Path) -> Dictionary:
    symbols: Dictionary = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        entry = re.fullmatch(r"([^ \r]+) (-?[0-9]{1,18})", line.rstrip())
        if not entry:
            raise InputError(f"{path}, line {number}: expected a symbol, a space and a count")
        if entry[1] in symbols or entry[1] in SPECIALS:
            raise InputError(f"{path}, line {number}: the dictionary already has {entry[1]}")
        symbols[entry[1]] = int(entry[2])
    if not symbols:
        raise InputError(f"{path}: the dictionary is empty")
    return symbols


def write_dictionary(path: Path, symbols: Dictionary) -> None:
    write_lines(path, (f"{symbol} {uses}" for symbol, uses in symbols.items()))
