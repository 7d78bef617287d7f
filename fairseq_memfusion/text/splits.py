"""The pairs of one split on their way to pieces: which are dropped, and which held out."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.corpus import Pair

SPLITS = ("train", "valid", "test")
MAX_PIECES = 1023  # fairseq has 1,024 positions, and one is for </s>


@dataclass
class Example:
    pair: Pair
    words: list[list[str]]  # the source's and the target's
    pieces: list[list[str]] = field(default_factory=list)


@dataclass
class Split:
    examples: list[Example]
    read: int
    dropped: Counter[str] = field(default_factory=Counter)
    held_out: int = 0  # pairs given to other splits
    from_train: bool = False

    def drop(self, reason: str, unfit: Callable[[Example], bool]) -> None:
        kept = [example for example in self.examples if not unfit(example)]
        self.dropped[reason] += len(self.examples) - len(kept)
        self.examples = kept


def hold_out(train: Split, names: list[str], seed: int) -> dict[str, Split]:
    """Move 2% of the training pairs, at most 1,000, to each named split."""
    examples = train.examples
    size = min(1000, max(1, len(examples) // 50))
    # Held-out pairs are never dropped, so they must fit however the words are cut.
    candidates = [
        index
        for index, example in enumerate(examples)
        if all(sum(map(len, words)) <= MAX_PIECES for words in example.words)
    ]
    if min(len(candidates), len(examples) - 1) < size * len(names):
        flags = " and ".join(f"--{name}" for name in names)
        raise InputError(f"too few usable training pairs to hold some out: give {flags}")
    random.Random(seed).shuffle(candidates)
    # A source that is also left in training would flatter the score, so those come last.
    repeats = Counter(example.pair.source for example in examples)
    candidates.sort(key=lambda index: repeats[examples[index].pair.source] > 1)
    splits = {}
    for position, name in enumerate(names):
        chosen = sorted(candidates[position * size : (position + 1) * size])
        splits[name] = Split([examples[index] for index in chosen], size, from_train=True)
    taken = set(candidates[: size * len(names)])
    train.examples = [example for index, example in enumerate(examples) if index not in taken]
    train.held_out = len(taken)
    return splits
