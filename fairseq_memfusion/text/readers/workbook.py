"""Excel workbooks, in which each sheet is a table."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.readers.columns import SURE_REASONS, Empty, Unclear
from fairseq_memfusion.text.readers.reading import Context, Part, one_line
from fairseq_memfusion.text.readers.source import (
    BLOCK,
    EXPANSION_WINDOW,
    MAX_EXPANSION,
    MAX_RECORD,
    MAX_STREAM_BYTES,
    Source,
    too_long,
)
from fairseq_memfusion.text.readers.table import Row, read_table
from fairseq_memfusion.text.readers.weights import FailedCell

MAX_ROWS = 1_048_576  # Excel's own limit
_TOO_MANY_ROWS = f"a sheet has more than the limit of {MAX_ROWS:,} rows"
_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f])_")  # how Excel writes a control character


def read_workbook(source: Source, context: Context) -> list[Part]:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which are not read
            has_formulas = _inspect(source)
            book = load_workbook(source.file, read_only=True, data_only=True, keep_links=False)
            formulas = load_workbook(source.file, read_only=True) if has_formulas else None
            return _read_sheets(source.name, book, formulas, context)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets the errors of zip and XML libraries through
        raise InputError(
            f"{source.name}: not a readable workbook ({error}); save it as .xlsx, with no password"
        ) from None


def _inspect(source: Source) -> bool:
    """Refuse what openpyxl would unpack into memory without end. Say whether it has formulas."""
    has_formulas = False
    with zipfile.ZipFile(source.file) as archive:
        members = [m for m in archive.infolist() if "/media/" not in m.filename]
        # zipfile reads no more than the sizes that are stated here.
        sizes = [(member.file_size, member.compress_size) for member in members]
        sizes.append((sum(size for size, _ in sizes), sum(packed for _, packed in sizes)))
        if sizes[-1][0] > MAX_STREAM_BYTES or any(
            size > max(EXPANSION_WINDOW, MAX_EXPANSION * packed) for size, packed in sizes
        ):
            raise InputError(
                f"{source.name}: expands beyond the limit of {MAX_EXPANSION} times its size or "
                f"{MAX_STREAM_BYTES:,} bytes; if it is a real corpus, save it as CSV"
            )
        for member in (m for m in members if m.filename.endswith((".xml", ".rels"))):
            with archive.open(member) as file:
                rows = 0
                while data := file.read(4 * BLOCK):
                    if (rows := rows + data.count(b"</row>")) > MAX_ROWS:
                        raise InputError(f"{source.name}: {_TOO_MANY_ROWS}")
                    if b"<!ENTITY" in data:
                        raise InputError(f"{source.name}: XML entities are not read")
                    if len(data) > 4 * MAX_RECORD and b"<" not in data:
                        raise InputError(
                            f"{source.name}: a cell is longer than the limit of {MAX_RECORD:,} "
                            "characters"
                        )
                    has_formulas = has_formulas or b"</f>" in data or b":f>" in data
    return has_formulas


def _read_sheets(name: str, book: Any, formulas: Any, context: Context) -> list[Part]:
    wanted = [title.lower() for title in context.reading.sheets]
    sheets = [
        sheet
        for sheet in book.worksheets
        if (sheet.title.lower() in wanted if wanted else sheet.sheet_state == "visible")
    ]
    if not sheets:
        raise InputError(f"{name}: give --sheet one of {', '.join(book.sheetnames)}")
    parts: dict[str, Part] = {}
    sure: dict[str, Part] = {}
    errors: list[InputError] = []
    for sheet in sheets:
        part = Part(name=f"{name} [{sheet.title}]" if len(sheets) > 1 else name)
        rows = _rows(part.name, sheet, formulas[sheet.title] if formulas else None)
        # A sheet of notes must not set the order of the sheets after it.
        own = replace(context, usual=dict(context.usual))
        try:
            layout = read_table(part, rows, own)
        except Unclear as error:
            errors.append(error)
            continue
        if all(pair.has_empty_side() for pair in part.pairs):
            errors.append(Empty(part.name))
            continue
        parts[sheet.title] = part
        if wanted or layout.reason in SURE_REASONS:
            sure[sheet.title] = part
            context.usual.update(own.usual)
    if errors and (wanted or not parts):
        raise min(errors, key=lambda error: isinstance(error, Empty))  # which has no advice
    parts = sure or parts
    if not wanted and (left := [title for title in book.sheetnames if title not in parts]):
        next(iter(parts.values())).notes.append(
            f"warning: left out the hidden, empty or unclear sheet(s) {', '.join(left)}; "
            "--sheet chooses sheets"
        )
    return list(parts.values())


def _rows(name: str, sheet: Any, formulas: Any) -> Iterator[Row]:
    for each in filter(None, (sheet, formulas)):
        each.reset_dimensions()  # some programs state too small a size, which would hide rows
    twins = formulas.rows if formulas else repeat(())
    for number, (cells, twin) in enumerate(zip(sheet.rows, twins, strict=False), 1):
        if number > MAX_ROWS:
            raise InputError(f"{name}: {_TOO_MANY_ROWS}")
        for cell, written in zip(cells, twin, strict=False):
            if written.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{name}, line {number}: the formula in {written.coordinate} has no saved "
                    "result; open and save the workbook in a spreadsheet program"
                )
        # One formatted cell in the last column would pad every row to 16,384.
        end = next((n for n in range(len(cells), 0, -1) if cells[n - 1].value is not None), 0)
        row = [_text(cell) for cell in cells[:end]]
        if len(whole := "".join(row)) > MAX_RECORD:
            raise too_long(name, number)
        if whole.strip():
            yield number, row


def _text(cell: Any) -> str:
    match cell.value:
        case str(text) if cell.data_type != "e":
            return one_line(_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text))
        case str():  # an error such as #REF!
            return FailedCell()
        case None:
            return ""
        case bool(truth):
            return str(truth).upper()
        case int(number) | float(number):
            percent = "%" in cell.number_format
            return f"{number * 100:.15g}%" if percent else f"{number:.15g}"
        case datetime.datetime() as moment:
            return str(moment).removesuffix(" 00:00:00")
    return str(cell.value)
