"""fairseq's --stop-time-hours cuts a run off at full rate. Here the schedule ends with the time."""

import math
from typing import Any

from fairseq_memfusion.plugin.compat.wrapping import around


def _length(trainer: Any) -> int:
    """The updates in which the schedule runs its course. 0 is for one that has no end."""
    cfg, most = trainer.cfg.lr_scheduler, trainer.cfg.optimization.max_update
    if cfg._name == "polynomial_decay":
        return int(cfg.total_num_update)
    if cfg._name == "halving":
        return int(min(most or math.inf, trainer.lr_scheduler.length))
    return most if cfg._name in ("warmup_hold_decay", "cosine", "tri_stage") else 0


class Budget:
    def __init__(self, trainer: Any, seconds_used: float) -> None:
        self._trainer, self._updates = trainer, _length(trainer)
        self._seconds = trainer.cfg.optimization.stop_time_hours * 3600
        self._is_set = self._seconds > 0 and self._updates > 0
        # As a checkpoint or the last update gave it, and so the same on every rank.
        self._used = seconds_used
        if self._is_set:
            around(trainer.lr_scheduler, "step_update")(self._step_update)
            trainer.lr_step_update()

    def _step_update(self, step_update: Any, updates: int) -> Any:
        """The rate as far along as the time is, if that is lower. Warm-up so keeps its length."""
        by_time = int(self._updates * min(self._used / self._seconds, 1))
        if by_time > updates and step_update(by_time) < step_update(updates):
            return step_update(by_time)
        return step_update(updates)

    def follow(self, seconds_used: float) -> None:
        self._used = seconds_used
        if self._is_set:
            self._trainer.lr_step_update()
