"""Prepare, train, score, export and translate a small synthetic electrical-engineering sample."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.sample import write_sample

_SHOWN = 8
_CAVEAT = (
    "The sample is synthetic: it is generated from a short term list and a few sentence "
    "patterns.\nIts BLEU shows that the pipeline works, and says nothing of translation quality."
)


def _run(*command: object) -> None:
    words = [str(word) for word in command]
    print(f"\n$ {shlex.join(words)}", flush=True)
    # The scripts are installed beside this command, whether or not its folder is on the PATH.
    path = os.pathsep.join([str(Path(sys.argv[0]).resolve().parent), os.environ.get("PATH", "")])
    if code := subprocess.run(words, env=os.environ | {"PATH": path}).returncode:
        sys.exit(code)


def _demonstrate(folder: Path, updates: int) -> None:
    data, run = folder / "data", folder / "run"
    write_sample(folder)
    splits = [
        w for name in ("train", "valid", "test") for w in (f"--{name}", folder / f"{name}.tsv")
    ]
    _run("memfusion-preprocess", "--src", "en", "--tgt", "zh", *splits, "--out", data)
    model = "--arch", "transformer_memgru_cat", "--size", "tiny"
    _run("memfusion-train", data, run, *model, "--max-update", updates)
    _run("memfusion-evaluate", run)
    _run("memfusion", "export", run, "--out", folder / "model")
    sources, translations = data / "raw/test.src", folder / "translated.txt"
    _run("memfusion", "translate", folder / "model", "--input", sources, "--output", translations)

    print("\nSentences that the model has not seen:")
    texts = map(read_lines, (sources, translations, data / "raw/test.tgt"))
    for source, translation, reference in list(zip(*texts, strict=True))[:_SHOWN]:
        print(f"\n  {source}\n  {translation}")
        if translation != reference:
            print(f"  (should be: {reference})")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="memfusion demo", description=__doc__)
    parser.add_argument("--out", type=Path, help="keep the data and the model in this new folder")
    parser.add_argument("--updates", type=int, default=300, help="default: %(default)s")
    args = parser.parse_args(argv)
    if args.out and args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty: give a new folder")
    print(_CAVEAT)
    with tempfile.TemporaryDirectory(prefix="memfusion-demo-") as scratch:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        _demonstrate(folder, args.updates)
    print(f"\n{_CAVEAT}")
    if args.out:
        command = shlex.join(["memfusion", "translate", str(args.out / "model")])
        print(f"\nTo type sentences of your own:\n  {command}")
