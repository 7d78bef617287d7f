"""Read sentence pairs from a TSV file, two aligned files or a fairseq-style prefix."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.columns import Order, choose_order, order_by_names
from fairseq_memfusion.text.lines import read_lines

Rows = dict[int, Sequence[str]]  # the cells of each line, by its number


class Pair(NamedTuple):
    source: str
    target: str
    line: int

    def has_empty_side(self) -> bool:
        return not (self.source.strip() and self.target.strip())


@dataclass
class Corpus:
    pairs: list[Pair]
    files: tuple[Path, Path]  # where the sources and the targets came from
    order: Order
    notes: list[str]  # what was inferred, and what looks wrong


def read_corpus(
    paths: Sequence[Path],
    langs: tuple[str, str],
    columns: Order | None = None,
    train: Corpus | None = None,
) -> Corpus:
    """`columns` is the user's word on the order. `train` sets it where nothing else does."""
    if len(paths) == 1 and (paths[0].is_dir() or not paths[0].exists()):
        return _read_aligned(_files_of_prefix(paths[0], langs), langs, None, None, named=(0, 1))
    is_table = len(paths) == 1
    usual = train.order if train and is_table == (train.files[0] == train.files[1]) else None
    if is_table:
        return _read_table(paths[0], langs, columns, usual)
    endings = [path.name.removesuffix(".gz").rpartition(".")[2] for path in paths]
    named = order_by_names(endings, langs)
    if columns:  # it may have been meant for a table in another split
        columns = None if named else (0, 1) if columns[0] < columns[1] else (1, 0)
    return _read_aligned(paths, langs, columns, usual, named)


def _read_table(
    path: Path, langs: tuple[str, str], columns: Order | None, usual: Order | None
) -> Corpus:
    rows: Rows = {n: line.split("\t") for n, line in enumerate(_lines(path), 1) if line.strip()}
    # A header is the first row with two cells filled. What stands above it is a title.
    top = next((n for n, row in rows.items() if sum(bool(c.strip()) for c in row) > 1), 0)
    named = order_by_names(rows.get(top, ()), langs)
    notes = []
    if named:
        rows = {number: row for number, row in rows.items() if number > top}
        notes.append(f"line {top} is a header")
    if not rows:
        raise InputError(f"{path}: no sentence pairs in it")
    width = max(columns or named or usual or (0, 1)) + 1
    for number, row in rows.items():
        if len(row) < width:
            raise InputError(
                f"{path}, line {number}: {'no tab' if len(row) == 1 else 'too few columns'}; "
                "give one pair a line with a tab between the sides, or two aligned files"
            )
    order, reason = choose_order(list(rows.values()), langs, path, columns, named, usual)
    notes.append(f"{langs[0]} is column {order[0] + 1} and {langs[1]} {order[1] + 1}, {reason}")
    pairs = [Pair(row[order[0]], row[order[1]], number) for number, row in rows.items()]
    return Corpus(pairs, (path, path), order, [*notes, *_doubts(rows)])


def _doubts(rows: Rows) -> Iterator[str]:
    [(usual, _)] = Counter(map(len, rows.values())).most_common(1)
    if wide := [n for n, row in rows.items() if any(cell.strip() for cell in row[usual:])]:
        yield (
            f"warning: more than the usual {usual} columns on {len(wide):,} line(s), first on "
            f"line {wide[0]}; a tab inside a sentence cuts it there"
        )
    if all(row[0][:1] == row[0][-1:] == row[1][:1] == '"' for row in rows.values()):
        yield 'warning: every row is in quotes, and " is read as text; save it without quoting'


def _read_aligned(
    paths: Sequence[Path],
    langs: tuple[str, str],
    columns: Order | None,
    usual: Order | None,
    named: Order | None,
) -> Corpus:
    first, second = map(_lines, paths)
    if not first:
        raise InputError(f"{paths[0]}: no sentence pairs in it")
    if paths[0] == paths[1] or all(".tsv" in path.suffixes for path in paths):
        raise InputError(f"{paths[0]}, {paths[1]}: give one TSV file, or one file for each side")
    if len(first) != len(second):
        raise InputError(
            f"{paths[0]} has {len(first):,} lines but {paths[1]} has {len(second):,}: "
            "they are not aligned"
        )
    rows = list(zip(first, second, strict=True))
    order, reason = choose_order(rows, langs, paths[0], columns, named, usual)
    source, target = paths[order[0]], paths[order[1]]
    pairs = [Pair(row[order[0]], row[order[1]], number) for number, row in enumerate(rows, 1)]
    note = f"{langs[0]} is {source.name} and {langs[1]} {target.name}, {reason}"
    return Corpus(pairs, (source, target), order, [note])


def _lines(path: Path) -> list[str]:
    lines = list(read_lines(path))
    if len(lines) == 1 and "\r" in lines[0]:
        raise InputError(f"{path}, line 1: its lines end in CR alone; save it with LF or CRLF")
    return lines


def _files_of_prefix(prefix: Path, langs: tuple[str, str]) -> list[Path]:
    files = []
    for lang in langs:
        codes = (lang, lang.replace("_", "-"))
        candidates = [Path(f"{prefix}.{code}{end}") for code in codes for end in ("", ".gz")]
        found = next((path for path in candidates if path.exists()), None)
        if found is None:
            raise InputError(f"{prefix}: no such file, and no {candidates[0]} either")
        files.append(found)
    return files
