"""Finishes a save that was cut short, and steps around damaged checkpoints.

fairseq writes a numbered checkpoint, then the best, then the last. A kill may fall between them.
"""

import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.files import remove_partial_files, replacing
from fairseq_memfusion.plugin.checkpoint_file import read_checkpoint
from fairseq_memfusion.runs.request import BEST_CHECKPOINT, LAST_CHECKPOINT

_FAIRSEQS_OWN = re.compile(r"checkpoint(\d+|_\d+_\d+|_best|_last|\.best_\w+_[\d.]+)\.pt")


@dataclass(frozen=True)
class Saved:
    path: Path
    updates: int
    score: float | None
    best_score: float | None

    @classmethod
    def read(cls, path: Path) -> "Saved":
        state = read_checkpoint(path)
        extra, updates = state["extra_state"], state["optimizer_history"][-1]["num_updates"]
        return cls(path, updates, extra.get("val_loss"), extra.get("best"))


def is_whole(path: Path) -> bool:
    """A checkpoint is a zip file. torch writes its checksums, but does not check them."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except OSError as error:
        if error.filename:  # it could not be opened, which says nothing of what it holds
            raise
        return False
    except Exception:  # damaged headers raise all sorts
        return False


def copy_atomically(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as copy:
        shutil.copyfileobj(original, copy, 2**24)


def recover(run: Path) -> list[str]:
    """Make the last checkpoint the newest whole one, and the best its best. Returns what it did."""
    remove_partial_files(run, "checkpoint*")
    last, best = run / LAST_CHECKPOINT, run / BEST_CHECKPOINT
    present = {
        p for p in run.glob("checkpoint*.pt") if _FAIRSEQS_OWN.fullmatch(p.name) and p.exists()
    }
    damaged = [path for path in (last, best) if path in present and not is_whole(path)]
    if last in present and last not in damaged:
        # What was written before it does not count: the user may have put an earlier one there.
        written = last.stat().st_mtime_ns
        rivals = {path for path in present if path.stat().st_mtime_ns > written}
        if not rivals and not damaged:
            return []
    else:
        rivals = present
    damaged_too = {path for path in present - {last, best} if not is_whole(path)}
    whole = [Saved.read(path) for path in sorted(present - {*damaged, *damaged_too})]
    if not whole:
        if present:
            raise InputError(f"every checkpoint in {run} is damaged: give another run folder")
        return []

    notes = []
    for path in damaged:
        path.replace(path.with_suffix(".damaged"))
        notes.append(f"{path} is damaged, and is now {path.with_suffix('.damaged').name}")
    # A save on a signal may have come before that update's validation, and so have no score.
    newest = max(
        (saved for saved in whole if saved.path in rivals | {last}),
        key=lambda saved: (saved.updates, saved.score is not None, saved.path == last),
    )
    bests = [s for s in whole if s.score is not None and s.score == newest.best_score]
    if bests and (top := max(bests, key=lambda s: (s.updates, s.path == best))).path != best:
        copy_atomically(top.path, best)
        notes.append(f"restored {best.name} from {top.path.name}")
    if newest.path != last:
        copy_atomically(newest.path, last)
        notes.append(
            f"going on from {newest.path.name}, the newest whole checkpoint "
            f"(update {newest.updates:,})"
        )
    return notes
