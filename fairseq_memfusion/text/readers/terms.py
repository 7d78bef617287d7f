"""Read a glossary: any input that could be a corpus, with a term and its translation as a pair."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.checks import check_languages
from fairseq_memfusion.text.readers.inputs import read_splits
from fairseq_memfusion.text.readers.reading import Part, Reading, checked_encoding

logger = logging.getLogger(__name__)

MOST_CHARACTERS = 300  # of a term
_HEADINGS = {"term", "terms", "术语", "術語", "translation", "translations", "译文", "译名", "翻译"}
# The readers' remedies that are options of preprocess.sh.
_ABOUT_COLUMNS = re.compile(r"(?:; |: )[^;:]*--(?:columns|src|tgt|sheet).*")
_REWORDED = {
    "--encoding": "--glossary-encoding",
    "sentence pairs": "terms",
    "a tab between the sides, or two aligned files": "a tab between the sides, or a .csv file",
    ", or two aligned files": "",
    " or two aligned text files": "",
}


def read_terms(
    terms: str | os.PathLike[str] | Mapping[str, str],
    langs: tuple[str, str],
    encoding: str | None = None,
) -> list[Pair]:
    unused: list[tuple[Pair, str]] = []
    if isinstance(terms, Mapping):
        pairs = [Pair(*item, "the glossary", n) for n, item in enumerate(terms.items(), 1)]
        if wrong := [p for p in pairs if not all(isinstance(side, str) for side in p[:2])]:
            raise InputError(f"the glossary maps strings to strings, and not {wrong[0][:2]}")
        check_languages(Part(pairs, name="the glossary", remedy="turn it round"), langs, False)
    elif isinstance(terms, str | os.PathLike):
        pairs, unused = _read(Path(terms), langs, encoding)
    else:
        raise InputError("give the glossary as a file's path, or as a dict")
    for pair in pairs:
        if max(len(pair.source), len(pair.target)) > MOST_CHARACTERS:
            raise InputError(f"{pair.place}: a term has at most {MOST_CHARACTERS} characters")
    unused += [(p, "an empty side") for p in pairs if p.has_empty_side() and any(p[:2])]
    if unused:
        first, reason = unused[0]
        logger.warning(
            f"warning: {first.place} is not used: {reason.replace('_', ' ')} "
            f"({len(unused):,} unused in all)"
        )
    return [pair for pair in pairs if not pair.has_empty_side()]


def _read(
    path: Path, langs: tuple[str, str], encoding: str | None
) -> tuple[list[Pair], list[tuple[Pair, str]]]:
    if path.is_dir() or not path.exists():
        raise InputError(f"{path}: no such file")
    try:
        reading = Reading(langs, encoding=checked_encoding(encoding))
        corpus = read_splits({"train": [path]}, reading)["train"]
    except InputError as error:
        remedy = f"; give two columns, under a first row that names {' and '.join(langs)}"
        message = _ABOUT_COLUMNS.sub(remedy, str(error))
        for theirs, ours in _REWORDED.items():
            message = message.replace(theirs, ours)
        raise InputError(message) from None
    pairs = [Pair(_unquoted(p.source), _unquoted(p.target), p.file, p.line) for p in corpus.pairs]
    has_heading = {side.strip().lower() for side in pairs[0][:2]} <= _HEADINGS
    return pairs[has_heading:], corpus.skipped


def _unquoted(cell: str) -> str:
    """A sentence in a TSV file may be a quotation. A term is quoted only by a spreadsheet."""
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
