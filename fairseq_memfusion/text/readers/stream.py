"""Lines to translate, from a file or, as they come, from a pipe or a terminal."""

import codecs
import io
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.readers.reading import Reading, checked_encoding
from fairseq_memfusion.text.readers.source import BLOCK, GZIP_MARK, Source, opened

STDIN = Path("/dev/stdin")
_PIPE_BLOCK = BLOCK // 4
_BUSY = 4096  # bytes at once show a writer that has more to come, and no wish for an answer yet
_REFILL_SECONDS = 0.005


class _Pipe(Source):
    """Only its first block can be looked at for an encoding."""

    @cached_property
    def _first(self) -> bytes:
        return self._next_block()

    @cached_property
    def encoding(self) -> str:
        if self._first.startswith(GZIP_MARK):
            raise InputError(f"{self.name} is gzipped: unpack it, or give the file itself")
        if self.reading.encoding:
            return codecs.lookup(self.reading.encoding).name
        end = self._first.rfind(b"\n") + 1  # a block may end inside a character
        end += self._first[end : end + 1] == b"\0"  # the rest of UTF-16's line feed
        start = Source(self.path, io.BytesIO(self._first[:end]), self.reading)
        encoding = start.encoding
        _show_notes(start)
        return encoding

    def read(self, position: int) -> bytes:
        return self._next_block() if position else self._first

    def _next_block(self) -> bytes:
        data = part = os.read(self.file.fileno(), _PIPE_BLOCK)
        while len(part) >= _BUSY and len(data) < _PIPE_BLOCK and self._has_more():
            data += (part := os.read(self.file.fileno(), _PIPE_BLOCK))
        return data

    def _has_more(self) -> bool:
        return bool(select.select([self.file], [], [], _REFILL_SECONDS)[0])


def _show_notes(source: Source) -> None:
    for note in source.notes:
        print(f"{source.name}: {note}", file=sys.stderr)


@contextmanager
def lines_of(
    path: Path, lang: str, encoding: str | None = None
) -> Iterator[tuple[Iterator[list[str]], int | None]]:
    """Batches of lines, and how many lines a file has.

    Counting reads a file through, so that any fault in it is found before the work starts.
    """
    reading = Reading((lang, lang), encoding=checked_encoding(encoding))
    if path in (STDIN, Path("-")):
        if sys.stdin is None:
            raise InputError("standard input is closed")
        is_whole_file = STDIN.is_file() and not sys.stdin.buffer.tell()
        if not is_whole_file:
            yield _Pipe(Path("standard input"), sys.stdin.buffer, reading).batches(), None
            return
        path = STDIN
    if path.is_fifo() or path.is_char_device():
        with path.open("rb") as pipe:
            yield _Pipe(path, pipe, reading).batches(), None
        return
    with opened(path, reading) as source:
        source.most_blank = sys.maxsize
        total = sum(map(len, source.batches()))
        _show_notes(source)
        yield source.batches(), total
