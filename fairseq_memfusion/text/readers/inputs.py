"""Sort the paths of each split into inputs, and give each to the reader of its format."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.pairs import MADE_UP, Corpus, MadeUpPair
from fairseq_memfusion.text.readers.aligned import read_aligned, stem_and_ending
from fairseq_memfusion.text.readers.checks import check_languages
from fairseq_memfusion.text.readers.delimited import read_csv, read_tsv
from fairseq_memfusion.text.readers.jsonl import read_jsonl
from fairseq_memfusion.text.readers.names import find, order_by_names
from fairseq_memfusion.text.readers.po import read_po
from fairseq_memfusion.text.readers.reading import Context, Part, Reading
from fairseq_memfusion.text.readers.source import Source, opened
from fairseq_memfusion.text.readers.tmx import read_tmx
from fairseq_memfusion.text.readers.workbook import read_workbook
from fairseq_memfusion.text.readers.xliff import read_xliff

Reader = Callable[[Source, Context], list[Part]]
_ENDINGS: dict[Reader, str] = {
    read_tsv: "tsv",
    read_csv: "csv",
    read_workbook: "xlsx xlsm",
    read_jsonl: "jsonl ndjson json",
    read_tmx: "tmx",
    read_xliff: "xlf xliff sdlxliff mqxliff mxliff",
    read_po: "po pot",
}
_READERS = {ending: reader for reader, endings in _ENDINGS.items() for ending in endings.split()}
# For pipes, and other names that say nothing.
_STARTS: dict[Reader, str] = {
    read_tmx: r"\s*(<[?!][^>]*>\s*)*<tmx\b",
    read_xliff: r"\s*(<[?!][^>]*>\s*)*<(\w+:)?xliff\b",
    read_po: r'(#.*\n|\r?\n)*msgid ".*\nmsgstr "',
    read_jsonl: r'\s*\{\s*"[^"\t\n]*"\s*:[^\t\n]*\}\r?(\n|$)',
}
_NOT_READ = {"xls", "xlsb", "ods", "doc", "docx", "pdf", "zip", "bz2", "xz", "zst", "tar", "tgz"}
_NOT_READ |= {"7z", "rar", "parquet", "arrow", "sdltm"}


def read_splits(paths: Mapping[str, Sequence[Path]], reading: Reading) -> dict[str, Corpus]:
    """The pairs of each split, and of MADE_UP, that has paths.

    The training data sets the order of unclear ones, and made-up pairs set that of no real ones.
    """
    context = Context(reading)
    corpora, has_weights = {}, False
    for split in sorted(
        filter(paths.get, paths), key=lambda name: (name != "train", name == MADE_UP)
    ):
        context.held_out, context.made_up = split not in ("train", MADE_UP), split == MADE_UP
        parts = list(_read(_expand(paths[split], reading.langs), context))
        corpora[split] = corpus = Corpus()
        for part in parts:
            has_weights |= part.has_weight_column
            if context.made_up:
                part.pairs = list(map(MadeUpPair.of, part.pairs))
                part.skipped = [(MadeUpPair.of(pair), reason) for pair, reason in part.skipped]
            corpus.pairs += part.pairs
            corpus.skipped += part.skipped
            corpus.notes += [f"{part.name}: " * (len(parts) > 1) + note for note in part.notes]
            if not part.pairs:
                counts = Counter(reason for _, reason in part.skipped)
                why = "".join(f"; {count:,} {reason}" for reason, count in counts.items())
                # A folder of catalogues always has some that nobody has translated yet.
                if not part.skipped or not any(other.pairs for other in parts):
                    raise InputError(f"{part.name}: no sentence pairs in it{why}")
                corpus.notes.append(f"{part.name}: warning: no sentence pairs in it{why}")
    if reading.weight_column and not has_weights:
        raise InputError(
            f"--weight-column {reading.weight_column}: no training table has such a column beside "
            "the languages and the document; give its number, or its name in the header or in "
            "--columns"
        )
    return corpora


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def _expand(paths: Sequence[Path], langs: tuple[str, str]) -> list[Path]:
    """Prefixes become two files, and a.zh is moved up to its a.en, as `*.en *.zh` needs."""
    files: list[Path] = []
    for path in paths:
        if path.is_dir() or not path.exists():
            files += _files_of_prefix(path, langs)
        elif _ending(path) in _NOT_READ:
            raise InputError(
                f"{path}: .{_ending(path)} files are not read; give TSV, CSV, xlsx, JSON Lines, "
                "TMX, XLIFF, PO or two aligned text files, plain or gzipped"
            )
        else:
            files.append(path)
    groups: list[list[Path]] = []
    waiting: dict[Path, list[Path]] = {}
    for path in files:
        stem, ending = stem_and_ending(path)
        if _is_side(ending, langs) and stem in waiting:
            waiting.pop(stem).append(path)
            continue
        groups.append([path])
        if _is_side(ending, langs):
            waiting[stem] = groups[-1]
    return [path for group in groups for path in group]


def _is_side(ending: str, langs: tuple[str, str]) -> bool:
    return any(find([ending], lang) for lang in (*langs, "source", "target"))


def _files_of_prefix(prefix: Path, langs: tuple[str, str]) -> list[Path]:
    files = []
    for lang in langs:
        codes = (lang, lang.replace("_", "-"), lang.lower(), lang.upper())
        candidates = [Path(f"{prefix}.{code}{end}") for code in codes for end in ("", ".gz")]
        found = next((path for path in candidates if path.exists()), None)
        if found is None:
            what = "a folder, not a file" if prefix.is_dir() else "no such file"
            raise InputError(f"{prefix}: {what}, and no {candidates[0]} either")
        files.append(found)
    return files


def _read(paths: Sequence[Path], context: Context) -> Iterator[Part]:
    """Files are opened two at a time, since a pipe can be opened only once."""
    reading = context.reading
    sources: dict[int, tuple[Source, ExitStack]] = {}
    with ExitStack() as everything:

        def source(index: int) -> Source:
            if index not in sources:
                stack = everything.enter_context(ExitStack())
                sources[index] = stack.enter_context(opened(paths[index], reading)), stack
            return sources[index][0]

        index = 0
        while index < len(paths):
            first, used = source(index), 1
            reader = _reader(first)
            beside = paths[index + 1 : index + 2]
            if (
                not reader
                and beside
                and _ending(beside[0]) not in _READERS
                and _are_aligned(first, source(index + 1), alone=len(paths) == 2)
            ):
                parts, used = [read_aligned((first, source(index + 1)), context)], 2
            else:
                parts = (reader or read_tsv)(first, context)
                parts[0].notes[:0] = first.notes
            for _ in range(used):
                sources.pop(index)[1].close()
                index += 1
            for part in parts:
                check_languages(part, reading.langs, context.held_out, context.made_up)
                yield part


def _reader(source: Source) -> Reader | None:
    if reader := _READERS.get(_ending(source.path)):
        return reader
    if source.start(4) == b"PK\3\4":
        return read_workbook
    if _is_side(stem_and_ending(source.path)[1], source.reading.langs):
        return None
    start = next(source.blocks())[:10_000]
    return next((reader for reader, pattern in _STARTS.items() if re.match(pattern, start)), None)


def _are_aligned(first: Source, second: Source, alone: bool) -> bool:
    langs = first.reading.langs
    if _reader(second):
        return False
    if order_by_names([stem_and_ending(file.path)[1] for file in (first, second)], langs):
        return True
    if not _has_tabs(first):
        return True
    # One side may be a few lines that happen to hold tabs.
    return alone and not _has_tabs(second)


def _has_tabs(source: Source) -> bool:
    lines = [line for line in islice(source.lines(), 200) if line.strip()]
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)
