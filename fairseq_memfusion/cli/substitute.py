"""Make up pairs that show a data folder's rare words in new sentences."""

import argparse
import json
import logging
import sys
from dataclasses import fields
from pathlib import Path

from fairseq_memfusion.cli.translate_output import opened_output
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.trained import checkpoint_of
from fairseq_memfusion.text.dictionary import dictionary_path
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.substitution import Outcome, Settings, Substitution


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="memfusion substitute", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder made by preprocess.sh")
    add("--lm", type=Path, required=True, help="a language model's checkpoint, or its folder")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="JSON Lines")
    add("--source-lang", metavar="LANG", help="whose rare words (default: the folder's source)")
    for name, kind, meaning in (
        ("rare", _positive, "a word is rare if it occurs at most N times"),
        ("per_word", _positive, "the most new pairs for a rare word"),
        ("per_sentence", _positive, "the most new pairs from a training pair"),
        ("tolerance", float, "drop a pair if either side reads worse by more than N nats"),
        ("seed", int, "for the places that are drawn"),
    ):
        flag, usual = f"--{name.replace('_', '-')}", getattr(Settings, name)
        add(flag, type=kind, default=usual, metavar="N", help=f"{meaning} (default: {usual})")
    return parser


def _require_pairs(outcome: Outcome, data: Path, settings: Settings) -> None:
    if not outcome.rare_words:
        raise InputError(
            f"{data}: no word that occurs at most {settings.rare} times has a trusted translation; "
            "raise --rare"
        )
    if not outcome.tried:
        raise InputError(f"{data}: no commoner word can give way to a rare one; lower --rare")
    if not outcome.pairs:
        raise InputError(
            f"{data}: none of the {outcome.tried:,} pairs tried is new and reads well; raise "
            "--tolerance"
        )


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    settings = Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)})
    folder, pipeline = DataFolder(args.data), TextPipeline.load(args.data)
    langs = [str(lang) for lang in folder.direction(args.source_lang, None)]
    if len({tuple(symbols) for symbols in pipeline.dictionaries.values()}) > 1:
        raise InputError(
            f"{args.data} has a dictionary for each language, and one language model must read "
            "both: prepare it without --separate-vocab or --words"
        )
    if args.output.resolve().is_relative_to(args.data.resolve()):
        raise InputError(f"{args.output} is inside the data folder: choose another --output")
    checkpoint = checkpoint_of(args.lm)
    sources = list(read_lines(folder.raw_path("train", langs[0])))
    texts = list(zip(sources, folder.references("train", langs[1], len(sources)), strict=True))
    if folder.weights(len(texts)) is not None:
        raise InputError(f"{args.data} has weights or made-up pairs: give a folder of plain ones")
    # With one word changed, a held-out sentence would pass any later check for leaks.
    spared = set(folder.leaks(pipeline.target_lang))

    logging.disable(logging.INFO)  # fairseq's
    from fairseq_memfusion.plugin.methods.language_model import FairseqLanguageModel  # slow

    model = FairseqLanguageModel(checkpoint, dictionary_path(args.data, langs[0]))
    with opened_output(args.output, checkpoint, [args.lm]) as file:
        outcome = Substitution(pipeline, langs, model, settings).make(texts, spared)
        _require_pairs(outcome, args.data, settings)
        for pair in outcome.pairs:
            line = json.dumps(dict(zip(langs, pair, strict=True)), ensure_ascii=False)
            file.write(f"{line}\n".encode())
    written = len(outcome.pairs)
    for count, meaning in (
        (outcome.rare_words, "rare words with a trusted translation"),
        (outcome.tried, "places tried"),
        (outcome.dropped, "pairs dropped because they read badly"),
        (outcome.tried - outcome.dropped - written, "left out as repeats, or over a limit"),
        (written, f"pairs written to {args.output}, with {outcome.words_used:,} of the words"),
    ):
        print(f"{count:9,} {meaning}", file=sys.stderr)
