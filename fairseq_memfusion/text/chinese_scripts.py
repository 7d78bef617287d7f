"""Tell simplified Chinese from traditional."""

import re
from collections.abc import Iterable
from functools import cache

from fairseq_memfusion.text.normalize import converter

_CHARSETS = {"simplified": "gb2312", "traditional": "big5"}


@cache
def _own_characters(script: str) -> re.Pattern[str]:
    """Those that the other script lacks, and writes otherwise. 后 and 乾 are used in both."""
    (other,) = _CHARSETS.keys() - {script}
    own = "".join(map(chr, range(0x4E00, 0xA000)))
    own = own.encode(_CHARSETS[script], "ignore").decode(_CHARSETS[script])
    own = " ".join(c for c in own if not c.encode(_CHARSETS[other], "ignore"))
    changed = (a for a, b in zip(own, converter(other).convert(own), strict=True) if a != b)
    return re.compile(f"[{''.join(changed)}]")


def count_scripts(lines: Iterable[str]) -> dict[str, int]:
    """How many lines have a character that only each script uses."""
    patterns = {script: _own_characters(script) for script in _CHARSETS}
    counts = dict.fromkeys(patterns, 0)
    for line in lines:
        for script, pattern in patterns.items():
            counts[script] += pattern.search(line) is not None
    return counts
