"""Compare scored runs, and tell whether their differences are real."""

import argparse
import io
import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from fairseq_memfusion.cli.report_attention import add_attention
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.significance import RESAMPLES
from fairseq_memfusion.files import replacing
from fairseq_memfusion.report import formats
from fairseq_memfusion.report.lengths import by_length
from fairseq_memfusion.report.samples import mapped_lines, sample_lines, samples
from fairseq_memfusion.report.study import Study
from fairseq_memfusion.runs.scored import Scored

_TABLES = {".md": formats.as_markdown, ".tex": formats.as_latex, ".csv": formats.as_csv}
_PAGE = ".html"


def _numbers(text: str) -> list[int]:
    words = text.split(",")
    if not all(word.strip().isdecimal() and int(word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 10,20,30")
    return list(dict.fromkeys(map(int, words)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="memfusion report", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a scored run, or RUN/test.NAME.json")
    add(
        "--out",
        action="append",
        type=Path,
        metavar="FILE",
        help="ending in .html, .md, .tex or .csv; repeat it for several; default: report.html",
    )
    add("--baseline", metavar="RUN", help="a run, or a system's name; default: the first")
    add("--split", default="test", help="default: %(default)s")
    add("--data", type=Path, help="the data folder, if it has moved")
    add("--lines", type=_numbers, metavar="N,N", help="the samples; default: 8, short to long")
    add("--lengths", type=_numbers, metavar="N,N", help="where buckets end; default: fifths")
    add("--resamples", type=int, default=RESAMPLES, metavar="N", help="default: %(default)s")
    add("--no-attention", action="store_true", help="open no checkpoint, which is quicker")
    return parser


def _require_writable(out: Path) -> None:
    if out.suffix.lower() not in (_PAGE, *_TABLES):
        raise InputError(f"--out {out}: the name must end in .html, .md, .tex or .csv")
    if out.is_dir():
        raise InputError(f"--out {out}: is a folder")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InputError(f"--out {out}: {out.parent} is not a folder that can be written to")


def _page(study: Study, args: argparse.Namespace) -> str:
    from fairseq_memfusion.report.page import as_page  # only now: matplotlib is slow to import

    held_out = study.held_out
    buckets = by_length(study.groups, held_out, args.lengths, args.resamples)
    lengths = held_out.lengths or [0] * study.first.sentences
    lines = [number - 1 for number in args.lines] if args.lines else sample_lines(lengths)
    shown = samples(study.groups, held_out, lines)
    if held_out.text and shown and not args.no_attention:
        mapped = lines if args.lines else mapped_lines(lines, lengths)
        logging.disable(logging.INFO)  # importing fairseq turns on every library's
        add_attention(study, [sample for sample in shown if sample.line in mapped], args.data)
    return as_page(study, buckets, shown)


def main(argv: list[str]) -> None:
    args = _parser().parse_intermixed_args(argv)
    if lacking := [name for name in ("jinja2", "matplotlib", "scipy") if not find_spec(name)]:
        raise InputError(f"a report needs more: pip install {' '.join(lacking)}")  # --no-deps
    outs = args.out or [Path("report.html")]
    for out in outs:
        _require_writable(out)
    if not 100 <= args.resamples <= 100_000:
        raise InputError("--resamples must be from 100 to 100,000")
    runs = [Scored.load(path, args.split) for path in args.runs]
    if (last := max(args.lines or [0])) > runs[0].sentences:
        raise InputError(f"--lines {last}: {runs[0].path} is of {runs[0].sentences:,} lines")
    study = Study.of(runs, args.baseline, args.data, args.resamples)
    # All are made before any is written, so that a failure leaves no report of two ages.
    tables = {out: _TABLES[kind](study) for out in outs if (kind := out.suffix.lower()) != _PAGE}
    page = _page(study, args) if len(tables) < len(set(outs)) else ""
    for out in outs:
        with replacing(out) as file:
            file.write(tables.get(out, page).encode(errors="replace"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal may not know a name's script
    print(formats.as_text(study))
    print(f"wrote {', '.join(map(str, outs))}")
