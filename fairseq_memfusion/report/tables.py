"""The tables of a report, as cells of plain text."""

from dataclasses import dataclass
from datetime import timedelta

from fairseq_memfusion.report.comparison import Result
from fairseq_memfusion.report.lengths import Bucket
from fairseq_memfusion.report.settings import described, seed_of
from fairseq_memfusion.report.study import Study

UNKNOWN = "–"
METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF"}


@dataclass(frozen=True)
class Table:
    heads: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)  # the others hold numbers


def _number(value: float | None, form: str) -> str:
    return UNKNOWN if value is None else format(value, form)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    hours, rest = divmod(timedelta(seconds=round(seconds)), timedelta(hours=1))
    return f"{hours}:{rest.seconds // 60:02}:{rest.seconds % 60:02}"


def _p(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else _number(value, ".3f")


def _spread(result: Result) -> str:
    return f"{result.mean:.2f}" + ("" if result.sd is None else f" ± {result.sd:.2f}")


def _difference(value: float | None) -> str:
    """The papers claim gains in the third decimal, which must not look like none."""
    return _number(value, "+.3f" if value and abs(value) < 0.1 else "+.2f")


def _interval(ends: tuple[float, float] | None, form: str = "+.2f") -> str:
    return f"[{ends[0]:{form}}, {ends[1]:{form}}]" if ends else UNKNOWN


def scores_table(study: Study) -> Table:
    heads = ["system", "runs", "BLEU", "BSV", "chrF", "parameters", "training", "sent./s"]
    rows = [
        [
            row.group.name,
            str(len(row.group.runs)),
            _spread(row.results["bleu"]),
            _number(row.bsv, ".2f"),
            _spread(row.results["chrf"]),
            _number(row.parameters, ",.0f"),
            _duration(row.seconds),
            _number(row.sentences_per_second, ",.1f"),
        ]
        for row in study.rows
    ]
    return Table(heads, rows)


def difference_table(study: Study, metric: str) -> Table:
    heads = [f"against {study.groups[0].name}", f"Δ {METRIC_NAMES[metric]}", "95% interval"]
    rows = []
    for row in study.rows[1:]:
        r = row.results[metric]
        tests = _p(r.p_sentences), _p(r.p_seeds), r.verdict
        rows.append([row.group.name, _difference(r.difference), _interval(r.interval), *tests])
    return Table([*heads, "p sent.", "p seeds", "verdict"], rows, (0, 5))


def summary_tables(study: Study) -> list[Table]:
    differences = [difference_table(study, metric) for metric in METRIC_NAMES]
    return [scores_table(study), *(table for table in differences if table.rows)]


def length_tables(study: Study, buckets: list[Bucket]) -> list[Table]:
    """BLEU, and its difference from the baseline's."""
    counts = ["sentences", *(f"{bucket.sentences:,}" for bucket in buckets)]
    scores, gaps = [counts], []
    for index, group in enumerate(study.groups):
        scores.append([group.name])
        gaps.append([group.name])
        for bucket in buckets:
            own, base = bucket.bleu[index], bucket.bleu[0]
            gap = own - base if own and base else None
            scores[-1].append(
                f"{own.value:.1f} {_interval(own.interval(), '.1f')}" if own else UNKNOWN
            )
            gaps[-1].append(
                f"{gap.value:+.1f} {_interval(gap.interval(), '+.1f')}" if gap else UNKNOWN
            )
    names = [bucket.name for bucket in buckets]
    against = f"Δ BLEU against {study.groups[0].name}"
    tables = Table(["BLEU", *names], scores), Table([against, *names], gaps[1:])
    return [table for table in tables if table.rows]


def settings_table(study: Study) -> Table:
    rows = [[group.name, described(group.settings) or UNKNOWN] for group in study.groups]
    return Table(["system", "settings that the others do not all share"], rows, (0, 1))


def runs_table(study: Study) -> Table:
    heads = ["system", "scores", "seed", "BLEU", "chrF", "updates", "training", "s/update"]
    rows = [
        [
            group.name,
            str(run.path),
            seed_of(run),
            *(f"{run.scores[metric]:.2f}" for metric in METRIC_NAMES),
            _number(updates := run.history.updates, ","),
            _duration(seconds := run.history.seconds),
            _number(seconds / updates if seconds and updates else None, ".3f"),
            _number(run.sentences_per_second, ",.1f"),
            run.history.devices or UNKNOWN,
        ]
        for group in study.groups
        for run in group.runs
    ]
    return Table([*heads, "sent./s", "trained on"], rows, (0, 1, 9))
