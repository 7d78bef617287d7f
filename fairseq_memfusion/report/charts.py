"""The page's charts, as SVG. They hold no user's text: the page has the legend, so that names are
set in the browser's fonts, which know Chinese, and not in matplotlib's, which do not."""

import io
import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from fairseq_memfusion.report.groups import Group
from fairseq_memfusion.report.lengths import Bucket
from fairseq_memfusion.runs.history import History

_COLOURS = ["#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294"]
_LINES = "solid", "dashed", "dotted"
_MARKERS = "o", "s", "^"
_CURVES = {"bleu": "validation BLEU", "loss": "validation loss"}


def style_of(index: int) -> tuple[str, str, str]:
    """A group's colour, line and marker. The colours are told apart by colour-blind readers too."""
    turn, place = divmod(index, len(_COLOURS))
    return _COLOURS[place], _LINES[turn % len(_LINES)], _MARKERS[turn % len(_MARKERS)]


def _axes(width: float, xlabel: str, ylabel: str) -> Any:
    figure = Figure((width, 3.4))
    figure.subplots_adjust(left=0.7 / width, right=1 - 0.2 / width, bottom=0.18, top=0.97)
    axes = figure.subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return axes


def _svg(axes: Any) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "memfusion", "svg.fonttype": "path"}):
        axes.figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def curves(groups: list[Group]) -> dict[str, bytes]:
    """By what each shows. A model that is in several groups is drawn once, as its first."""
    runs: dict[Path, tuple[int, History]] = {}
    for index, group in reversed(list(enumerate(groups))):
        runs |= {r.run.resolve(): (index, r.history) for r in group.runs if r.history.validations}
    longest = max((history.seconds or 0 for _, history in runs.values()), default=0)
    unit, seconds = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60)
    charts = {}
    for key, ylabel in _CURVES.items():
        for xlabel, field, scale in (
            ("updates", "update", 1),
            (f"{unit} of training", "seconds", seconds),
        ):
            axes = _axes(5.6, xlabel, ylabel)
            for index, history in runs.values():
                points = [
                    (x / scale, y)
                    for v in history.validations
                    if (x := getattr(v, field)) is not None
                    and math.isfinite(y := v.scores.get(key, math.nan))
                ]
                if points:
                    colour, line, marker = style_of(index)
                    axes.plot(
                        *zip(*points, strict=True), c=colour, ls=line, marker=marker, lw=1.2, ms=3
                    )
            if axes.lines:
                axes.set_xlim(left=0)
                charts[f"{ylabel} against {xlabel}"] = _svg(axes)
    return charts


def length_chart(buckets: list[Bucket]) -> bytes:
    axes, count = _axes(11.2, "", "BLEU"), len(buckets[0].bleu)
    step = min(0.7 / count, 0.1)
    for index in range(count):
        colour, line, marker = style_of(index)
        shift = (index - (count - 1) / 2) * step
        known = {x + shift: own for x, b in enumerate(buckets) if (own := b.bleu[index])}
        if known:
            axes.vlines(
                list(known),
                *zip(*(own.interval() for own in known.values()), strict=True),
                colour,
                line,
            )
            axes.plot(list(known), [own.value for own in known.values()], marker, c=colour, ms=5)
    names = [f"{bucket.name} tokens\nn = {bucket.sentences:,}" for bucket in buckets]
    axes.set_xticks(range(len(buckets)), names)
    axes.set_xlim(-0.5, len(buckets) - 0.5)
    return _svg(axes)
