"""raw/train.weight: each training pair's weight, and a mark on those that are made up."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.lines import read_lines, write_lines
from fairseq_memfusion.text.pairs import MadeUpPair, Pair
from fairseq_memfusion.text.report import REPORT_FILE

WEIGHT_FILE = "raw/train.weight"
_MARK = " made-up"
_REMEDY = "make the folder again with preprocess.sh --overwrite"


def write_weights(folder: Path, pairs: Sequence[Pair]) -> None:
    """Real pairs that all weigh 1 need no file."""
    if isinstance(pairs[-1], MadeUpPair) or any(pair.weight != 1 for pair in pairs):
        lines = (f"{pair.weight!r}{_MARK * isinstance(pair, MadeUpPair)}" for pair in pairs)
        write_lines(folder / WEIGHT_FILE, lines)


def read_weights(folder: Path, expected: int) -> tuple[np.ndarray | None, int]:
    """The weights of the `expected` pairs, if stored, and how many at the end are made up."""
    path = folder / WEIGHT_FILE
    reported, is_weighted = _reported(folder)
    if not path.exists():
        if reported or is_weighted:
            raise InputError(f"{path} is missing, with its weights and made-up marks: {_REMEDY}")
        return None, 0
    weights, made_up = [], 0
    for number, line in enumerate(read_lines(path), 1):
        try:
            weight = float(line.removesuffix(_MARK))
        except ValueError:
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise InputError(f"{path}, line {number}: damaged (it is not a weight); {_REMEDY}")
        if made_up and not line.endswith(_MARK):
            raise InputError(f"{path}, line {number}: damaged (its mark is missing); {_REMEDY}")
        weights.append(weight)
        made_up += line.endswith(_MARK)
    if len(weights) != expected:
        raise InputError(f"{path} has {len(weights):,} lines for {expected:,} pairs: {_REMEDY}")
    if reported not in (None, made_up):
        raise InputError(
            f"{path} marks {made_up:,} pairs as made up, but {REPORT_FILE} counts {reported}: "
            f"{_REMEDY}"
        )
    return np.array(weights), made_up


def _reported(folder: Path) -> tuple[int | None, bool]:
    """The report's count of made-up pairs, and whether it has weights. It is only a check."""
    try:
        train = json.loads((folder / REPORT_FILE).read_bytes())["splits"]["train"]
        return train["made_up"]["kept"] if "made_up" in train else 0, "weights" in train
    except (OSError, ValueError, KeyError, TypeError):
        return None, False
