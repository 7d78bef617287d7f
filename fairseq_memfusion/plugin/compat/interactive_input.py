"""A patch for how fairseq-interactive reads its input."""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any


def read_as_translate_does(lang: str) -> None:
    """It ends a line of a file at a lone CR, and bytes that are not UTF-8 end in a traceback."""
    from fairseq_memfusion.text.readers.stream import lines_of  # training need not load readers

    def buffered_read(name: str, buffer_size: int) -> Iterator[list[str]]:
        with lines_of(Path(name), lang) as (batches, _):
            lines = (line.strip() for line in chain.from_iterable(batches))
            while buffer := list(islice(lines, buffer_size)):
                yield buffer

    command: Any = sys.modules.get("fairseq_cli.interactive")
    if command:
        command.buffered_read = buffered_read
