"""A synthetic English-Chinese sample about electrical engineering, for the demo.

A language model wrote its terms and sentence patterns, and this module combines them. A tiny
network learns the result in a minute, so a score on it says nothing about translation quality.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, product, zip_longest
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.sample_terms import PATTERNS, Slot

Pair = tuple[str, str]

_HAN, _LATIN = "[\u4e00-\u9fff]", "[0-9A-Za-zΩ]"
_SCRIPT_CHANGE = re.compile(f"(?<={_HAN})(?={_LATIN})|(?<={_LATIN})(?={_HAN})")


def write_sample(
    folder: Path, train: int = 4000, valid: int = 100, test: int = 100, seed: int = 1
) -> None:
    """Write train.tsv, valid.tsv and test.tsv: English, a tab, Chinese.

    No sentence occurs twice, and the held-out ones use only words that occur in train.
    """
    if min(train, valid, test) < 0:
        raise InputError(f"sample sizes cannot be negative: got {train}, {valid} and {test}")
    pools = [_shuffled(_fill(*pattern), seed) for pattern in PATTERNS]
    # A tenth of each pattern is kept from training, so that small patterns are tested too.
    training = _in_turn((pool[len(pool) // 10 :] for pool in pools), train)
    used = set(training)
    known = set(chain.from_iterable(map(_pieces, training)))
    unseen = ((p for p in pool if p not in used and _pieces(p) <= known) for pool in pools)
    held_out = _in_turn(unseen, valid + test)
    if len(training) < train:
        raise InputError(f"the sample has {len(training)} training pairs at most, not {train}")
    if len(held_out) < valid + test:
        raise InputError(
            f"the words of {train} training pairs make only {len(held_out)} other pairs, "
            f"but valid and test need {valid + test}"
        )

    folder.mkdir(parents=True, exist_ok=True)
    splits = {"train": training, "valid": held_out[:valid], "test": held_out[valid:]}
    for name, pairs in splits.items():
        text = "".join(f"{english}\t{chinese}\n" for english, chinese in _shuffled(pairs, name))
        (folder / f"{name}.tsv").write_text(text, encoding="utf-8", newline="\n")


def _fill(english: str, chinese: str, slots: list[Slot]) -> Iterator[Pair]:
    for rows in product(*slots):
        phrases = list(chain.from_iterable(rows))
        if len(set(phrases)) < len(phrases):
            continue
        source = english.format(*(phrase[0] for phrase in phrases))
        target = chinese.format(*(phrase[1] for phrase in phrases))
        # The spelling decides, as no term or value sounds otherwise ("unit", "80 V").
        source = re.sub(r"\ba (?=[aeiou])", "an ", source)
        yield source[0].upper() + source[1:], _SCRIPT_CHANGE.sub(" ", target)


def _shuffled(pairs: Iterable[Pair], seed: int | str) -> list[Pair]:
    # random.shuffle is not promised to give the same order on every Python version.
    return sorted(pairs, key=lambda pair: hashlib.sha256(f"{seed} {pair[0]}".encode()).digest())


def _in_turn(pools: Iterable[Iterable[Pair]], count: int) -> list[Pair]:
    """Take one pair from each pattern in turn, so that all are equally common."""
    return list(islice(filter(None, chain.from_iterable(zip_longest(*pools))), count))


def _pieces(pair: Pair) -> set[str]:
    """English words, and pairs of Chinese characters, which need no word segmenter."""
    english, chinese = pair
    return {*english.split(), *(chinese[i : i + 2] for i in range(len(chinese) - 1))}
