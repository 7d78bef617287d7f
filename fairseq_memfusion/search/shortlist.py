"""The few target words that are worth scoring for some sources, learned from training pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from fairseq_memfusion.text.cooccurrence import count_together
from fairseq_memfusion.text.dictionary import SPECIALS

SHORTLIST_FILE = "shortlist.safetensors"
COMMON, FOR_EACH = 512, 24  # words for every source, and for each of its tokens
MOST_PAIRS = 100_000


@dataclass(frozen=True)
class Shortlist:
    always: np.ndarray  # [target vocabulary]: true at the special symbols and the commonest words
    by_token: np.ndarray  # [source vocabulary, few], filled up with zeros

    def of(self, tokens: np.ndarray) -> np.ndarray:
        """In rising order, so the special symbols keep their numbers."""
        listed = self.always.copy()
        listed[self.by_token[tokens]] = True
        return listed.nonzero()[0]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Shortlist":
        return cls(**safetensors.numpy.load(data))


def learn_shortlist(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]],
    source_symbols: Sequence[str],
    target_symbols: Sequence[str],
) -> Shortlist:
    """A token lists itself, for copying, and the words with which it shares the most sentences:

    score(s, t) = sentences with both / sqrt(sentences with t)
    """
    size = len(target_symbols)
    pairs = [(np.unique(source), np.unique(target)) for source, target in pairs]
    counts = np.bincount(np.concatenate([target for _, target in pairs]), minlength=size)
    always = np.arange(size) < len(SPECIALS)
    always[np.argsort(-counts, kind="stable")[:COMMON]] = True

    tokens, words, together = count_together([(s, t[~always[t]]) for s, t in pairs], size)
    order = np.lexsort((-together / np.sqrt(counts[words]), tokens))
    tokens, words = tokens[order], words[order]
    ranks = np.arange(len(tokens)) - np.searchsorted(tokens, tokens)
    best = ranks < FOR_EACH

    by_token = np.zeros((len(source_symbols), FOR_EACH + 1), np.int32)
    by_token[tokens[best], ranks[best]] = words[best]
    ids = {symbol: index for index, symbol in enumerate(target_symbols)}
    by_token[:, -1] = [ids.get(symbol, 0) for symbol in source_symbols]
    return Shortlist(always, by_token)
