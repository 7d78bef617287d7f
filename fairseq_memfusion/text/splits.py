"""The pairs of one split on their way to pieces, and those that were dropped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from fairseq_memfusion.text.cutting import Words
from fairseq_memfusion.text.normalize import Normalizer
from fairseq_memfusion.text.pairs import Corpus, Pair

SPLITS = ("train", "valid", "test")
MAX_PIECES = 1023  # fairseq has 1,024 positions, and one is for </s>


@dataclass
class Split:
    """Lists of two have the source's and the target's."""

    pairs: list[Pair]  # as they were read
    texts: list[list[str]]  # normalised
    read: int
    dropped: list[tuple[Pair, str]] = field(default_factory=list)
    words: list[Words] = field(default_factory=list)
    pieces: list[list[list[str]]] = field(default_factory=list)  # of each type of word
    held_out: int = 0  # pairs given to other splits
    from_train: bool = False
    by_document: bool = False
    usual_ratio: float = 1.0  # of a source's length to its target's, once cleaned

    @classmethod
    def of(cls, corpus: Corpus, normalize: Normalizer, langs: Sequence[str]) -> "Split":
        texts = [
            [normalize(pair.source, langs[0]) for pair in corpus.pairs],
            [normalize(pair.target, langs[1]) for pair in corpus.pairs],
        ]
        read = len(corpus.pairs) + len(corpus.skipped)
        return cls(corpus.pairs, texts, read, list(corpus.skipped))

    def take(self, chosen: np.ndarray) -> "Split":
        """Move the pairs where `chosen` is true to a split of their own."""
        taken = Split(self.pairs, self.texts, int(chosen.sum()), words=self.words)
        taken._keep(chosen)
        self._keep(~chosen)
        return taken

    def extend(self, other: "Split") -> None:
        """Both are cut into words, and not yet into pieces."""
        self.pairs = self.pairs + other.pairs  # the list may still be the corpus's own
        self.texts = [a + b for a, b in zip(self.texts, other.texts, strict=True)]
        self.words = [a.followed_by(b) for a, b in zip(self.words, other.words, strict=True)]
        self.read += other.read
        self.dropped += other.dropped

    def drop(self, reason: str, unfit: np.ndarray | Iterable[bool]) -> None:
        unfit = unfit if isinstance(unfit, np.ndarray) else np.fromiter(unfit, bool)
        if unfit.any():
            self.dropped += ((pair, reason) for pair in compress(self.pairs, unfit.tolist()))
            self._keep(~unfit)

    def _keep(self, kept: np.ndarray) -> None:
        flags = kept.tolist()
        self.pairs = list(compress(self.pairs, flags))
        self.texts = [list(compress(side, flags)) for side in self.texts]
        self.words = [side.select(kept) for side in self.words]

    def piece_counts(self) -> np.ndarray:
        """[side, pair]."""
        sides = zip(self.words, self.pieces, strict=True)
        return np.stack([words.sums(list(map(len, pieces))) for words, pieces in sides])
