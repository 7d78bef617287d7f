"""How every benchmark writes a ratio that it measured in several rounds."""

import statistics
from collections.abc import Sequence


def median_and_range(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
