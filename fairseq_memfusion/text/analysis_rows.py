"""One split's tags and heads on disk: two NumPy files, read without loading them whole."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_memfusion.errors import InputError

NUMBER = np.dtype("<u2")  # holds any tag id, and any position in a line of 1,024 pieces


def _paths(folder: Path, split: str) -> tuple[Path, Path]:
    return folder / f"analysis.{split}.rows.npy", folder / f"analysis.{split}.sizes.npy"


def write_rows(folder: Path, split: str, sentences: Iterable[np.ndarray]) -> list[int]:
    """Return the checksums that `Rows` needs."""
    data, sizes = bytearray(), []
    for rows in sentences:
        data += rows.astype(NUMBER).tobytes()
        sizes.append(len(rows))
    arrays = np.frombuffer(data, NUMBER).reshape(-1, 3), np.array(sizes, NUMBER)
    for path, array in zip(_paths(folder, split), arrays, strict=True):
        np.save(path, array)
    return [_checksum(path) for path in _paths(folder, split)]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


class Rows(Sequence[np.ndarray]):
    """An int64 array [pieces + 1, 3] for each sentence. `sizes` has their lengths."""

    def __init__(self, folder: Path, split: str, checksums: Sequence[int]) -> None:
        self._arguments = folder.absolute(), split, checksums
        paths = _paths(folder, split)
        for path, checksum in zip(paths, checksums, strict=True):
            if not path.is_file() or _checksum(path) != checksum:
                raise InputError(f"{path}: missing, damaged or changed since the data was made")
        self._rows = np.asarray(np.load(paths[0], mmap_mode="r"))  # slices faster than a memmap
        self.sizes = np.load(paths[1]).astype(np.int64)
        self._ends = self.sizes.cumsum()

    def largest_tag(self) -> int:
        return int(self._rows[:, 0].max())

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        end = self._ends[index]
        return self._rows[end - self.sizes[index] : end].astype(np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, self._arguments  # a worker maps the file again, and gets no copy of it
