"""Where `memfusion translate` writes, and never over what it reads."""

import gzip
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.files import replacing

_STDOUT = Path("/dev/stdout")


def _same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


@contextmanager
def opened_output(
    path: Path | None, source: Path, models: list[Path], glossary: Path | None = None
) -> Iterator[Any]:
    """A binary file. None is standard output."""
    path = _STDOUT if path is None or path == Path("-") or _same(path, _STDOUT) else path
    if path.is_dir():
        raise InputError(f"{path} is a folder: --output takes a file")
    for role, read in (("input", source), ("glossary", glossary)):
        if read and path.is_file() and _same(path, read):
            raise InputError(f"{os.path.realpath(path)} is the {role}: write to another file")
    if path == _STDOUT:
        if sys.stdout is None:
            raise InputError("standard output is closed")
        yield sys.stdout.buffer
        return
    if path.is_file() and any(path.resolve().is_relative_to(m.resolve()) for m in models):
        raise InputError(f"{path} is inside the model: choose another --output")
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):  # so that the partial file is removed
            if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under nohup
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        is_device = path.exists() and not path.is_file()
        file: Any = stack.enter_context(path.open("wb") if is_device else replacing(path.resolve()))
        if path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file))
        yield file
