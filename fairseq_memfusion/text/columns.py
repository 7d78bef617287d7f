"""Tell which column of a table is the source and which the target."""

from collections.abc import Sequence
from pathlib import Path

import regex

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.languages import same_code, same_language, script_of

Order = tuple[int, int]  # the source's column and the target's
_ROLES = (("source", "src"), ("target", "tgt", "trg", "translation"))
_NAMES = {"english": "en", "german": "de", "french": "fr", "英文": "en", "中文": "zh"}
_SAMPLE = 2000  # rows to look at
_CLEAR = 0.3  # a share of the rows that cannot be chance


def order_by_names(names: Sequence[str], langs: tuple[str, str]) -> Order | None:
    """From a header row, --columns or file endings: None unless both sides are named once."""
    names = [name.strip().strip('"').lower() for name in names]
    names = [_NAMES.get(name, name) for name in names]
    codes = [name if regex.fullmatch(r"[a-z0-9_-]+", name) else "" for name in names]
    for found in (
        [[i for i, code in enumerate(codes) if same_code(code, lang)] for lang in langs],
        [[i for i, code in enumerate(codes) if same_language(code, lang)] for lang in langs],
        [[i for i, name in enumerate(names) if name in role] for role in _ROLES],
    ):
        match found:
            case [[source], [target]] if source != target:
                return source, target
    return None


def choose_order(
    rows: Sequence[Sequence[str]],
    langs: tuple[str, str],
    path: Path,
    columns: Order | None,
    named: Order | None,
    usual: Order | None,
) -> tuple[Order, str]:
    """The order and its reason: --columns, else scripts, names, the training data or position.

    Scripts outrank names because a column headed "source" may be wanted as the target.
    """
    shown = _order_by_script(rows, langs, columns or named or usual or (0, 1))
    if columns:
        swapped = "; warning: their scripts say the opposite" if shown == columns[::-1] else ""
        return columns, f"by --columns{swapped}"
    if shown:
        return shown, "by their scripts"
    if named:
        return named, "by their names"
    if usual:
        return usual, "as in the training data"
    scripts = set(map(script_of, langs))
    if len(scripts) == 1 or scripts == {"Latin", None}:
        return (0, 1), f"by position (if that is wrong, give --columns {langs[1]},{langs[0]})"
    raise InputError(
        f"{path}: cannot tell by script where {langs[0]} and {langs[1]} are; name the columns in "
        f"order, such as --columns {langs[0]},{langs[1]} or --columns id,{langs[1]},{langs[0]}"
    )


def _order_by_script(
    rows: Sequence[Sequence[str]], langs: tuple[str, str], guess: Order
) -> Order | None:
    """`guess` or its reverse, if the scripts in those two columns show it clearly."""
    rows = [row for row in rows if all(row[column].strip() for column in guess)]
    rows = rows[:: len(rows) // _SAMPLE + 1]

    def share(column: int, script: str | None) -> float:
        letter = regex.compile(rf"\p{{{script or 'L'}}}")
        return sum(bool(letter.search(row[column])) for row in rows) / max(1, len(rows))

    source, target = map(script_of, langs)
    if source == target:
        return None
    for first, second in guess, guess[::-1]:
        # Latin letters turn up in text of every language, so only other scripts are evidence.
        lead = sum(
            share(own, script) - share(other, script)
            for script, own, other in ((source, first, second), (target, second, first))
            if script not in ("Latin", None)
        )
        if min(lead, share(first, source), share(second, target)) > _CLEAR:
            return first, second
    return None
