"""Learn the BPE codes that subword-nmt would, with a heap in place of its search of every pair."""

import heapq
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

Pair = tuple[str, str]


def learn_merges(
    counts: Mapping[str, int], cut: Callable[[str], Sequence[str]] = list, least: int = 2
) -> Iterator[Pair]:
    """The commonest pair of neighbours, over and over. Of equals, the last in Unicode's order.

    `cut` gives the parts that a word starts in, and a pair must occur at `least` that often.
    """
    words = [[*map(sys.intern, w[:-1]), sys.intern(f"{w[-1]}</w>")] for w in map(cut, counts)]
    weights = list(counts.values())
    totals: Counter[Pair] = Counter()
    holders: defaultdict[Pair, list[int]] = defaultdict(list)  # may name a word that has lost it
    for index, symbols in enumerate(words):
        for pair in pairwise(symbols):
            totals[pair] += weights[index]
            holders[pair].append(index)

    @cache
    def backwards(symbol: str) -> str:
        return "".join(chr(sys.maxunicode - ord(c)) for c in f"{symbol}\0")

    def entry(pair: Pair) -> tuple[int, str, Pair]:
        return -totals[pair], backwards(pair[0]) + backwards(pair[1]), pair

    heap = [entry(pair) for pair, total in totals.items() if total >= least]
    heapq.heapify(heap)
    while heap:
        recorded, _, pair = heapq.heappop(heap)
        if -recorded == totals[pair]:
            yield pair
            raised = _merge(pair, words, weights, totals, holders)
        else:  # a count that has fallen is put right only when it comes up
            raised = {pair}
        for other in raised:
            if totals[other] >= least:
                heapq.heappush(heap, entry(other))


def _merge(
    pair: Pair,
    words: list[list[str]],
    weights: list[int],
    totals: Counter[Pair],
    holders: defaultdict[Pair, list[int]],
) -> set[Pair]:
    """Join the pair in every word, from the left. Returns the pairs that this makes."""
    (first, second), joined, made = pair, "".join(pair), set()
    for index in holders.pop(pair):
        symbols, weight, place = words[index], weights[index], 0
        while place < len(symbols) - 1:
            if symbols[place] == first and symbols[place + 1] == second:
                symbols[place : place + 2] = [joined]
                if place:
                    totals[symbols[place - 1], first] -= weight
                    totals[new := (symbols[place - 1], joined)] += weight
                    holders[new].append(index)
                    made.add(new)
                if place + 1 < len(symbols):
                    totals[second, symbols[place + 1]] -= weight
                    totals[new := (joined, symbols[place + 1])] += weight
                    holders[new].append(index)
                    made.add(new)
            place += 1
    del totals[pair]
    return made
