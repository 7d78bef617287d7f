"""Replace a file so that it is never seen half-written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Leave either the old file or the whole new one, whenever the process or the machine stops."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():  # a private file stays private
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, pattern: str) -> None:
    """What killed writers left behind. Only for a folder that nothing else is writing to."""
    for partial in folder.glob(f".{pattern}.*.partial"):
        partial.unlink()
