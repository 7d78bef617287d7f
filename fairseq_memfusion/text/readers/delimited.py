"""TSV, in which a quote is text, and CSV, in which it is not."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.readers.columns import HEAD, telling_scripts
from fairseq_memfusion.text.readers.reading import Context, Part, one_line
from fairseq_memfusion.text.readers.source import MAX_RECORD, Source, too_long
from fairseq_memfusion.text.readers.table import Row, read_table

_SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar"}  # a tie goes to the first
_QUOTED = re.compile(r'(?<![^\t])"[^"\t]*(?:""[^"\t]*)+"(?![^\t])')
_AS_TEXT = ', and " is read as text; save it without quoting, or name it .csv'
# The csv module ends a row at CR and, on Python 3.10, refuses NUL. Decoded text has no surrogates.
_HIDE = str.maketrans("\r\0", "\ud800\ud801")
_SHOW = str.maketrans("\ud800\ud801", "\r\0")


def read_tsv(source: Source, context: Context) -> list[Part]:
    head = [line for line in islice(source.lines(), 200) if line.strip()]
    if not any("\t" in line for line in head) and sum(";" in s for s in head) > 0.8 * len(head):
        return read_csv(source, context)  # under another name, from a spreadsheet in Europe
    part = Part(name=source.name)
    rows = ((n, line.split("\t")) for n, line in enumerate(source.lines(), 1) if line.strip())
    read_table(part, rows, context, "tab")
    if all(pair.source[:1] == pair.source[-1:] == pair.target[:1] == '"' for pair in part.pairs):
        part.notes.append(f"warning: every row is in quotes{_AS_TEXT}")
    elif quoted := [p for p in part.pairs[:HEAD] if _QUOTED.search(f"{p.source}\t{p.target}")]:
        part.notes.append(f"warning: line {quoted[0].line} is quoted as by a spreadsheet{_AS_TEXT}")
    return [part]


def read_csv(source: Source, context: Context) -> list[Part]:
    part, lines = Part(name=source.name), source.lines()
    head = list(islice(lines, 200))
    if head and (declared := re.fullmatch(r'"?sep=([\t;,|])"?[\t;,|]*', head[0], re.IGNORECASE)):
        separator, head[0] = declared[1], ""
    else:
        scores = {candidate: _regularity(head, candidate) for candidate in _SEPARATORS}
        separator = max(scores, key=scores.__getitem__) if any(scores.values()) else ","
        quoting = any(map(_QUOTED.search, head)) or all(s[0] == '"' for s in head if s)
        if separator == "\t" and not quoting:
            return read_tsv(source, context)
    cut = [line for line in head if separator in line]
    padded = all(f"{separator} " in s and not re.search(rf"\{separator}[^ \d]", s) for s in cut)
    dialect = csv.reader((), delimiter=separator, skipinitialspace=padded, strict=True).dialect
    before = csv.field_size_limit(MAX_RECORD)
    try:
        rows = _rows(part, chain(head, lines), dialect, context.reading.langs)
        read_table(part, rows, context, _SEPARATORS[separator])
    finally:
        csv.field_size_limit(before)
    return [part]


def _regularity(head: list[str], separator: str) -> int:
    """How many rows it cuts into one number of cells. csv.Sniffer is misled by titles and prose."""
    unquoted = re.sub(r'(?<![^\t;,|\n])"(?:[^"]|"")*"(?![^\t;,|\n])', "", "\n".join(head)[:100_000])
    counts = [count for line in unquoted.split("\n") if (count := line.count(separator))]
    return len(counts) + max(map(counts.count, set(counts)), default=0)


def _rows(part: Part, lines: Iterable[str], dialect: Any, langs: tuple[str, str]) -> Iterator[Row]:
    record: list[str] = []  # the lines of the row that is being read
    start, hidden, width, doubted = 1, False, 2, False

    def feed() -> Iterator[str]:
        nonlocal hidden
        size = 0
        for line in lines:
            size = (size if record else -1) + len(line) + 1
            if size > MAX_RECORD:
                raise InputError(f'{too_long(part.name, start)}; is a " left open?')
            record.append(line)
            if "\r" in line or "\0" in line:
                line, hidden = line.translate(_HIDE), True
            yield line + "\n"

    stray = 'a stray " in this row; put its cell in quotes and double the ", or save it as TSV'
    try:
        for row in csv.reader(feed(), dialect):
            if hidden:
                row, hidden = [cell.translate(_SHOW) for cell in row], False
            if len(record) > 1:
                row = [one_line(cell) for cell in row]
                # Two stray quotes make one well-formed cell of all the rows between them.
                inside = [line for line in record if line.strip()]
                if all(line.count(dialect.delimiter) >= width - 1 for line in inside):
                    scripts = telling_scripts(langs)
                    if any(all(map(has, inside)) for _, has in scripts):
                        raise InputError(f"{part.name}, line {start}: {stray}")
                    if not scripts and not doubted:
                        doubted = True
                        part.notes.append(
                            f"warning: {len(record):,} lines from line {start} look like rows but "
                            'are read as one; check for a stray "'
                        )
            if "".join(row).strip():
                width = max(2, len(row))
                yield start, row
            start += len(record)
            record.clear()
    except csv.Error:
        raise InputError(f"{part.name}, line {start}: {stray}") from None
