"""Beam search by fairseq's rules, for any engine that can take a model's steps.

At each step, all continuations of a sentence's hypotheses are ranked by total log-probability. An
end mark among the best `beam` finishes a hypothesis, and the best `beam` others go on. A sentence
is done with `beam` finished hypotheses, or at its length limit.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.recipes import SEARCH
from fairseq_memfusion.search.debts import Debts
from fairseq_memfusion.text.dictionary import EOS, PAD, SPECIALS, UNK

# The log-probability of a word that a step did not score. It is finite, so that a search can
# still force the word: an end mark at the length limit, a prefix, a constraint.
UNSCORED = -100.0
TIDY_AFTER = 40  # hypotheses of a sentence, over all steps, between two calls of `keep`
_IDLE_SHARE = 0.1  # finished sentences ride along until they are this much of a batch
_FEWEST_WITH_SLOTS = 8  # words scored, since some of the best may be slots that are used up
_BY_SENTENCE = "sentences", "limits", "tokens", "rows_before", "costs", "alive", "ceilings"


@dataclass(frozen=True)
class Settings:
    beam: int = int(SEARCH["beam"])
    nbest: int = 1
    max_len_a: float = SEARCH["max_len_a"]
    max_len_b: int = int(SEARCH["max_len_b"])
    min_len: int = 1
    length_penalty: float = 1.0
    unknown_penalty: float = math.inf
    # These two are not fairseq's. The search gives up on a sentence whose open hypotheses score
    # `margin` under an ended one, and on a hypothesis whose total is `prune` under the best.
    margin: float | None = None
    prune: float | None = None
    # Nor are these, for sources with slots. See search/debts.py.
    slot_price: float = 0.5
    slot_fine: float = 0.0  # for each that a hypothesis ends without
    spare_words: int = 3  # scored beyond the beam: padding, <unk> and the end mark may be the best


@dataclass(frozen=True)
class Source:
    tokens: np.ndarray  # with the end mark
    annotations: Mapping[str, Any] = field(default_factory=dict)  # each with a row for each token
    slots: tuple[int, ...] = ()  # target tokens that a translation must have, as often as listed
    unused: tuple[int, ...] = ()  # and those that it must not have, unless they are among these
    trial: "Source | None" = None  # of its segment's trial
    is_trial: bool = False  # another source stands behind it, in case it loses a slot


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # with the end mark
    score: float  # the log-probability, over the length to the power of the penalty
    totals: list[float]  # the log-probability up to each token
    attention: np.ndarray | None = None  # [tokens, source tokens]
    missing: int = 0  # of the source's slots, and one more if they left it no word to go on with

    def turned_round(self) -> "Hypothesis":
        """Each token keeps its own score and attention, and the end mark its place."""
        order = np.append(np.arange(len(self.tokens) - 1)[::-1], -1)
        totals = np.diff(self.totals, prepend=0)[order].cumsum().tolist()
        attention = None if self.attention is None else self.attention[order]
        tokens = [self.tokens[place] for place in order]
        return Hypothesis(tokens, self.score, totals, attention, self.missing)


# [sentences, hypotheses, ...]: the log-probabilities of the best next words, those words, and the
# end mark's. Then the attention, [sentences hypotheses, source], if it is wanted.
Choices = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]


class Engine(Protocol):
    """Runs a model. See `Steps` for what each method means."""

    longest_target: int
    columns: int  # the words that a step scores

    def begin(self, sources: list[Source]) -> Any: ...

    def step(
        self,
        state: Any,
        tokens: np.ndarray,
        parents: np.ndarray,
        best: int,
        alive: np.ndarray | None = None,
    ) -> Choices: ...

    def keep(self, state: Any, sentences: np.ndarray) -> None: ...


def padded(sources: list[Source]) -> np.ndarray:
    grid = np.full((len(sources), max(len(source.tokens) for source in sources)), PAD, np.int64)
    for row, source in zip(grid, sources, strict=True):
        row[: len(source.tokens)] = source.tokens
    return grid


class _End(NamedTuple):
    score: float
    cost: float
    step: int
    row: int
    missing: int


class _Search:
    """A cost is a negated log-probability. The arrays have a row for each sentence in the batch,
    and a column for each of its hypotheses, cheapest first."""

    def __init__(self, engine: Engine, sources: list[Source], settings: Settings) -> None:
        self.engine, self.settings, self.state = engine, settings, engine.begin(sources)
        self.best = min(settings.beam + settings.spare_words, engine.columns)
        self.penalties = np.zeros(len(SPECIALS) + 1, np.float32)  # the last is for every word
        self.penalties[[PAD, EOS, UNK]] = math.inf, math.inf, settings.unknown_penalty
        self.ends: list[list[_End]] = [[] for _ in sources]
        # For each step: its hypotheses' tokens, costs, rows in the step before, and attention.
        self.trail: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]] = []

        self.sentences = np.arange(len(sources))
        self.limits = np.array([_limit(len(s.tokens), engine, settings) for s in sources])
        self.tokens = np.full((len(sources), 1), EOS, np.int64)
        self.parents = self.rows_before = self.sentences[:, None]
        self.alive: np.ndarray | None = None
        self.costs = np.zeros((len(sources), 1), np.float32)
        # A sentence is finished once its best hypothesis costs this much for each token.
        self.ceilings = np.full(len(sources), math.inf)
        self.debts = None
        if any(source.slots for source in sources):
            self.debts = Debts([(s.slots, s.unused) for s in sources], settings.slot_price)
            self.costs += settings.slot_price * self.debts.counts()
            self.best = min(max(self.best, _FEWEST_WITH_SLOTS), engine.columns)

    def run(self) -> None:
        settings, first_limit, untidy = self.settings, int(self.limits.min()), 0
        for step in count():
            end_costs, finished = self._extend(), []
            if step >= first_limit:
                self.costs[self.limits <= step] = math.inf  # only the end mark is left
            worst = self.costs[:, -1:] if self.costs.shape[1] == settings.beam else math.inf
            divisor = (step + 1) ** settings.length_penalty
            if np.count_nonzero(ending := end_costs < worst):
                self._finish_hypotheses(np.where(ending, end_costs, math.inf), step, divisor)
            if step >= first_limit or any(self.ends):
                finished = (~(self.costs[:, 0] < self.ceilings * divisor)).nonzero()[0].tolist()
                if len(finished) == len(self.costs):
                    return
                self.costs[finished] = math.inf
            if settings.prune is not None:
                self._prune(settings.prune)
            untidy += end_costs.shape[1]
            if len(finished) > _IDLE_SHARE * len(self.costs) or untidy >= TIDY_AFTER:
                self._drop(finished, end_costs.shape[1])
                untidy = 0

    def _extend(self) -> np.ndarray:
        """Go on with the best continuations, and give the cost of ending each last hypothesis."""
        before, best = self.costs, self.best
        scores, words, end, attention = self.engine.step(
            self.state, self.tokens, self.parents, best, self.alive
        )
        self.trail.append((self.tokens, before, self.rows_before, attention))
        costs = self.penalties.take(words, mode="clip")
        costs -= scores
        costs += before[:, :, None]
        end_costs = before - end[:, :, 0]
        if self.debts:
            costs += self.debts.prices(words)
            self.owed = self.debts.counts()
            end_costs += self.settings.slot_fine * self.owed
        chosen = costs.reshape(len(before), -1).argsort(1, "stable")[:, : self.settings.beam]
        if len(before) > 1:
            chosen += np.arange(0, costs.size, before.shape[1] * best)[:, None]
        self.tokens, self.costs = words.take(chosen), costs.take(chosen)
        self.parents = self.rows_before = chosen // best
        if self.debts:
            self.debts.follow(chosen, self.parents)
        return end_costs

    def _finish_hypotheses(self, end_costs: np.ndarray, step: int, divisor: float) -> None:
        beam, nbest, margin = self.settings.beam, self.settings.nbest, self.settings.margin
        _, before, *_ = self.trail[-1]
        for row in set(np.isfinite(end_costs).nonzero()[0].tolist()):
            found, is_stuck = self.ends[self.sentences[row]], self.costs[row, 0] == math.inf
            ranked = [(cost, -1) for cost in self.costs[row].tolist()]
            ranked += zip(end_costs[row].tolist(), count(row * end_costs.shape[1]))
            for cost, ended in sorted(ranked)[:beam]:
                if ended < 0 or cost == math.inf or len(found) == beam:
                    continue
                missing = self.owed.item(ended) if self.debts else 0
                cost -= self.settings.slot_fine * missing
                is_scored = round(before.item(ended) - cost) != UNSCORED
                missing += is_stuck and step < self.limits[row] and self.debts is not None
                if is_stuck or (is_scored and step >= self.settings.min_len):
                    found.append(_End(-cost / divisor, cost, step, ended, int(missing)))
            if len(found) == beam:
                self.ceilings[row] = -math.inf
            elif margin is not None and len(whole := [e for e in found if not e.missing]) >= nbest:
                self.ceilings[row] = margin - sorted(whole)[-nbest].score

    def _prune(self, distance: float) -> None:
        """End marks are not pruned: they are what stops a hypothesis that repeats itself."""
        self.alive = self.costs < self.costs[:, :1] + distance
        if len(self.costs) > 1:
            self.costs[~self.alive] = math.inf
        else:  # a narrower grid is cheaper than one with gaps
            kept, self.alive = np.s_[:, : max(1, np.count_nonzero(self.alive))], None
            self.tokens, self.costs = self.tokens[kept], self.costs[kept]
            self.parents = self.rows_before = self.parents[kept]
            if self.debts:
                self.debts.keep(kept)

    def _drop(self, finished: list[int], width: int) -> None:
        going = np.array(sorted(set(range(len(self.costs))).difference(finished)))
        self.engine.keep(self.state, going)
        if self.debts:
            self.debts.keep(going)
        for name in _BY_SENTENCE:
            if (rows := getattr(self, name)) is not None:
                setattr(self, name, rows[going])
        self.parents = self.rows_before - ((going - np.arange(len(going))) * width)[:, None]

    def traced_back(self, end: _End, source: Source) -> Hypothesis:
        tokens, totals, weights, row = [EOS], [-end.cost], [], end.row
        for step_tokens, costs, rows_before, attention in self.trail[end.step :: -1]:
            tokens.append(step_tokens.item(row))
            totals.append(-costs.item(row))
            if attention is not None:
                weights.append(attention[row, : len(source.tokens)])
            row = rows_before.item(row)
        grid = np.stack(weights[::-1]) if weights else None
        tokens, totals, score = tokens[-2::-1], totals[-2::-1], end.score
        if source.slots:  # the prices are no part of a log-probability
            owed = len(source.slots) - np.cumsum([token in source.slots for token in tokens])
            totals = (totals + self.settings.slot_price * owed).tolist()
            score = totals[-1] / len(tokens) ** self.settings.length_penalty
        return Hypothesis(tokens, score, totals, grid, end.missing)


def beam_search(
    engine: Engine, sources: list[Source], settings: Settings
) -> list[list[Hypothesis]]:
    """Each source's `nbest`, best first. Its limit comes from its own length, and no other's."""
    search = _Search(engine, sources, settings)
    search.run()
    if not all(search.ends):
        raise InputError("the model gives no finite score: its weights are damaged")
    return [
        [
            search.traced_back(end, source)
            for end in sorted(found, key=lambda end: (end.missing, -end.score))[: settings.nbest]
        ]
        for source, found in zip(sources, search.ends, strict=True)
    ]


def _limit(source_length: int, engine: Engine, settings: Settings) -> int:
    most = engine.longest_target - 1
    if settings.min_len > most:
        raise InputError(f"--min-len is {settings.min_len}, over the model's limit of {most}")
    limit = int(settings.max_len_a * source_length + settings.max_len_b)
    return min(max(limit, settings.min_len), most)
