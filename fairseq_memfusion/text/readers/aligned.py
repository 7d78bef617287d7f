"""Two files in which line n of one translates line n of the other."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import pvariance

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.columns import HEAD, choose_order
from fairseq_memfusion.text.readers.names import order_by_languages, order_by_names, order_of_two
from fairseq_memfusion.text.readers.reading import Context, Part
from fairseq_memfusion.text.readers.source import Source

_TAIL = 40  # lines


def stem_and_ending(path: Path) -> tuple[Path, str]:
    """a.en, a.EN.gz, a.en.txt and a_en.txt all end in en."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".txt")
    stem, _, ending = name.rpartition("." if "." in name else "_")
    return path.parent / stem, ending


def read_aligned(files: tuple[Source, Source], context: Context) -> Part:
    if files[0].path == files[1].path:
        raise InputError(f"{files[0].name}: given twice; give one table, or one file for each side")
    if not (count := _count_pairs(files)):
        raise InputError(f"{files[0].name}: no sentence pairs in it")
    rows = islice(zip(files[0].lines(), files[1].lines(), strict=False), count)
    head = list(islice(rows, HEAD))

    langs = context.reading.langs
    endings = [stem_and_ending(file.path)[1] for file in files]
    named = order_by_names(endings, langs)
    columns = None if named else order_of_two(context.reading.columns, langs)
    name = f"{files[0].name} and {files[1].name}"
    order, reason = choose_order(head, langs, name, endings, columns, context.usual.get("aligned"))
    context.usual.setdefault("aligned", order)
    source, target = files[order[0]], files[order[1]]

    part = Part(name=name, remedy=f"give --columns {langs[order[1]]},{langs[order[0]]}")
    if order_by_languages(endings, langs):
        part.remedy = "exchange the files' names"
    elif named:
        part.remedy = "exchange --src and --tgt, or the files' names"
    part.notes = [f"{file.path.name} is {note}" for file in files for note in file.notes]
    part.notes += [f"{langs[0]} is {source.path.name} and {langs[1]} {target.path.name}, {reason}"]
    document = context.whole(source.name)
    part.pairs = [
        Pair(row[order[0]], row[order[1]], source.name, line, document)
        for line, row in enumerate(chain(head, rows), 1)
    ]
    return part


def _count_pairs(files: tuple[Source, Source]) -> int:
    totals, filled = zip(*map(_count, files), strict=True)

    def unaligned(counts: Sequence[int], how: str = "") -> InputError:
        return InputError(
            f"{files[0].name} has {counts[0]:,} lines but {files[1].name} has {counts[1]:,}{how}: "
            "they are not aligned"
        )

    if filled[0] == filled[1]:
        return filled[0]
    if totals[0] != totals[1]:
        raise unaligned(totals)
    if not _in_step(files, filled):
        how = ", without blank ones at the end (remove a last pair with an empty side)"
        raise unaligned(filled, how)
    return max(filled)


def _in_step(files: tuple[Source, Source], filled: Sequence[int]) -> bool:
    """A blank line that ends one file is an empty side, or hides a missing line. True if the
    lengths of the last sentences clearly show the first."""

    def misfit(ends: Sequence[int]) -> float:
        count = min(*ends, _TAIL)
        first, second = (islice(f.lines(), n - count, n) for f, n in zip(files, ends, strict=True))
        pairs = zip(first, second, strict=True)
        return pvariance([math.log((len(a) + 5) / (len(b) + 5)) for a, b in pairs])

    return min(filled) > 2 and misfit([min(filled)] * 2) < 0.6 * misfit(filled)


def _count(file: Source) -> tuple[int, int]:
    """Its lines, with and without the blank ones at the end."""
    total = filled = 0
    for lines in file.batches():
        last = next((n for n in range(len(lines), 0, -1) if lines[n - 1].strip()), None)
        filled = total + last if last else filled
        total += len(lines)
    return total, filled
