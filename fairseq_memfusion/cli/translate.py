"""Translate plain text with a model folder. Each line in gives one line out."""

import argparse
import json
import math
import sys
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_memfusion.cli.glossary_options import add_glossary_options
from fairseq_memfusion.cli.translate_output import opened_output
from fairseq_memfusion.errors import InputError

if TYPE_CHECKING:
    from fairseq_memfusion.search.translator import Translation

_FIRST_LINES = 8  # these are translated by themselves, to show at once that it works


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="memfusion translate", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL", help="several are an ensemble")
    add("--input", "-i", type=Path, metavar="FILE", help="default: standard input")
    add("--output", "-o", type=Path, metavar="FILE", help="written only once it is whole")
    add("--encoding", metavar="NAME", help="of input that is not UTF-8, such as gb18030")
    add("--fast", action="store_true", help="int8, a shortlist and pruning, for a little BLEU")
    add_glossary_options(parser, "terms and their translations")
    add("--no-copy", dest="copy", action="store_false", help="spell out numbers and identifiers")
    add("--no-split", dest="split", action="store_false", help="translate each line whole")
    add("--documents", action="store_true", help="a blank line ends each; one line out for each")
    add("--rerank", type=Path, metavar="MODEL", help="a second model, whose scores count as much")
    add("--beam", type=int, metavar="N", help="default: as the run was scored, mostly 5")
    add("--length-penalty", type=float, default=1.0, metavar="X", help="above 1 is longer")
    add("--device", default="cpu", help="such as cuda; default: %(default)s")
    add("--threads", type=int, metavar="N", help="default: one for each core")
    add("--quiet", "-q", action="store_true", help="show no progress")
    add = parser.add_argument_group("each of these makes every line of output JSON").add_argument
    add("--scores", action="store_true", help="add the log-probability for each token")
    add(
        "--nbest",
        type=int,
        metavar="N",
        help="give up to N translations, the usual one first",
    )
    add("--diverse", action="store_true", help="with --nbest: let single attention heads lead")
    add("--pairs", action="store_true", help="weighted pairs, for preprocess.sh --made-up")
    add("--alignments", action="store_true", help="add the source piece of each target piece")
    return parser


def _as_json(found: list["Translation"], alignments: bool) -> str:
    keys = ["text", "score", *["source_pieces", "target_pieces", "alignment"] * alignments]
    translations = [{key: getattr(one, key) for key in keys} for one in found]
    for one, entry in zip(found, translations, strict=True):
        entry |= {"missing": [item._asdict() for item in one.missing]} if one.missing else {}
    return json.dumps({"translations": translations}, ensure_ascii=False)


def _as_pairs(source: str, found: list["Translation"], langs: tuple[str, str]) -> str:
    """A line's translations share its weight. Each has its probability for a token."""
    pairs = (
        {langs[0]: source, langs[1]: one.text, "weight": round(math.exp(one.score) / len(found), 4)}
        for one in found
    )
    return "\n".join(json.dumps(pair, ensure_ascii=False) for pair in pairs)


def _first_lines_apart(batches: Iterator[list[str]]) -> Iterable[list[str]]:
    first = next(batches, [])
    yield from (first[:_FIRST_LINES], first[_FIRST_LINES:])
    yield from batches


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    if args.diverse and not args.nbest:
        raise InputError("--diverse needs --nbest")
    if args.pairs and (args.scores or args.alignments):
        raise InputError("--pairs goes with neither --scores nor --alignments")
    if args.pairs and args.length_penalty != 1:
        raise InputError("--pairs weighs by the mean for a token: leave out --length-penalty")
    # Only now, so that --help need not wait for them.
    from fairseq_memfusion.search.lines import report
    from fairseq_memfusion.search.translator import Translator
    from fairseq_memfusion.text.documents import paragraphs
    from fairseq_memfusion.text.progress import with_progress
    from fairseq_memfusion.text.readers.stream import STDIN, lines_of

    options = ["fast", "split", "copy", "beam", "length_penalty", "device", "threads"]
    options += ["glossary", "glossary_encoding", "rerank", "diverse"]
    translator = Translator.load(args.models, **{name: getattr(args, name) for name in options})
    nbest = 1 if args.nbest is None else args.nbest
    translator.hypotheses([], nbest, args.alignments)  # refuses bad options before any input

    def written(text: str, found: list["Translation"]) -> str:
        if args.pairs:
            return _as_pairs(text, found, (translator.source_lang, translator.target_lang))
        is_json = args.scores or args.nbest or args.alignments
        return _as_json(found, args.alignments) if is_json else found[0].text

    source = STDIN if args.input in (None, Path("-")) else args.input
    models = [*args.models, *filter(None, [args.rerank])]
    with (
        opened_output(args.output, source, models, args.glossary) as out,
        lines_of(source, translator.source_lang, args.encoding) as (batches, total),
    ):
        if args.documents:
            batches, total = paragraphs(batches), None

        def translated() -> Iterator[None]:
            numbers = count(1)
            for batch in _first_lines_apart(batches):
                results = translator.hypotheses(batch, nbest, args.alignments)
                for text, found in zip(batch, results, strict=True):
                    number = next(numbers)
                    if found[0].missing and sys.stderr:
                        print(report(number, found[0].missing), file=sys.stderr)
                    out.write(f"{written(text, found)}\n".encode(errors="replace"))
                    yield
                out.flush()

        done: Iterable[None] = translated()
        if total and sys.stderr and not (args.quiet or out.isatty()):
            done = with_progress(done, total, f"translating {total:,} lines", sys.stderr)
        for _ in done:
            pass
