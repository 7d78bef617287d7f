"""Finds the text that the runs were scored on, and refuses runs that were scored on another."""

import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.report.gaps import listed
from fairseq_memfusion.runs.counts import Counts
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.scored import METRICS, Scored, checksum_of
from fairseq_memfusion.text.languages import same_language
from fairseq_memfusion.text.lines import read_lines


@dataclass
class Text:
    path: Path  # of the references
    sources: list[str]
    references: list[str]

    @cached_property
    def checksum(self) -> str:
        return checksum_of(self.sources, self.references)


@dataclass
class HeldOut:
    """As much of the test set as is here."""

    scorer: Scorer
    text: Text | None
    lengths: list[int] = field(default_factory=list)  # of the sources
    counts: dict[Scored, np.ndarray] = field(default_factory=dict)  # a row for each sentence


def held_out_of(runs: list[Scored], data: Path | None, notes: list[str]) -> HeldOut:
    """`data` takes the place of the runs' own folders."""
    first = runs[0]
    for run in runs[1:]:
        _require_alike(first, run)
    recorded = [run for run in runs if run.checksum]
    for run in recorded[1:]:
        if run.checksum != recorded[0].checksum:
            raise _other_sets(recorded[0], run, "their sentences differ")
    scorer = Scorer(first.langs[1], tokenized="tok:none" in first.signatures["bleu"])
    held_out = HeldOut(scorer, _find(runs, data))
    for run in recorded:
        if (stored := Counts.load(run)) and not _mismatch(run, stored.rows, scorer):
            held_out.lengths, held_out.counts[run] = stored.lengths, stored.rows
    if held_out.text:
        _require_text(runs, held_out.text)
        _rescore([run for run in runs if run not in held_out.counts], held_out.text, held_out)
    else:
        needs = "the test over sentences, BLEU by length, " * (len(held_out.counts) < len(runs))
        notes.append(
            f"The data folder, {first.search['']}, is not here, or not whole. Give --data for "
            f"{needs}sources, references and attention maps."
        )
    if unproven := [run for run in runs if not (run.checksum or run in held_out.counts)]:
        _require_one_origin(runs, unproven[0])
        notes.append(
            "The test set is taken to be the same because its path and size are. It could not be "
            f"checked for {listed([str(run.path) for run in unproven])}."
        )
    if held_out.text and (lacking := [str(r.run) for r in runs if r not in held_out.counts]):
        notes.append(f"No .hyp file, so its system has no test over sentences: {listed(lacking)}.")
    return held_out


def data_folder_of(run: Scored) -> Path | None:
    """The one that it was scored with. A relative path was from another working folder."""
    scored_with, trained_on = Path(run.search[""]), Path(run.record.data)
    known = [scored_with] if scored_with.is_absolute() else [scored_with, trained_on]
    known.sort(key=lambda path: not (path.is_absolute() and path.name == scored_with.name))
    return next((path for path in known if any(path.glob("dict.*.txt"))), None)


def folder_for_model(run: Scored, text: Text | None, data: Path | None) -> Path | None:
    """The run's own, which has its dictionaries, unless that has lost the test set since."""
    if (own := data_folder_of(run)) and text:
        with suppress(InputError):
            if (found := _read(run, own)) and found.checksum == text.checksum:
                return own
    return data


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


def _find(runs: list[Scored], data: Path | None) -> Text | None:
    found: dict[tuple[object, ...], tuple[Scored, Text]] = {}
    for run in runs:
        folder = run.run if run.is_of_documents else data or data_folder_of(run)
        key = folder, run.split, run.langs
        # Only a folder that the user gave must be whole.
        with nullcontext() if data else suppress(InputError):
            if folder and key not in found and (text := _read(run, folder)):
                found[key] = run, text
    if not found:
        return None
    (first, text), *others = found.values()
    for run, other in others:
        if other.checksum != text.checksum:
            raise _other_sets(first, run, f"{text.path} and {other.path}")
    return text


def _read(run: Scored, folder: Path) -> Text | None:
    if run.is_of_documents:
        sides = [folder / f"{run.split}.documents.{ending}" for ending in ("src", "ref")]
        if not all(side.is_file() for side in sides):
            return None
    else:
        data = DataFolder(folder)
        sides = [data.raw_path(run.split, str(lang)) for lang in data.direction(*run.langs)]
    return Text(sides[1], *(list(read_lines(side)) for side in sides))


def _require_text(runs: list[Scored], text: Text) -> None:
    for run in runs:
        is_as_long = len(text.sources) == len(text.references) == run.sentences
        if not is_as_long or run.checksum not in (None, text.checksum):
            raise InputError(
                f"{run.path} was scored on other sentences than {text.path} has: give --data "
                "with the folder that it was scored on"
            )


def _rescore(runs: list[Scored], text: Text, held_out: HeldOut) -> None:
    """Getting the stored scores again also proves the references of a run with no checksum."""
    scorer, translated = held_out.scorer, {r: r.translations for r in runs if r.translations}
    if not translated:
        return
    held_out.lengths = list(map(Scorer(runs[0].langs[0]).length, text.sources))
    by_sentence = [
        np.array(scorer.counts(hyps, reference))
        for reference, *hyps in zip(text.references, *translated.values(), strict=True)
    ]
    for run, rows in zip(translated, np.stack(by_sentence, axis=1), strict=True):
        if mismatch := _mismatch(run, rows, scorer):
            raise InputError(
                f"{run.path} has {mismatch} against {text.path}: it was scored on a different "
                "test set, or its .hyp file has changed"
            )
        held_out.counts[run] = rows


def _mismatch(run: Scored, rows: np.ndarray, scorer: Scorer) -> str | None:
    if rows.shape[1] != len(scorer.statistics([], [])):
        return "counts of another kind"
    for metric, score in zip(METRICS, scorer.from_statistics(rows.sum(0)), strict=True):
        if not math.isclose(score, run.scores[metric], abs_tol=1e-6):
            return f"{metric} {run.scores[metric]:.4f}, but its translations get {score:.4f}"
    return None
