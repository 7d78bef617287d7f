"""Sample translations, and the attention maps that go with some of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairseq_memfusion.report.groups import Group
from fairseq_memfusion.report.held_out import HeldOut
from fairseq_memfusion.runs.scored import Scored

_SAMPLES, _MAPPED, _LONGEST_MAPPED = 8, 3, 20


@dataclass(frozen=True)
class AttentionMaps:
    """Of one model on one sentence."""

    source: list[str]
    target: list[str]
    weights: dict[str, np.ndarray]  # [target, source], by the kind of attention


@dataclass(frozen=True)
class Translation:
    group: Group
    run: Scored
    text: str
    chrf: float | None


@dataclass
class Sample:
    line: int  # from 0
    translations: list[Translation]
    maps: list[tuple[Group, Scored, AttentionMaps]] = field(default_factory=list)


def sample_lines(lengths: Sequence[int]) -> list[int]:
    """Evenly from short to long. No score has a say, so that no system is flattered."""
    ordered = sorted(range(len(lengths)), key=lengths.__getitem__)
    places = ((2 * part + 1) * len(ordered) // (2 * _SAMPLES) for part in range(_SAMPLES))
    return list(dict.fromkeys(ordered[place] for place in places))


def mapped_lines(lines: list[int], lengths: Sequence[int]) -> list[int]:
    """The longest of the samples whose maps can still be read."""
    return [line for line in lines if lengths[line] <= _LONGEST_MAPPED][-_MAPPED:] or lines[:1]


def samples(groups: list[Group], held_out: HeldOut, lines: list[int]) -> list[Sample]:
    found = [Sample(line, []) for line in lines]
    for group in groups:
        run = next((run for run in group.typical if run.translations), None)
        for sample in found:
            if run and run.translations:
                rows = held_out.counts.get(run)
                chrf = None if rows is None else held_out.scorer.chrf(rows[sample.line].tolist())
                own = Translation(group, run, run.translations[sample.line], chrf)
                sample.translations.append(own)
    return [sample for sample in found if sample.translations]
