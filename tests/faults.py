"""Kills training at random moments, fills its disk, and trains across two launchers.

Too slow for the quick tests: `make faults`. It needs Linux, and `unshare` for the small disk.
"""

import argparse
import errno
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import torch
from commands import BIN, call
from conftest import ROOT, preprocess
from torch.testing import assert_close
from training import Job, updates, weights

from fairseq_memfusion.plugin.recovery import is_whole
from fairseq_memfusion.text.sample import write_sample

# The tiny flagship, so that a save lasts long enough to be hit.
FLAGS = ["--tokens-per-update", "256", "--no-valid-bleu", "--log-interval", "1"]
FLAGS += ["--save-interval-updates", "4", "--validate-interval-updates", "4"]
SAVES = {"numbered save": "[0-9]*", "save of best": "best", "save of last": "last"}
MOMENTS = ["start-up", "training", *SAVES]


def finished_checkpoints(run):
    """The update of each, having checked that it is whole."""
    paths = list(run.glob("checkpoint*.pt"))
    assert all(map(is_whole, paths)), f"a half-written checkpoint in {run}"
    return {p.name: torch.load(p, mmap=True)["optimizer_history"][-1]["num_updates"] for p in paths}


def wait_for_a_save(job, run, name):
    """False if the run went on for long without one: not every validation is the best."""
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        assert job.process.poll() is None, job.process.stdout.read()
        if any(run.glob(f".checkpoint_{name}.pt.*.partial")):
            return True
    return False


def kill_at_random(data, folder, kills, rng):
    flags, run = [*FLAGS, "--max-update", str(12 * kills + 20)], folder / "killed"
    newest, landed = 0, Counter()
    # Early in a run most saves are a best one, so those kills come first.
    moments = [MOMENTS[n % len(MOMENTS)] for n in range(kills)]
    moments.sort(key=lambda moment: rng.random() - 0.6 * (moment == "save of best"))
    for number, moment in enumerate(moments, 1):
        with Job(data, run, *flags) as job:
            if moment == "start-up":
                time.sleep(rng.uniform(0, 6))
            else:
                job.wait_for("| train_inner |")
                time.sleep(rng.uniform(0, 1))
            if moment in SAVES and wait_for_a_save(job, run, SAVES[moment]):
                time.sleep(rng.uniform(0, 0.01))
            victims = {"the job": -job.process.pid, "the script": job.process.pid}
            if children := job.ranks():
                victims["its child"] = children[0]
            victim = rng.choice(sorted(victims))
            with suppress(ProcessLookupError):
                os.kill(victims[victim], signal.SIGKILL)
            shown = job.process.communicate(timeout=60)[0]
        assert "Traceback" not in shown, shown
        if moment != "start-up" and newest:
            assert f"resuming at update {newest:,}:" in shown, shown
        found = finished_checkpoints(run)
        logged = re.findall(r"Saved checkpoint .* @ (\d+)", job.log.read_text() if found else "")
        assert max(found.values(), default=0) >= max([newest, *map(int, logged)]), "one was lost"
        newest = max(found.values(), default=0)
        in_a_save = any(run.glob(".checkpoint*.partial")) and moment != "start-up"
        landed["in a save" if in_a_save else "elsewhere"] += 1
        print(f"kill {number}: {victim}, aimed at {moment}; the newest checkpoint is at {newest}")

    for finished in (run, folder / "unbroken"):
        call(ROOT / "train.sh", data, finished, *flags)
    assert_close(weights(run), weights(folder / "unbroken"), atol=0, rtol=0)
    assert updates(run, "best") == updates(folder / "unbroken", "best")
    assert not any(run.glob(".*.partial"))
    assert landed["in a save"], "no kill hit a save"
    print(f"{kills} kills, {landed['in a save']} in a save: the same weights as an unbroken run")


def fill_the_disk(data, disk, rng):
    flags, run, filler = [*FLAGS, "--max-update", "60"], disk / "run", disk / "filler"
    newest = 0
    # Room for nothing, for part of a save's first file, and for part of its second.
    for files in (0, rng.uniform(0, 0.9), rng.uniform(1.1, 1.9), 0):
        with Job(data, run, *flags) as job:
            job.wait_for("Saved checkpoint")
            os.killpg(job.process.pid, signal.SIGSTOP)
            room = int(files * (run / "checkpoint_last.pt").stat().st_size)
            with filler.open("wb", buffering=0) as file, suppress(OSError):
                while True:
                    file.write(bytes(2**20))
            os.truncate(filler, max(filler.stat().st_size - room, 0))
            os.killpg(job.process.pid, signal.SIGCONT)
            shown = job.end(1)
        assert "Traceback" not in shown, shown
        assert re.search(rf"error: .*{os.strerror(errno.ENOSPC)}", shown), shown
        assert not newest or f"resuming at update {newest}:" in shown, shown
        before, newest = newest, max(finished_checkpoints(run).values())
        assert newest > before
        if not room:  # starting on the full disk must do no harm either
            assert os.strerror(errno.ENOSPC) in call(ROOT / "train.sh", data, run, ok=False)
        filler.unlink()
        print(f"with {room:,} bytes left: {shown.splitlines()[-1]}")
    call(ROOT / "train.sh", data, run, *flags)
    assert updates(run) == 60
    print("full disk: every restart carried on")


def two_nodes(data, run, flags, stack):
    with socket.create_server(("localhost", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [
        BIN / "torchrun",
        "--nnodes",
        2,
        "--master-addr",
        "localhost",
        "--master-port",
        port,
    ]
    return [
        stack.enter_context(
            Job(data, run, *flags, before=[*torchrun, "--node-rank", node, "--no-python"])
        )
        for node in (0, 1)
    ]


def train_across_two_launchers(data, folder):
    flags, run = [*FLAGS, "--max-update", "60"], folder / "nodes"
    faults = {
        "node 1 is pre-empted": (1, signal.SIGTERM, "stopping at update"),
        "node 1 is killed": (1, signal.SIGKILL, "lost contact"),
        "node 0 is killed": (0, signal.SIGKILL, "lost contact"),
        "node 1 goes silent": (1, signal.SIGSTOP, "has died, or lost its network"),
    }
    for name, (node, number, expected) in faults.items():
        with ExitStack() as stack:
            nodes = two_nodes(data, run, flags, stack)
            nodes[0].wait_for("Saved checkpoint")
            (script,) = nodes[node].ranks()  # torchrun gives it a process group of its own
            start = time.monotonic()
            os.killpg(script, number)
            if number != signal.SIGTERM:
                os.killpg(nodes[node].process.pid, number)
            try:
                shown = nodes[1 - node].end(1)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(script, signal.SIGKILL)
        assert expected in shown, shown
        print(f"{name}: the other ended in {time.monotonic() - start:.0f} s")
    with ExitStack() as stack:
        for node in two_nodes(data, run, flags, stack):
            node.end()
    call(ROOT / "train.sh", data, folder / "one node", *flags, "--distributed-world-size", "2")
    assert_close(weights(run), weights(folder / "one node"), atol=0, rtol=0)
    print("two launchers: the same weights as two unbroken ranks under one")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("kills", "disk", "nodes"))
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--disk", type=Path, help="an empty folder on a small disk, to be filled")
    args = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sample(folder, train=2000, valid=21, test=21)
        data = preprocess(folder, "data", direction=("en", "zh"))
        if args.only in (None, "kills"):
            kill_at_random(data, folder, args.kills, rng)
        if args.only in (None, "disk") and args.disk:
            fill_the_disk(data, args.disk, rng)
        elif args.only in (None, "disk"):  # a tmpfs that only this script sees, and needs no root
            (disk := folder / "disk").mkdir()
            mounted = 'mount -t tmpfs -o size=600m none "$0" && exec "$@" --disk "$0"'
            again = [sys.executable, __file__, "--only", "disk", "--seed", str(args.seed)]
            subprocess.run(["unshare", "-rm", "sh", "-c", mounted, disk, *again], check=True)
        if args.only in (None, "nodes"):
            train_across_two_launchers(data, folder)


if __name__ == "__main__":
    main()
