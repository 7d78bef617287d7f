"""Rewrite a training pair afresh in each epoch: with slots to place, and with BPE-dropout."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from fairseq_memfusion.text import spacing
from fairseq_memfusion.text.lexicon import Lexicon
from fairseq_memfusion.text.literals import find_literals
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.slots import SLOTS, TERM, Span, assign, with_slots, without_overlaps

# Shares of the pairs. Some stay as they are, for the searches that fill no slots.
_WITH_LITERALS, _WITH_TERMS = 0.9, 0.3
_AS_TERM = 0.4  # of such a pair's linked phrases

Words = list[str]


class Lessons:
    """A slot is only ever shown on both sides, so a model learns that none may be left out."""

    def __init__(self, pipeline: TextPipeline, lexicon: Lexicon | None = None) -> None:
        self.pipeline, self.lexicon = pipeline, lexicon

    def draw(self, random: Random) -> tuple[bool, bool]:
        """Whether a pair is to have slots for its literals, and for terms."""
        chance = random.random() if self.lexicon else _WITH_TERMS
        return chance < _WITH_LITERALS, chance < _WITH_TERMS

    def literals(self, source: Words, target: Words) -> tuple[list[Span], list[Span]]:
        """Those that both sides have equally often. 3.3 V is 3.3V."""
        sides: list[dict[str, list[Span]]] = [defaultdict(list), defaultdict(list)]
        for side, words in zip(sides, (source, target), strict=True):
            for span in find_literals(self.pipeline.words.join(words)):
                key = span.text.replace(" ", "")
                side[key].append(span._replace(text=key))
            if not side:
                break
        shared = [key for key, spans in sides[0].items() if len(spans) == len(sides[1][key])]
        ones, others = ([span for key in shared for span in side[key]] for side in sides)
        return ones, others

    def with_slots(
        self,
        pair: Sequence[Words],
        literals: Sequence[list[Span]],
        has_terms: bool,
        random: Random,
    ) -> list[Words]:
        texts = [self.pipeline.words.join(words) for words in pair]
        sides = [list(spans) for spans in literals]
        if has_terms and self.lexicon:
            self._add_terms(self.lexicon, pair, texts, sides, random)
        # Every symbol must be learnt, and none as a position.
        kinds = dict.fromkeys(span.kind for span in sides[0])
        choices = {kind: random.sample(SLOTS[kind], len(SLOTS[kind])) for kind in kinds}
        symbols = dict(zip((s.text for s in sides[0]), assign(sides[0], choices), strict=True))
        return [
            with_slots(words, text, spans, [symbols[span.text] for span in spans], words is pair[0])
            for words, text, spans in zip(pair, texts, map(sorted, sides), strict=True)
        ]

    def _add_terms(
        self,
        lexicon: Lexicon,
        pair: Sequence[Words],
        texts: list[str],
        sides: list[list[Span]],
        random: Random,
    ) -> None:
        places = [list(spacing.located(*side)) for side in zip(pair, texts, strict=True)]
        for number, link in enumerate(lexicon.links(pair[0], pair[1], random)):
            if random.random() >= _AS_TERM:
                continue
            longer = [
                spans + [Span(at[r[0]][1], at[r[-1]][2], TERM, f" {number}") for r in runs]
                for spans, at, runs in zip(sides, places, link, strict=True)
            ]
            if all(len(without_overlaps(spans)) == len(spans) for spans in longer):
                sides[:] = longer
