"""Runs one launcher's ranks to the end, and ends them with the rest of the job."""

import os
import shlex
import signal
import tempfile
import time
from collections import Counter
from functools import partial
from typing import Any

from fairseq_memfusion.cluster.ranks import Ending, Rank, environment_for
from fairseq_memfusion.cluster.team import Solo
from fairseq_memfusion.runs.exits import LOST_PEER, STOP_SIGNALS, stopped_by
from fairseq_memfusion.runs.launch import Launch
from fairseq_memfusion.runs.output import Output

# Waits are counted in ticks and not by the clock, which runs on while Slurm suspends a job.
_TICK = 0.05  # seconds
_GRACE = round(5 / _TICK)  # for ranks to leave by themselves, and for the true cause to be told
_SILENCE = round(30 / _TICK)  # after which a launcher counts as dead
_INTERRUPTED = Ending(stopped_by(signal.SIGINT))


class Job:
    def __init__(self, launch: Launch, team: Solo, output: Output) -> None:
        self._launch, self._team, self._output = launch, team, output
        self._ranks: list[Rank] = []
        self._interrupts = 0
        self._silent: Counter[tuple[int, int]] = Counter()

    def run(self) -> Ending:
        with tempfile.TemporaryDirectory(prefix="memfusion-") as scratch:
            try:
                self._start(self._team.rendezvous or f"file://{scratch}/rendezvous")
                ending = self._watch()
            finally:
                for rank in self._ranks:
                    rank.close()
        return _INTERRUPTED if self._interrupts else ending

    def _start(self, rendezvous: str) -> None:
        launch, team, output = self._launch, self._team, self._output
        commands = launch.commands(team.place.index, team.first_device, rendezvous)
        environment = environment_for(len(commands), launch.on_gpu)
        for rank, command in commands.items():
            if rank == 0:
                output.say(f"+ {shlex.join(command)}")
            name = f"rank {rank} on {os.uname().nodename}" if launch.ranks != [1] else command[0]
            self._ranks.append(Rank(name, command, environment, partial(output.take, rank)))
        for number in STOP_SIGNALS:
            signal.signal(number, self._pass_on)

    def _pass_on(self, number: int, _: Any) -> None:
        if number == signal.SIGINT:
            # The terminal has sent the ranks their own, and they take a second one as "at once".
            self._interrupts += 1
            number = signal.SIGTERM
        for rank in self._ranks:
            rank.process.send_signal(number)

    def _watch(self) -> Ending:
        waited, reported = 0, None
        while self._interrupts < 2:
            done = all(rank.process.poll() is not None for rank in self._ranks)
            ours = [*filter(None, (rank.ending() for rank in self._ranks))]
            if done and not ours:
                return Ending(0)
            endings = [*filter(None, (self._team.ending, *ours, self._silence()))]
            if ending := max(endings, key=lambda ending: ending.weight, default=None):
                if ending != reported:
                    self._team.report(reported := ending)
                waited += 1
                if ending.is_failure or waited > _GRACE or (done and ending.code != LOST_PEER):
                    return ending
            time.sleep(_TICK)
        return _INTERRUPTED

    def _silence(self) -> Ending | None:
        """NCCL waits ten minutes for a node that has vanished."""
        self._silent = Counter({beat: self._silent[beat] + 1 for beat in self._team.beats.items()})
        for (launcher, _), ticks in self._silent.items():
            if ticks > _SILENCE:
                return Ending(1, f"error: task {launcher} of the job has died, or lost its network")
        return None
