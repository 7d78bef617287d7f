"""Finds the text that the runs were scored on, and refuses runs that were scored on another."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.report.gaps import listed
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.scored import METRICS, Scored, checksum_of
from fairseq_memfusion.text.languages import same_language
from fairseq_memfusion.text.lines import read_lines


@dataclass
class HeldOut:
    path: Path  # of the references
    sources: list[str]
    references: list[str]
    scorer: Scorer
    counts: dict[Scored, np.ndarray] = field(default_factory=dict)  # a row for each sentence

    @cached_property
    def checksum(self) -> str:
        return checksum_of(self.sources, self.references)


def held_out_of(runs: list[Scored], data: Path | None, notes: list[str]) -> HeldOut | None:
    """None if it is nowhere here. `data` takes the place of the runs' own folders."""
    for run in runs[1:]:
        _require_alike(runs[0], run)
    if recorded := [run for run in runs if run.checksum]:
        for run in recorded:
            if run.checksum != recorded[0].checksum:
                raise _other_sets(recorded[0], run, "their sentences differ")
    text = _find(runs, data)
    if text:
        _rescore(runs, text)
    else:
        notes.append(
            f"The data folder, {runs[0].search['']}, is not here. Give --data for the test over "
            "sentences, BLEU by length, sources, references and attention."
        )
    if unproven := [r for r in runs if not (r.checksum or (text and r in text.counts))]:
        _require_one_origin(runs, unproven[0])
        notes.append(
            "The test set is taken to be the same because its path and size are. It could not be "
            f"checked for {listed([str(run.path) for run in unproven])}."
        )
    return text


def data_folder_of(run: Scored) -> Path | None:
    """The one that it was scored with, unless that was named from another working folder."""
    scored_with = Path(run.search[""])
    known = [scored_with] if scored_with.is_absolute() else [scored_with, Path(run.record.data)]
    return next((path for path in known if any(path.glob("dict.*.txt"))), None)


def _other_sets(one: Scored, other: Scored, cause: str) -> InputError:
    return InputError(f"{one.path} and {other.path} were scored on different test sets: {cause}")


def _require_alike(one: Scored, other: Scored) -> None:
    if not all(map(same_language, one.langs, other.langs)):
        raise _other_sets(one, other, " and ".join("-".join(r.langs) for r in (one, other)))
    if one.sentences != other.sentences:
        raise _other_sets(one, other, f"{one.sentences:,} and {other.sentences:,} sentences")
    for metric in METRICS:
        if one.signatures[metric] != other.signatures[metric]:
            raise InputError(
                f"{one.path} and {other.path} have different signatures, {one.signatures[metric]} "
                f"and {other.signatures[metric]}: score them alike with evaluate.sh"
            )


def _require_one_origin(runs: list[Scored], unproven: Scored) -> None:
    for run in runs:
        if (run.search[""], run.split) != (unproven.search[""], unproven.split):
            raise InputError(
                f"{unproven.path} was scored on {unproven.split} of {unproven.search['']}, and "
                f"{run.path} on {run.split} of {run.search['']}. To check that these are the same "
                "sentences, give --data, and keep each run's .hyp file with it"
            )


def _find(runs: list[Scored], data: Path | None) -> HeldOut | None:
    found: dict[tuple[object, ...], tuple[Scored, HeldOut]] = {}
    for run in runs:
        folder = run.run if run.is_of_documents else data or data_folder_of(run)
        key = folder, run.split, run.langs
        if folder and key not in found and (text := _read(run, folder)):
            found[key] = run, text
    if not found:
        return None
    (first, text), *others = found.values()
    for run, other in others:
        if other.checksum != text.checksum:
            raise _other_sets(first, run, f"{text.path} and {other.path}")
    return text


def _read(run: Scored, folder: Path) -> HeldOut | None:
    if run.is_of_documents:
        sides = [folder / f"{run.split}.documents.{ending}" for ending in ("src", "ref")]
        if not all(side.is_file() for side in sides):
            return None
    else:
        data = DataFolder(folder)
        sides = [data.raw_path(run.split, str(lang)) for lang in data.direction(*run.langs)]
    sources, references = (list(read_lines(side)) for side in sides)
    scorer = Scorer(run.langs[1], tokenized="tok:none" in run.signatures["bleu"])
    return HeldOut(sides[1], sources, references, scorer)


def _rescore(runs: list[Scored], text: HeldOut) -> None:
    """Getting the stored scores again also proves the references of a run with no checksum."""
    for run in runs:
        is_as_long = len(text.sources) == len(text.references) == run.sentences
        if not is_as_long or run.checksum not in (None, text.checksum):
            raise InputError(
                f"{run.path} was scored on other sentences than {text.path} has: give --data "
                "with the folder that it was scored on"
            )
    translated = {run: run.translations for run in runs if run.translations}
    by_sentence = [
        np.array(text.scorer.counts(hyps, reference))
        for reference, *hyps in zip(text.references, *translated.values(), strict=True)
    ]
    text.counts = dict(zip(translated, np.stack(by_sentence, axis=1), strict=True))
    for run, rows in text.counts.items():
        for metric, score in zip(METRICS, text.scorer.from_statistics(rows.sum(0)), strict=True):
            if not math.isclose(score, run.scores[metric], abs_tol=1e-6):
                raise InputError(
                    f"{run.path} has {metric} {run.scores[metric]:.4f}, but its translations get "
                    f"{score:.4f} against {text.path}: it was scored on a different test set, or "
                    "its .hyp file has changed"
                )
