"""Each group's scores and costs, and its difference from the baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, stdev

from fairseq_memfusion.evaluation import significance
from fairseq_memfusion.evaluation.significance import LEVEL, Bootstrap, Estimate
from fairseq_memfusion.report.groups import Group
from fairseq_memfusion.report.held_out import HeldOut
from fairseq_memfusion.runs.scored import METRICS

VERDICTS = {
    "better, worse": "Both tests find the difference.",
    "borderline": "Both find it, but too narrowly for this many comparisons.",
    "test-set noise": "Other test sentences could give such a difference. That does not show that "
    "there is none.",
    "seed noise": "Other seeds could give such a difference. More of them may settle it.",
    "needs seeds": "The test over sentences finds it, but a side has one run, a repeated seed or "
    "no spread, so training again might undo it.",
    "untested": "The test over sentences lacks the references or some translations.",
}


@dataclass
class Result:
    """Of one group on one metric. None is "cannot be told"."""

    mean: float
    sd: float | None
    difference: float | None = None
    interval: tuple[float, float] | None = None  # of the difference
    p_sentences: float | None = None
    p_seeds: float | None = None
    verdict: str = "baseline"


@dataclass
class Row:
    group: Group
    bsv: float | None
    parameters: float | None
    seconds: float | None
    sentences_per_second: float | None
    results: dict[str, Result] = field(default_factory=dict)  # by metric


def compare(groups: list[Group], held_out: HeldOut, resamples: int) -> list[Row]:
    """The first group is the baseline."""
    rows = [
        Row(
            group,
            significance.bsv(group.scores("bleu")),
            _mean(run.history.parameters for run in group.runs),
            _mean(run.history.seconds for run in group.runs),
            _mean(run.sentences_per_second for run in group.runs),
        )
        for group in groups
    ]
    bootstrap = Bootstrap(groups[0].runs[0].sentences, resamples)
    for metric in METRICS:
        estimates = [estimate(group, held_out, bootstrap, metric) for group in groups]
        for row, own in zip(rows, estimates, strict=True):
            scores = row.group.scores(metric)
            result = Result(fmean(scores), stdev(scores) if scores[1:] else None)
            row.results[metric] = result
            if row is not rows[0]:
                result.difference = result.mean - rows[0].results[metric].mean
                result.p_seeds = _p_seeds(row.group, groups[0], metric)
                if own and estimates[0]:
                    gap = own - estimates[0]
                    result.interval, result.p_sentences = gap.interval(), gap.p_value()
        _judge([row.results[metric] for row in rows[1:]])
    return rows


def estimate(
    group: Group,
    held_out: HeldOut,
    bootstrap: Bootstrap,
    metric: str,
    lines: list[int] | None = None,
) -> Estimate | None:
    """Of the group's mean score on those lines, or on all. None if it lacks some translations."""
    if not all(run in held_out.counts for run in group.runs):
        return None
    counts = [held_out.counts[run][lines or slice(None)] for run in group.runs]
    return bootstrap.estimate(counts, getattr(held_out.scorer, metric))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _p_seeds(group: Group, baseline: Group, metric: str) -> float | None:
    if group.repeats_a_seed or baseline.repeats_a_seed:
        return None
    ours, theirs = ({r.run.resolve(): r.scores[metric] for r in g.runs} for g in (group, baseline))
    if ours.keys() == theirs.keys():  # the same models, searched in two ways
        return significance.paired_p_value([ours[run] - theirs[run] for run in ours])
    return significance.welch_p_value(group.scores(metric), baseline.scores(metric))


def _judge(results: list[Result]) -> None:
    """Both tests must pass, each corrected for the number of groups that took it."""
    doubtful: set[int] = set()
    two_sided = [r.p_sentences and 2 * r.p_sentences for r in results]  # see _verdict
    for p_values in two_sided, [r.p_seeds for r in results]:
        taken = {index: p for index, p in enumerate(p_values) if p is not None}
        adjusted = significance.holm(list(taken.values()))
        doubtful |= {index for index, p in zip(taken, adjusted, strict=True) if p >= LEVEL}
    for index, result in enumerate(results):
        result.verdict = _verdict(result, index in doubtful)


def _verdict(result: Result, is_doubtful: bool) -> str:
    # sacrebleu's p is close to one-sided, and alone would pass too many.
    may_be_zero = result.interval and result.interval[0] <= 0 <= result.interval[1]
    if (result.p_sentences or 0) >= LEVEL or may_be_zero:
        return "test-set noise"
    if (result.p_seeds or 0) >= LEVEL:
        return "seed noise"
    if result.p_sentences is None:
        return "untested"
    if result.p_seeds is None:
        return "needs seeds"
    if is_doubtful:
        return "borderline"
    return "better" if (result.difference or 0) > 0 else "worse"
