"""fairseq's --stop-time-hours cuts a run off at full rate. Here the schedule ends with the time."""

from typing import Any

from fairseq_memfusion.plugin.compat.wrapping import around


class Budget:
    def __init__(self, trainer: Any, seconds_used: float) -> None:
        self._trainer, limits = trainer, trainer.cfg.optimization
        self._seconds, self._updates = limits.stop_time_hours * 3600, limits.max_update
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
