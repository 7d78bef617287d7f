"""Cut many lines into words, on every core, and hold them as numbers."""

import multiprocessing
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, count

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.processes import die_with_parent, usable_cores
from fairseq_memfusion.text.progress import with_progress
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.words import WordCutter

_CHUNK = 2000  # lines
_LINES_A_WORKER = 15_000  # fewer do not repay starting a process and loading jieba
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Words:
    """The words of some lines, as places in `types`."""

    types: list[str]
    ids: np.ndarray  # of all the lines, end to end
    lengths: np.ndarray  # of each line

    def select(self, lines: np.ndarray) -> "Words":
        """`lines` is true for those to keep."""
        return Words(self.types, self.ids[np.repeat(lines, self.lengths)], self.lengths[lines])

    def followed_by(self, other: "Words") -> "Words":
        types = list(dict.fromkeys(self.types + other.types))
        places = {word: place for place, word in enumerate(types)}
        renumbered = np.fromiter(map(places.__getitem__, other.types), np.int32)
        ids = np.concatenate([self.ids, renumbered[other.ids]])
        return Words(types, ids, np.concatenate([self.lengths, other.lengths]))

    def counts(self) -> dict[str, int]:
        totals = np.zeros(len(self.types), np.int64)
        np.add.at(totals, self.ids, 1)
        return {word: n for word, n in zip(self.types, totals.tolist(), strict=True) if n}

    def sums(self, values: Sequence[int]) -> np.ndarray:
        """For each line, the sum over its words of a value for each type."""
        sums, filled = np.zeros(len(self.lengths), np.int32), self.lengths > 0
        starts = (self.lengths.cumsum() - self.lengths)[filled]
        sums[filled] = np.add.reduceat(np.array(values, np.int32)[self.ids], starts, dtype=np.int32)
        return sums

    def lines(self, texts: Sequence[str]) -> Iterator[str]:
        """Each line, with a text for each type and spaces between them."""
        start, by_type = 0, np.array(texts, object)
        for end in self.lengths.cumsum().tolist():
            yield " ".join(by_type[self.ids[start:end]].tolist())
            start = end


_cutter = cache(WordCutter)


def _cut_chunk(tokenized: bool, user_dict: tuple[str, ...], chunk: tuple[str, list[str]]) -> Words:
    lang, lines = chunk
    cut = [_cutter(tokenized, user_dict).cut(line, lang) for line in lines]
    numbers: dict[str, int] = defaultdict(count().__next__)
    ids = np.fromiter(map(numbers.__getitem__, chain.from_iterable(cut)), np.int32)
    return Words(list(numbers), ids, np.fromiter(map(len, cut), np.int64))


def _start_worker() -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent


def _cut_chunks(chunks: list[tuple[str, list[str]]], settings: Settings) -> Iterator[Words]:
    cut = partial(_cut_chunk, settings.tokenized, tuple(settings.user_dict))
    workers = min(usable_cores(), _MOST_WORKERS, len(chunks) * _CHUNK // _LINES_A_WORKER)
    if workers < 2:
        yield from map(cut, chunks)
        return
    # Not forked: each would come to hold a copy of the corpus.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(cut, chunks)
    except BrokenExecutor:
        raise InputError("a process that cuts words was killed: was it out of memory?") from None
    finally:
        pool.shutdown(cancel_futures=True)


def cut_words(sides: Sequence[tuple[str, list[str]]], settings: Settings) -> list[Words]:
    """`sides` are languages, each with its lines."""
    chunks = [
        (side, (lang, lines[start : start + _CHUNK]))
        for side, (lang, lines) in enumerate(sides)
        for start in range(0, len(lines), _CHUNK)
    ]
    numbers: list[dict[str, int]] = [defaultdict(count().__next__) for _ in sides]
    ids = [[np.zeros(0, np.int32)] for _ in sides]
    lengths = [[np.zeros(0, np.int64)] for _ in sides]
    cut = _cut_chunks([chunk for _, chunk in chunks], settings)
    for words, (side, _) in zip(
        with_progress(cut, len(chunks), "cutting words"), chunks, strict=True
    ):
        renumbered = np.fromiter(map(numbers[side].__getitem__, words.types), np.int32)
        ids[side].append(renumbered[words.ids])
        lengths[side].append(words.lengths)
    return [
        Words(list(types), np.concatenate(ids.pop(0)), np.concatenate(lengths.pop(0)))
        for types in numbers
    ]
