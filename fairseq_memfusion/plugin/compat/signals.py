"""A signal to any rank becomes every rank's wish to stop, at the same update."""

import os
import signal
import sys
from functools import cache
from threading import Thread, current_thread, main_thread
from typing import Any

from fairseq_memfusion.plugin.compat.wrapping import around
from fairseq_memfusion.runs.exits import STOP_SIGNALS


class StopRequest:
    def __init__(self, trainer: Any) -> None:
        self._received: set[int] = set()
        self._votes: Any = None if trainer.data_parallel_world_size == 1 else [0] * 3
        numbers = STOP_SIGNALS if current_thread() is main_thread() else ()
        self._handlers = {number: signal.signal(number, self._receive) for number in numbers}

        # The votes travel with the statistics that fairseq adds up anyway, and so cost nothing.
        @around(trainer, "_aggregate_logging_outputs")
        def _(aggregate: Any, logs: Any, *sums: Any, **options: Any) -> Any:
            logs, totals = aggregate(logs, *sums, *self._own_votes(), **options)
            self._votes = totals[len(sums) :]
            return logs, totals[: len(sums)]

    def _receive(self, number: int, _: Any) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.add(number)

    def close(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _own_votes(self) -> list[int]:
        return [int(number in self._received) for number in STOP_SIGNALS]

    def agreed(self) -> int | None:
        """The signal that all ranks know of. Ask after a step, when the device is idle anyway."""
        votes = self._own_votes() if self._votes is None else self._votes
        return next((n for n, v in zip(STOP_SIGNALS[::-1], votes[::-1], strict=True) if v), None)


@cache
def shield_data_loaders() -> None:
    """Slurm and torchrun signal every process. torch's loader workers die of that, and take their
    rank with them before it has saved. So they obey only their parent, which ends them that way."""

    def obey_only(parent: int) -> None:
        while signal.sigwaitinfo(STOP_SIGNALS).si_pid != parent:
            pass
        os._exit(0)

    def shield() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        Thread(target=obey_only, args=(os.getppid(),), daemon=True).start()

    if sys.platform == "linux":
        os.register_at_fork(after_in_child=shield)
