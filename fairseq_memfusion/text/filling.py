"""A text with slots that is translated in one piece, and the filling of its translation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from fairseq_memfusion.text import spacing
from fairseq_memfusion.text.slots import TERM, Span
from fairseq_memfusion.text.subwords import join_pieces

_MOST_WORDS = 6  # that a model may write one term in


class Missing(NamedTuple):
    """What a translation should have had, and for which words of the source."""

    source: str
    target: str


@dataclass(frozen=True)
class Segment:
    text: str
    pieces: list[str]
    marked: list[str]  # the pieces that the model reads
    slots: list[tuple[str, Span]] = field(default_factory=list)  # each with its symbol
    capitalizes: bool = False  # a term that comes first in the translation
    # To be tried first: the same text with no slots for the terms that it `expects` anyway.
    trial: "Segment | None" = None
    expects: Sequence[str] = ()

    def within(self, tokens: int) -> "Segment":
        """Where the marks would take it past a model's limit, it goes without and lacks them."""
        return self if len(self.marked) < tokens else replace(self, marked=self.pieces, trial=None)

    def fill(self, pieces: Sequence[str]) -> tuple[list[str], list[Missing]]:
        """A translation's words, and what it left out."""
        waiting: dict[str, list[Span]] = defaultdict(list)
        for symbol, span in self.slots:
            waiting[symbol].append(span)
        words: list[str] = []
        for are_slots, run in groupby(pieces, waiting.__contains__):
            if not are_slots:
                words += join_pieces(run)
                continue
            for span in (waiting[symbol].pop(0) for symbol in run if waiting[symbol]):
                text = span.text
                if self.capitalizes and not words and span.kind == TERM and text.islower():
                    text = text[0].upper() + text[1:]
                words.append(spacing.Verbatim(text))
        left = sorted(span for spans in waiting.values() for span in spans)
        return words, [Missing(self.text[span.start : span.end], span.text) for span in left]

    def is_honoured(self, pieces: Sequence[str]) -> bool:
        """Whether a translation has every slot, and each expected term as words of its own."""
        words, missing = self.fill(pieces)
        free = ["\n" if isinstance(word, spacing.Verbatim) else word for word in words]
        return not missing and all(
            _take(free, term) for term in sorted(self.expects, key=len)[::-1]
        )


def _take(words: list[str], term: str) -> bool:
    """Blank out the term, which a model may have given a capital or a plural."""
    wanted, gap = term[0].upper() + term[1:], " " * (" " in term)
    for start, word in enumerate(words):
        if word[0].upper() != wanted[0]:
            continue
        for end in range(start + 1, start + _MOST_WORDS):
            found = wanted[0] + gap.join(words[start:end])[1:]
            is_written_so = word[0] == term[0] or start == 0
            if is_written_so and found in (wanted, f"{wanted}s", f"{wanted}es"):
                words[start:end] = ["\n"] * len(words[start:end])
                return True
    return False
