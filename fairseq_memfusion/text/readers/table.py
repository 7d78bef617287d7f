"""Turn the rows of a table into pairs: find its header, its sides, documents and weights."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.columns import (
    HEAD,
    Empty,
    Unclear,
    choose_order,
)
from fairseq_memfusion.text.readers.names import (
    Order,
    code_of,
    find,
    is_language,
    order_by_languages,
    order_by_names,
)
from fairseq_memfusion.text.readers.reading import Context, Part, Reading
from fairseq_memfusion.text.readers.shifts import Shifts
from fairseq_memfusion.text.readers.weights import WEIGHT, weight_of

Row = tuple[int, Sequence[str]]  # the line where it starts, and its cells
_DOCUMENT = ("doc", "document", "doc_id", "document_id", "docid")
_TITLE_LINES = 30
_TITLE_ROWS = 3  # of those, how many may fill two cells


@dataclass
class Layout:
    header: Sequence[str]
    order: Order
    document: int | None
    weight: int | None
    reason: str


def read_table(
    part: Part, rows: Iterator[Row], context: Context, separator: str | None = None
) -> Layout:
    """`rows` has no blank row. A `separator` is what a sentence must not hold, such as "tab"."""
    head = list(islice(rows, HEAD))
    header: Sequence[str] = ()
    if (top := _find_header(part.name, head, context.reading)) is not None:
        line, header = head[top]
        part.notes.append(f"line {line} is a header" + ", and what is above it a title" * bool(top))
        del head[: top + 1]
    if separator and head and all(len(row) == 1 for _, row in head):
        raise _too_short(part.name, head[0], separator)
    layout = lay_out(part, head, header, context)
    (source, target), document, weight = layout.order, layout.document, layout.weight
    needed = max(layout.order) + 1
    cells, name = [row for _, row in head], part.name
    shifts = Shifts(cells, header, layout.order, context.reading, separator == "tab", weight)
    for line, row in chain(head, rows):
        if len(row) < needed:
            if separator:
                raise _too_short(name, (line, row), separator)
            row = [*row, *[""] * needed]
        if (
            header and row[1:] == header[1:] and row[0].lstrip("\ufeff") == header[0]
        ):  # joined files
            continue
        doc = ""
        if document is not None and document < len(row):
            doc = sys.intern(row[document].strip())
        pair = Pair(row[source], row[target], name, line, doc)
        if not (separator and len(row) > shifts.filled and shifts.is_shifted(line, row)):
            if weight is not None and weight < len(row):
                pair = pair._replace(weight=weight_of(row[weight], name, line))
            part.pairs.append(pair)
        elif context.held_out:
            quote = ", quote it" * (separator != "tab")
            raise InputError(
                f"{pair.place}: more than the usual {shifts.filled} columns; take the {separator} "
                f"out of the sentence{quote}, or name every column with --columns"
            )
        else:
            part.add(pair, "shifted_columns")
    if wide := shifts.wide_lines:
        part.notes.append(
            f"warning: more than the usual {shifts.filled} columns on {len(wide):,} line(s), first "
            f"on line {wide[0]}; a {separator} inside a sentence cuts it there, so "
            f"{len(part.skipped):,} are left out (if they are real columns, name them all with "
            "--columns)"
        )
    return layout


def lay_out(part: Part, head: Sequence[Row], header: Sequence[str], context: Context) -> Layout:
    if not head:
        raise Empty(part.name)
    langs, columns = context.reading.langs, context.reading.columns
    rows = [row for _, row in head]
    given, usual = order_by_names(columns, langs), context.usual.get("table")
    place = f"{part.name}, line {head[0][0]}"
    order, reason = choose_order(rows, langs, place, header, given, usual)
    context.usual.setdefault("table", order)
    part.notes.append(
        f"{langs[0]} is column {order[0] + 1} and {langs[1]} {order[1] + 1}, {reason}"
    )
    is_stated = order in (given, order_by_languages(header, langs))
    part.columns_are_a_guess = max(map(len, rows)) > 2 and not is_stated
    swapped = {order[0]: langs[1], order[1]: langs[0]}
    part.remedy = "give --columns " + ",".join(swapped.get(i, "_") for i in range(max(order) + 1))

    wanted, width = context.reading.document_column, max(map(len, rows))
    named = columns if order == given else ()
    document = _find_column(wanted, named, header, usual=_DOCUMENT)
    if document is None or document in order or document >= width or context.made_up:
        document = None
    else:
        part.notes.append(f"column {document + 1} names the document")
    if wanted and document is None and not (context.held_out or context.made_up):
        raise Unclear(
            f"{place}: --document-column {wanted} is not a column beside the two languages; give "
            "its number, or its name in the header or in --columns"
        )
    spare = [i for i in range(max(width, len(header))) if i not in (*order, document)]
    weight = None if context.held_out else _find_weight(part, context, spare, header, named)
    return Layout(header, order, document, weight, reason)


def _find_weight(
    part: Part, context: Context, spare: Sequence[int], *namings: Sequence[str]
) -> int | None:
    """In a real corpus, a column called weight may be in kilograms, so it must be asked for."""
    wanted = context.reading.weight_column
    asked, named = (_find_column(name, *namings) for name in (wanted, WEIGHT))
    part.has_weight_column = asked in spare
    column = asked if asked in spare else named if named in spare and context.made_up else None
    if column is not None:
        part.notes.append(f"column {column + 1} is the weight")
    elif wanted:
        part.notes.append(f"no column {wanted}, so each pair weighs 1")
    elif named in spare:
        part.notes.append(f"the {WEIGHT} column is not used without --weight-column {WEIGHT}")
    return column


def _key(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")


def _find_column(
    wanted: str | None, *namings: Sequence[str], usual: Sequence[str] = ()
) -> int | None:
    if wanted and wanted.isdecimal():
        return int(wanted) - 1
    keys = [_key(wanted)] if wanted else usual
    return next((i for names in namings for i, n in enumerate(names) if _key(n) in keys), None)


def _find_header(name: str, head: Sequence[Row], reading: Reading) -> int | None:
    top = [[cell for cell in row if cell.strip()] for _, row in head[:_TITLE_LINES]]
    full = [index for index, cells in enumerate(top) if len(cells) > 1]
    for index in full[: _TITLE_ROWS + 1]:
        if order_by_names(head[index][1], reading.langs):
            return index
    if not full:
        return None
    line, row = head[full[0]]
    if names_other_languages(f"{name}, line {line}", row, reading):
        return full[0]
    wanted = [reading.document_column]
    if not (reading.weight_column or "").isdecimal():  # a weight may equal its column's number
        wanted.append(reading.weight_column)
    keys = {_key(name) for name in wanted if name}
    return full[0] if len(row) > 2 and keys.intersection(map(_key, row)) else None


def names_other_languages(place: str, names: Sequence[str], reading: Reading) -> bool:
    """Whether the names are languages that do not settle the order. Only --columns then can."""
    found = [name.strip() for name in names if is_language(name)]
    ours = {i for lang in reading.langs for i in find(found, lang)}
    # "English" beside "英语" is a translation, not a header.
    several = len({*map(code_of, found)}) > 1
    lone = len(found) == 1 and any(_key(name) in ("id", *_DOCUMENT) for name in names)
    if not (ours and (several or lone)) or order_by_names(names, reading.langs):
        return False
    if not reading.columns:
        raise Unclear(
            f"{place}: it names {', '.join(found)}, not {' and '.join(reading.langs)} once each; "
            "check --src and --tgt, or name the columns in order with --columns"
        )
    return True


def _too_short(name: str, row: Row, separator: str) -> InputError:
    return InputError(
        f"{name}, line {row[0]}: {f'no {separator}' if len(row[1]) == 1 else 'too few columns'}; "
        f"give one pair a line with a {separator} between the sides, or two aligned files"
    )
