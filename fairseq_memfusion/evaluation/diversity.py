"""How alike the translations of one line are."""

from collections.abc import Iterable, Sequence
from itertools import permutations

from fairseq_memfusion.evaluation.scores import Scorer


def pairwise_bleu(lists: Iterable[Sequence[str]], scorer: Scorer) -> float | None:
    """Corpus BLEU of each translation against each other of its line. Lower is more diverse."""
    pairs = [pair for own in lists for pair in permutations(own, 2)]
    if not pairs:
        return None
    return round(scorer.score([a for a, _ in pairs], [b for _, b in pairs])["bleu"], 2)
