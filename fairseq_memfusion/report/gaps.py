"""What a reader must know of the runs that are unfinished, or of which a part is missing."""

from collections.abc import Callable, Iterator

from fairseq_memfusion.report.groups import Group
from fairseq_memfusion.runs.scored import Scored

_NAMED = 3
_GAPS: dict[str, Callable[[Scored], object]] = {
    "Training has not finished": lambda run: run.history.updates and not run.history.finished,
    "Trained on since it was scored, so run evaluate.sh again": lambda run: (
        run.updates and run.history.updates and run.history.updates > run.updates
    ),
    "No log of the whole training, so no training time": lambda run: (
        run.is_one_model and run.history.seconds is None
    ),
    "No decoding speed, which evaluate.sh records if it is run again": lambda run: (
        run.sentences_per_second is None and not run.is_of_documents
    ),
}


def gaps(groups: list[Group]) -> Iterator[str]:
    runs = [run for group in groups for run in group.runs]
    for what, applies in _GAPS.items():
        if found := list(dict.fromkeys(str(run.run) for run in runs if applies(run))):
            yield f"{what}: {listed(found)}."
    if len(devices := {run.history.devices for run in runs} - {""}) > 1:
        yield f"Times are from different devices: {', '.join(sorted(devices))}."
    for group in groups:
        versions = {str(run.record.versions.get("fairseq_memfusion")) for run in group.runs}
        if len(versions) > 1:
            yield f"{group.name} has runs of versions {' and '.join(sorted(versions))}."


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if names[_NAMED:] else ""
    return ", ".join(names[:_NAMED]) + more
