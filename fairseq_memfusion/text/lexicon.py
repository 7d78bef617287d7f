"""Words that translate each other, found by counting. They stand in for terms in training."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np

from fairseq_memfusion.text.cooccurrence import count_together

_LEAST_PAIRS = 3
_LINKED, _BESIDE = 0.3, 0.22  # Dice coefficients: of a link, and of a word that extends one
_TRUSTED, _RIVAL = 0.5, 0.8  # a Dice coefficient, and the share of it that puts it in doubt
_FUNCTION_WORDS = 40
_LONGEST = 80  # words of a pair that is counted

Words = Sequence[str]


class Lexicon:
    """dice(s, t) = 2 pairs with both / (pairs with s + pairs with t)"""

    def __init__(self, pairs: Sequence[tuple[Words, Words]]) -> None:
        self._dice: dict[str, dict[str, float]] = defaultdict(dict)
        if not (pairs := [pair for pair in pairs if max(map(len, pair)) <= _LONGEST]):
            return
        (sources, source_counts, s), (targets, target_counts, t) = map(
            _numbered, zip(*pairs, strict=True)
        )
        rows, columns, together = count_together(list(zip(s, t, strict=True)), len(targets) or 1)
        dice = 2 * together / (source_counts[rows] + target_counts[columns])
        for index in np.flatnonzero((dice >= _BESIDE) & (together >= _LEAST_PAIRS)).tolist():
            self._dice[sources[rows[index]]][targets[columns[index]]] = dice[index]

    def trusted(self) -> dict[str, str]:
        """The words, in lower case, that are each other's best translation by a clear margin."""
        backwards: dict[str, dict[str, float]] = defaultdict(dict)
        for one, others in self._dice.items():
            for other, dice in others.items():
                backwards[other][one] = dice
        best = ((one, _clear_best(others)) for one, others in self._dice.items())
        return {one: other for one, other in best if other and _clear_best(backwards[other]) == one}

    def links(
        self, source: Words, target: Words, random: Random
    ) -> Iterator[tuple[list[range], list[range]]]:
        """For each phrase that both have equally often: its places in the one and in the other.

        Links that are neighbours on both sides may be one term or two, and chance decides.
        """
        source, target = ([word.lower() for word in side] for side in (source, target))
        places: list[dict[str, list[int]]] = [defaultdict(list), defaultdict(list)]
        for side, words in zip(places, (source, target), strict=True):
            for index, word in enumerate(words):
                side[word].append(index)
        couples = [
            (dice, one, other)
            for one in places[0]
            for other, dice in self._dice.get(one, {}).items()
            if other in places[1]
        ]
        phrases: list[tuple[list[list[int]], list[list[int]]]] = []
        free = [set(side) for side in places]
        for dice, one, other in sorted(couples, reverse=True):
            here, there = places[0][one], places[1][other]
            is_free = one in free[0], other in free[1]
            if len(here) != len(there) or not any(is_free):
                continue
            # Each side is either new and next to a phrase, or already a part of it.
            fits = (p for p in phrases if all(map(_fits, p, (here, there), is_free)))
            stands_alone = all(is_free) and dice >= _LINKED
            if (phrase := next(fits, None)) and not (stands_alone and random.random() < 0.5):
                for runs, indices in zip(phrase, (here, there), strict=True):
                    for run, index in zip(runs, indices, strict=True):
                        run.append(index)
            elif stands_alone:
                phrases.append(([[index] for index in here], [[index] for index in there]))
            else:
                continue
            free[0].discard(one)
            free[1].discard(other)
        for ones, others in phrases:
            yield _ranges(ones), _ranges(others)


def _clear_best(dice: dict[str, float]) -> str | None:
    best = max(dice.values())
    close = [word for word, value in dice.items() if value >= _RIVAL * best]
    return close[0] if best >= _TRUSTED and len(close) == 1 else None


def _fits(runs: list[list[int]], indices: list[int], is_free: bool) -> bool:
    return len(runs) == len(indices) and all(
        index in (min(run) - 1, max(run) + 1) if is_free else index in run
        for run, index in zip(runs, indices, strict=True)
    )


def _ranges(runs: list[list[int]]) -> list[range]:
    return [range(min(run), max(run) + 1) for run in runs]


def _numbered(lines: Sequence[Words]) -> tuple[list[str], np.ndarray, list[np.ndarray]]:
    """The words that could be terms, how many lines have each, and each line's as numbers."""
    sets = [
        dict.fromkeys(w.lower() for w in line if w.replace("-", "").isalpha()) for line in lines
    ]
    counts = Counter(word for words in sets for word in words).most_common()
    skipped = min(_FUNCTION_WORDS, len(counts) // 100)
    kept = {word: n for word, n in counts[skipped:] if n >= _LEAST_PAIRS}
    ids = {word: index for index, word in enumerate(kept)}
    numbered = [np.array([ids[word] for word in words if word in ids], np.int64) for words in sets]
    return list(kept), np.array(list(kept.values())), numbered
