"""Keep a frozen BERT's vectors on disk, so that a corpus goes through it only once.

A cache is bare float16 rows, line after line. Its name is a hash of all that decides them, and the
spans give its size and where each line starts.
"""

import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.pretrained.bert import Bert
from fairseq_memfusion.pretrained.tokens import Span

FORMAT_VERSION = 1  # part of the hash: raise it whenever `Bert.vectors` gives other values
_DTYPE = np.dtype("<f2")
_CHUNK_ROWS = 8192
_REPORT_SECONDS = 30

logger = logging.getLogger("fairseq_memfusion.pretrained")


class StoredVectors(Sequence[torch.Tensor]):
    """Line i is rows starts[i] to starts[i + 1] of the file."""

    def __init__(self, path: Path, starts: np.ndarray, dim: int) -> None:
        self.path, self.starts, self.dim = path, starts, dim
        self.byte_starts = starts * dim * _DTYPE.itemsize
        self.size = int(self.byte_starts[-1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        line = range(len(self))[index]
        if isinstance(line, range):
            return [self[i] for i in line]
        return torch.from_numpy(np.array(self._rows[self.starts[line] : self.starts[line + 1]]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.starts, self.dim)  # a worker maps the file itself

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.memmap(self.path, _DTYPE, "r", shape=(int(self.starts[-1]), self.dim))

    def is_complete(self) -> bool:
        return _file_size(self.path) == self.size


def cached_vectors(
    bert: Bert, lines: Sequence[str], spans: Sequence[Sequence[Span]], folder: Path
) -> Sequence[torch.Tensor]:
    """`bert.vectors(lines, spans)`, read from `folder` and computed only if it is not there."""
    key = hashlib.sha256(f"{FORMAT_VERSION} {bert.fingerprint()}".encode())
    for line, pieces in zip(lines, spans, strict=True):
        key.update(json.dumps([line, pieces]).encode())
    path = folder.absolute() / f"bert-{key.hexdigest()[:32]}.f16"
    stored = StoredVectors(path, np.cumsum([0, *(len(pieces) + 1 for pieces in spans)]), bert.dim)
    try:
        if not stored.is_complete():
            _build_once(stored, bert, lines, spans)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot keep {_in_megabytes(stored.size)} of BERT's vectors there "
            f"({error.strerror or error}); choose another folder with --bert-cache"
        ) from None
    return stored


def _build_once(
    stored: StoredVectors, bert: Bert, lines: Sequence[str], spans: Sequence[Sequence[Span]]
) -> None:
    from filelock import FileLock  # comes with the optional extra

    stored.path.parent.mkdir(parents=True, exist_ok=True)
    logger.info("BERT's vectors need %s in %s", _in_megabytes(stored.size), stored.path)
    lock = stored.path.with_suffix(".lock")
    with FileLock(lock):
        if not stored.is_complete():  # or another process made it while this one waited
            _build(stored, bert, lines, spans)
    lock.unlink(missing_ok=True)  # safe now: whoever takes a new lock finds nothing to do


def _build(
    stored: StoredVectors, bert: Bert, lines: Sequence[str], spans: Sequence[Sequence[Span]]
) -> None:
    stored.path.unlink(missing_ok=True)
    partial = stored.path.with_suffix(".partial")
    written = _file_size(partial)
    free = shutil.disk_usage(partial.parent).free
    if free < stored.size - written:
        raise OSError(f"only {_in_megabytes(free)} are free")

    # A resumed build keeps the same chunks, hence the same batches and the same rounding.
    firsts = np.searchsorted(stored.starts, range(0, stored.starts[-1], _CHUNK_ROWS))
    edges = sorted({*firsts.tolist(), len(lines)})
    first = max(edge for edge in edges if stored.byte_starts[edge] <= written)
    kept = int(stored.byte_starts[first])
    began, reported = time.monotonic(), -np.inf
    with partial.open("ab") as file:
        file.truncate(kept)
        for start, end in pairwise(edges[edges.index(first) :]):
            rows = torch.cat(bert.vectors(lines[start:end], spans[start:end]))
            file.write(rows.numpy().astype(_DTYPE).tobytes())
            file.flush()
            os.fsync(file.fileno())
            now, done = time.monotonic(), int(stored.byte_starts[end])
            if now - reported >= _REPORT_SECONDS or end == len(lines):
                left = timedelta(
                    seconds=round((now - began) * (stored.size - done) / (done - kept))
                )
                logger.info("BERT has read %d of %d lines; %s left", end, len(lines), left)
                reported = now
    partial.replace(stored.path)


def _file_size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _in_megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
