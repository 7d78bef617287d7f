"""Turn one file into text, within limits: unpack it, decode it and cut it at line feeds."""

import codecs
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes
from charset_normalizer.utils import any_specified_encoding

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.languages import is_chinese
from fairseq_memfusion.text.readers.reading import Reading

MAX_RECORD = 1_000_000  # characters
MAX_EXPANSION = 100  # corpora expand 3 to 30 times, and one repeated row 1,000 times
EXPANSION_WINDOW = 16_000_000  # bytes over which that is measured
MAX_STREAM_BYTES = 4_000_000_000
MAX_STREAM_LINES = 50_000_000
BLOCK = 1 << 20
GZIP_MARK = b"\x1f\x8b"
_SAMPLE = 1 << 16
_ASCII = bytes(range(128))
_LONE_BYTE = re.compile(rb"(?<=[A-Za-z])[\x80-\xff](?=[A-Za-z])")
_MESS = 0.2  # charset-normalizer's own default


def too_long(name: str, line: int) -> InputError:
    return InputError(f"{name}, line {line}: longer than the limit of {MAX_RECORD:,} characters")


class Source:
    """A file that can be read more than once."""

    most_blank = BLOCK

    def __init__(self, path: Path, file: IO[bytes], reading: Reading) -> None:
        self.path, self.name, self.file, self.reading = path, str(path), file, reading
        self.notes: list[str] = []

    def start(self, size: int) -> bytes:
        self.file.seek(0)
        return self.file.read(size)

    def read(self, position: int) -> bytes:
        self.file.seek(position)
        return self.file.read(BLOCK)

    def _sample(self) -> bytes:
        """The first stretch that is more than ASCII, cut between two characters."""
        sample = block = self.start(_SAMPLE)
        while block and block.isascii() and b"\0" not in block:
            sample = (block := self.file.read(_SAMPLE)) or sample
        if len(sample) == _SAMPLE:
            ends = (end for end in range(_SAMPLE, 0, -2) if sample[end - 1] in b"\0\t\n >")
            return sample[: next(ends, _SAMPLE)]
        return sample

    def _candidates(self, sample: bytes) -> list[str]:
        """Almost any bytes are text in some code page, so the library may choose only these."""
        if 3 * max(sample.count(b"\n\0"), sample.count(b"\0\n")) > sample.count(b"\n"):
            return ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]  # by their line feeds
        start = self.start(1000)
        declares = start.startswith(b"<?xml") or b'"Content-Type:' in start
        others = [declares and any_specified_encoding(start)]
        # Windows' own ’ is one byte, which GB18030 would join to the next letter: I抦 for I’m.
        is_western = 4 * len(_LONE_BYTE.findall(sample)) > len(sample.translate(None, _ASCII))
        others.append(any(map(is_chinese, self.reading.langs)) and not is_western and "gb18030")
        others = [self.reading.encoding] if self.reading.encoding else others
        return ["utf_8", "utf_16", *(codecs.lookup(name).name for name in others if name)]

    @cached_property
    def encoding(self) -> str:
        sample, given = self._sample(), self.reading.encoding
        # With no threshold, and UTF-8 first: text that is full of symbols is still text.
        matches = from_bytes(sample, cp_isolation=self._candidates(sample), threshold=100)
        found = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
        if not found or (found.encoding != "utf_8" and found.chaos > _MESS and not found.bom):
            return given or "utf-8"
        if found.encoding != "utf_8" and not given:
            shown = re.search(r"\w{0,10}[^\W\0-\x7f]\w{0,10}", str(found))
            example = f', as in "{shown[0]}"' if shown else ""
            name = codecs.lookup(found.encoding).name
            self.notes.append(f"read as {name}{example} (if that is wrong, give --encoding)")
        return codecs.lookup(found.encoding).name

    def blocks(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        line, position = 1, 0
        while True:
            data = self.read(position)
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line += error.object[: error.start].decode(error.encoding, "ignore").count("\n")
                raise InputError(
                    f"{self.name}, line {line}: not {self.encoding.upper()} text; mend that line, "
                    "or give --encoding, such as gb18030, big5 or cp1252"
                ) from None
            if not position:  # as Excel for Mac once saved, with at most an editor's last LF
                ends_in_cr = "\n" not in text[:-1] and text.count("\r") > 2 * text.count("\n")
            text = text.replace("\r", "\n") if ends_in_cr else text
            if len(data) >= self.most_blank and text.isspace():
                raise InputError(f"{self.name}, line {line}: over the limit of 1 MB of blank lines")
            yield text if position else text.removeprefix("\ufeff")
            if not data:
                return
            line += text.count("\n")
            position += len(data)

    def lines(self) -> Iterator[str]:
        """A lone CR or U+2028 among LF lines is text: splitting there would misalign a corpus."""
        return chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[str]]:
        done, rest = 0, ""
        for text in self.blocks():
            *lines, rest = (rest + text).replace("\r\n", "\n").split("\n")
            if max(map(len, [*lines, rest])) > MAX_RECORD:
                index = next(i for i, line in enumerate([*lines, rest]) if len(line) > MAX_RECORD)
                raise too_long(self.name, done + index + 1)
            done += len(lines)
            yield lines
        if rest:
            yield [rest.removesuffix("\r")]


@contextmanager
def opened(path: Path, reading: Reading) -> Iterator[Source]:
    """A pipe or gzip file is copied out first, so an endless one is refused before it is parsed."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not path.is_file():
                file = _copy(path, file, stack.enter_context(tempfile.TemporaryFile()))
            packed = file.read(2) == GZIP_MARK
            file.seek(0)
            if packed:
                copy = stack.enter_context(tempfile.TemporaryFile())
                file = _copy(path, gzip.GzipFile(fileobj=file), copy, packed=file)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path}: broken gzip file ({error})") from None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        yield Source(path, file, reading)


def _copy(
    path: Path,
    stream: IO[bytes] | io.BufferedIOBase,
    copy: IO[bytes],
    packed: IO[bytes] | None = None,
) -> IO[bytes]:
    lines = size = size_then = packed_then = 0
    while data := stream.read(BLOCK):
        size += copy.write(data)
        lines += data.count(b"\n")
        limit = ""
        if size > MAX_STREAM_BYTES or lines > MAX_STREAM_LINES:
            limit = f"{MAX_STREAM_BYTES:,} bytes or {MAX_STREAM_LINES:,} lines"
        elif packed and size - size_then >= EXPANSION_WINDOW:
            if size - size_then > MAX_EXPANSION * (packed.tell() - packed_then):
                limit = f"{MAX_EXPANSION} times its packed size"
            size_then, packed_then = size, packed.tell()
        if limit:
            raise InputError(
                f"{path}, line {lines + 1}: expands beyond the limit of {limit}; "
                "if it is a real corpus, give it as a plain file"
            )
    copy.seek(0)
    return copy
