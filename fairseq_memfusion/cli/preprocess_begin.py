"""The first half of preprocess.sh: read and segment, and write the fairseq-preprocess command.

The first argument is an empty work folder. It gets no command if there is nothing to do.
"""

import argparse
import io
import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import language_mismatch
from fairseq_memfusion.text import folder, options
from fairseq_memfusion.text.annotate import Analyser
from fairseq_memfusion.text.corpus import Corpus, read_corpus
from fairseq_memfusion.text.dictionary import dictionary_path
from fairseq_memfusion.text.lines import write_lines, write_text_atomically
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.prepare import prepare
from fairseq_memfusion.text.report import (
    REPORT_FILE,
    analysis_summary,
    build_report,
    fingerprint,
    summary,
)
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.spacing import MARKS
from fairseq_memfusion.text.splits import SPLITS, Split

PAIRS_A_WORKER = 50_000  # fewer do not repay starting a process


def main(argv: list[str]) -> None:
    args = options.build_parser().parse_args(argv[1:])
    work = Path(argv[0])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal may not know the corpus's script
    settings = options.settings_from(args)
    corpora = _read(args, settings.langs)
    _check_languages(corpora["train"], settings, args.train[0])
    analyser = None
    if args.tagger or args.conllu:
        analyser = Analyser(args.tagger, args.conllu, corpora, settings)
    identity = fingerprint(corpora, settings, analyser.identity() if analyser else "")
    if not args.overwrite and folder.is_up_to_date(args.out, identity):
        print(f"{args.out} is up to date")
        return
    folder.require_writable(args.out, args.overwrite)
    _warn(corpora["train"], settings)

    print(f"segmenting {len(corpora['train'].pairs):,} pairs", flush=True)
    pipeline, splits = prepare(corpora, settings)
    report = build_report(pipeline, splits)
    report["fingerprint"] = identity
    print(*summary(report), sep="\n")

    _write_splits(work, splits, settings.langs)
    pipeline.save(work / "data")
    if analyser:
        print(*analyser.notes, f"analysing the {pipeline.source_lang} side", sep="\n", flush=True)
        report["analysis"] = analyser.write(work / "data", pipeline, splits)
        print(analysis_summary(report["analysis"]))
    write_text_atomically(work / "data" / REPORT_FILE, json.dumps(report, indent=2) + "\n")
    plan = {"out": str(args.out), "overwrite": args.overwrite}
    write_text_atomically(work / "plan.json", json.dumps(plan))
    command = _command(work, pipeline, len(splits["train"].examples))
    write_text_atomically(work / "command", shlex.join(command))


def _read(args: argparse.Namespace, langs: tuple[str, str]) -> dict[str, Corpus]:
    columns = options.columns_from(args)
    train = read_corpus(args.train, langs, columns)
    for note in train.notes:
        print(f"train: {note}")
    for lang, text in zip(langs, train.pairs[0][:2], strict=True):
        shown = "".join(c if c.isprintable() else " " for c in text[:80])
        print(f"first pair, {lang}: {shown}{'…' * (len(text) > 80)}")
    corpora = {"train": train}
    for name in SPLITS[1:]:
        if paths := getattr(args, name):
            corpora[name] = corpus = read_corpus(paths, langs, columns, train)
            for note in corpus.notes:
                if note not in train.notes:
                    print(f"{name}: {note}")
            if empty := [pair.line for pair in corpus.pairs if pair.has_empty_side()]:
                print(f"{name}: kept {len(empty):,} with an empty side, first on line {empty[0]}")
    return corpora


def _check_languages(train: Corpus, settings: Settings, path: Path) -> None:
    """The code picks the segmenter and BLEU's tokenizer, so `cn` for Chinese would spoil both."""
    sample = train.pairs[:: 1 + len(train.pairs) // 1000]
    for side, (flag, lang) in enumerate(zip(("--src", "--tgt"), settings.langs, strict=True)):
        if reason := language_mismatch([pair[:2][side] for pair in sample], lang):
            raise InputError(f"{path}: {reason}: check {flag} and --columns")


def _warn(train: Corpus, settings: Settings) -> None:
    for lang, symbols in settings.dictionaries.items():
        if not all(mark in symbols for mark in MARKS):
            print(f"note: the {lang} dictionary has no spacing marks, so unusual spacing is lost")
    if sum("@@ " in pair.source + pair.target for pair in train.pairs) > len(train.pairs) / 5:
        print("note: the text looks cut by BPE, but @@ is kept as text: join it, give --bpe-codes")


def _write_splits(work: Path, splits: Mapping[str, Split], langs: tuple[str, str]) -> None:
    raw = work / "data" / "raw"
    raw.mkdir(parents=True)
    for name, split in splits.items():
        write_lines(raw / f"{name}.src", (e.pair.source for e in split.examples))
        write_lines(raw / f"{name}.tgt", (e.pair.target for e in split.examples))
        for side, lang in enumerate(langs):
            write_lines(work / f"{name}.{lang}", (" ".join(e.pieces[side]) for e in split.examples))


def _command(work: Path, pipeline: TextPipeline, pairs: int) -> list[str]:
    flags = {
        "--source-lang": pipeline.source_lang,
        "--target-lang": pipeline.target_lang,
        **{f"--{name}pref": work / name for name in SPLITS},
        "--srcdict": dictionary_path(work / "data", pipeline.source_lang),
        "--tgtdict": dictionary_path(work / "data", pipeline.target_lang),
        "--destdir": work / "data",
        "--workers": min(os.cpu_count() or 1, 16, 1 + pairs // PAIRS_A_WORKER),
    }
    return ["fairseq-preprocess", *(str(part) for flag in flags.items() for part in flag)]
