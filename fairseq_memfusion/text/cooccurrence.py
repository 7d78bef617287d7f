"""Count the sentence pairs that a source word and a target word are both in."""

from collections.abc import Sequence

import numpy as np

_CHUNK = 5_000  # pairs that are counted at once


def count_together(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], targets: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each side of a pair holds distinct ids, the target's below `targets`.

    Gives source ids, target ids, and the count of each such couple.
    """
    chunks = []
    for start in range(0, len(pairs), _CHUNK):
        both = [s[:, None] * targets + t for s, t in pairs[start : start + _CHUNK]]
        chunks.append(np.unique(np.concatenate(both, axis=None), return_counts=True))
    keys, places = np.unique(np.concatenate([keys for keys, _ in chunks]), return_inverse=True)
    together = np.bincount(places, np.concatenate([found for _, found in chunks]))
    return keys // targets, keys % targets, together
