"""Lines to translate, from a file or, as they come, from a pipe or a terminal."""

import codecs
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from fairseq_memfusion.text.readers.reading import Reading, checked_encoding
from fairseq_memfusion.text.readers.source import BLOCK, Source, opened

STDIN = Path("/dev/stdin")
_PIPE_BLOCK = BLOCK // 4
_BUSY = 4096  # bytes at once show a writer that has more to come, and no wish for an answer yet
_REFILL_SECONDS = 0.005


class _Pipe(Source):
    """It cannot be looked at first, so it is UTF-8 unless the user says otherwise."""

    @cached_property
    def encoding(self) -> str:
        return codecs.lookup(self.reading.encoding or "utf-8").name

    def read(self, position: int) -> bytes:
        data = part = os.read(self.file.fileno(), _PIPE_BLOCK)
        while len(part) >= _BUSY and len(data) < _PIPE_BLOCK and self._has_more():
            data += (part := os.read(self.file.fileno(), _PIPE_BLOCK))
        return data

    def _has_more(self) -> bool:
        return bool(select.select([self.file], [], [], _REFILL_SECONDS)[0])


@contextmanager
def lines_of(
    path: Path | None, lang: str, encoding: str | None = None
) -> Iterator[tuple[Iterator[list[str]], int | None]]:
    """Batches of lines, and how many lines a file has. None is standard input.

    Counting reads a file through, so that any fault in it is found before the work starts.
    """
    reading = Reading((lang, lang), encoding=checked_encoding(encoding))
    if path in (None, Path("-")):
        is_whole_file = STDIN.is_file() and not sys.stdin.buffer.tell()
        if not is_whole_file:
            yield _Pipe(Path("standard input"), sys.stdin.buffer, reading).batches(), None
            return
        path = STDIN
    assert path is not None
    if path.is_fifo() or path.is_char_device():
        with path.open("rb") as pipe:
            yield _Pipe(path, pipe, reading).batches(), None
        return
    with opened(path, reading) as source:
        source.most_blank = sys.maxsize
        total = sum(map(len, source.batches()))
        for note in source.notes:
            print(f"{source.name}: {note}", file=sys.stderr)
        yield source.batches(), total
