"""preprocess.sh beside the usual chain of tools, and on ten times the corpus.

The chain is sacremoses, jieba, subword-nmt and fairseq-preprocess, each given every core that it
can use. Both sides learn the same number of merges. The chain does no cleaning and makes no splits.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ratios import median_and_range

from fairseq_memfusion.processes import usable_cores

ROOT = Path(__file__).resolve().parent.parent
# Where two tools can work side by side they do, and otherwise one has all the cores.
CHAIN = """
set -euo pipefail
gzip -dcf "$CORPUS" | cut -f1 | sacremoses -l en -j "$CORES" -q tokenize >words.en &
english=$!
gzip -dcf "$CORPUS" | cut -f2 >raw.zh
split -n "l/$CORES" -d raw.zh part
ls part* | xargs -P "$CORES" -I{} sh -c 'python -m jieba -q -d " " {} >cut{}'
cat cutpart* | tr -s ' ' >words.zh
wait $english
cat words.en words.zh >words.both
subword-nmt learn-bpe -s "$MERGES" --num-workers "$CORES" -i words.both >codes
subword-nmt apply-bpe -c codes <words.en >train.en &
english=$!
subword-nmt apply-bpe -c codes <words.zh >train.zh
wait $english
# Its first worker starts only when the others are done, so it needs more workers than cores.
fairseq-preprocess -s en -t zh --trainpref train --joined-dictionary --workers "$((4 * CORES))"
"""


def _megabytes_of_group(group: int) -> float:
    """Of all its processes together, with each shared page counted once."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if os.getpgid(int(process.name)) == group:
                total += int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total / 1024


def measure(command: list[str], folder: Path, **variables: object) -> tuple[float, float]:
    """Seconds, and the peak of memory in MB."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | {k: str(v) for k, v in variables.items()}
    start, peak = time.monotonic(), 0.0
    with (folder / "screen").open("w") as screen:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=screen,
            stderr=screen,
            start_new_session=True,
        )
    while process.poll() is None:
        peak = max(peak, _megabytes_of_group(process.pid))
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    if process.returncode:
        sys.exit((folder / "screen").read_text()[-3000:])
    return time.monotonic() - start, peak


def ours(corpus: Path, folder: Path) -> tuple[float, float]:
    flags = ["--src", "en", "--tgt", "zh", "--train", str(corpus), "--out", "data"]
    return measure([str(ROOT / "preprocess.sh"), *flags], folder)


def write_ten_times(corpus: Path, path: Path) -> None:
    """Each copy joins the first half of every pair to the second half of another. So none is a
    duplicate, and the words that meet in the middle make the vocabulary grow."""
    with gzip.open(corpus, "rt", encoding="utf-8", newline="\n") as lines:
        rows = [line.rstrip("\n").split("\t")[:2] for line in lines]
    with gzip.open(path, "wt", encoding="utf-8", compresslevel=1) as file:
        for step in range(10):
            for row, other in zip(rows, rows[step:] + rows[:step], strict=True):
                sides = (
                    a[: len(a) // 2] + b[len(b) // 2 :] for a, b in zip(row, other, strict=True)
                )
                print(*sides, sep="\t", file=file)


def report_of(folder: Path) -> dict:
    return json.loads((folder / "data/report.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a gzipped TSV file of English and Chinese")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ten-times", action="store_true", help="in place of the chain")
    args = parser.parse_args()
    corpus, results = args.corpus.resolve(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder, large = Path(scratch, "run"), Path(scratch, "large.tsv.gz")
        if args.ten_times:
            write_ten_times(corpus, large)
        for number in range(1, args.rounds + 1):
            first = ours(corpus, folder)
            if args.ten_times:
                second = ours(large, folder)
                print(f"kept {report_of(folder)['splits']['train']['kept']:,}", file=sys.stderr)
            else:
                sizes = {"CORES": usable_cores(), "MERGES": report_of(folder)["bpe_merges"]["en"]}
                second = measure(["bash", "-c", CHAIN], folder, CORPUS=corpus, **sizes)
            results.append((first, second))
            print(f"round {number}: {first[0]:.1f} s and {second[0]:.1f} s", file=sys.stderr)

    print("| | seconds | × preprocess.sh's time (range) | peak MB |\n|---|---|---|---|")
    for side, name in enumerate(("preprocess.sh", "ten times" if args.ten_times else "the chain")):
        seconds, peaks = zip(*(result[side] for result in results), strict=True)
        ratios = [result[side][0] / result[0][0] for result in results]
        ratio = median_and_range(ratios)
        print(f"| {name} | {statistics.median(seconds):.1f} | {ratio} | {max(peaks):,.0f} |")


if __name__ == "__main__":
    main()
