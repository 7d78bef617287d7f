"""The fairseq-train processes of one launcher."""

import os
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from threading import Thread

from fairseq_memfusion.processes import die_with_parent, usable_cores
from fairseq_memfusion.runs.exits import DIVERGED, LOST_PEER, STOP_SIGNALS, STOPPED, stopped_by
from fairseq_memfusion.runs.progress import is_log_line


@dataclass(frozen=True)
class Ending:
    """Why a job is over before its training is."""

    code: int
    message: str = ""

    @property
    def weight(self) -> int:
        """One death ends every rank. The heaviest ending is the cause."""
        return 0 if self.code == LOST_PEER else 1 if self.code in STOPPED else 2

    @property
    def is_failure(self) -> bool:
        return self.weight == 2


class Rank:
    """`on_line` gets each line of output, and whether it is part of an error."""

    def __init__(
        self,
        name: str,
        command: list[str],
        environment: dict[str, str],
        on_line: Callable[[str, bool], None],
    ) -> None:
        self.name, self._on_line = name, on_line
        self._last_words: list[str] = []
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            encoding="utf-8",
            errors="replace",
            preexec_fn=die_with_parent,
        )
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            line = line.rstrip("\n")
            if is_log_line(line):  # it lives on
                self._last_words = []
            elif self._last_words or line.startswith(("error: ", "Traceback ")):
                self._last_words.append(line)
            self._on_line(line, bool(self._last_words))

    def ending(self) -> Ending | None:
        """None while it runs, and after it has finished well."""
        if not (code := self.process.poll()):
            return None
        if -code in STOP_SIGNALS:  # before it had begun to train
            return Ending(stopped_by(-code))
        if code in STOPPED:
            return Ending(code)
        self._reader.join(1)
        if code < 0:
            hint = ": was it out of memory?" * (-code == signal.SIGKILL)
            return Ending(1, f"error: {self.name} was killed by signal {-code}{hint}")
        words = "\n".join(self._last_words)
        if not words.startswith("error: "):
            words = f"{words}\nerror: {self.name} failed with exit code {code}".lstrip()
        return Ending(code if code in (DIVERGED, LOST_PEER) else 1, words)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._reader.join(1)  # an orphaned data loader may keep the pipe open


def environment_for(local_ranks: int, on_gpu: bool) -> dict[str, str]:
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    # The ranks meet at a store of their own. This would make rank 0 wait for torchrun to host it.
    environment.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    if local_ranks > 1 and not on_gpu:
        environment.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // local_ranks)))
    return environment
