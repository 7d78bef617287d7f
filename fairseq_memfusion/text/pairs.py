"""Sentence pairs as they were read, each with where it came from."""

from dataclasses import dataclass, field
from typing import NamedTuple

MADE_UP = "made-up"  # the corpus of --made-up, beside those of the splits


class Pair(NamedTuple):
    """Neither side holds a line feed. A tuple, and shared strings, keep a million of them small."""

    source: str
    target: str
    file: str  # as the user named it; of two aligned files, the source's
    line: int  # where its record starts; in a workbook, its row
    document: str = ""
    weight: float = 1.0

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    def has_empty_side(self) -> bool:
        return not (self.source.strip() and self.target.strip())


class MixedPair(Pair):
    """One of a parent model's. It is for training alone, since the parent has seen it."""

    __slots__ = ()


class MadeUpPair(Pair):
    """One that a program wrote, such as a back-translation. It has no document."""

    __slots__ = ()

    @classmethod
    def of(cls, pair: Pair) -> "MadeUpPair":
        return cls(pair.source, pair.target, pair.file, pair.line, "", pair.weight)


@dataclass
class Corpus:
    """All the inputs of one split, in order."""

    pairs: list[Pair] = field(default_factory=list)
    # Entries that are not translations, each with its reason, such as "fuzzy" or "untranslated".
    skipped: list[tuple[Pair, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was inferred, and what looks wrong
