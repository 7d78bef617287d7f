"""Which training pairs would teach a model the wrong thing, or flatter its score."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from fairseq_memfusion.text.languages import same_language
from fairseq_memfusion.text.normalize import Normalizer
from fairseq_memfusion.text.readers.columns import is_swapped, telling_scripts
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.splits import Split

_MOST_RATIO = 3  # between the sides' lengths, beyond what is usual in the corpus
_SLACK = 12  # bytes added to each side, since short lines differ more
_FEWEST_FOR_A_MEDIAN = 20  # pairs
_NOT_A_LETTER = re.compile(r"[\W_]+")
_TIDY = Normalizer(tidies=True)


def clean(train: Split, settings: Settings, real: Split | None = None) -> None:
    """Each test sees only the pairs that passed those before it.

    Made-up pairs are judged beside the `real` ones, which are clean already.
    """
    tests: dict[str, Callable[[list[str], list[str]], Iterable[bool]]]
    tests = {"empty_side": _empty, "copy": _copies, "duplicate": partial(_duplicates, real)}
    tests["swapped"] = partial(map, partial(is_swapped, telling_scripts(settings.langs)))
    if same_language(*settings.langs):  # most of a correction or a conversion is rightly a copy
        del tests["copy"]
    for reason, test in tests.items():
        if reason not in settings.keep:
            train.drop(reason, test(*train.texts))
    if "length_ratio" not in settings.keep:
        _drop_lopsided(train, real)


def _empty(sources: list[str], targets: list[str]) -> Iterable[bool]:
    return (not (a.strip() and b.strip()) for a, b in zip(sources, targets, strict=True))


def _copies(sources: list[str], targets: list[str]) -> Iterable[bool]:
    """The same letters and digits: a translator's tool may have changed only the punctuation."""

    def letters(text: str) -> str:
        return _NOT_A_LETTER.sub("", text).casefold()

    for source, target in zip(sources, targets, strict=True):
        ours, theirs = letters(source[:16]), letters(target[:16])
        alike = ours.startswith(theirs) or theirs.startswith(ours)  # spares most the full test
        yield alike and letters(source) == letters(target)


def _duplicates(real: Split | None, sources: list[str], targets: list[str]) -> Iterable[bool]:
    seen = set(zip(*real.texts, strict=True)) if real else set()
    for pair in zip(sources, targets, strict=True):
        yield pair in seen
        seen.add(pair)


def _drop_lopsided(train: Split, real: Split | None) -> None:
    """In UTF-8 bytes, by which English and Chinese are about as long as each other."""
    source, target = (
        np.fromiter((len(text.encode()) for text in side), float) for side in train.texts
    )
    if not real and len(source) >= _FEWEST_FOR_A_MEDIAN:
        train.usual_ratio = float(np.median(source / target))
    usual = (real or train).usual_ratio
    ratio = (source / usual**0.5 + _SLACK) / (target * usual**0.5 + _SLACK)
    train.drop("length_ratio", np.maximum(ratio, 1 / ratio) > _MOST_RATIO)


def keys(texts: Iterable[str], settings: Settings) -> np.ndarray:
    """A number for each text, the same for texts that differ only in case, spacing or width."""
    tidy: Iterator[str] = iter(texts) if settings.normalize else (_TIDY(t, "") for t in texts)
    return np.fromiter((hash(text.replace(" ", "").casefold()) for text in tidy), np.int64)


def leaks(train: Split, held_out: Iterable[Split], side: int, settings: Settings) -> np.ndarray:
    """True for each training pair whose text on that side is also held out."""
    held = keys((text for split in held_out for text in split.texts[side]), settings)
    if "in_held_out" in settings.keep or not len(held):
        return np.zeros(len(train.pairs), bool)
    return np.isin(keys(train.texts[side], settings), held)
