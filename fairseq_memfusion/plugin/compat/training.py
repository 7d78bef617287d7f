"""Hooks into fairseq-train's loop, so that a run can be stopped, timed and resumed.

The loop stays fairseq's. Everything here happens as it loads a checkpoint, or after an update.
"""

import inspect
import logging
import sys
from typing import Any

from fairseq import checkpoint_utils

from fairseq_memfusion.plugin.compat.budget import Budget
from fairseq_memfusion.plugin.compat.checkpoints import keep_identity, take_folder
from fairseq_memfusion.plugin.compat.distributed import wait_for_all_ranks
from fairseq_memfusion.plugin.compat.divergence import Health
from fairseq_memfusion.plugin.compat.patience import keep_patience
from fairseq_memfusion.plugin.compat.signals import StopRequest, shield_data_loaders
from fairseq_memfusion.plugin.compat.wrapping import around
from fairseq_memfusion.runs.exits import stopped_by

logger = logging.getLogger(__name__)

_LOOP = "fairseq_cli.train"
_MOST_SECONDS_UNSAVED = 600  # what a kill without warning can cost


class Supervision:
    def __init__(self, trainer: Any, batches: Any, seconds_used: float) -> None:
        self._trainer, self._batches = trainer, batches
        self._seconds = self._saved_at = seconds_used
        self._is_saved = False  # since the last step
        self._saved_early = False
        self._budget = Budget(trainer, seconds_used)
        self._health = Health(trainer)
        self._stop = StopRequest(trainer)
        around(trainer, "valid_step")(self._valid_step)
        around(trainer, "consolidate_optimizer")(self._note_save)  # every rank calls it to save

    def _note_save(self, consolidate: Any) -> None:
        self._is_saved, self._saved_at = True, self._seconds
        consolidate()

    def _save(self, score: float | None = None) -> None:
        if not self._is_saved:
            cfg = self._trainer.cfg.checkpoint
            checkpoint_utils.save_checkpoint(cfg, self._trainer, self._batches, score)

    def _valid_step(self, valid_step: Any, *args: Any, **kwargs: Any) -> Any:
        # Validation may outlast the grace that a job gets. The last one must come before its save.
        if self._stop.agreed() and not (self._saved_early or self._is_at_the_end()):
            self._save()
            self._saved_early, self._is_saved = True, False  # the score is still to be saved
        return valid_step(*args, **kwargs)

    def _is_at_the_end(self) -> bool:
        limits, batches = self._trainer.cfg.optimization, self._batches
        return (
            0 < limits.max_update <= self._trainer.get_num_updates()
            or 0 < limits.stop_time_hours * 3600 < self._seconds
            or (0 < limits.max_epoch <= batches.epoch and batches.end_of_epoch())
        )

    def after_step(self, validate_and_save: Any, *args: Any) -> tuple[list[Any], bool]:
        _, trainer, _, self._batches, _, end_of_epoch = args
        self._seconds, self._is_saved = float(trainer.cumulative_training_time()), False
        self._budget.follow(self._seconds)
        scores, finished = [None], False
        if self._health.exploded:
            if self._is_at_the_end():
                self._health.give_up()
        elif end_of_epoch or not self._health.skipped:  # or one update is validated twice
            scores, finished = validate_and_save(*args)
        if finished or (end_of_epoch and self._is_at_the_end()):
            wait_for_all_ranks(trainer)  # the first to leave ends the job, and rank 0 is saving
            self._stop.close()
            return scores, finished
        number = self._stop.agreed()
        is_due = number or self._seconds - self._saved_at > _MOST_SECONDS_UNSAVED
        if is_due and not self._health.exploded:
            self._save(scores[0])
        if number:
            wait_for_all_ranks(trainer)
            logger.info("stopping at update %s, on a signal", f"{trainer.get_num_updates():,}")
            sys.exit(stopped_by(number))
        return scores, False


def _training_loop() -> Any:
    """If it is running. Importing it would change the logging of every other command."""
    main = sys.modules["__main__"]
    return main if getattr(main.__spec__, "name", "") == _LOOP else sys.modules.get(_LOOP)


def apply_patches() -> None:
    @around(checkpoint_utils, "load_checkpoint")
    def _(load_checkpoint: Any, cfg: Any, trainer: Any, **options: Any) -> Any:
        if (loop := _training_loop()) is None:
            return load_checkpoint(cfg, trainer, **options)
        take_folder(cfg, trainer)
        shield_data_loaders()  # resuming starts them
        vars(checkpoint_utils.save_checkpoint).pop("best", None)  # of this process's last run
        extra_state, batches = load_checkpoint(cfg, trainer, **options)
        resumed = extra_state if trainer.get_num_updates() and not cfg.reset_meters else {}
        # fairseq would count a parent model's time against this run's budget.
        trainer._previous_training_time = seconds = float(resumed.get("previous_training_time", 0))
        keep_identity(trainer, resumed)
        keep_patience(trainer, loop.should_stop_early, resumed)
        loop.validate_and_save = inspect.unwrap(loop.validate_and_save)
        around(loop, "validate_and_save")(Supervision(trainer, batches, seconds).after_step)
        return extra_state, batches
