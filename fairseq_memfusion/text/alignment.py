"""Carry the tags and heads of a tagger's words over to our pieces, by character overlap."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import regex

PADDING, UNKNOWN, SPACING, END = SPECIAL_TAGS = ("<pad>", "<unk>", "<space>", "</s>")
TAG_SETS = ("xpos", "upos")  # CoNLL-U's names: a language's own tags, preferred, and universal ones
_INVISIBLE = regex.compile(r"[\p{Z}\p{Cc}\p{Cf}]+")

Row = tuple[str, int, int]  # a piece's tag, and the first pieces of its word and of its head


class Word(NamedTuple):
    """`start` and `end` count visible characters only, as taggers do not keep the spacing."""

    start: int
    end: int
    upos: str  # empty if not known
    xpos: str
    head: int | None  # an index into the line's words: a root's own, or None if not known


def visible(text: str) -> str:
    return _INVISIBLE.sub("", text)


def top_down(heads: Sequence[int]) -> list[int]:
    """The words by their distance from a root. Those in or under a cycle are missing."""
    children: list[list[int]] = [[] for _ in heads]
    order: list[int] = []
    for index, head in enumerate(heads):
        (order if head == index else children[head]).append(index)
    for head in order:
        order += children[head]
    return order


def align(
    words: Sequence[Word], tag_set: str | None, text: str, spans: Sequence[tuple[int, int]]
) -> list[Row]:
    """A row for each piece of `text`, and one for the end mark. The heads form one tree."""
    if not visible(text):
        return [(SPACING, 0, 0)] * len(spans) + [(END, 0, 0)]
    offsets = [0, *accumulate(_INVISIBLE.match(character) is None for character in text)]
    overlaps = list(_overlaps(words, [(offsets[start], offsets[end]) for start, end in spans]))
    owners = _fill([max(found, key=found.__getitem__, default=None) for found in overlaps])
    first: dict[int, int] = {}
    for position, owner in enumerate(owners):
        first.setdefault(owner, position)

    # A word that won no piece becomes part of the word that took its characters.
    joined: list[int | None] = [first.get(index) for index in range(len(words))]
    for owner, found in zip(owners, overlaps, strict=True):
        for index in found:
            if joined[index] is None:
                joined[index] = first[owner]
    heads, root = _heads(words, _fill(joined))

    rows = []
    for owner, found in zip(owners, overlaps, strict=True):
        tag = (tag_set and getattr(words[owner], tag_set)) or UNKNOWN
        rows.append((tag if found else SPACING, first[owner], heads[first[owner]]))
    return [*rows, (END, root, root)]


def _overlaps(words: Sequence[Word], spans: Sequence[tuple[int, int]]) -> Iterator[dict[int, int]]:
    """For each piece, the number of characters that it shares with each word."""
    earliest = 0
    for start, end in spans:
        while earliest < len(words) and words[earliest].end <= start:
            earliest += 1
        found = {}
        for index in range(earliest, len(words)):
            word = words[index]
            if word.start >= end:
                break
            if shared := min(end, word.end) - max(start, word.start):
                found[index] = shared
        yield found


def _fill(values: Sequence[int | None]) -> list[int]:
    """A gap takes the value before it, or at the start the one after it."""
    last = next(value for value in values if value is not None)
    return [last := last if value is None else value for value in values]


def _heads(words: Sequence[Word], groups: Sequence[int]) -> tuple[dict[int, int], int]:
    """The head of each group of joined words, and the root's group."""
    root = next((index for index, word in enumerate(words) if word.head == index), None)
    if root is None:
        root = next(index for index, word in enumerate(words) if word.head is None)
    heads = [root if w.head is None or w.head == i else w.head for i, w in enumerate(words)]
    # A group takes the head of its highest word. That head is higher still, so no cycle can form.
    above: dict[int, int] = {}
    for index in top_down(heads):
        above.setdefault(groups[index], groups[heads[index]])
    return above, groups[root]
