"""Take validation and test pairs out of the training data, by a seed."""

import random
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.cleaning import keys
from fairseq_memfusion.text.pairs import MixedPair
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.splits import MAX_PIECES, Split

_MOST = 1000  # pairs in a split


def hold_out(train: Split, names: list[str], settings: Settings) -> dict[str, Split]:
    """Move about 2% of the training pairs, at most 1,000, to each named split."""
    is_own = np.array([not isinstance(pair, MixedPair) for pair in train.pairs])
    size = min(_MOST, max(1, int(is_own.sum()) // 50))
    # Held-out pairs are never dropped, so they must fit however the words are cut.
    fits = np.max([side.sums(list(map(len, side.types))) for side in train.words], 0) <= MAX_PIECES
    fits &= is_own
    flags = " and ".join(f"--{name}" for name in names)
    owners = None
    if any(pair.document for pair in train.pairs):
        owners = _owners(_documents(train, fits, size, settings), len(train.pairs), len(names))
        # Documents that only a header has named must not cost a third of the training data.
        if owners is not None and (owners >= 0).mean() > 1 / 3 and not settings.by_document:
            owners = None
    if not (by_document := owners is not None) and settings.by_document:
        raise InputError(
            f"too few documents to hold some out: give {flags}, or leave out --document-column"
        )
    if owners is None:
        owners = _owners(_pairs(train, fits, size, settings), len(train.pairs), len(names))
    if owners is None:
        raise InputError(f"too few usable training pairs to hold some out: give {flags}")
    splits = {}
    for number, name in enumerate(names):
        splits[name] = split = train.take(owners == number)
        split.from_train, split.by_document = True, by_document
        train.held_out += split.read
        owners = owners[owners != number]
    return splits


def _owners(choices: Iterator[list[int]], pairs: int, splits: int) -> np.ndarray | None:
    """Each pair's split, or -1 for training. None if one of them would be empty."""
    owners = np.full(pairs, -1)
    for number in range(splits):
        owners[next(choices)] = number
    return owners if len(np.unique(owners)) > splits else None


def _pairs(train: Split, fits: np.ndarray, size: int, settings: Settings) -> Iterator[list[int]]:
    """One pair for a source. Sources that occur once come first: their twins would have to go."""
    _, firsts, repeats = np.unique(keys(train.texts[0], settings), True, return_counts=True)
    once, more = (
        np.sort(firsts[fits[firsts] & kind]).tolist() for kind in (repeats == 1, repeats > 1)
    )
    rng = random.Random(settings.seed)
    order = [i for part in (once, more) for i in rng.sample(part, min(len(part), 2 * size))]
    yield from (order[:size], order[size : 2 * size])


def _documents(
    train: Split, fits: np.ndarray, size: int, settings: Settings
) -> Iterator[list[int]]:
    members: defaultdict[str | int, list[int]] = defaultdict(list)
    for index, pair in enumerate(train.pairs):
        members[pair.document or index].append(index)
    documents = [indices for indices in members.values() if fits[indices].all()]
    random.Random(settings.seed).shuffle(documents)
    while True:
        chosen: list[int] = []
        rest = []
        for document in documents:
            # One long document would make a split too large, and about one subject.
            if len(chosen) < size and len(document) <= size / 2:
                chosen += document
            else:
                rest.append(document)
        rest.sort(key=lambda document: max(len(document), size / 2))
        while rest and len(chosen) < size / 2:
            chosen += rest.pop(0)
        documents = rest
        yield chosen
