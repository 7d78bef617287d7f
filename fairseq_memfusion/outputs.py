"""Put a finished folder in place, and never over anything that the user wants kept."""

import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fairseq_memfusion.errors import InputError

_STAGE = ".partial-"  # only a killed run leaves one behind


@dataclass(frozen=True)
class OutputFolder:
    """A kind of folder that one of our commands writes."""

    maker: str
    markers: tuple[str, ...]  # a folder of this kind has one of these files
    contents: re.Pattern[str]  # of the paths that it may hold
    taken: str  # what to say of one that is in the way

    def require_writable(self, out: Path, overwrite: bool) -> None:
        nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest}: not a folder that can be written to")
        if all(path.name.startswith(_STAGE) for path in out.glob("*")):
            return
        if not any((out / marker).is_file() for marker in self.markers):
            raise InputError(
                f"{out}: not empty, and not made by {self.maker}; choose another --out"
            )
        if not overwrite:
            raise InputError(f"{out}: {self.taken}; choose another --out or give --overwrite")
        for path in out.rglob("*"):
            name = path.relative_to(out).as_posix()
            if not (name.startswith(_STAGE) or self.contents.fullmatch(name)):
                raise InputError(f"{path}: --overwrite would delete this; move it away first")

    def publish(self, finished: Path, out: Path, overwrite: bool) -> None:
        """Move `finished` to `out`, which looks like one of this kind only once it is whole."""
        self.require_writable(out, overwrite)
        out.mkdir(parents=True, exist_ok=True)
        # `out` itself stays, as it may be a mount point. The slow copy from another disk comes
        # first; after it there are only renames, with the marker first out and last in.
        with tempfile.TemporaryDirectory(prefix=_STAGE, dir=out) as name:
            stage = Path(name)
            new = Path(shutil.move(finished, stage / "new"))
            for path in sorted(out.iterdir(), key=lambda path: path.name not in self.markers):
                if path.name != stage.name:
                    path.rename(stage / path.name)
            for path in sorted(new.iterdir(), key=lambda path: path.name in self.markers):
                path.rename(out / path.name)
