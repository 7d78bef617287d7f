"""What a glossary costs `Translator`: none, the one given, and that one filled up to 50,000 terms.

The added terms are pairs of the text's own words that it never has side by side. So every word
begins some term, the matches stay the same, and any difference in time comes from the size.
"""

import argparse
import random
import re
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from fairseq_memfusion import Translator
from fairseq_memfusion.text.lines import read_lines, write_lines
from fairseq_memfusion.text.readers.terms import read_terms


def filled_up(terms: dict[str, str], lines: list[str], size: int) -> dict[str, str]:
    words = re.findall(r"[a-z]+", " ".join(lines).lower())
    adjacent = {(first, second[:3]) for first, second in pairwise(words)}  # plurals too
    choices, rng = sorted({word for word in words if len(word) > 3}), random.Random(1)
    filled, translations = dict(terms), list(terms.values())
    if len(choices) ** 2 < 4 * size:
        raise SystemExit(f"the text has too few different words to make {size:,} terms of")
    while len(filled) < size:
        first, second = rng.sample(choices, 2)
        if (first, second[:3]) not in adjacent:
            filled.setdefault(f"{first} {second}", rng.choice(translations))
    return filled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path, help="English, a sentence a line")
    parser.add_argument("glossary", type=Path)
    parser.add_argument("--terms", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--fast", action="store_true")
    args = parser.parse_args()

    lines, plain = list(read_lines(args.text)), Translator.load(args.model, fast=args.fast)
    langs = plain.source_lang, plain.target_lang
    terms = {pair.source: pair.target for pair in read_terms(args.glossary, langs)}
    translators, loading = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch, "terms.tsv")
        rows = [langs, *filled_up(terms, lines, args.terms).items()]
        write_lines(large, map("\t".join, rows))
        for size, path in {0: None, len(terms): args.glossary, args.terms: large}.items():
            start = time.perf_counter()
            translators[size] = Translator.load(args.model, fast=args.fast, glossary=path)
            loading[size] = time.perf_counter() - start

    print("| terms | loading | a line of a file | ratio | a line alone | ratio |")
    print("|---|---|---|---|---|---|")
    calls = [lines], [[line] for line in lines[:200]]
    times: dict[int, tuple[list[float], ...]] = {size: ([], []) for size in translators}
    for _ in range(args.rounds):
        for size, translator in translators.items():
            for taken, batches in zip(times[size], calls, strict=True):
                start = time.perf_counter()
                count = sum(len(list(translator.hypotheses(batch))) for batch in batches)
                taken.append(1000 * (time.perf_counter() - start) / count)
    for size, both in times.items():
        medians = zip(*(map(statistics.median, x) for x in (both, times[0])), strict=True)
        cells = " | ".join(f"{ours:.2f} ms | {ours / none:.2f}" for ours, none in medians)
        print(f"| {size:,} | {loading[size]:.2f} s | {cells} |")


if __name__ == "__main__":
    main()
