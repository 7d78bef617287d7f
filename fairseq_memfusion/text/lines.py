"""Read and write text files in which only LF ends a line."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.files import replacing

MAX_LINE_BYTES = 1_000_000
BOM = "\ufeff"


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, plain or .gz, without their LF or CRLF.

    A lone CR or U+2028 stays inside its line: splitting there would misalign a corpus.
    """
    number = 1
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while data := file.readline(MAX_LINE_BYTES + 1):
                if len(data) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES:,} bytes"
                    )
                line = data.decode("utf-8-sig" if number == 1 else "utf-8")
                yield line.removesuffix("\n").removesuffix("\r")
                number += 1
    except UnicodeDecodeError:
        raise InputError(f"{path}, line {number}: not UTF-8 text; save it as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}, line {number}: broken gzip file ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        settings = json.loads("\n".join(read_lines(path)))
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error})") from None
    match settings:
        case {"format_version": int(version)} if version > newest:
            raise InputError(f"{path}: format {version} needs a newer fairseq_memfusion")
        case {"format_version": int()}:
            return dict(settings)
    raise InputError(f"{path}: damaged (it has no format version)")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write lines so that `read_lines` gives back exactly the same."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, line in enumerate(lines):
            # The reader takes off one BOM and one CR, so text that has its own needs a spare.
            if index == 0 and line.startswith(BOM):
                file.write(BOM)
            file.write(line + ("\r\n" if line.endswith("\r") else "\n"))


def write_text_atomically(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
