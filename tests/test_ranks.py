"""Several ranks, as real processes: launching, signals and deaths."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from commands import BIN, call
from conftest import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close
from training import LITTLE, Job, checkpoint, train_here, updates, weights

from fairseq_memfusion.models.presets import ARCHITECTURES

TWO = ["--distributed-world-size", "2"]
# Adam and Muon would hide a gradient that is off by a factor, and magnify rounding. SGD does not.
EXACT = [*LITTLE, "--dropout", "0", "--optimizer", "sgd", "--lr", "0.3", "--clip-norm", "0"]
EXACT += ["--max-update", "25"]
ROUNDING = {"atol": 2e-5, "rtol": 1e-4}
ENDLESS = [*LITTLE, "--max-update", "100000", "--save-interval-updates", "20", "--no-valid-bleu"]
FAULT = """
import sys

def fail_in_training(frame, event, _):
    if event == "call" and frame.f_code.co_name == "smoothed_cross_entropy":
        raise RuntimeError("a made-up fault")

def watch(event, args):
    if event == "open" and str(args[0]).endswith("train.en-zh.zh.idx"):
        sys.setprofile(fail_in_training)

if "--distributed-rank 1" in " ".join(sys.orig_argv):
    sys.addaudithook(watch)
"""


def srun(task, port, tasks=2):
    """What srun tells a task, with one on each node."""
    step = {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": tasks, "STEP_NODELIST": "localhost,other"}
    step |= {"JOB_ID": 1, "STEP_ID": 0, "PROCID": task, "LOCALID": 0}
    return {f"SLURM_{name}": value for name, value in step.items()} | {"MASTER_PORT": port}


@pytest.fixture
def port():
    with socket.create_server(("localhost", 0)) as free:
        return free.getsockname()[1]


def test_two_ranks_equal_one_with_two_accumulated_batches(sample_data, tmp_path):
    flags = [*EXACT, "--max-tokens", "450"]  # 23 batches, so one rank idles as the epoch ends
    train_here(sample_data, tmp_path / "one", *flags, "--update-freq", "2", fp32=True)
    shown = call(ROOT / "train.sh", sample_data, tmp_path / "two", *flags, *TWO, "--fp32")
    assert "on 2 CPU ranks" in shown
    assert "rank 1:" not in shown
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), **ROUNDING)
    scores = [checkpoint(tmp_path / run)["extra_state"]["val_loss"] for run in ("one", "two")]
    assert scores[0] == scores[1]


def test_under_torchrun_the_updates_are_those_of_one_device(sample_data, tmp_path, port):
    train_here(sample_data, tmp_path / "one", *EXACT, fp32=True)
    torchrun = [BIN / "torchrun", "--nproc-per-node", "2", "--master-port", port, "--no-python"]
    flags = [*EXACT, "--fp32", "--max-tokens", "200", "--tokens-per-update", "1024"]
    with Job(sample_data, tmp_path / "two", *flags, "--log-interval", "5", before=torchrun) as job:
        assert job.end().count("+ fairseq-train") == 1
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), **ROUNDING)

    log = job.log.read_text()
    assert re.search(r"num_updates=10, .* \| \d:\d\d:\d\d left\n", log)
    for folder, name, pattern in (
        ("train_inner", "loss", r"\d loss=([\d.]+)"),
        ("valid", "bleu", r"\| bleu ([\d.]+)"),
    ):
        curve = EventAccumulator(str(tmp_path / "two/tensorboard" / folder)).Reload().Scalars(name)
        logged = [float(value) for value in re.findall(pattern, log)]
        assert [point.value for point in curve] == pytest.approx(logged)
        assert curve[-1].step == 25


@pytest.fixture(scope="module")
def every_architecture(parsed_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("architectures")
    command = [sys.executable, Path(__file__).with_name("every_architecture.py"), parsed_data, out]
    with (out / "0.log").open("w") as first, (out / "1.log").open("w") as second:
        ranks = [
            subprocess.Popen([*command, str(rank)], stdout=log, stderr=log)
            for rank, log in enumerate((first, second))
        ]
        try:
            codes = [rank.wait(300) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    assert codes == [0, 0], [(out / f"{rank}.log").read_text()[-2000:] for rank in (0, 1)]
    return out


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_trains_on_two_ranks_in_fp16(every_architecture, arch):
    log = (every_architecture / "0.log").read_text().partition(f"architecture {arch}\n")[2]
    losses = re.findall(r"train_inner.*? loss=([\d.]+)", log)[:10]
    assert float(losses[-1]) < float(losses[0]) - 0.3
    first, second = (torch.load(every_architecture / arch / f"{rank}.pt") for rank in (0, 1))
    assert first["network.output_weight"].dtype == torch.float16
    assert_close(first, second, atol=0, rtol=0)


def test_two_ranks_recover_from_overflows_and_signals(sample_data, tmp_path):
    flags = [*LITTLE, *TWO, "--max-update", "80", "--log-interval", "5", "--no-valid-bleu"]
    flags += ["--tokens-per-update", "256", "--fp16", "--fp16-init-scale", str(2**20)]
    flags += ["--memory-layers", "1", "--num-workers", "1"]  # a loader process, as on a GPU
    call(ROOT / "train.sh", sample_data, tmp_path / "unbroken", *flags)
    assert "overflow detected" in (tmp_path / "unbroken/train.log").read_text()

    run, stops = tmp_path / "broken", [0]
    for number, send in (
        (signal.SIGUSR1, lambda job, number: os.kill(job.ranks()[1], number)),
        (signal.SIGTERM, lambda job, number: os.killpg(job.process.pid, number)),  # as Slurm does
    ):
        with Job(sample_data, run, *flags) as job:
            job.wait_for("| train_inner |")
            send(job, number)
            shown = job.end(128 + number)
        stops.append(updates(run))
        assert f"stopping at update {stops[-1]}," in shown
        assert "Traceback" not in job.log.read_text()
    assert 0 < stops[1] < stops[2] < 80
    assert f"resuming at update {stops[2]}:" in call(ROOT / "train.sh", sample_data, run, *flags)
    assert_close(weights(run), weights(tmp_path / "unbroken"), atol=0, rtol=0)


def test_one_process_is_stopped_or_killed_and_ends_like_an_unbroken_run(sample_data, tmp_path):
    flags = [*LITTLE, "--max-update", "150", "--log-interval", "5", "--no-valid-bleu"]
    train_here(sample_data, tmp_path / "unbroken", *flags)
    run = tmp_path / "broken"
    with Job(sample_data, run, *flags) as job:
        job.wait_for("| train_inner |")
        os.killpg(job.process.pid, signal.SIGINT)  # Ctrl-C
        assert "The same command carries on" in job.end(-signal.SIGINT)
    assert 5 <= updates(run) < 150
    with Job(sample_data, run) as job:
        job.wait_for("| train_inner |")
        job.process.kill()  # the script alone: its rank must not train on, and keep the lock
        job.end(-signal.SIGKILL)
        assert updates(run) < 150
        train_here(sample_data, run)
    assert_close(weights(run), weights(tmp_path / "unbroken"), atol=0, rtol=0)


def test_under_srun_a_second_job_is_refused_and_a_death_ends_every_task(
    sample_data, tmp_path, port
):
    first, second = (Job(sample_data, tmp_path, *ENDLESS, **srun(task, port)) for task in (0, 1))
    with first, second:
        first.wait_for("Saved checkpoint")
        record = (tmp_path / "run.json").read_bytes()
        message = call(ROOT / "train.sh", sample_data, tmp_path, "--lr", "1", ok=False)
        assert f"{tmp_path} is in use by process {first.ranks()[0]} on " in message
        assert (tmp_path / "run.json").read_bytes() == record

        os.kill(second.ranks()[0], signal.SIGKILL)
        for shown in (first.end(1), second.end(1), first.log.read_text()):
            assert re.search(r"error: rank 1 on \S+ was killed by signal 9.*\n$", shown)
    assert updates(tmp_path) % 20 == 0


def test_the_error_shown_is_that_of_the_rank_that_failed(sample_data, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULT)
    with Job(sample_data, tmp_path / "run", *ENDLESS, *TWO, PYTHONPATH=tmp_path) as job:
        shown = job.end(1)
    assert (shown.count("Traceback"), shown.count("error: ")) == (1, 1)
    assert re.search(r"RuntimeError: a made-up fault\nerror: rank 1 on \S+ failed", shown)


def test_tasks_with_different_run_folders_do_not_train_one_model(sample_data, tmp_path, port):
    first, second = (Job(sample_data, tmp_path / str(task), **srun(task, port)) for task in (0, 1))
    with first, second:
        for job in (first, second):
            assert "add --distributed-world-size 1 for each to train alone" in job.end(1)
    assert not list(tmp_path.iterdir())
