"""What the user says about the inputs, and what every reader takes and gives."""

import argparse
import re
from dataclasses import dataclass, field

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.languages import file_code
from fairseq_memfusion.text.pairs import Corpus, Pair
from fairseq_memfusion.text.readers.names import Order, order_by_names


@dataclass(frozen=True)
class Reading:
    langs: tuple[str, str]
    columns: tuple[str, ...] = ()
    encoding: str | None = None
    document_column: str | None = None
    sheets: tuple[str, ...] = ()
    weight_column: str | None = None


def add_input_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--columns", metavar="A,B", help="the columns in order, such as en,zh or id,zh,en")
    add("--encoding", metavar="NAME", help="of text that is not UTF-8, such as gb18030 or cp1252")
    add(
        "--document-column",
        metavar="NAME",
        help="the name or number of the column that says which document a pair is from",
    )
    add(
        "--weight-column",
        metavar="NAME",
        help="the name or number of the column that says how much a training pair counts",
    )
    add("--sheet", action="append", metavar="NAME", help="read only this sheet; may be repeated")


def checked_encoding(name: str | None) -> str | None:
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise InputError(f"--encoding {name} is not a known encoding") from None
    return name


def reading_from(args: argparse.Namespace) -> Reading:
    langs = file_code(args.src), file_code(args.tgt)
    columns = () if args.columns is None else tuple(args.columns.split(","))
    if columns and not order_by_names(columns, langs):
        raise InputError(f"--columns {args.columns} must name {args.src} and {args.tgt}, once each")
    encoding = checked_encoding(args.encoding)
    for kind, column in ("document", args.document_column), ("weight", args.weight_column):
        if column is not None and not column.strip("0 "):
            raise InputError(f"--{kind}-column takes a name, or a number from 1")
    sheets = tuple(args.sheet or ())
    return Reading(langs, columns, encoding, args.document_column, sheets, args.weight_column)


@dataclass
class Context:
    """What one input's reader knows of the others."""

    reading: Reading
    held_out: bool = False
    usual: dict[str, Order] = field(default_factory=dict)  # of the first table, and aligned files
    made_up: bool = False

    def whole(self, name: str) -> str:
        """The document of a format that has no column for it."""
        return name if self.reading.document_column else ""


@dataclass
class Part(Corpus):
    """The pairs of one input, or of one sheet."""

    name: str = ""
    remedy: str = "check --src, --tgt and the file's language tags"  # if its sides are swapped
    columns_are_a_guess: bool = False  # among more than two
    has_weight_column: bool = False  # the one that --weight-column names

    def add(self, pair: Pair, reason: str = "") -> None:
        if reason:
            self.skipped.append((pair, reason))
        else:
            self.pairs.append(pair)


def one_line(text: str) -> str:
    """A line break, with the indentation around it, is one space between two stretches of text."""
    if "\n" not in text:
        return text
    return " ".join(filter(None, (line.strip(" \t") for line in re.split("\r?\n", text))))
