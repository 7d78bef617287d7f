"""Raw lines for fairseq-interactive, under the rules of `memfusion translate`.

It hands the task only a batch's tokens and lengths. But it makes each batch just before
translating it, so the lines' segments and annotations can wait here.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.generator import Beam, Generator, fairseq_hypothesis
from fairseq_memfusion.search.beam import Source
from fairseq_memfusion.search.lines import Line, LineEncoder, best_combinations
from fairseq_memfusion.text.dictionary import EOS

_MOST_SEGMENTS = 128  # in one batch of fairseq's generator


class RawLines:
    def __init__(self, encode: LineEncoder) -> None:
        self._encode = encode
        self._read: list[Line] = []
        self._tokens: list[Tensor] = []
        self._read_before = 0
        self.batch: list[int] = []  # the lines that are to be translated next

    def read(self, texts: list[str]) -> tuple[list[Tensor], list[int]]:
        """The tokens that fairseq shows, and lengths that none of its limits can refuse."""
        self._read_before += len(self._read)
        self._read = self._encode(texts)
        parts = [
            [source.tokens for source in line.sources] or [np.array([EOS])] for line in self._read
        ]
        self._tokens = [torch.from_numpy(np.concatenate(line)) for line in parts]
        return self._tokens, [1] * len(texts)

    def holds(self, tokens: list[Tensor]) -> bool:
        return tokens is self._tokens

    def collate(self, dataset: Any, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = type(dataset).collater(dataset, samples)
        self.batch = batch["id"].tolist() if batch else []
        return batch

    def translate(self, generator: Any, models: Any, constraints: Tensor | None) -> list[Beam]:
        numbers, self.batch = self.batch, []
        lines = [self._read[number] for number in numbers]
        sources = [source for line in lines for source in line.sources]
        if isinstance(generator, Generator):
            return _by_line(lines, generator.search(sources))
        if constraints is not None:
            for number, line, own in zip(numbers, lines, constraints, strict=True):
                if line.sources[1:] and own[0]:  # a row starts with the number of its phrases
                    raise InputError(
                        f"input line {self._read_before + number + 1} is too long to be "
                        "translated in one piece, as its constraints need: split it into sentences"
                    )
            constraints = constraints[[i for i, line in enumerate(lines) for _ in line.sources]]
        device = next(models[0].parameters()).device
        generate = partial(generator.generate, models)
        return _by_line(lines, _by_length(generate, sources, constraints, device))


def _by_length(
    generate: Callable[..., list[Beam]],
    sources: list[Source],
    constraints: Tensor | None,
    device: torch.device,
) -> list[Beam]:
    """With no padding, since fairseq's generator takes its limit from a batch's padded length."""
    groups = defaultdict(list)
    found: dict[int, Beam] = {}
    for index, source in enumerate(sources):
        groups[len(source.tokens)].append(index)
    for length, group in groups.items():
        for start in range(0, len(group), _MOST_SEGMENTS):
            batch = group[start : start + _MOST_SEGMENTS]
            rows = [
                {"src_tokens": sources[i].tokens, "src_lengths": length, **sources[i].annotations}
                for i in batch
            ]
            inputs = {k: x.to(device) for k, x in torch.utils.data.default_collate(rows).items()}
            own = None if constraints is None else constraints[batch]
            found |= zip(batch, generate({"net_input": inputs}, constraints=own), strict=True)
    return [found[index] for index in range(len(sources))]


def _by_line(lines: list[Line], results: list[Beam]) -> list[Beam]:
    waiting, joined = iter(results), []
    for line in lines:
        beams = [next(waiting) for _ in line.sources]
        if len(beams) == 1:
            joined.append(beams[0])
            continue
        scores = [[float(hypothesis["score"]) for hypothesis in beam] for beam in beams]
        ways = best_combinations(scores, max(map(len, beams), default=1))
        joined.append(
            [
                _joined(line, [beam[i] for beam, i in zip(beams, picks, strict=True)], score)
                for score, picks in ways
            ]
        )
    return joined


def _joined(line: Line, parts: list[dict[str, Any]], score: float) -> dict[str, Any]:
    """Only the last end mark is kept. With no parts, there is nothing else."""
    tokens = [token for part in parts for token in part["tokens"][:-1].tolist()]
    scores = [x for part in parts for x in part["positional_scores"][:-1].tolist()]
    end = float(parts[-1]["positional_scores"][-1]) if parts else 0.0
    whole = fairseq_hypothesis(*map(torch.tensor, ([*tokens, EOS], [*scores, end], score)))
    whole["alignment"], source, target = [], 0, 0
    for part, pieces in zip(parts, line.pieces, strict=True):
        if isinstance(part["alignment"], list):
            whole["alignment"] += [(source + i, target + j) for i, j in part["alignment"]]
        source, target = source + len(pieces), target + len(part["tokens"]) - 1
    return whole
