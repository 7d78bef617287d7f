"""Where the time of an update goes on the CPU, with the settings of a run from train.sh.

It trains a new model for a few updates, in one process, and leaves the run as it is.
"""

import argparse
import logging
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main
from torch import profiler

import fairseq_memfusion.plugin  # noqa: F401
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.flags import without
from fairseq_memfusion.runs.record import RunRecord
from fairseq_memfusion.runs.request import STARTING_FLAGS

_WARM_UP = 2  # updates that also make the optimizer's state and claim memory
_REPLACED = (
    *STARTING_FLAGS,
    *("--save-dir", "--tensorboard-logdir", "--log-file", "--user-dir", "--fp16"),
    *("--max-update", "--max-epoch", "--stop-time-hours", "--distributed-world-size"),
)


def profile(command: str, updates: int) -> tuple[profiler.profile, float]:
    """The operations of so many updates, and their seconds by the clock."""
    schedule = profiler.schedule(wait=0, warmup=_WARM_UP, active=updates, repeat=1)
    found = profiler.profile(
        activities=[profiler.ProfilerActivity.CPU], schedule=schedule, acc_events=True
    )
    seconds = []
    train_step: Callable[..., Any] = Trainer.train_step

    def timed_step(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        logged = train_step(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        found.step()
        return logged

    with tempfile.TemporaryDirectory() as folder:
        words = [*without(shlex.split(command), _REPLACED), "--save-dir", folder]
        words += ["--max-update", str(_WARM_UP + updates), "--distributed-world-size", "1"]
        words += ["--cpu", "--no-save", "--disable-validation", "--log-format", "none"]
        with (
            mock.patch.object(sys, "argv", words),
            mock.patch.object(Trainer, "train_step", timed_step),
            found,
        ):
            cli_main()
    return found, sum(seconds[_WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a folder from train.sh")
    parser.add_argument("--updates", type=int, default=10)
    parser.add_argument("--top", type=int, default=12, help="list this many operations")
    args = parser.parse_args()
    if args.updates < 1:
        parser.error("--updates must be at least 1")
    logging.disable(logging.INFO)
    try:
        command = RunRecord.load(args.run).command
    except InputError as error:
        sys.exit(f"error: {error}")
    found, seconds = profile(command, args.updates)
    operations = [event for event in found.key_averages() if "::" in event.key]
    operations.sort(key=lambda event: -event.self_cpu_time_total)
    print(
        f"{seconds / args.updates:.2f} s an update\n\n| operation | share of the time |\n|---|---|"
    )
    for event in operations[: args.top]:
        print(f"| {event.key} | {event.self_cpu_time_total / 1e6 / seconds:.1%} |")


if __name__ == "__main__":
    main()
