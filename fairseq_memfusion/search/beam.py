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
from fairseq_memfusion.text.dictionary import EOS, PAD, SPECIALS, UNK

TIDY_EVERY = 8  # steps between two calls of `keep`, if no sentence ends
_IDLE_SHARE = 0.1  # finished sentences ride along until they are this much of a batch
_SPARE_WORDS = 3  # padding, <unk> and the end mark may be among a hypothesis's best


@dataclass(frozen=True)
class Settings:
    beam: int = int(SEARCH["beam"])
    nbest: int = 1
    max_len_a: float = SEARCH["max_len_a"]
    max_len_b: int = int(SEARCH["max_len_b"])
    min_len: int = 1
    length_penalty: float = 1.0
    unknown_penalty: float = math.inf
    # Give up on a sentence when its best open hypothesis scores this far under a finished one.
    margin: float | None = None


@dataclass(frozen=True)
class Source:
    tokens: np.ndarray  # with the end mark
    annotations: Mapping[str, Any] = field(default_factory=dict)  # each with a row for each token


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # with the end mark
    score: float  # the log-probability, over the length to the power of the penalty
    totals: list[float]  # the log-probability up to each token
    attention: np.ndarray | None = None  # [tokens, source tokens]


class Choices(NamedTuple):
    """A row for each hypothesis."""

    scores: np.ndarray  # the log-probabilities of its best next words
    words: np.ndarray
    end: np.ndarray  # [rows, 1]: that of the end mark
    attention: np.ndarray | None = None


class Engine(Protocol):
    """Runs a model. See `Steps` for what each method means."""

    longest_target: int
    columns: int  # the words that a step scores

    def begin(self, sources: list[Source]) -> Any: ...

    def step(self, state: Any, tokens: np.ndarray, parents: np.ndarray, best: int) -> Choices: ...

    def keep(self, state: Any, sentences: np.ndarray) -> None: ...


def padded(sources: list[Source]) -> np.ndarray:
    grid = np.full((len(sources), max(len(source.tokens) for source in sources)), PAD, np.int64)
    for row, source in zip(grid, sources, strict=True):
        row[: len(source.tokens)] = source.tokens
    return grid


class _Step(NamedTuple):
    """The hypotheses that went into a step, by row."""

    tokens: np.ndarray
    totals: np.ndarray
    rows_before: np.ndarray
    attention: np.ndarray | None


class _End(NamedTuple):
    score: float
    total: float
    step: int
    row: int


def beam_search(
    engine: Engine, sources: list[Source], settings: Settings
) -> list[list[Hypothesis]]:
    """Each source's `nbest`, best first. Its limit comes from its own length, and no other's."""
    beam, best = settings.beam, min(settings.beam + _SPARE_WORDS, engine.columns)
    penalties = np.zeros(len(SPECIALS) + 1, np.float32)  # the last is that of every word
    penalties[[PAD, EOS, UNK]] = math.inf, math.inf, settings.unknown_penalty
    limits = np.array([_limit(len(s.tokens), engine.longest_target, settings) for s in sources])
    first_limit = limits.min()

    state = engine.begin(sources)
    sentences = np.arange(len(sources))  # those in the batch. The arrays below have their rows
    tokens = np.full((len(sources), 1), EOS, np.int64)
    parents = rows_before = np.zeros_like(tokens)
    totals = np.zeros((len(sources), 1), np.float32)
    to_beat = np.full(len(sources), -math.inf)
    trail: list[_Step] = []
    ends: list[list[_End]] = [[] for _ in sources]
    finished: set[int] = set()
    tidied = 0
    for step in count():
        scores, words, end, attention = engine.step(state, tokens, parents, best)
        trail.append(_Step(tokens, totals, rows_before, attention))
        size, width = tokens.shape
        end = end.reshape(size, width) + totals
        scores = scores - penalties.take(words, mode="clip")
        scores += totals.reshape(-1, 1)
        chosen = (-scores.reshape(size, -1)).argsort(1, kind="stable")[:, :beam]
        parents = chosen // best
        chosen += np.arange(0, scores.size, width * best)[:, None]
        tokens, totals, rows_before = words.take(chosen), scores.take(chosen), chosen // best

        if step >= settings.min_len:
            if step >= first_limit:
                totals[limits <= step] = -math.inf  # only the end mark is left
            ending = end > (totals[:, -1:] if totals.shape[1] == beam else -math.inf)
            divisor = (step + 1) ** settings.length_penalty
            for row in set(ending.nonzero()[0].tolist()):
                found = ends[sentences[row]]
                for total, place in _endings(end[row].tolist(), totals[row].tolist(), beam):
                    found.append(_End(total / divisor, total, step, row * width + place))
                del found[beam:]
                if len(found) == beam:
                    to_beat[row] = math.inf
                elif settings.margin is not None and len(found) >= settings.nbest:
                    to_beat[row] = sorted(found)[-settings.nbest].score - settings.margin
            if finished_now := (~(totals[:, 0] > to_beat * divisor)).nonzero()[0].tolist():
                totals[finished_now] = -math.inf
                finished = set(finished_now)
                if len(finished) == size:
                    break
        if len(finished) > _IDLE_SHARE * size or step - tidied >= TIDY_EVERY:
            going = np.array([row for row in range(size) if row not in finished])
            engine.keep(state, going)
            batch = sentences, tokens, parents, rows_before, totals, limits, to_beat
            sentences, tokens, parents, rows_before, totals, limits, to_beat = (
                array[going] for array in batch
            )
            finished, tidied = set(), step

    if not all(ends):
        raise InputError("the model gives no finite score: its weights are damaged")
    return [
        [
            _traced_back(end, trail, len(source.tokens))
            for end in sorted(found, key=lambda end: -end.score)[: settings.nbest]
        ]
        for source, found in zip(sources, ends, strict=True)
    ]


def _limit(source_length: int, longest: int, settings: Settings) -> int:
    limit = min(int(settings.max_len_a * source_length + settings.max_len_b), longest - 1)
    if limit < settings.min_len:
        raise InputError(f"--min-len is {settings.min_len}, over the length limit of {limit}")
    return limit


def _endings(ends: list[float], others: list[float], beam: int) -> list[tuple[float, int]]:
    """The totals and places of the end marks that are among a sentence's best continuations."""
    ranked = sorted([(-total, -1) for total in others] + [(-t, i) for i, t in enumerate(ends)])
    return [(-cost, place) for cost, place in ranked[:beam] if place >= 0 and cost < math.inf]


def _traced_back(end: _End, trail: list[_Step], source_length: int) -> Hypothesis:
    tokens, totals, attention, row = [EOS], [end.total], [], end.row
    for step in trail[end.step :: -1]:
        tokens.append(step.tokens.item(row))
        totals.append(step.totals.item(row))
        if step.attention is not None:
            attention.append(step.attention[row, :source_length])
        row = step.rows_before.item(row)
    grid = np.stack(attention[::-1]) if attention else None
    return Hypothesis(tokens[-2::-1], end.score, totals[-2::-1], grid)
