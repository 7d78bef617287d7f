"""Whether a difference is more than chance: over the test sentences, and over seeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, variance

import numpy as np
from sacrebleu.significance import _compute_p_value

RESAMPLES, SEED = 1000, 12345  # sacrebleu's
LEVEL = 0.05

Metric = Callable[[list[int]], float]


@dataclass(frozen=True)
class Estimate:
    """A score, and what it comes to on each resampled test set."""

    value: float
    resampled: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resampled - other.resampled)

    def interval(self) -> tuple[float, float]:
        """The middle 95%, cut where sacrebleu cuts it."""
        ordered, tail = np.sort(self.resampled), len(self.resampled) // 40
        return float(ordered[tail]), float(ordered[-1 - tail])

    def p_value(self) -> float:
        """Of a difference, by sacrebleu's paired bootstrap."""
        if abs(self.value) < 1e-9:  # sacrebleu gives its lowest p to a system against itself
            return 1.0
        sizes = np.abs(self.resampled)
        return _compute_p_value(sizes - sizes.mean(), abs(self.value))


class Bootstrap:
    """The test sets that `sacrebleu --paired-bs` draws. It sums each anew for each system, and
    takes only single systems; here the sums are one product, and a group's score is its mean."""

    def __init__(self, sentences: int, resamples: int = RESAMPLES) -> None:
        random = np.random.default_rng(SEED)
        self._times = np.empty((resamples, sentences))  # that each sentence is drawn
        for row in self._times:
            row[:] = np.bincount(random.choice(sentences, sentences), minlength=sentences)

    def estimate(self, runs: Sequence[np.ndarray], metric: Metric) -> Estimate:
        """Each run has a row of counts for each sentence."""
        totals = [(self._times @ counts).astype(np.int64).tolist() for counts in runs]
        resampled = np.mean([list(map(metric, rows)) for rows in totals], axis=0)
        return Estimate(fmean(metric(counts.sum(0).tolist()) for counts in runs), resampled)


def bsv(scores: Sequence[float]) -> float | None:
    """The gap between two runs (Mohamed et al. 2022). Of more runs, its mean over all pairs."""
    return fmean(abs(a - b) for a, b in combinations(scores, 2)) if scores[1:] else None


def welch_p_value(ours: Sequence[float], theirs: Sequence[float]) -> float | None:
    """Two-sided. None unless both have several runs."""
    if min(len(ours), len(theirs)) < 2:
        return None
    return _t_test(fmean(ours) - fmean(theirs), [ours, theirs])


def paired_p_value(differences: Sequence[float]) -> float | None:
    """The same, where each trained model was scored both ways."""
    return _t_test(fmean(differences), [differences]) if differences[1:] else None


def _t_test(difference: float, samples: list[Sequence[float]]) -> float | None:
    from scipy.special import stdtr  # only now: single runs do without it

    shares = [variance(sample) / len(sample) for sample in samples]
    if not (total := sum(shares)):  # no spread to judge by
        return None if difference else 1.0
    freedom = total**2 / sum(x**2 / (len(s) - 1) for x, s in zip(shares, samples, strict=True))
    return float(2 * stdtr(freedom, -abs(difference) / math.sqrt(total)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Raised so that, however many there are, one false finding among them stays as unlikely."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(p_values[index] * (len(p_values) - rank), 1))
    return adjusted
