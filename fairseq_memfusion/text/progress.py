"""Shows how far a slow step is: in place on a terminal, and now and then in a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TextIO, TypeVar

T = TypeVar("T")


def with_progress(
    items: Iterable[T], total: int, what: str, file: TextIO | None = None
) -> Iterator[T]:
    file = file or sys.stdout
    on_terminal = file.isatty()
    pause, end = (0.2, "\r") if on_terminal else (3.0, "\n")
    print(what, end=end, file=file, flush=True)
    shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - shown > pause:
            print(f"{what}: {done / total:.0%}", end=end, file=file, flush=True)
            shown = time.monotonic()
    if on_terminal:
        print(f"{what}: done", file=file)
