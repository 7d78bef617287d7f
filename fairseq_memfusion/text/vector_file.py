"""Look words up in a word2vec, fastText or GloVe text file, which may have millions of lines."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.subwords import piece_text

_HEADER = re.compile(r" *[0-9]+ +([0-9]{1,9}) *")  # the number of words, and their width
_LARGEST = float(np.finfo(np.float32).max)

Vectors = dict[str, np.ndarray]


def read_vectors(path: Path, symbols: Collection[str]) -> tuple[Vectors, Vectors]:
    """The vectors of the symbols that the file has, and those that other symbols can borrow from
    the same text in another case or without @@. Of two rows that fit, the first counts."""
    keys = {symbol: _loosely(text) for symbol in symbols if (text := piece_text(symbol)[0])}
    wanted = set(keys.values())
    own: Vectors = {}
    alike: Vectors = {}
    width, rows = open_vectors(path)
    for number, line in rows:
        word = line.lstrip(" ").partition(" ")[0]
        is_own, key = word in keys and word not in own, _loosely(word)
        is_alike = key in wanted and key not in alike
        if (is_own or is_alike) and (vector := _vector(path, number, line, width)).any():
            if is_own:
                own[word] = vector
            if is_alike:
                alike[key] = vector
    return own, {s: alike[key] for s, key in keys.items() if s not in own and key in alike}


def open_vectors(path: Path) -> tuple[int, Iterator[tuple[int, str]]]:
    """The vectors' width, and the rows with their line numbers. Only the first is checked."""
    lines = enumerate(read_lines(path), 1)
    rows = ((number, line.replace("\t", " ")) for number, line in lines if line.strip())
    first = next(rows, None)
    if header := first and _HEADER.fullmatch(first[1]):
        width = int(header[1])
        try:
            if first := next(rows, None):
                _vector(path, *first, width)
        except InputError as error:  # word2vec's binary format has the same header
            cause = str(error).removesuffix("; save it as UTF-8")
            raise InputError(
                f"{cause}. The vectors must be UTF-8 text, and not word2vec's binary format"
            ) from None
    elif first:
        fields = _fields(first[1])
        width = len(fields) - 1
        if width < 2 or not all(map(_is_number, fields[1:])):
            raise InputError(
                f"{path}, line {first[0]}: expected a word and its numbers, with spaces between "
                f"them, and found {first[1][:40]!r}"
            )
    if not first:
        raise InputError(f"{path}: no word vectors in it")
    return width, chain([first], rows)


def _vector(path: Path, number: int, line: str, width: int) -> np.ndarray:
    """Zeros, as for no vector, where the word is a space or has spaces: no symbol does."""
    fields = _fields(line)[1:]
    is_phrase = len(fields) > width and not all(map(_is_number, fields[:-width]))
    if is_phrase or (line.startswith(" ") and len(fields) == width - 1):
        return np.zeros(width, np.float32)
    if len(fields) != width:
        raise InputError(f"{path}, line {number}: expected {width} numbers, found {len(fields)}")
    values = [float(field) if _is_number(field) else math.nan for field in fields]
    for field, value in zip(fields, values, strict=True):
        if not abs(value) <= _LARGEST:
            raise InputError(f"{path}, line {number}: {field[:40]!r} is not a finite number")
    return np.array(values, np.float32)


def _fields(line: str) -> list[str]:
    """Not `line.split()`: a no-break space may be a word, or part of one."""
    return [field for field in line.split(" ") if field]


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _loosely(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold()
