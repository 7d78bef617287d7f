"""Read a pair's weight from a cell or a JSON value."""

import json
import math
import re

from fairseq_memfusion.errors import InputError

WEIGHT = "weight"  # the name that a file of made-up pairs needs no option for
_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2},\d{3}")  # or else a decimal comma


class FailedCell(str):
    """A workbook's #DIV/0! or the like. It is empty as a sentence, but is no blank weight."""

    __slots__ = ()


def weight_of(value: object, file: str, line: int) -> float:
    if isinstance(value, FailedCell):
        raise InputError(f"{file}, line {line}: the weight's formula gives an error")
    if value is None:
        return 1.0
    text = value.strip() if isinstance(value, str) else json.dumps(value)
    if not text:
        return 1.0
    try:
        number = float(text.removesuffix("%").replace(",", ".").replace("．", "."))
    except ValueError:
        number = math.nan
    if _THOUSANDS.fullmatch(text):
        cause = f"could be {text.replace(',', '.')} or {text.replace(',', '')}; write one of those"
    elif number < 0:
        cause = "is negative; give a number from 0, or nothing for 1"
    elif not math.isfinite(number) or "_" in text:
        cause = "is not a finite number; give one from 0, or nothing for 1"
    else:
        return abs(number) / (100 if text.endswith("%") else 1)  # -0 is 0
    raise InputError(f"{file}, line {line}: the weight {text[:30]!r} {cause}")
