"""Translation speed, BLEU and peak memory beside fairseq and CTranslate2, on the CPU.

All have the same weights, beam and text. Each peer's settings are first tuned on validation text.
The contenders then take turns, round after round, so that a busy spell falls on all of them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ratios import median_and_range
from train_speed import KEEP_FREED_MEMORY

from fairseq_memfusion import USER_DIR
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.processes import usable_cores
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.recipes import SEARCH
from fairseq_memfusion.runs.record import RunRecord
from fairseq_memfusion.runs.request import best_checkpoint
from fairseq_memfusion.search.shortlist import SHORTLIST_FILE, Shortlist
from fairseq_memfusion.text.dictionary import SPECIALS
from fairseq_memfusion.text.lines import read_lines, write_lines
from fairseq_memfusion.text.pipeline import TextPipeline

BIN = Path(sys.executable).parent
CORES = usable_cores()
MKL = {"CT2_USE_MKL": "1"}
_TUNING_LINES = 400
_TUNING_LINES_ALONE = 40

Job = dict[str, Any]


@dataclass
class Contender:
    job: Job
    choices: list[list[Job]] = field(default_factory=list)  # each list is tuned in its turn
    is_peer: bool = False


@dataclass(frozen=True)
class Result:
    translations: list[str]
    seconds: float
    whole_seconds: float  # of the process
    megabytes: float


def _call(command: str, *words: object, env: dict[str, str] | None = None) -> None:
    done = subprocess.run(
        [BIN / command, *map(str, words)], capture_output=True, text=True, env=env
    )
    if done.returncode:
        sys.exit(done.stderr[-2000:])


class Race:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work = args, work
        record = RunRecord.load(args.runs[0])
        self.data, self.arch = DataFolder(Path(record.data)), record.arch
        self.langs = record.source_lang, record.target_lang
        self.pipeline = TextPipeline.load(self.data.path)
        self.search = SEARCH | {"beam": args.beam, "min_len": 1}
        if args.length:
            self.search |= {"min_len": args.length, "max_len_a": 0, "max_len_b": args.length}

    def prepare(self) -> None:
        for index, run in enumerate(self.args.runs):
            _call("memfusion", "export", best_checkpoint(run), "--out", self.work / str(index))
        (self.work / "text").mkdir()
        self.pipeline.save(self.work / "text")
        if self.arch == "transformer_baseline":
            stock, converted = self.work / "stock", self.work / "ct2"
            checkpoint = best_checkpoint(self.args.runs[0])
            _call("memfusion", "export", checkpoint, "--format", "fairseq", "--out", stock)
            flags = (
                "--model_path",
                stock / "model.pt",
                "--data_dir",
                stock,
                "--output_dir",
                converted,
            )
            _call("ct2-fairseq-converter", *flags, "--user_dir", USER_DIR)
            self._write_vocabulary_map(converted / "vmap.txt")

    def _write_vocabulary_map(self, path: Path) -> None:
        """Our own shortlist, in CTranslate2's form."""
        if (stored := self.work / "0" / SHORTLIST_FILE).exists():
            shortlist = Shortlist.from_bytes(stored.read_bytes())
            source, target = map(self.pipeline.symbols, self.langs)
            rows = [
                ("", shortlist.always.nonzero()[0]),
                *zip(source, shortlist.by_token, strict=True),
            ]
            lists = ((key, (target[i] for i in ids if i >= len(SPECIALS))) for key, ids in rows)
            write_lines(path, (f"{key}\t{' '.join(words)}" for key, words in lists))

    def contenders(self, alone: bool) -> dict[str, Contender]:
        found = self._fairseq(alone)
        if self.arch == "transformer_baseline":
            found |= self._ctranslate2(alone)
        for index, run in enumerate(self.args.runs):
            name = RunRecord.load(run).arch if index else "`Translator`"
            for fast in (False, True):
                job = {"runner": "translator", "model": str(self.work / str(index)), "fast": fast}
                found[name + ", `--fast`" * fast] = Contender(job | {"cores": CORES})
        return found

    def _fairseq(self, alone: bool) -> dict[str, Contender]:
        command = "`fairseq-interactive`" if alone else "`fairseq-generate`"
        job: Job = {"runner": "fairseq", "model": str(best_checkpoint(self.args.runs[0]))}
        plugin = ["--user-dir", str(USER_DIR)]
        ours = Contender(
            job | {"flags": [*plugin, "--task", "memfusion_translation", "--no-split", "--no-copy"]}
        )
        name, stock = f"{command}, fairseq's search", job | {"flags": plugin}
        if self.arch == "transformer_baseline":
            name, stock = f"stock {command}", job | {"model": str(self.work / "stock/model.pt")}
        choices: list[list[Job]] = [
            [{"environment": KEEP_FREED_MEMORY}, {"environment": {}}],
            [{"torch_threads": threads} for threads in (CORES, 1)]
            if alone
            else [{"batch": size} for size in (32, 64, 128)],
        ]
        return {name: Contender(stock, choices, True), f"{command}, our task": ours}

    def _ctranslate2(self, alone: bool) -> dict[str, Contender]:
        libraries = [{}, MKL, MKL | {"CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1"}]
        ways = [(1 if alone else CORES, 1), (1, CORES)]
        choices: list[list[Job]] = [
            [{"workers": workers, "threads": threads} for workers, threads in ways],
            [{"environment": variables} for variables in libraries],
            [{"batch": size} for size in ([1] if alone else [16, 4, 8, 32, 64])],
        ]
        job = {"runner": "ctranslate2", "model": str(self.work / "ct2"), "map": False}
        job |= {"pipeline": str(self.data.path), "lang": self.langs[0]}
        found = {
            f"CTranslate2 {kind}": Contender(job | {"type": kind}, choices, True)
            for kind in ("float32", "int8")
        }
        if (self.work / "ct2/vmap.txt").exists():
            mapped = job | {"type": "int8", "map": True}
            found["CTranslate2 int8, vocabulary map"] = Contender(mapped, choices, True)
        return found

    def lines(self, split: str, most: int | None) -> tuple[list[str], list[str]]:
        """Sources and references from all over the split."""
        sources, references = (list(read_lines(self.data.raw_path(split, x))) for x in self.langs)
        step = max(1, len(sources) // (most or len(sources)))
        return sources[::step][:most], references[::step][:most]

    def measure(self, job: Job, texts: list[str], alone: bool) -> Result:
        pieces = [self.pipeline.encode(text, self.langs[0]) for text in texts]
        job = job | {
            "texts": texts,
            "pieces": pieces,
            "search": self.search,
            "one_at_a_time": alone,
        }
        environment = os.environ | job.get("environment", {})
        if job["runner"] == "fairseq":
            job |= self._fairseq_input(job)
            environment["OMP_NUM_THREADS"] = str(job.get("torch_threads", CORES))
        exchange = self.work / "job.json"
        exchange.write_text(json.dumps(job))
        start = time.perf_counter()
        _call("python", Path(__file__).with_name("translate_peers.py"), exchange, env=environment)
        whole = time.perf_counter() - start
        found, seconds, megabytes = json.loads(exchange.read_text())
        found = list(map(self.pipeline.decode, found)) if job["runner"] == "fairseq" else found
        return Result(found, seconds, whole, megabytes)

    def _fairseq_input(self, job: Job) -> Job:
        (source, target), folder = self.langs, self.work / "text"
        flags = [*job.get("flags", []), "--source-lang", source, "--target-lang", target]
        path = folder / f"test.{source}-{target}.{source}"
        takes_text = job["one_at_a_time"] and "memfusion_translation" in flags
        write_lines(path, job["texts"] if takes_text else job["pieces"])
        if job["one_at_a_time"]:
            return {"data": str(self.data.path), "flags": [*flags, "--input", str(path)]}
        batch = ["--batch-size", str(job["batch"])] if "batch" in job else ["--max-tokens", "4096"]
        return {"data": str(folder), "flags": [*flags, *batch, "--dataset-impl", "raw"]}

    def tune(self, contender: Contender, alone: bool) -> Job:
        most = min(self.args.lines or sys.maxsize, _TUNING_LINES_ALONE if alone else _TUNING_LINES)
        texts = self.lines("valid", most)[0]
        chosen: Job = {}
        for options in contender.choices:
            chosen |= options[0]
        best = self.measure(contender.job | chosen, texts, alone).seconds if chosen else 0.0
        for option in (option for options in contender.choices for option in options[1:]):
            if (
                seconds := self.measure(contender.job | chosen | option, texts, alone).seconds
            ) < best:
                best, chosen = seconds, chosen | option
        return chosen

    def run(self, alone: bool) -> None:
        contenders = self.contenders(alone)
        jobs = {}
        for name, contender in contenders.items():
            jobs[name] = contender.job | (chosen := self.tune(contender, alone))
            print(f"{name}: {chosen}\n" * bool(chosen), end="", flush=True)
        most = min(self.args.lines or sys.maxsize, self.args.lines_alone if alone else sys.maxsize)
        texts, references = self.lines(self.args.split, most)
        results: dict[str, list[Result]] = {name: [] for name in jobs}
        for _ in range(self.args.rounds):
            for name, job in jobs.items():
                results[name].append(self.measure(job, texts, alone))
        peers = [name for name, contender in contenders.items() if contender.is_peer]
        self.report(results, references, peers, alone)

    def report(
        self, results: dict[str, list[Result]], references: list[str], peers: list[str], alone: bool
    ) -> None:
        bases = peers[:3]
        if self.args.runs[1:]:  # the other runs are measured by the first too
            bases += ["`Translator`", "`Translator`, `--fast`"]
        print(f"\n{len(references):,} sentences, {'one at a time' if alone else 'as a file'}\n")
        speed = "ms a sentence" if alone else "target tokens/s"
        heads = [speed, *(f"× {name}" for name in bases), "BLEU", "peak MB", "process s"]
        print(f"| | {' | '.join(heads)} |\n|---{'|---' * len(heads)}|")
        scorer = Scorer(self.langs[1], self.pipeline.tokenized)
        for name, rounds in results.items():
            found, seconds = rounds[0].translations, statistics.median(r.seconds for r in rounds)
            tokens = sum(len(self.pipeline.encode(x, self.langs[1]).split()) + 1 for x in found)
            tokens = (self.args.length + 1) * len(found) if self.args.length else tokens
            cells = [f"{1000 * seconds / len(found):.1f}" if alone else f"{tokens / seconds:,.0f}"]
            cells += [_ratio(results[base], rounds) for base in bases]
            cells.append(f"{scorer.score(found, references)['bleu']:.2f}")
            cells.append(f"{max(r.megabytes for r in rounds):,.0f}")
            cells.append(f"{statistics.median(r.whole_seconds for r in rounds):.1f}")
            print(f"| {name} | {' | '.join(cells)} |")
        print()
        if alone:
            self._compare_with_batches(results)

    def _compare_with_batches(self, results: dict[str, list[Result]]) -> None:
        texts = self.lines(self.args.split, len(results["`Translator`"][0].translations))[0]
        for name, contender in self.contenders(alone=False).items():
            if name.startswith("`Translator`"):
                together = self.measure(contender.job, texts, alone=False).translations
                pairs = zip(together, results[name][0].translations, strict=True)
                print(f"{name}: {sum(a != b for a, b in pairs)} of these differ in a file")


def _ratio(base: list[Result], rounds: list[Result]) -> str:
    ratios = [theirs.seconds / ours.seconds for theirs, ours in zip(base, rounds, strict=True)]
    return median_and_range(ratios) if ratios[1:] and base is not rounds else f"{ratios[0]:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="the peers run the first")
    add("--split", default="test")
    add("--beam", type=int, default=SEARCH["beam"])
    add("--length", type=int, help="of every translation, for untrained weights")
    add("--lines", type=int, help="default: the whole split")
    add("--lines-alone", type=int, default=200, help="to translate one at a time; 0 for none")
    add("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        race = Race(args, Path(work))
        race.prepare()
        for alone in (False, True)[: 1 + bool(args.lines_alone)]:
            race.run(alone)


if __name__ == "__main__":
    main()
