"""Patches for how checkpoints are written, and what they hold."""

import logging
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer

from fairseq_memfusion.errors import InputError, TrainingError, cause_of
from fairseq_memfusion.files import replacing
from fairseq_memfusion.plugin.compat.distributed import wait_for_all_ranks
from fairseq_memfusion.plugin.compat.wrapping import around
from fairseq_memfusion.plugin.identity import identity_of, require_identity
from fairseq_memfusion.plugin.recovery import copy_atomically, recover
from fairseq_memfusion.runs.lock import Role, lock
from fairseq_memfusion.runs.request import LAST_CHECKPOINT

logger = logging.getLogger(__name__)


def _replace_files_atomically() -> None:
    """fairseq overwrites the last and the best checkpoint in place, flushes none to the disk, and
    after a failed write tries again at the end of the same file."""

    @around(checkpoint_utils, "torch_persistent_save")
    def _(save: Any, state: Any, filename: str, async_write: bool = False) -> None:
        if PathManager.path_requires_pathmanager(filename):
            return save(state, filename, async_write)
        with replacing(Path(filename)) as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # torch trips over the file's own error, and hides it
                raise error.__context__ or error from None

    copy = PathManager.copy

    def copy_whole(source: str, target: str, overwrite: bool = False) -> Any:
        if not overwrite or any(map(PathManager.path_requires_pathmanager, (source, target))):
            return copy(source, target, overwrite)
        copy_atomically(Path(source), Path(target))
        return True

    PathManager.copy = staticmethod(copy_whole)

    @around(checkpoint_utils, "save_checkpoint")
    def _(save_checkpoint: Any, cfg: Any, *args: Any) -> Any:
        try:
            return save_checkpoint(cfg, *args)
        except OSError as error:
            raise TrainingError(
                f"{error.filename or cfg.save_dir}: {error.strerror}. The checkpoints so far are "
                "whole: put that right, and run the same command again"
            ) from None


def take_folder(cfg: Any, trainer: Any) -> None:
    """Lock and repair the folder before any rank reads it."""
    cfg.write_checkpoints_asynchronously = False  # fairseq then writes neither best nor last
    cfg.load_checkpoint_on_all_dp_ranks = True  # sharing rank 0's copy would need free unpickling
    is_local = not PathManager.path_requires_pathmanager(cfg.save_dir)
    if trainer.is_data_parallel_master and is_local and not cfg.no_save:
        lock(Path(cfg.save_dir), Role.WRITER)
        uses_last = cfg.restore_file == LAST_CHECKPOINT and not cfg.no_last_checkpoints
        for note in recover(Path(cfg.save_dir)) if uses_last and not cfg.checkpoint_suffix else ():
            logger.warning(note)
    wait_for_all_ranks(trainer)


def keep_identity(trainer: Any, resumed: dict[str, Any]) -> None:
    """fairseq resumes with any words and any architecture whose weights have the same shapes."""
    if not isinstance(trainer.task, TranslationTask):
        return
    saved, arch = resumed.get("identity", {}), trainer.cfg.model._name
    if saved.get("arch", arch) != arch:
        raise InputError(f"the checkpoint was trained with --arch {saved['arch']}: give that")
    require_identity(trainer.task, saved)
    identity = {"identity": identity_of(trainer.task) | {"arch": arch}}
    around(trainer, "save_checkpoint")(lambda save, name, extra: save(name, extra | identity))


def _explain_weights_that_do_not_fit() -> None:
    """fairseq lists every weight, in two tracebacks."""

    @around(Trainer, "load_checkpoint")
    def _(load_checkpoint: Any, trainer: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return load_checkpoint(trainer, filename, *args, **kwargs)
        except Exception as error:
            if not str(error).startswith("Cannot load model parameters"):
                raise
            cause = cause_of(error.__context__)
            if not isinstance(error.__context__, InputError):
                cause = f"another architecture, size or dictionary: {cause}"
            raise InputError(f"{filename}: {cause}") from None


def apply_patches() -> None:
    _explain_weights_that_do_not_fit()
    _replace_files_atomically()
