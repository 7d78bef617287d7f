"""The one part of `memfusion report` that needs checkpoints, and so torch and fairseq."""

from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.report.gaps import listed
from fairseq_memfusion.report.held_out import folder_for_model
from fairseq_memfusion.report.samples import AttentionMaps, Sample
from fairseq_memfusion.report.study import Study
from fairseq_memfusion.runs.recipes import SEARCH
from fairseq_memfusion.runs.scored import Scored


def add_attention(study: Study, samples: list[Sample], data: Path | None) -> None:
    """From one run of each group. What stands in the way becomes a note: the rest is still true."""
    lacking, drawn = [], set[Path]()
    for group in study.groups:
        runs = [run for run in group.typical if run.is_one_model and not run.is_of_documents]
        if drawn & (folders := {run.run.resolve() for run in runs}):
            continue  # the same models, searched in another way
        drawn |= folders
        if not (run := next((run for run in runs if _checkpoint(run).is_file()), None)):
            lacking += [group.name] if runs else []
            continue
        try:
            folder = folder_for_model(run, study.held_out.text, data)
            maps = _maps(run, folder, [sample.line for sample in samples])
        except (InputError, OSError, ImportError) as error:
            study.notes.append(f"No attention maps for {group.name}: {error}")
            continue
        for sample in samples:
            if sample.line in maps:
                sample.maps.append((group, run, maps[sample.line]))
    if lacking:
        study.notes.append(f"No checkpoint, so no attention maps: {listed(lacking)}.")


def _checkpoint(run: Scored) -> Path:
    """The run may have moved since it was scored."""
    return run.run / run.checkpoints[0].name


def _maps(run: Scored, data: Path | None, lines: list[int]) -> dict[int, AttentionMaps]:
    # Only now: these take seconds.
    from fairseq_memfusion.plugin.attention_maps import attention_maps
    from fairseq_memfusion.plugin.trained import Trained

    beam = int(given if (given := run.search.get("--beam", "")).isdigit() else SEARCH["beam"])
    return attention_maps(Trained(_checkpoint(run), data), run.split, beam, lines)
