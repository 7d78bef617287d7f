"""The first half of preprocess.sh: read and segment, and write the fairseq-preprocess command.

The first argument is an empty work folder. It gets no command if there is nothing to do.
"""

import gc
import io
import json
import shlex
import sys
from collections.abc import Mapping
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from fairseq_memfusion import USER_DIR
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.trained import dictionaries_of
from fairseq_memfusion.text import folder, options
from fairseq_memfusion.text.annotate import Analyser
from fairseq_memfusion.text.cleaning import leaks
from fairseq_memfusion.text.dictionary import dictionary_path
from fairseq_memfusion.text.fingerprint import fingerprint
from fairseq_memfusion.text.lines import write_lines, write_text_atomically
from fairseq_memfusion.text.pairs import MADE_UP, Corpus
from fairseq_memfusion.text.parent import parent_lengths, parent_pairs, with_parent
from fairseq_memfusion.text.pipeline import FORMAT_VERSION, REVERSE_LEAKS_FILE, TextPipeline
from fairseq_memfusion.text.prepare import prepare
from fairseq_memfusion.text.readers import read_splits, reading_from
from fairseq_memfusion.text.report import (
    DROPPED_FILE,
    REPORT_FILE,
    analysis_summary,
    build_report,
    dropped_lines,
    summary,
)
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.spacing import MARKS
from fairseq_memfusion.text.splits import SPLITS, Split
from fairseq_memfusion.text.weight_file import write_weights

_SHOWN = 10  # inputs


def main(argv: list[str]) -> None:
    gc.disable()  # it would walk the whole corpus again and again, and find no cycle
    try:
        _begin(argv)
    finally:
        gc.enable()


def _begin(argv: list[str]) -> None:
    args = options.build_parser().parse_args(argv[1:])
    work = Path(argv[0])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal may not know the corpus's script
    settings = options.settings_from(args)
    if parent := args.parent and _parent_folder(args.parent, args.out):
        settings = with_parent(settings, parent, args.bpe_codes and args.bpe_codes[0])
    paths = {name: getattr(args, name) for name in SPLITS} | {MADE_UP: args.made_up}
    corpora = read_splits(paths, reading_from(args))
    _describe(corpora, settings.langs)
    if args.mix_parent:
        own = corpora["train"].pairs
        own += (mixed := parent_pairs(parent, round(args.mix_parent * len(own)), settings))
        print(f"train: added {len(mixed):,} of the parent's pairs")
    analyser = None
    if args.tagger or args.conllu:
        analyser = Analyser(args.tagger, args.conllu, corpora, settings)
    identity = partial(fingerprint, corpora, settings, analyser.identity() if analyser else "")
    if not args.overwrite and folder.is_up_to_date(args.out, identity):
        is_old = TextPipeline.version(args.out) == 1
        but = ", but was made with no cleaning or leak check: --overwrite makes it anew" * is_old
        print(f"{args.out} is up to date{but}")
        return
    folder.DATA.require_writable(args.out, args.overwrite)
    _warn(corpora["train"], settings)

    pipeline, splits = prepare(corpora, settings)
    report = build_report(pipeline, splits)
    if settings.grows:
        report["parent_entries"] = {lang: len(d) for lang, d in settings.dictionaries.items()}
        report["parent_lengths"] = parent_lengths(parent)
    report["fingerprint"] = identity(FORMAT_VERSION)
    print(*summary(report), sep="\n")

    _write_splits(work, splits, settings)
    pipeline.save(work / "data")
    if analyser:
        print(*analyser.notes, f"analysing the {pipeline.source_lang} side", sep="\n", flush=True)
        report["analysis"] = analyser.write(work / "data", pipeline, splits)
        print(analysis_summary(report["analysis"]))
    write_text_atomically(work / "data" / REPORT_FILE, json.dumps(report, indent=2) + "\n")
    plan = {"out": str(args.out), "overwrite": args.overwrite}
    write_text_atomically(work / "plan.json", json.dumps(plan))
    write_text_atomically(work / "command", shlex.join(_command(work, pipeline)))


def _parent_folder(parent: Path, out: Path) -> Path:
    if not parent.exists():
        raise InputError(f"--parent {parent}: no such run, model folder or checkpoint")
    found = dictionaries_of(parent)
    if not (found and found.is_dir()):
        gone = f"its data folder, {found}, is gone" if found else "no dict.*.txt is with it"
        raise InputError(f"--parent {parent}: {gone}; give the folder that has its dictionaries")
    if found.resolve() == out.resolve():
        raise InputError(f"{out} is the parent's own data: choose another --out")
    return found


def _describe(corpora: Mapping[str, Corpus], langs: tuple[str, str]) -> None:
    train = corpora["train"]
    for name, corpus in corpora.items():
        for note in corpus.notes:
            if corpus is train or note not in train.notes:
                print(f"{name}: {note}")
        if name in SPLITS[1:] and (empty := [p for p in corpus.pairs if p.has_empty_side()]):
            print(f"{name}: kept {len(empty):,} with an empty side, first in {empty[0].place}")
    inputs = groupby(chain(train.pairs, corpora.get(MADE_UP, Corpus()).pairs), lambda p: p.file)
    firsts = [next(pairs) for _, pairs in islice(inputs, _SHOWN)]
    for pair in firsts:
        for lang, text in zip(langs, pair[:2], strict=True):
            shown = "".join(c if c.isprintable() else " " for c in text[:80])
            where = f" of {pair.file}" * (len(firsts) > 1)
            print(f"first pair{where}, {lang}: {shown}{'…' * (len(text) > 80)}")


def _warn(train: Corpus, settings: Settings) -> None:
    for lang, symbols in settings.dictionaries.items():
        if not settings.grows and not all(mark in symbols for mark in MARKS):
            print(f"note: the {lang} dictionary has no spacing marks, so unusual spacing is lost")
    if sum("@@ " in pair.source + pair.target for pair in train.pairs) > len(train.pairs) / 5:
        print("note: the text looks cut by BPE, but @@ is kept as text: join it, give --bpe-codes")


def _write_splits(work: Path, splits: Mapping[str, Split], settings: Settings) -> None:
    data = work / "data"
    (data / "raw").mkdir(parents=True)
    for name, split in splits.items():
        for side, (lang, ending) in enumerate(zip(settings.langs, ("src", "tgt"), strict=True)):
            as_given = (pair[:2][side] for pair in split.pairs)  # references are never rewritten
            raw = split.texts[side] if name == "train" else as_given
            write_lines(data / "raw" / f"{name}.{ending}", raw)
            pieces = list(map(" ".join, split.pieces[side]))
            write_lines(work / f"{name}.{lang}", split.words[side].lines(pieces))
        if any(pair.document for pair in split.pairs):
            names = (" ".join(pair.document.split()) for pair in split.pairs)
            write_lines(data / "raw" / f"{name}.doc", names)
    write_weights(data, splits["train"].pairs)
    write_lines(data / DROPPED_FILE, dropped_lines(splits))
    leaked = leaks(splits["train"], (splits[name] for name in SPLITS[1:]), 1, settings)
    write_lines(data / REVERSE_LEAKS_FILE, map(str, np.flatnonzero(leaked) + 1))


def _command(work: Path, pipeline: TextPipeline) -> list[str]:
    flags = {
        "--user-dir": USER_DIR,
        "--source-lang": pipeline.source_lang,
        "--target-lang": pipeline.target_lang,
        **{f"--{name}pref": work / name for name in SPLITS},
        "--srcdict": dictionary_path(work / "data", pipeline.source_lang),
        "--tgtdict": dictionary_path(work / "data", pipeline.target_lang),
        "--destdir": work / "data",
    }
    return ["fairseq-preprocess", *(str(part) for flag in flags.items() for part in flag)]
