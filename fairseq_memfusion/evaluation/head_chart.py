"""Draws BLEU against the number of attention heads that are removed."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

_CURVES = {"least_important_first": "o-", "most_important_first": "s--"}


def head_chart(points: Sequence[Mapping[str, float]], title: str) -> bytes:
    """As a PNG file."""
    figure, file = Figure((6, 4), dpi=150, layout="constrained"), io.BytesIO()
    axes, removed = figure.subplots(), [point["removed"] for point in points]
    for key, style in _CURVES.items():
        axes.plot(removed, [point[key] for point in points], style, label=key.replace("_", " "))
    axes.set(xlabel=f"heads removed, of {removed[-1]}", ylabel="BLEU", title=title, ylim=(0, None))
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file, format="png")
    return file.getvalue()
