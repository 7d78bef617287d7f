"""Keeps a beam search to its sources' slots: each is to be placed, and no more often than it came.

A hypothesis pays a price for every slot that it still owes, and has it back on placing one. So one
that passes a slot's place by falls behind there and then, and not only at its end. A slot is taken
only where the model ranks it among the best next words.
"""

import math
from collections.abc import Sequence

import numpy as np

_FREE = -1  # a token that this sentence may have any number of

Tokens = tuple[int, ...]


class Debts:
    def __init__(self, sources: Sequence[tuple[Tokens, Tokens]], price: float) -> None:
        """For each source: the tokens that it must have, and others that it must not."""
        tokens = sorted({token for source in sources for part in source for token in part})
        self._columns = np.zeros(tokens[-1] + 2, np.intp)  # 0 is for all other words
        self._columns[tokens] = range(1, len(tokens) + 1)
        self._prices = np.array([0, math.inf, -price], np.float32)  # free, paid off, owed
        self._owed = np.full((len(sources), 1, len(tokens) + 1), _FREE, np.int16)
        for (row,), (slots, unused) in zip(self._owed, sources, strict=True):
            row[self._columns[[*slots, *unused]]] = 0
            np.add.at(row, self._columns[list(slots)], 1)

    def prices(self, words: np.ndarray) -> np.ndarray:
        """[sentences, hypotheses, words]: what each continuation adds to its cost."""
        sentences, width, size = self._owed.shape
        self._places = self._columns.take(words, mode="clip")
        starts = np.arange(0, sentences * width * size, size).reshape(sentences, width, 1)
        self._left = self._owed.take(self._places + starts)
        return self._prices.take(self._left + 1, mode="clip")

    def counts(self) -> np.ndarray:
        """[sentences, hypotheses]."""
        return np.maximum(self._owed, 0).sum(2)

    def follow(self, chosen: np.ndarray, parents: np.ndarray) -> None:
        """Go on with these of the continuations that were last priced."""
        self._owed = self._owed.reshape(-1, self._owed.shape[2])[parents]
        paying = (self._left.take(chosen) > 0).nonzero()
        self._owed[(*paying, self._places.take(chosen[paying]))] -= 1

    def keep(self, part: np.ndarray | tuple[slice, slice]) -> None:
        self._owed = self._owed[part]
