"""Where a trained model's checkpoint and dictionaries are, as far as can be told without torch."""

from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.recipes import RECIPES, SEARCH
from fairseq_memfusion.runs.record import RECORD_FILE, RunRecord
from fairseq_memfusion.runs.request import best_checkpoint


def checkpoint_of(path: Path) -> Path:
    """`path` is a run, or a checkpoint."""
    if not path.exists():
        raise InputError(f"{path}: no such run or checkpoint")
    if not (checkpoint := best_checkpoint(path) if path.is_dir() else path).is_file():
        raise InputError(f"{path} has no {checkpoint.name}: name the checkpoint itself")
    return checkpoint


def beam_of(checkpoint: Path) -> int:
    """As its run is scored."""
    run = checkpoint.parent
    beam = RECIPES[RunRecord.load(run).recipe].beam if (run / RECORD_FILE).is_file() else None
    return beam or int(SEARCH["beam"])


def dictionaries_of(path: Path) -> Path | None:
    """The folder that has them. `path` may also be that of a model, or of data."""
    folder = path if path.is_dir() else path.parent
    if any(folder.glob("dict.*.txt")):  # as fairseq's models come
        return folder
    return Path(RunRecord.load(folder).data) if (folder / RECORD_FILE).is_file() else None
