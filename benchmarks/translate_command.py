"""How soon `memfusion translate` answers, and its memory over a very long input."""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from translate_peers import megabytes

from fairseq_memfusion.text.lines import read_lines, write_lines

MEMFUSION = str(Path(sys.executable).with_name("memfusion"))
_ROUNDS = 5
_WORDS_A_LINE = 3


def seconds_to_first_line(*words: str) -> float:
    start = time.perf_counter()
    with subprocess.Popen([MEMFUSION, *words], stdout=subprocess.PIPE) as process:
        assert process.stdout
        if not process.stdout.readline():
            sys.exit(f"memfusion {words[0]} gave nothing")
        seconds = time.perf_counter() - start
        process.kill()
    return seconds


def write_short_lines(path: Path, words: list[str], count: int) -> None:
    """A few neighbouring words and a new number, so that no cache stops growing by luck."""
    rng = random.Random(0)
    starts = (rng.randrange(len(words)) for _ in range(count))
    lines = (f"{' '.join(words[at : at + _WORDS_A_LINE])} {n}" for n, at in enumerate(starts))
    write_lines(path, lines)


def follow_memory(command: list[str], count: int) -> None:
    print("\n| lines translated | resident MB | peak MB | seconds |\n|---|---|---|---|")
    start, done = time.perf_counter(), 0
    with subprocess.Popen([MEMFUSION, *command], stdout=subprocess.PIPE) as process:
        for done, _ in enumerate(process.stdout or (), 1):
            # A little before each tenth, since after the last the process is gone.
            if (done + count // 100) % (count // 10) == 0:
                now, peak = (megabytes(process.pid, kind) for kind in ("VmRSS", "VmHWM"))
                seconds = time.perf_counter() - start
                print(f"| {done:,} | {now:.0f} | {peak:.0f} | {seconds:.0f} |", flush=True)
    if process.returncode or done != count:
        sys.exit(f"{done:,} lines came out for {count:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder from memfusion export")
    parser.add_argument("text", type=Path, help="lines in its source language")
    parser.add_argument("--lines", type=int, default=1_000_000, help="0 leaves memory out")
    args, flags = parser.parse_known_args()
    translate = ["translate", args.model, *flags, "--quiet", "--input"]
    for name, words in {"--help": ["--help"], "translate": [*translate, str(args.text)]}.items():
        times = [seconds_to_first_line(*words) for _ in range(_ROUNDS)]
        print(f"memfusion {name}: first line in {statistics.median(times):.2f} s")
    if args.lines:
        with tempfile.TemporaryDirectory() as work:
            path = Path(work, "input.txt")
            write_short_lines(path, " ".join(read_lines(args.text)).split(), args.lines)
            follow_memory([*translate, str(path)], args.lines)


if __name__ == "__main__":
    main()
