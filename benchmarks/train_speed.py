"""Training speed and peak memory beside stock fairseq-train, on the CPU. gpu.py is for a GPU.

Every contender trains the same shape on the same batches, in a process of its own. They take
turns, round after round, so that a busy spell on the machine falls on all of them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

from ratios import median_and_range

from fairseq_memfusion.models.config import flag
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.models.recurrent_config import RecurrentConfig
from fairseq_memfusion.models.transformer_config import TransformerConfig

ROOT = Path(__file__).resolve().parent.parent
INTERVALS = 5  # the first is warm-up, and is not timed
UPDATES_AN_INTERVAL = {"tiny": 10, "small": 4, "base": 2}
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
STOCK_RECIPE = (
    *("--optimizer", "adam", "--lr", "0.0005", "--clip-norm", "1"),
    *("--criterion", "label_smoothed_cross_entropy", "--label-smoothing", "0.1"),
)


@dataclass(frozen=True)
class Contender:
    arch: str
    flags: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)


def _stock(arch: str, flags: str) -> dict[str, Contender]:
    words = tuple(flags.split())
    tuned = Contender(arch, (*words, "--num-workers", "0"), KEEP_FREED_MEMORY)
    return {"stock": Contender(arch, words), "stock-tuned": tuned}


SUITES = {
    "transformer": {
        **_stock("transformer", "--encoder-normalize-before --decoder-normalize-before"),
        "baseline": Contender("transformer_baseline"),
        "memgru": Contender("transformer_memgru_cat"),
        "baseline-fp32": Contender("transformer_baseline", ("--fp32",)),
        "memgru-fp32": Contender("transformer_memgru_cat", ("--fp32",)),
    },
    "lstm": {
        **_stock("lstm", "--decoder-attention False"),
        "sutskever": Contender("lstm_residual_sutskever"),
        "sutskever-fp32": Contender("lstm_residual_sutskever", ("--fp32",)),
    },
    "lstm-attention": {
        **_stock("lstm", "--decoder-attention True"),
        "attention": Contender("lstm_attention"),
        "attention-fp32": Contender("lstm_attention", ("--fp32",)),
    },
}


@dataclass(frozen=True)
class Result:
    tokens: float
    tokens_per_second: float
    peak_megabytes: float


@dataclass(frozen=True)
class Trial:
    """What all contenders have in common."""

    data: str
    suite: str
    size: str
    max_tokens: int
    updates_an_interval: int
    device_flags: tuple[str, ...] = ("--cpu",)


def shape_flags(suite: str, size: str) -> list[str]:
    shape = (TransformerConfig if suite == "transformer" else RecurrentConfig).SIZES[size]
    return [word for name, n in shape.items() for word in (flag(name), str(n))]


def command(contender: Contender, trial: Trial, run: Path) -> list[str]:
    interval = trial.updates_an_interval
    shared = (
        f"--arch {contender.arch} --max-tokens {trial.max_tokens} --dropout 0.1 "
        f"--max-update {INTERVALS * interval} --log-interval {interval} --log-format json "
        # With any other multiple, stock fairseq drops a batch and so shuffles differently.
        "--required-batch-size-multiple 1 --disable-validation --no-save --share-all-embeddings"
    ).split()
    shared += [*trial.device_flags, *contender.flags, *shape_flags(trial.suite, trial.size)]
    if contender.arch in ARCHITECTURES:
        shared.append("--no-copy")  # or its batches would have fewer tokens than the peer's
        return [str(ROOT / "train.sh"), trial.data, str(run), "--size", trial.size, *shared]
    if contender.arch == "lstm":
        width = RecurrentConfig.SIZES[trial.size]["decoder_embed_dim"]
        shared += ["--decoder-out-embed-dim", str(width)]
    stock = str(Path(sys.executable).with_name("fairseq-train"))
    return [stock, trial.data, "--save-dir", str(run), *STOCK_RECIPE, *shared]


def measure(contender: Contender, trial: Trial, seconds_allowed: float | None = None) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        run, screen = Path(scratch, "run"), Path(scratch, "screen")
        with screen.open("w") as output:
            process = subprocess.Popen(
                command(contender, trial, run),
                stdout=output,
                stderr=output,
                env=os.environ | contender.environment,
            )
        limit = threading.Timer(seconds_allowed or 0, process.terminate)
        limit.daemon = True
        if seconds_allowed is not None:
            limit.start()
        _, status, usage = os.wait4(process.pid, 0)  # its peak is that of its largest process
        if limit.finished.is_set():
            sys.exit(f"out of time while {contender.arch} trained")
        limit.cancel()
        if status:
            sys.exit(screen.read_text()[-2000:])
        log = (run / "train.log" if contender.arch in ARCHITECTURES else screen).read_text()
    logged = [line.partition("| train_inner | ")[2] for line in log.splitlines()]
    timed = [json.loads(entry) for entry in logged if entry][1:]
    tokens = sum(float(entry["wpb"]) for entry in timed)
    seconds = sum(float(entry["wpb"]) / float(entry["wps"]) for entry in timed)
    return Result(tokens, tokens / seconds, usage.ru_maxrss / 1024)


def report(results: dict[str, list[Result]]) -> None:
    """Each ratio is taken within a round; the median and the range are over rounds."""

    def ratio(name: str, other: str, value: str = "tokens_per_second") -> str:
        if other not in results:
            return "-"
        pairs = zip(results[name], results[other], strict=True)
        return median_and_range([getattr(a, value) / getattr(b, value) for a, b in pairs])

    print("| | target tokens/s | × stock | × stock-tuned | peak MB | × stock's memory |")
    print("|---|---|---|---|---|---|")
    for name, rounds in results.items():
        speed = statistics.median(result.tokens_per_second for result in rounds)
        peak = statistics.median(result.peak_megabytes for result in rounds)
        speeds = f"{speed:,.0f} | {ratio(name, 'stock')} | {ratio(name, 'stock-tuned')}"
        print(f"| {name} | {speeds} | {peak:,.0f} | {ratio(name, 'stock', 'peak_megabytes')} |")
    for suffix in ("", "-fp32"):
        if {f"baseline{suffix}", f"memgru{suffix}"} <= results.keys():
            cost = ratio(f"baseline{suffix}", f"memgru{suffix}")
            print(f"\nmemgru{suffix} costs {cost} × baseline{suffix} per token")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder from preprocess.sh, with one dictionary")
    parser.add_argument("--suite", choices=tuple(SUITES), default="transformer")
    parser.add_argument("--size", choices=tuple(UPDATES_AN_INTERVAL), default="tiny")
    parser.add_argument("--max-tokens", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="some of the suite's contenders")
    args = parser.parse_args()
    contenders = SUITES[args.suite]
    if not set(args.only or ()) <= contenders.keys():
        parser.error(f"--only takes some of {', '.join(contenders)}")

    trial = Trial(args.data, args.suite, args.size, args.max_tokens, UPDATES_AN_INTERVAL[args.size])
    results: dict[str, list[Result]] = {name: [] for name in args.only or contenders}
    for number in range(1, args.rounds + 1):
        for name, rounds in results.items():
            rounds.append(measure(contenders[name], trial))
            print(f"round {number}, {name}: {rounds[-1]}", file=sys.stderr, flush=True)
    if len({result.tokens for rounds in results.values() for result in rounds}) != 1:
        sys.exit("the contenders did not train on the same batches")
    report(results)


if __name__ == "__main__":
    main()
