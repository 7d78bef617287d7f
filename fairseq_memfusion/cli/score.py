"""Print the BLEU and chrF of a translation, with their sacrebleu signatures."""

import argparse
import json
import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from fairseq_memfusion.cli.glossary_options import add_glossary_options
from fairseq_memfusion.cli.scoring import described, shares
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.kept import Share
from fairseq_memfusion.evaluation.scores import Scorer, language_mismatch
from fairseq_memfusion.text.glossary import load_glossary
from fairseq_memfusion.text.languages import file_code
from fairseq_memfusion.text.lines import read_lines

# Forms of a line that cost matches when only one of the two files is in them.
_FORMS: dict[str, Callable[[str], bool]] = {
    "has BPE marks (@@)": lambda line: "@@ " in line,
    "has SentencePiece marks (▁)": lambda line: "▁" in line,
    "has decomposed letters (not NFC)": lambda line: not unicodedata.is_normalized("NFC", line),
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="memfusion score", description=__doc__)
    for flag, what in (("--hyp", "the translation"), ("--ref", "the reference")):
        about = f"{what}: one sentence a line, plain or gzipped"
        parser.add_argument(flag, type=Path, required=True, metavar="FILE", help=about)
    parser.add_argument("--lang", required=True, help="the language of both files, such as zh")
    parser.add_argument(
        "--tokenized",
        action="store_true",
        help="both files are already tokenized: split on spaces only (no effect on Chinese)",
    )
    add = parser.add_argument
    add("--src", type=Path, metavar="FILE", help="the source: adds the share of numbers kept")
    add_glossary_options(parser, "needs --src and --src-lang")
    add("--src-lang", metavar="LANG", help="the language of --src")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args(argv)

    if args.glossary and not (args.src and args.src_lang):
        raise InputError("--glossary needs --src and --src-lang")
    hyps, refs = _read_sentences(args.hyp), _read_sentences(args.ref)
    if len(hyps) != len(refs):
        raise InputError(
            f"{args.hyp} has {_length(hyps)} but {args.ref} has {_length(refs)}: "
            "each reference line needs exactly one translation"
        )
    if reason := language_mismatch(refs, args.lang, args.tokenized):
        flags = "--lang and --tokenized" if args.tokenized else "--lang"
        raise InputError(f"{args.ref}: {reason}, so BLEU would be wrong: check {flags} and --ref")
    for doubt in (
        *_doubts(args.hyp, hyps, args.ref, refs),
        *_doubts(args.ref, refs, args.hyp, hyps),
    ):
        print(f"warning: {doubt}", file=sys.stderr)

    scores = Scorer(args.lang, args.tokenized).score(hyps, refs)
    kept = _shares(args, hyps, refs) if args.src else {}
    if args.json:
        print(json.dumps({**scores, **kept}, indent=2))
    else:
        print(f"BLEU {scores['bleu']:.4f}  {scores['bleu_signature']}")
        print(f"chrF {scores['chrf']:.4f}  {scores['chrf_signature']}")
        for line in described(kept):
            print(line)


def _shares(args: argparse.Namespace, hyps: list[str], refs: list[str]) -> dict[str, Share]:
    if len(sources := _read_sentences(args.src)) != len(refs):
        raise InputError(f"{args.src} has {_length(sources)} but {args.ref} has {_length(refs)}")
    glossary = None
    if args.glossary:
        langs = file_code(args.src_lang), file_code(args.lang)
        glossary = load_glossary(args.glossary, langs, args.glossary_encoding)
    return shares(sources, hyps, refs, glossary)


def _read_sentences(path: Path) -> list[str]:
    lines = list(read_lines(path))
    filled = sum(1 for line in lines if line.strip())
    if not filled:
        raise InputError(f"{path} is empty: there is nothing to score")
    if len(lines) == 1 and "\r" in lines[0].strip():
        raise InputError(f"{path}, line 1: lines end in a lone CR: save it with LF or CRLF")
    # Real sentences hold a stray tab now and then; a table has one in most lines.
    tabbed = [number for number, line in enumerate(lines, 1) if "\t" in line.strip()]
    if 2 * len(tabbed) > filled:
        raise InputError(
            f"{path}, line {tabbed[0]}: tab-separated columns, where one sentence a line is "
            "expected: take out the column to score first, for example with `cut -f2`"
        )
    return lines


def _length(lines: list[str]) -> str:
    blank = sum(1 for line in lines if not line.strip())
    length = "1 line" if len(lines) == 1 else f"{len(lines)} lines"
    return f"{length} ({blank} blank)" if blank else length


def _doubts(path: Path, lines: list[str], other_path: Path, others: list[str]) -> Iterator[str]:
    """Name what is probably a mistake in `path`, but could be a very poor translation."""
    for form, has_form in _FORMS.items():
        numbers = [number for number, line in enumerate(lines, 1) if has_form(line)]
        if numbers and not any(map(has_form, others)):
            yield f"{path} {form}, first in line {numbers[0]}, and {other_path} has none"
    ours, theirs = (sum(line.rstrip().endswith(" .") for line in text) for text in (lines, others))
    if ours - theirs > len(lines) / 20:
        yield f"{path} looks tokenized, and {other_path} does not"
    ratio = sum(map(len, lines)) / sum(map(len, others))
    if ratio > 1.8:
        yield f"{path} is {ratio:.1f} times as long as {other_path}: does it hold other text too?"
