"""Slots: symbols that stand, in both languages, for text that a model places but does not spell.

    Set GPIO4 low to stop the stepper motor    Set ␛name0 low to stop the ␛term0 stepper motor ␛end
    将 GPIO4 置低以停止步进电机                  将 ␛name0 置 低 以 停止 ␛term0

A term's own words stay in the source, so that the model knows what it is placing. The symbols and
their use are part of the stored format. No text is cut into them, as their first mark is escaped.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fairseq_memfusion.text import spacing
from fairseq_memfusion.text.spacing import ESCAPE, MARKS

NUMBER, NAME, TERM = "number", "name", "term"
_EACH = 10
_IN_A_LIST, _LONGEST_LIST = re.compile(r"[ ,;/|、，]*"), 1000
SLOTS = {kind: [f"{ESCAPE}{kind}{n}" for n in range(_EACH)] for kind in (NUMBER, NAME, TERM)}
TERM_END = f"{ESCAPE}end"
SLOT_SYMBOLS = (*(symbol for symbols in SLOTS.values() for symbol in symbols), TERM_END)


class Span(NamedTuple):
    """The characters from `start` to `end` are to come out as `text`."""

    start: int
    end: int
    kind: str
    text: str


def without_overlaps(spans: Iterable[Span], first: Iterable[Span] = ()) -> list[Span]:
    """In the order of the line. The longer of two wins, and of equals the one given earlier."""
    taken: set[int] = set()
    kept = []
    for span in [*first, *sorted(spans, key=lambda span: span.start - span.end)]:
        if taken.isdisjoint(characters := range(span.start, span.end)):
            taken.update(characters)
            kept.append(span)
    return sorted(kept)


def with_room(spans: list[Span], text: str) -> tuple[list[Span], dict[str, list[str]]]:
    """The spans, and each kind's symbols. Two texts that share a symbol could change places. So
    in a crowded line a list is one span, and numbers and names lend each other what they spare."""
    if len(spans) <= _EACH or max(_distinct(spans).values()) <= _EACH:
        return spans, SLOTS
    merged = spans[:1]
    for span in spans[1:]:
        last = merged[-1]
        is_written_so = all(
            s.kind != TERM and s.text == text[s.start : s.end] for s in (last, span)
        )
        has_room = span.end - last.start < _LONGEST_LIST
        if is_written_so and has_room and _IN_A_LIST.fullmatch(text, last.end, span.start):
            merged[-1] = last._replace(end=span.end, text=text[last.start : span.end])
        else:
            merged.append(span)
    used = _distinct(merged)
    kinds = (NUMBER, NAME), (NAME, NUMBER)
    return merged, SLOTS | {a: SLOTS[a] + SLOTS[b][used[b] :] for a, b in kinds}


def _distinct(spans: list[Span]) -> Counter[str]:
    return Counter(kind for kind, _ in {(span.kind, span.text) for span in spans})


def assign(spans: Sequence[Span], choices: dict[str, list[str]] = SLOTS) -> list[str]:
    """A symbol for each span, the same for the same text. A crowded line uses some twice."""
    seen: dict[str, dict[str, int]] = {kind: {} for kind in choices}
    numbers = (seen[span.kind].setdefault(span.text, len(seen[span.kind])) for span in spans)
    return [choices[s.kind][n % len(choices[s.kind])] for s, n in zip(spans, numbers, strict=True)]


def with_slots(
    words: Sequence[str], text: str, spans: Sequence[Span], symbols: Sequence[str], is_source: bool
) -> list[str]:
    """`words` are those of `text`, and `spans` are in order."""
    result: list[str] = []
    edges = sorted({edge for span in spans for edge in span[:2]})
    waiting = [*zip(spans, symbols, strict=True)][::-1]
    for word, start, end in _cut_at(edges, spacing.located(words, text)):
        if not waiting or end <= waiting[-1][0].start:
            result.append(word)
            continue
        span, symbol = waiting[-1]
        is_shown = is_source and symbol in SLOTS[TERM]
        result += [symbol] * (start == span.start) + [word] * is_shown
        if end >= span.end:
            result += [TERM_END] * is_shown
            waiting.pop()
    return result


def _cut_at(
    edges: list[int], located: Iterable[tuple[str, int, int]]
) -> Iterator[tuple[str, int, int]]:
    """16-bit is one word, of which only the number is copied."""
    index = 0
    for word, start, end in located:
        while index < len(edges) and edges[index] < end:
            edge, index = edges[index], index + 1
            if edge > start:
                left, word = word[: edge - start], word[edge - start :]
                yield left, start, edge
                marks = spacing.mark([left, word], tokenized=False)
                yield from ((mark, edge, edge) for mark in marks if mark in MARKS)
                start = edge
        yield word, start, end
