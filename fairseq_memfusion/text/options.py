"""The options of preprocess.sh, checked and turned into settings."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.dictionary import read_dictionary
from fairseq_memfusion.text.languages import file_code, is_chinese, same_code
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.normalize import CONVERSIONS
from fairseq_memfusion.text.readers import add_input_options
from fairseq_memfusion.text.settings import OPTIONAL_REASONS, Settings
from fairseq_memfusion.text.subwords import read_codes

T = TypeVar("T")
_THE_PARENTS = (
    *("no_normalize", "convert_chinese", "separate_vocab"),
    *("words", "vocab_size", "src_dict", "tgt_dict"),
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="preprocess.sh",
        usage="%(prog)s --src en --tgt zh --train FILE [--valid FILE --test FILE] --out DATA",
        description="Turn sentence pairs into a fairseq data folder. Each input is a table (TSV, "
        "CSV, xlsx), JSON Lines, TMX, XLIFF or PO, two aligned files, or a prefix that .SRC and "
        ".TGT complete. A split may have several, plain or gzipped.",
        allow_abbrev=False,
    )
    inputs = parser.add_argument_group("input and output")
    add = inputs.add_argument
    add("--src", required=True, metavar="LANG", help="the language to translate from")
    add("--tgt", required=True, metavar="LANG", help="the language to translate into")
    add(
        "--train",
        required=True,
        nargs="+",
        action="extend",
        type=Path,
        metavar="FILE",
        help="training pairs",
    )
    for flag in "--valid", "--test":
        add(
            flag,
            nargs="+",
            action="extend",
            type=Path,
            metavar="FILE",
            help="default: 2%% of the training pairs, at most 1,000",
        )
    add(
        "--made-up",
        nargs="+",
        action="extend",
        type=Path,
        metavar="FILE",
        help="training pairs that a program wrote, such as back-translations. They are never held "
        "out, and a column called weight is read",
    )
    add_input_options(inputs)
    add("--seed", type=int, default=Settings.seed, metavar="N", help="chooses the held-out pairs")
    add("--out", required=True, type=Path, metavar="DATA", help="the folder to make")
    add("--overwrite", action="store_true", help="replace an existing data folder")

    add = parser.add_argument_group("cleaning").add_argument
    add(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        choices=OPTIONAL_REASONS,
        metavar="REASON",
        help=f"keep the training pairs that would go for one of: {', '.join(OPTIONAL_REASONS)}",
    )
    add("--no-normalize", action="store_true", help="keep stray spaces and full-width letters")
    add(
        "--convert-chinese",
        choices=tuple(CONVERSIONS),
        help="write all Chinese training text, and text to translate, in these characters",
    )
    add(
        "--max-length",
        type=_at_least(1),
        default=Settings.max_length,
        metavar="N",
        help="drop training pairs with more words on a side (default: %(default)s)",
    )
    add(
        "--cut-held-out",
        action="store_true",
        help="drop validation and test pairs that are too long, as in training",
    )

    add = parser.add_argument_group("segmentation").add_argument
    add("--tokenized", action="store_true", help="the text is tokenised: split at spaces only")
    add("--user-dict", type=Path, metavar="FILE", help="a jieba user dictionary")
    add("--bpe-merges", type=_at_least(0), metavar="N", help="default: from the corpus size")
    add(
        "--bpe-codes",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="existing subword-nmt codes: joint, or the source's and the target's",
    )
    add("--separate-vocab", action="store_true", help="codes and a dictionary for each language")
    add("--words", action="store_true", help="whole words and no BPE, a dictionary a language")
    add(
        "--vocab-size",
        nargs="+",
        type=_at_least(8),
        metavar="N",
        help="with --words: one size for both, or the source's and the target's (default: all)",
    )
    for flag in "--src-dict", "--tgt-dict":
        add(flag, type=Path, metavar="FILE", help="an existing fairseq dictionary")

    add = parser.add_argument_group("fine-tuning").add_argument
    add(
        "--parent",
        type=Path,
        help="a run, model folder or checkpoint, whose text pipeline is used and added to",
    )
    add(
        "--mix-parent",
        type=float,
        default=0.0,
        metavar="RATIO",
        help="add this many of the parent's training pairs for each of the corpus's",
    )

    add = parser.add_argument_group("part-of-speech tags and heads of the source").add_argument
    add(
        "--tagger",
        metavar="NAME",
        help="jieba (Chinese, tags only), or a spaCy pipeline's name or folder",
    )
    add(
        "--conllu",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="FILE",
        help="your own analysis: a file for each of --train, --valid and --test that is given. "
        "--tagger then serves only for new text",
    )
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return number


def settings_from(args: argparse.Namespace) -> Settings:
    langs = file_code(args.src), file_code(args.tgt)
    _refuse_conflicts(args)
    codes = {lang: read_codes(path) for lang, path in _per_side(args.bpe_codes, langs).items()}
    given = _per_side([args.src_dict, args.tgt_dict], langs)
    dictionaries = {lang: read_dictionary(path) for lang, path in given.items() if path}
    two_codes = codes.get(langs[0]) != codes.get(langs[1])
    return Settings(
        langs=langs,
        tokenized=args.tokenized,
        whole_words=args.words,
        separate_vocab=args.separate_vocab or two_codes or bool(dictionaries),
        merges=args.bpe_merges,
        max_length=args.max_length,
        cut_held_out=args.cut_held_out,
        seed=args.seed,
        vocab_sizes=_per_side(args.vocab_size, langs),
        user_dict=list(read_lines(args.user_dict)) if args.user_dict else [],
        codes=codes,
        dictionaries=dictionaries,
        keep=tuple(sorted(set(args.keep))),
        normalize=not args.no_normalize,
        chinese_script=args.convert_chinese,
        by_document=bool(args.document_column),
    )


def _per_side(values: Sequence[T] | None, langs: tuple[str, str]) -> dict[str, T]:
    return {langs[0]: values[0], langs[1]: values[-1]} if values else {}


def _refuse_conflicts(args: argparse.Namespace) -> None:
    for name in "bpe_codes", "vocab_size":
        if len(getattr(args, name) or ()) > 2:
            raise InputError(f"--{name.replace('_', '-')} takes one value, or one for each side")
    merges = args.bpe_merges is not None
    has_dictionary = args.src_dict or args.tgt_dict
    has_chinese = is_chinese(args.src) or is_chinese(args.tgt)
    parents = [name for name in _THE_PARENTS if args.parent and getattr(args, name)]
    conflicts = {
        f"the parent settles that: leave out --{''.join(parents[:1]).replace('_', '-')}": parents,
        "--mix-parent needs --parent": args.mix_parent and not args.parent,
        "--mix-parent must be from 0 to 1,000": not 0 <= args.mix_parent <= 1000,
        "--mix-parent adds pairs that --conllu does not have": args.mix_parent and args.conllu,
        "--made-up adds pairs that --conllu does not have: use --tagger alone": (
            args.made_up and args.conllu
        ),
        "--src and --tgt must differ, as they name the files: try en_a and en_b": (
            same_code(args.src, args.tgt)
        ),
        "--convert-chinese needs one side, and only one, to be Chinese": (
            args.convert_chinese and is_chinese(args.src) == is_chinese(args.tgt)
        ),
        "--tagger needs a name": args.tagger == "",
        "--words uses no BPE: leave out --bpe-merges and --bpe-codes": (
            args.words and (merges or args.bpe_codes)
        ),
        "give --bpe-merges or --bpe-codes, not both": merges and args.bpe_codes and not args.parent,
        "--vocab-size needs --words; with BPE, give --bpe-merges": (
            args.vocab_size and not args.words
        ),
        "--vocab-size cannot change an existing dictionary": (
            args.vocab_size and args.src_dict and args.tgt_dict
        ),
        "an existing dictionary needs the --bpe-codes that it was made with, or --words": (
            has_dictionary and not (args.bpe_codes or args.words)
        ),
        "--user-dict is for jieba, which cuts only Chinese that is not --tokenized": (
            args.user_dict and (args.tokenized or not has_chinese)
        ),
    }
    for message, found in conflicts.items():
        if found:
            raise InputError(message)
