"""Read sentence pairs from a TSV file, two aligned files or a fairseq-style prefix."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.columns import Order, order_by_names, order_by_script, scripts_differ
from fairseq_memfusion.text.lines import read_lines


class Pair(NamedTuple):
    source: str
    target: str
    line: int


@dataclass
class Corpus:
    pairs: list[Pair]
    files: tuple[Path, Path]  # where the sources and the targets came from
    order: Order
    note: str = ""  # how the sides were told apart, where the user did not say


def read_corpus(
    paths: Sequence[Path],
    langs: tuple[str, str],
    columns: Order | None = None,
    fallback: Order | None = None,
) -> Corpus:
    """`columns` is the user's word on the order. `fallback` serves where the text shows none."""
    if len(paths) == 1 and not paths[0].exists():
        paths, columns = _files_of_prefix(paths[0], langs), (0, 1)
    if len(paths) == 1:
        rows = _read_table(paths[0])
        header = order_by_names(next(iter(rows.values()), []), langs)
        if header:
            del rows[min(rows)]
        order, unit = columns or header, "column"
    else:
        rows = _read_aligned(*paths)
        endings = [path.name.removesuffix(".gz").rpartition(".")[2] for path in paths]
        order, unit = order_by_names(endings, langs) or columns, "file"
    if not rows:
        raise InputError(f"{paths[0]}: no sentence pairs in it")
    note = ""
    if order is None:
        order, reason = _infer_order(list(rows.values()), langs, fallback, paths[0])
        note = f"{unit} {order[0] + 1} is {langs[0]} and {unit} {order[1] + 1} {langs[1]}, {reason}"
    pairs = []
    for number, row in rows.items():
        if len(row) <= max(order):
            raise InputError(f"{paths[0]}, line {number}: there is no column {max(order) + 1}")
        pairs.append(Pair(row[order[0]], row[order[1]], number))
    files = (paths[0], paths[0]) if len(paths) == 1 else (paths[order[0]], paths[order[1]])
    return Corpus(pairs, files, order, note)


def _infer_order(
    rows: Sequence[Sequence[str]], langs: tuple[str, str], fallback: Order | None, path: Path
) -> tuple[Order, str]:
    if not scripts_differ(langs):
        return fallback or (0, 1), f"by position (if not, give --columns {langs[1]},{langs[0]})"
    if order := order_by_script(rows, langs):
        return order, "by their scripts"
    if fallback:
        return fallback, "as in the training data"
    raise InputError(
        f"{path}: cannot tell by script where {langs[0]} and {langs[1]} are; name the columns in "
        f"order, such as --columns {langs[0]},{langs[1]} or --columns id,{langs[1]},{langs[0]}"
    )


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


def _read_table(path: Path) -> dict[int, Sequence[str]]:
    """Each row by its line number. A blank row is no pair."""
    rows: dict[int, Sequence[str]] = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        if "\t" not in line:
            raise InputError(
                f"{path}, line {number}: no tab; give one pair a line with a tab between the "
                "sides, or two aligned files"
            )
        rows[number] = line.split("\t")
    return rows


def _read_aligned(first: Path, second: Path) -> dict[int, Sequence[str]]:
    left, right = list(read_lines(first)), list(read_lines(second))
    if len(left) != len(right):
        raise InputError(
            f"{first} has {len(left):,} lines but {second} has {len(right):,}: they are not aligned"
        )
    return dict(enumerate(zip(left, right, strict=True), 1))
