"""Carry what is known of each token between a plain text and its rewriting with slots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

import numpy as np

from fairseq_memfusion.text.filling import Segment


@dataclass(frozen=True)
class Shown:
    """`pieces` take the place of those `searched`, as the plain source does of the marked one.
    The numbers count an end mark on each side."""

    segment: Segment
    searched: list[str]
    pieces: list[str]

    @cached_property
    def rows(self) -> np.ndarray:
        """For each piece, the searched one that it comes from."""
        return origins([*self.searched, None], [*self.pieces, None])

    @cached_property
    def columns(self) -> np.ndarray:
        """For each piece that the model read, the plain one."""
        return origins([*self.segment.pieces, None], [*self.segment.marked, None])

    def attention(self, weights: np.ndarray) -> np.ndarray:
        plain = np.eye(len(self.segment.pieces) + 1, dtype=weights.dtype)
        return weights[self.rows] @ plain[self.columns]

    def scores(self, searched: np.ndarray) -> np.ndarray:
        """With the same sum. Of a slot's pieces, the first has its score."""
        return np.diff(searched.cumsum()[self.rows], prepend=0)


def origins(plain: Sequence[Any], rewritten: Sequence[Any]) -> np.ndarray:
    """For each rewritten token, the plain one that it is, replaces or comes before."""
    found: list[int] = []
    for _, start, end, first, last in SequenceMatcher(None, plain, rewritten, False).get_opcodes():
        found += (start + n * (end - start) // (last - first) for n in range(last - first))
    return np.minimum(found, len(plain) - 1)


def carried(annotations: Mapping[str, Any], plain: Any, rewritten: Any) -> dict[str, Any]:
    """Each annotation has a row for each token of the array `plain`."""
    if not annotations or plain is rewritten:
        return dict(annotations)
    old = origins(plain.tolist(), rewritten.tolist())
    found = {key: rows[old] for key, rows in annotations.items()}
    if (analysis := found.get("src_analysis")) is not None:  # words and heads are token numbers
        standing_for = old[np.maximum(np.searchsorted(old, np.arange(len(plain)), "right") - 1, 0)]
        analysis[:, 1:] = np.searchsorted(old, standing_for)[analysis[:, 1:]]
    return found
