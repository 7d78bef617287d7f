"""BLEU for a budget of training time, beside stock fairseq-train, at size tiny on the CPU.

Stock gets the whole budget once for each setting, and its best on validation text is compared.
Our default recipe gets the budget, and a quarter of it. Run this again to go on.
"""

import argparse
import logging
import os
import subprocess
import sys
from pathlib import Path

from train_speed import ROOT, STOCK_RECIPE, SUITES, shape_flags

from fairseq_memfusion import Translator
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.runs.history import History
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.pipeline import TextPipeline

BIN = Path(sys.executable).parent
BOTH = "--cpu --keep-last-epochs 5"  # each is validated by its loss, and saved, after every epoch
STOCK = (
    "--share-all-embeddings --adam-betas (0.9,0.98) --lr-scheduler inverse_sqrt "
    "--max-tokens 2048 --required-batch-size-multiple 1 --log-format simple"
)
OURS = "--arch transformer_baseline --size tiny --no-valid-bleu --max-update 1000000"
SETTINGS = (
    "--lr 0.002 --warmup-updates 400 --dropout 0.1",
    "--lr 0.005 --warmup-updates 400 --dropout 0.1",
    "--lr 0.005 --warmup-updates 1000 --dropout 0.1",
)


def run_logged(command: list[object], log: Path, environment: dict[str, str]) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as output:
        words = [str(word) for word in command]
        if subprocess.call(words, stdout=output, stderr=output, env=os.environ | environment):
            sys.exit(f"error: {Path(words[0]).name} failed: see {log}")


def train_stock(data: Path, run: Path, minutes: float, setting: str) -> None:
    peer = SUITES["transformer"]["stock-tuned"]
    flags = ["--arch", peer.arch, *peer.flags, *shape_flags("transformer", "tiny"), *STOCK_RECIPE]
    flags += f"{BOTH} {STOCK} {setting}".split()
    command = [BIN / "fairseq-train", data, "--save-dir", run, *flags]
    # It cannot load its own checkpoints under this torch, so a stopped run starts again.
    for stale in run.glob("*"):
        stale.unlink()
    run_logged([*command, "--stop-time-hours", minutes / 60], run / "train.log", peer.environment)


def train_ours(data: Path, run: Path, minutes: float) -> None:
    flags = f"{BOTH} {OURS}"
    command = [ROOT / "train.sh", data, run, *flags.split(), "--stop-time-hours", minutes / 60]
    run_logged(command, run.with_name("commands.log"), {})


def bleu(data: Path, run: Path, split: str) -> float:
    """Both sides get the same averaging of checkpoints, and the same search."""
    if not (model := run.with_name(f"{run.name}.model")).exists():
        command: list[object] = [BIN / "memfusion", "export", run, "--data", data, "--out", model]
        run_logged(command, run.with_name("commands.log"), {})
    sources, references = ([*read_lines(data / f"raw/{split}.{side}")] for side in ("src", "tgt"))
    pipeline = TextPipeline.load(data)
    found = Translator.load(model, split=False).translate(sources)
    return Scorer(pipeline.target_lang, pipeline.tokenized).score(found, references)["bleu"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder from preprocess.sh, with one dictionary")
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--minutes", type=float, default=40)
    parser.add_argument("--stock", action="append", metavar="FLAGS", help="a setting to try")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # of each number that a translation lacks
    data, out = args.data.resolve(), args.out.resolve() / f"{args.minutes:g}min"

    stock = {f"stock, `{s}`": s for s in args.stock or SETTINGS}
    runs = {name: out / "_".join(["stock", *s.split()]) for name, s in stock.items()}
    for name, run in runs.items():
        if not History.read(run).finished:
            train_stock(data, run, args.minutes, stock[name])
    for name, share in (("a quarter", 0.25), ("all", 1)):
        runs[f"ours, {name} of the time"] = run = out / f"ours_{share}"
        train_ours(data, run, args.minutes * share)

    valid = {name: bleu(data, run, "valid") for name, run in runs.items()}
    passed_over = stock.keys() - {max(stock, key=valid.__getitem__)}
    print("| | minutes | updates | validation BLEU | test BLEU |\n|---|---|---|---|---|")
    for name, run in runs.items():
        history = History.read(run)
        test = "" if name in passed_over else f"{bleu(data, run, 'test'):.2f}"
        spent = f"{(history.seconds or 0) / 60:.1f} | {history.updates:,}"
        print(f"| {name} | {spent} | {valid[name]:.2f} | {test} |")


if __name__ == "__main__":
    main()
