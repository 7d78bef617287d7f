"""Read a CoNLL-U file, and match its sentences with the source lines of a corpus.

The usual libraries forget line numbers, which every error here needs.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.alignment import Word, top_down, visible
from fairseq_memfusion.text.lines import BOM, read_lines
from fairseq_memfusion.text.pairs import Corpus, Pair

_ID = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")


class _Entry(NamedTuple):
    line: int
    form: str
    upos: str
    xpos: str
    head: str


class _Token(NamedTuple):
    """A stretch of the text, which holds several words if it is like French `du`."""

    line: int
    form: str
    entries: list[_Entry]


def read_conllu(path: Path, corpus: Corpus) -> dict[Pair, list[Word]]:
    """The words of each pair's source. A blank source has no sentence."""
    sentences = _sentences(path)
    parses = {}
    last = 1
    for pair in corpus.pairs:
        source = pair.place
        text, end = visible(pair.source), 0
        words: list[Word] = []
        while end < len(text):
            tokens = next(sentences, None)
            if tokens is None:
                raise InputError(
                    f"{path}, line {last}: the sentences end, with none for "
                    f"{_rest(pair.source, end)[:30]!r} in {source}"
                )
            heads = iter(_heads(path, tokens, len(words)))
            for token in tokens:
                form = visible(token.form)
                if not text.startswith(form, end):
                    cause = _mismatch(token.form, _rest(pair.source, end), source)
                    raise InputError(f"{path}, line {token.line}: {cause}")
                for entry, (start, stop) in zip(token.entries, _spans(token, end), strict=True):
                    words.append(Word(start, stop, entry.upos, entry.xpos, next(heads)))
                end += len(form)
            last = tokens[-1].entries[-1].line
        parses[pair] = words
    if extra := next(sentences, None):
        raise InputError(
            f"{path}, line {extra[0].line}: a sentence after {corpus.pairs[-1].file} ends"
        )
    return parses


def _rest(line: str, seen: int) -> str:
    """The line with its spacing, after that many visible characters."""
    starts = [index for index, character in enumerate(line) if visible(character)]
    return line[starts[seen] :] if seen < len(starts) else ""


def _mismatch(form: str, rest: str, source: str) -> str:
    if not rest:
        return f"the sentence goes on with {form!r} after the end of {source}"
    found, wanted = (unicodedata.normalize("NFKC", visible(text)) for text in (form, rest))
    if wanted.startswith(found):
        return f"{form!r} is in another Unicode form than in {source}; analyse the text as it is"
    return (
        f"{form!r}, but {source} has {rest[: len(form) + 20]!r} here; "
        "the text differs, or a sentence is missing or extra"
    )


def _spans(token: _Token, start: int) -> Iterator[tuple[int, int]]:
    """`do` and `n't` each have a part of `don't`, but `de` and `le` both have all of `du`."""
    whole, parts = visible(token.form), [visible(entry.form) for entry in token.entries]
    divides = "".join(parts) == whole
    for part in parts:
        yield start, start + len(part if divides else whole)
        start += len(part) * divides


def _heads(path: Path, tokens: list[_Token], offset: int) -> list[int | None]:
    entries = [entry for token in tokens for entry in token.entries]
    ids = {str(index + 1): index for index in range(len(entries))}
    heads = []
    for index, entry in enumerate(entries):
        if entry.head not in ids and entry.head not in ("0", "_"):
            raise InputError(
                f"{path}, line {entry.line}: the head is {entry.head!r}, not _ or a number from 0 "
                f"to {len(entries)}"
            )
        if ids.get(entry.head) == index:
            raise InputError(f"{path}, line {entry.line}: the word is its own head; a root's is 0")
        heads.append(ids.get(entry.head, index))
    if lost := set(range(len(heads))).difference(top_down(heads)):
        index = min(lost)
        for _ in lost:  # that many steps up from any of them end inside a cycle
            index = heads[index]
        raise InputError(f"{path}, line {entries[index].line}: the heads form a cycle")
    return [None if e.head == "_" else offset + h for e, h in zip(entries, heads, strict=True)]


def _sentences(path: Path) -> Iterator[list[_Token]]:
    # Joining files leaves a byte-order mark in the middle.
    lines = enumerate((line.removeprefix(BOM) for line in read_lines(path)), 1)
    for blank, block in groupby(lines, key=lambda item: not item[1].strip()):
        tokens = [] if blank else _tokens(path, block)
        if any(visible(token.form) for token in tokens):
            yield tokens


def _tokens(path: Path, lines: Iterator[tuple[int, str]]) -> list[_Token]:
    tokens: list[_Token] = []
    count = awaited = 0  # words so far, and those that a multiword token still needs
    for number, line in lines:
        if "\r" in line.rstrip():
            raise InputError(f"{path}, line {number}: a line ends in CR alone; save it with LF")
        if line.startswith("#"):
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        if len(cells) < 10 or any(cells[10:]):
            raise InputError(
                f"{path}, line {number}: CoNLL-U has 10 columns with tabs between, not {len(cells)}"
            )
        match = _ID.fullmatch(cells[0])
        if match and match[2] == ".":
            continue  # an empty node has no text, and is not in the basic tree
        size = int(match[3] or match[1]) - count if match else 0
        if not match or int(match[1]) != count + 1 or size < 1 or (match[2] and awaited):
            raise InputError(
                f"{path}, line {number}: expected word {count + 1}, not {cells[0]!r}; "
                "words count from 1, and a blank line ends a sentence"
            )
        if not line.split("\t")[1]:
            raise InputError(f"{path}, line {number}: column 2, the word itself, is empty")
        if not awaited:
            tokens.append(_Token(number, cells[1], []))
            awaited = size
        if not match[2]:
            upos, xpos = ("" if tag == "_" else sys.intern(tag) for tag in cells[3:5])
            tokens[-1].entries.append(_Entry(number, cells[1], upos, xpos, cells[6]))
            count, awaited = count + 1, awaited - 1
    if awaited:
        raise InputError(
            f"{path}, line {tokens[-1].line}: the sentence ends before the words of this range do"
        )
    return tokens
