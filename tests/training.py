"""Training runs for the tests of clusters: in this process, or as a job that can be signalled."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from commands import environment
from conftest import ROOT
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq_cli import generate, train

from fairseq_memfusion.cli import evaluate_begin, evaluate_finish
from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.runs.exits import STOP_SIGNALS
from fairseq_memfusion.runs.request import Request

LITTLE = [
    word
    for side in ("encoder", "decoder")
    for flag, n in (("layers", 1), ("embed-dim", 32))
    for word in (f"--{side}-{flag}", str(n))
]


def configuration(command):
    args = options.parse_args_and_arch(options.get_training_parser(), list(map(str, command[1:])))
    return convert_namespace_to_omegaconf(args)


def train_here(data, run, *flags, **request):
    """What train.sh would run, without the seconds that two new processes take to start."""
    plan = Plan(Request(data, run, flags=tuple(map(str, flags)), **request))
    run.mkdir(exist_ok=True)
    plan.record.save(run)
    cfg = configuration(plan.command)
    cfg.common.tensorboard_logdir = None  # fairseq keeps its writers for the life of the process
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        train.main(cfg)
    except BaseException:  # which would have ended the process
        for number, handler in handlers.items():
            signal.signal(number, handler)
        raise


def evaluate_here(run, *flags):
    """The same for evaluate.sh."""
    with tempfile.TemporaryDirectory() as work:
        evaluate_begin.main([work, str(run), *map(str, flags)])
        command = shlex.split(Path(work, "generate").read_text(encoding="utf-8"))
        args = options.parse_args_and_arch(options.get_generation_parser(), command[1:])
        with Path(work, "generated").open("w", encoding="utf-8") as file:
            generate._main(convert_namespace_to_omegaconf(args), file)
        Path(work, "log").touch()
        evaluate_finish.main([work])


def checkpoint(run, name="last"):
    return torch.load(run / f"checkpoint_{name}.pt")


def weights(run):
    return checkpoint(run)["model"]


def updates(run, name="last"):
    return checkpoint(run, name)["optimizer_history"][-1]["num_updates"]


class Job:
    """train.sh in a process group of its own."""

    def __init__(self, data, run, *flags, before=(), **variables):
        self.log = run / "train.log"
        self._seen = self.log.stat().st_size if self.log.exists() else 0
        self.process = subprocess.Popen(
            list(map(str, [*before, ROOT / "train.sh", data, run, *flags])),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=environment() | {name: str(value) for name, value in variables.items()},
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_for(self, text):
        deadline = time.monotonic() + 120
        while not (self.log.exists() and text.encode() in self.log.read_bytes()[self._seen :]):
            assert self.process.poll() is None, self.process.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def ranks(self):
        """Their process ids, in the order they were started."""
        pid = self.process.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def end(self, code=0):
        shown = self.process.communicate(timeout=120)[0]
        assert self.process.returncode == code, shown[-3000:]
        return shown
