"""The GPU tests, short runs of the scripts, and speed beside stock fairseq with `--fp16`.

It makes its own data, and stops what it is running when its 8 minutes are nearly up.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from made_up_corpus import write_corpus
from ratios import median_and_range
from train_speed import ROOT, SUITES, Result, Trial, measure

TARGET, DECODING_TARGET = 2.0, 4.0  # times stock's speed
_SECONDS = 460
# Stock is spared cuDNN's attention as we are: its plan for each new shape would flatter us.
_ENVIRONMENT = {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}


@dataclass(frozen=True)
class Scale:
    pairs: dict[str, int]
    words: int
    usual_length: int
    max_tokens: int
    updates_an_interval: int
    sizes: tuple[str, ...]
    rounds: int
    run_updates: int
    decoding_flags: str
    device_flags: tuple[str, ...] = ()
    pytest_flags: tuple[str, ...] = ()


FULL = Scale(
    pairs={"train": 40_000, "valid": 100, "test": 100},  # more than a round reads
    words=16_000,
    usual_length=22,
    max_tokens=4096,
    updates_an_interval=40,
    sizes=("tiny", "base"),
    rounds=3,
    run_updates=100,
    decoding_flags="--device cuda --split train --batch-sizes 64 256 1024 --rounds 2",
)
TOY = Scale(
    pairs={"train": 60, "valid": 2, "test": 2},
    words=40,
    usual_length=3,
    max_tokens=16,
    updates_an_interval=1,
    sizes=("tiny",),
    rounds=1,
    run_updates=2,
    decoding_flags="--batch-sizes 2 --rounds 1",
    # On a CPU, stock fairseq can neither flatten its weights nor recover from an overflow.
    device_flags=("--cpu", "--fp16-no-flatten-grads", "--fp16-init-scale", "1"),
    pytest_flags=("-k", "transformer_baseline"),
)


class Session:
    def __init__(self, scale: Scale, work: Path, gpus: list[str]) -> None:
        self.scale, self.work, self.gpus = scale, work, gpus
        self.data = work / "data"
        self.deadline = time.monotonic() + _SECONDS
        self.failures: list[str] = []

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def environment(self, gpus: int) -> dict[str, str]:
        return _ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus[:gpus])}

    def check(self, what: str, *command: object, gpus: int = 1) -> bool:
        """A failure is shown and remembered, so that one call to a GPU finds as many as it can."""
        started, screen = time.monotonic(), self.work / "screen"
        with screen.open("w") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdout=output,
                stderr=output,
                cwd=ROOT,
                env=os.environ | self.environment(gpus),
            )
        try:
            passed = process.wait(self.seconds_left()) == 0
        except subprocess.TimeoutExpired:
            process.terminate()
            sys.exit(f"{screen.read_text()[-4000:]}\nout of time during: {what}")
        print(f"{'ok' if passed else 'FAILED'}: {what} ({time.monotonic() - started:.0f} s)")
        if not passed:
            print(screen.read_text()[-8000:])
            self.failures.append(what)
        return passed

    def make_data(self) -> bool:
        flags = write_corpus(self.work, self.scale.pairs, self.scale.words, self.scale.usual_length)
        return self.check("preprocess.sh", ROOT / "preprocess.sh", *flags, "--out", self.data)

    def run_tests(self) -> None:
        pytest = sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/test_gpu.py"
        self.check("tests/test_gpu.py", *pytest, *self.scale.pytest_flags)

    def run_scripts(self, gpus: int) -> None:
        run, on = self.work / f"run{gpus}", f"on {gpus} GPU(s)" if gpus else "on the CPU"
        flags = ["--arch", "transformer_memgru_cat", "--size", "tiny", *self.scale.device_flags]
        flags += ["--max-update", str(self.scale.run_updates)]
        flags += ["--tokens-per-update", str(self.scale.max_tokens)]
        trained = self.check(f"train.sh {on}", ROOT / "train.sh", self.data, run, *flags, gpus=gpus)
        if trained and gpus < 2 and self.check("evaluate.sh", ROOT / "evaluate.sh", run):
            print(f"    BLEU {json.loads((run / 'test.json').read_text())['bleu']}")

    def time_decoding(self, size: str) -> str:
        """A row of the table, with each side at its best size of batch."""
        command = [sys.executable, ROOT / "benchmarks/decode_speed.py", self.data, "--fp16"]
        flags = f"--suite transformer --vocabulary 0 --size {size} {self.scale.decoding_flags}"
        if not self.check(f"decoding at size {size}", *command, *flags.split()):
            return ""
        shown = (self.work / "screen").read_text()
        stock, ours = (
            min(map(float, re.findall(rf"\| {name} \| ([\d.]+) \|", shown)))
            for name in ("stock", "baseline")
        )
        verdict = "met" if stock / ours >= DECODING_TARGET else "missed"
        return f"| {size} | {stock:.2f} | {ours:.2f} | {stock / ours:.2f} | {verdict} |\n"

    def race(self, size: str) -> tuple[Result, Result]:
        scale, contenders = self.scale, SUITES["transformer"]
        flags = "--fp16", *scale.device_flags
        trial = Trial(
            str(self.data), "transformer", size, scale.max_tokens, scale.updates_an_interval, flags
        )
        stock, ours = (
            measure(replace(one, environment=self.environment(1)), trial, self.seconds_left())
            for one in (contenders["stock"], contenders["baseline"])
        )
        return stock, ours

    def benchmark(self) -> dict[str, list[tuple[Result, Result]]]:
        """As many rounds as there is time for."""
        results: dict[str, list[tuple[Result, Result]]] = {size: [] for size in self.scale.sizes}
        for _ in range(self.scale.rounds):
            before = self.seconds_left()
            for size, rounds in results.items():
                rounds.append(self.race(size))
                print(f"{size}: stock {rounds[-1][0]}, ours {rounds[-1][1]}")
            if self.seconds_left() < 1.3 * (before - self.seconds_left()):
                break
        return results


def report(results: dict[str, list[tuple[Result, Result]]]) -> None:
    print(f"| size | stock's target tokens/s | ours | × stock (range) | {TARGET:g}× target |")
    print("|---|---|---|---|---|")
    for size, rounds in results.items():
        stock, ours = ([pair[side].tokens_per_second for pair in rounds] for side in (0, 1))
        ratios = [a / b for a, b in zip(ours, stock, strict=True)]
        speeds = f"{statistics.median(stock):,.0f} | {statistics.median(ours):,.0f}"
        verdict = "met" if statistics.median(ratios) >= TARGET else "missed"
        print(f"| {size} | {speeds} | {median_and_range(ratios)} | {verdict} |")


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-toy", action="store_true", help="try this command with no GPU")
    toy = parser.parse_args().cpu_toy
    if not (toy or torch.cuda.is_available()):
        sys.exit(f"error: torch {torch.__version__} sees no GPU. --cpu-toy runs without one")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    device = "the CPU, at a toy size that says nothing" if toy else torch.cuda.get_device_name()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        session = Session(TOY if toy else FULL, Path(work), [] if toy else _visible_gpus())
        session.run_tests()
        if session.make_data():
            for gpus in range(1, min(len(session.gpus), 2) + 1) or [0]:
                session.run_scripts(gpus)
            decoding = "".join(map(session.time_decoding, session.scale.sizes))
            results = session.benchmark()
            print(f"\nfp16 on {device}, with torch {torch.__version__}\n")
            report(results)
            print(
                f"\n| size | stock's ms a sentence | ours | × stock | {DECODING_TARGET:g}× target |"
            )
            print(f"|---|---|---|---|---|\n{decoding}", end="")
    if session.failures:
        sys.exit(f"failed: {', '.join(session.failures)}")


if __name__ == "__main__":
    main()
