"""Tell which column of a table, or which of two files, is the source and which the target."""

from collections.abc import Callable, Sequence

import regex

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.languages import script_of
from fairseq_memfusion.text.readers.names import Order, order_by_languages, order_by_names

Rows = Sequence[Sequence[str]]
Scripts = list[tuple[int, Callable[[str], object]]]
HEAD = 20_000  # rows that are held back until the order is known
CLEAR = 0.3  # a share of the rows that cannot be chance
_SAMPLE = 2000
_BY_NAMES, _BY_SCRIPTS, _BY_COLUMNS = "by their names", "by their scripts", "by --columns"
SURE_REASONS = (_BY_NAMES, _BY_SCRIPTS, _BY_COLUMNS)  # any other reason for an order is a guess


class Unclear(InputError):
    """Nothing shows where the languages are."""


class Empty(Unclear):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: no sentence pairs in it")


def telling_scripts(langs: tuple[str, str]) -> Scripts:
    """The sides that a script gives away, each with a search for it.

    Latin letters turn up in text of every language, so only other scripts are evidence.
    """
    scripts = [script_of(lang) for lang in langs]
    return [
        (side, regex.compile(rf"\p{{{script}}}").search)
        for side, script in enumerate(scripts)
        if script not in ("Latin", None, scripts[1 - side])
    ]


def is_swapped(scripts: Scripts, *sides: str) -> bool:
    """Whether one side's script is in the other side alone."""
    return any(not has(sides[i]) and has(sides[1 - i]) for i, has in scripts)


def choose_order(
    rows: Rows,
    langs: tuple[str, str],
    place: str,
    names: Sequence[str] = (),
    columns: Order | None = None,
    usual: Order | None = None,
) -> tuple[Order, str]:
    """The order and its reason. A stated order is not corrected: the language check refuses it.

    Scripts outrank "source" and "target", because a source column may be wanted as the target.
    """
    stated, named = order_by_languages(names, langs), order_by_names(names, langs)
    # --columns may be meant for another input.
    if stated and (not columns or _order_by_script(rows, langs, stated) == stated != columns):
        return stated, _BY_NAMES
    if columns:
        return columns, _BY_COLUMNS
    width = max(map(len, rows), default=0)
    filled = [i for i in range(min(width, 100)) if any(_cells(rows[:_SAMPLE], i))]
    first = (filled[0], filled[1]) if len(filled) > 1 else (0, 1)
    for guess in [named] if named else [usual or first, first]:
        if shown := _order_by_script(rows, langs, guess):
            if named or guess == usual or not _holds_ids(rows, first, filled):
                return shown, _BY_SCRIPTS
            break
    if named:
        return named, _BY_NAMES
    if usual:
        return usual, "as in the training data"
    scripts = set(map(script_of, langs))
    if (len(scripts) == 1 or scripts == {"Latin", None}) and not _holds_ids(rows, first, filled):
        return first, f"by position (if that is wrong, give --columns {langs[1]},{langs[0]})"
    raise Unclear(
        f"{place}: cannot tell where {langs[0]} and {langs[1]} are; check --src and --tgt, or name "
        f"the columns in order, such as --columns {langs[0]},{langs[1]} or "
        f"--columns id,{langs[1]},{langs[0]}"
    )


def _cells(rows: Rows, column: int) -> list[str]:
    return [cell for row in rows if len(row) > column and (cell := row[column].strip())]


def _holds_ids(rows: Rows, order: Order, filled: Sequence[int]) -> bool:
    """Whether one of these columns holds numbers or labels, while a later one holds text."""

    def labels(column: int) -> bool:
        cells = _cells(rows[:_SAMPLE], column)
        numbered = sum(bool(regex.search(r"[\d_/]|\w\.\w", cell)) for cell in cells) > 0.9 * len(
            cells
        )
        words = sum(cell.isascii() and " " not in cell for cell in cells) > 0.9 * len(cells)
        return words and (numbered or 2 * len(set(cells)) <= len(cells))

    return not all(map(labels, filled[2:])) and any(map(labels, order))


def _order_by_script(rows: Rows, langs: tuple[str, str], guess: Order) -> Order | None:
    """`guess` or its reverse, if the scripts in those two columns show it clearly."""
    rows = rows[:: len(rows) // _SAMPLE + 1]
    rows = [row for row in rows if len(row) > max(guess) and all(row[i].strip() for i in guess)]

    def share(column: int, search: Callable[[str], object]) -> float:
        return sum(bool(search(row[column])) for row in rows) / max(1, len(rows))

    letters = [regex.compile(rf"\p{{{script_of(lang) or 'L'}}}").search for lang in langs]
    for order in guess, guess[::-1]:
        lead = sum(
            share(order[side], search) - share(order[1 - side], search)
            for side, search in telling_scripts(langs)
        )
        if min(lead, *map(share, order, letters)) > CLEAR:
            return order
    return None
