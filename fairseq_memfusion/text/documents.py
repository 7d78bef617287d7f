"""Documents: which sentences make one, the runs that a model learns from, and their text."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import regex

from fairseq_memfusion.text.spacing import UNSPACED

_NEEDS_NO_SPACE = regex.compile(rf"[{UNSPACED}]{{2}}|[\u3000-\u303f\uff00-\uff65]", regex.V1)


def documents_of(names: Sequence[str]) -> list[range]:
    """The neighbouring lines that share a name. One with no name is a document by itself."""
    found: list[range] = []
    for _, group in groupby(range(len(names)), lambda index: names[index] or index):
        lines = list(group)
        found.append(range(lines[0], lines[-1] + 1))
    return found


def joined(sentences: Iterable[str]) -> str:
    """With a space between two, unless their script or a full-width mark has none."""
    parts: list[str] = []
    for sentence in filter(None, map(str.strip, sentences)):
        if parts and not _NEEDS_NO_SPACE.search(parts[-1][-1] + sentence[0]):
            parts.append(" ")
        parts.append(sentence)
    return "".join(parts)


def joined_documents(lines: Sequence[str], documents: Iterable[range]) -> list[str]:
    return [joined(lines[document.start : document.stop]) for document in documents]


def paragraphs(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    """For each batch of lines, the documents that a blank line has ended, and then the last."""
    lines: list[str] = []
    for batch in batches:
        ended = []
        for line in batch:
            if line.strip():
                lines.append(line)
            elif lines:
                ended.append(joined(lines))
                lines = []
        yield ended
    yield [joined(lines)] if lines else []


def runs_of(documents: Iterable[range], sizes: np.ndarray, most: int, seed: int) -> list[range]:
    """Each document, cut into runs of two sentences or more. `sizes` is [sentences, 2], without
    end marks. Each run draws its own limit, so that there are runs of every length below `most`."""
    rng, runs, rows = random.Random(seed), [], sizes.tolist()
    for document in documents:
        start = document.start
        while start < document.stop:
            limit, end, source, target = rng.uniform(0, most), start, 0, 0
            while end < document.stop and (end < start + 2 or max(source, target) < limit):
                source, target = source + rows[end][0], target + rows[end][1]
                if max(source, target) >= most:
                    break
                end += 1
            runs += [range(start, end)] * (end > start + 1)
            start = max(end, start + 1)
    return runs


def even_runs(sizes: Sequence[int], most: int) -> Iterator[range]:
    """All the sentences, in runs of about one length that is below `most`, if theirs are."""
    start, left = 0, sum(sizes)
    while start < len(sizes):
        share, end, size = left / (1 + left // most), start + 1, sizes[start]
        while end < len(sizes) and size < share and size + sizes[end] < most:
            end, size = end + 1, size + sizes[end]
        yield range(start, end)
        start, left = end, left - size
