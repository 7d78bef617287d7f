"""Keeps all of fairseq's output in train.log, and shows progress on the screen."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from fairseq_memfusion.runs.launch import Launch
from fairseq_memfusion.runs.progress import Progress, is_chatter
from fairseq_memfusion.runs.record import RunRecord


class Output:
    """Only the launcher of rank 0 has a `run` to write to.

    Nothing here fails: a full disk or a closed screen must not stop the reading of a rank's pipe.
    """

    def __init__(self, launch: Launch, run: Path | None) -> None:
        self._run, self._progress = run, Progress(launch.updates, launch.seconds_left)
        self._record = RunRecord.load(run) if run else None
        self._log = run and os.open(
            run / "train.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666
        )

    def say(self, text: str) -> None:
        self.log(text)
        _write(sys.stdout.fileno(), text)

    def log(self, text: str) -> None:
        if self._log:
            _write(self._log, text)

    def take(self, rank: int, line: str, is_error: bool) -> None:
        """One line of a rank's. Errors are shown at the end, and only the one that caused it."""
        if rank and is_chatter(line):
            return
        if rank or is_error:
            (self.log if is_error else self.say)(f"rank {rank}: {line}" if rank else line)
            return
        if "| Saved checkpoint" in line:
            self._keep_trial_flags()
        summary, left = self._progress.summarize(line)
        self.log(f"{line} | {left}" if left else line)
        if summary:
            _write(sys.stdout.fileno(), f"{summary}  {left}".rstrip())

    def _keep_trial_flags(self) -> None:
        if self._run and self._record and self._record.trial_flags:
            self._record.keep_trial_flags()
            with suppress(OSError):
                self._record.save(self._run)


def _write(descriptor: int, line: str) -> None:
    data = f"{line}\n".encode(errors="surrogateescape")
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]
