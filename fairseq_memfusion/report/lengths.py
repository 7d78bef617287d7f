"""BLEU by the length of the source."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_memfusion.evaluation.significance import Bootstrap, Estimate
from fairseq_memfusion.report.comparison import estimate
from fairseq_memfusion.report.groups import Group
from fairseq_memfusion.report.held_out import HeldOut

_BUCKETS, _FEWEST = 5, 30  # sentences for each bucket that is chosen


@dataclass(frozen=True)
class Bucket:
    name: str
    sentences: int
    bleu: list[Estimate | None]  # of each group


def by_length(
    groups: list[Group], held_out: HeldOut, edges: Sequence[int], resamples: int
) -> list[Bucket]:
    """Each edge is the greatest length of a bucket. With none, the buckets are about as full."""
    if not (lengths := held_out.lengths):
        return []
    if not edges:
        ordered, count = sorted(lengths), min(_BUCKETS, len(lengths) // _FEWEST)
        edges = [ordered[len(ordered) * part // count - 1] for part in range(1, count)]
    buckets, least = [], min(lengths)
    for most in sorted({*(edge for edge in edges if least <= edge < max(lengths)), max(lengths)}):
        if lines := [line for line, length in enumerate(lengths) if least <= length <= most]:
            bootstrap = Bootstrap(len(lines), resamples)
            bleu = [estimate(group, held_out, bootstrap, "bleu", lines) for group in groups]
            buckets.append(
                Bucket(f"{least}–{most}" if least < most else f"{most}", len(lines), bleu)
            )
        least = most + 1
    return buckets
