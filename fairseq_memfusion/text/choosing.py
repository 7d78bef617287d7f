"""Decide which pairs each split keeps, and cut them into words."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.cleaning import clean, leaks
from fairseq_memfusion.text.cutting import cut_words
from fairseq_memfusion.text.held_out import hold_out
from fairseq_memfusion.text.pairs import MADE_UP, Corpus, MadeUpPair
from fairseq_memfusion.text.settings import OPTIONAL_REASONS, Settings
from fairseq_memfusion.text.spacing import MARKS
from fairseq_memfusion.text.splits import MAX_PIECES, SPLITS, Split

_MOST_CHARACTERS = 20 * MAX_PIECES  # no such line fits a model, and jieba would take minutes on it


def choose_pairs(corpora: Mapping[str, Corpus], settings: Settings) -> dict[str, Split]:
    """Every split, as words. No made-up pair is in them, or has a say in them."""
    print(f"cleaning {len(corpora['train'].pairs):,} pairs", flush=True)
    langs = settings.langs
    splits = {
        name: Split.of(corpus, settings.normalizer, langs)
        for name, corpus in corpora.items()
        if name != MADE_UP
    }
    train, *given = splits.values()
    for split in splits.values():
        may_drop = split is train or settings.cut_held_out
        limit(split, _characters(split), _MOST_CHARACTERS, "characters", may_drop)
    clean(train, settings)
    train.drop("in_held_out", leaks(train, given, 0, settings))
    _require_pairs(train)

    sides = [side for split in splits.values() for side in zip(langs, split.texts, strict=True)]
    words = cut_words(sides, settings)
    for split in splits.values():
        split.words = [words.pop(0), words.pop(0)]
        if split is train or settings.cut_held_out:
            _drop_long(split, settings)

    if missing := [name for name in SPLITS if name not in splits]:
        splits |= hold_out(train, missing, settings)
        train.drop("in_held_out", leaks(train, (splits[name] for name in missing), 0, settings))
        _require_pairs(train)
    return splits


def choose_made_up(corpus: Corpus, splits: Mapping[str, Split], settings: Settings) -> Split:
    """The made-up pairs that may join the real `splits`' training pairs, as words."""
    print(f"cleaning {len(corpus.pairs):,} made-up pairs", flush=True)
    made_up = Split.of(corpus, settings.normalizer, settings.langs)
    limit(made_up, _characters(made_up), _MOST_CHARACTERS, "characters", may_drop=True)
    clean(made_up, settings, splits["train"])
    held_out = [splits[name] for name in SPLITS[1:]]
    for side in 0, 1:  # monolingual text may well hold the references
        made_up.drop("in_held_out", leaks(made_up, held_out, side, settings))
    _require_pairs(made_up)
    made_up.words = cut_words(list(zip(settings.langs, made_up.texts, strict=True)), settings)
    _drop_long(made_up, settings)
    return made_up


def require_training(train: Split) -> None:
    """Made-up pairs are mixed with real ones, and a loss is a mean by weight."""
    if isinstance(train.pairs[0], MadeUpPair):
        real = [drop for drop in train.dropped if not isinstance(drop[0], MadeUpPair)]
        _require_pairs(Split([], [], len(real), real))
    if not any(pair.weight for pair in train.pairs):
        raise InputError(f"{train.pairs[0].file}: every training pair has the weight 0")


def _characters(split: Split) -> np.ndarray:
    return np.array([list(map(len, side)) for side in split.texts])


def _drop_long(split: Split, settings: Settings) -> None:
    lengths = [side.sums([word not in MARKS for word in side.types]) for side in split.words]
    split.drop("too_long", np.max(lengths, 0) > settings.max_length)
    _require_pairs(split)


def limit(split: Split, sizes: np.ndarray, most: int, unit: str, may_drop: bool) -> None:
    """`sizes` is [side, pair]."""
    longest = sizes.max(0)
    if may_drop:
        split.drop("too_many_pieces" if unit == "pieces" else "too_long", longest > most)
        _require_pairs(split)
    elif len(over := np.flatnonzero(longest > most)):
        raise InputError(
            f"{split.pairs[over[0]].place}: {longest[over[0]]:,} {unit}, but a model takes "
            f"{MAX_PIECES:,} pieces; split or remove this pair, or drop long validation and test "
            "pairs with --cut-held-out"
        )


def _require_pairs(split: Split) -> None:
    if not split.pairs:
        reasons = Counter(reason for _, reason in split.dropped)
        counts = ", ".join(f"{n:,} {reason}" for reason, n in reasons.most_common())
        last, reason = split.dropped[-1]
        advice = f"; --keep {reason} would keep some" * (reason in OPTIONAL_REASONS)
        kind = "made-up " * isinstance(last, MadeUpPair)
        raise InputError(f"{last.file}: every {kind}pair is dropped ({counts}){advice}")
