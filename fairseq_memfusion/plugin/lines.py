"""Translates lines with any of fairseq's generators, and gives hypotheses with slots filled."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor

from fairseq_memfusion.plugin.generator import Beam, Generator, fairseq_hypothesis
from fairseq_memfusion.search.beam import Source
from fairseq_memfusion.search.lines import Line, SourceEncoder, by_line, searched
from fairseq_memfusion.text.dictionary import EOS
from fairseq_memfusion.text.filling import Segment

_MOST_SEGMENTS = 128  # in one batch of fairseq's generator
_FIRST_LOAN = 1 << 30


class LendingDictionary(Dictionary):
    """fairseq writes a translation from its token numbers, and a slot's text may have pieces that
    no model knows. Those get numbers on loan, which leave the dictionary's size as it is."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._loans: dict[str, int] = {}
        self._lent: list[str] = []

    def lend(self, piece: str) -> int:
        if piece not in self.indices and piece not in self._loans:
            self._loans[piece] = _FIRST_LOAN + len(self._lent)
            self._lent.append(piece)
        return self._loans.get(piece) or self.indices[piece]

    def __getitem__(self, index: Any) -> str:
        index = int(index)
        return (
            self._lent[index - _FIRST_LOAN] if index >= _FIRST_LOAN else super().__getitem__(index)
        )


def translate_lines(
    lines: list[Line],
    encoder: SourceEncoder,
    dictionary: LendingDictionary,
    generator: Any,
    models: Any,
    constraints: Tensor | None = None,
) -> list[Beam]:
    """A hypothesis lists what it lacks under "missing". `constraints` has a row for each line."""
    device, pieces_of = next(models[0].parameters()).device, partial(_pieces, dictionary)
    by_fairseq = partial(_by_length, partial(generator.generate, models), device)
    if constraints is None:
        search = generator.search if isinstance(generator, Generator) else by_fairseq
        beams = searched(lines, search, pieces_of)
    else:
        rows = [row for row, line in enumerate(lines) for _ in line.sources]
        beams = by_fairseq([x for line in lines for x in line.sources], constraints[rows])
    for segment, beam in zip((s for line in lines for s in line.segments), beams, strict=True):
        for hypothesis in beam if segment.slots else ():
            _fill(hypothesis, segment, encoder, dictionary)
    all_ways = by_line(lines, beams, lambda h: float(h["score"]), max(map(len, beams), default=1))
    return [
        [parts[0] if len(parts) == 1 else _joined(line, parts, score) for score, parts in ways]
        for line, ways in zip(lines, all_ways, strict=True)
    ]


def _pieces(dictionary: LendingDictionary, hypothesis: dict[str, Any]) -> list[str]:
    return [dictionary[token] for token in hypothesis["tokens"][:-1].tolist()]


def _fill(
    hypothesis: dict[str, Any],
    segment: Segment,
    encoder: SourceEncoder,
    dictionary: LendingDictionary,
) -> None:
    pieces = _pieces(dictionary, hypothesis)
    filled, hypothesis["missing"] = segment.fill(pieces)
    shown = encoder.shown(segment, pieces, filled)
    hypothesis["tokens"] = torch.tensor([*map(dictionary.lend, shown.pieces), EOS])
    scores = hypothesis["positional_scores"].float().cpu().numpy()
    hypothesis["positional_scores"] = torch.from_numpy(shown.scores(scores)).float()
    if isinstance(alignment := hypothesis["alignment"], list) and alignment:
        if isinstance(alignment[0], tuple):
            source_of = {target: int(shown.columns[source]) for source, target in alignment}
            rows = enumerate(shown.rows.tolist())
            hypothesis["alignment"] = [(source_of[row], n) for n, row in rows if row in source_of]
        else:  # soft, as text
            weights = torch.tensor([list(map(float, row)) for row in alignment]).numpy()
            hypothesis["alignment"] = [[f"{x:.6f}" for x in r] for r in shown.attention(weights)]


def _by_length(
    generate: Callable[..., list[Beam]],
    device: torch.device,
    sources: list[Source],
    constraints: Tensor | None = None,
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


def _joined(line: Line, parts: list[dict[str, Any]], score: float) -> dict[str, Any]:
    """Only the last end mark is kept. With no parts, there is nothing else."""
    tokens = [token for part in parts for token in part["tokens"][:-1].tolist()]
    scores = [x for part in parts for x in part["positional_scores"][:-1].tolist()]
    end = float(parts[-1]["positional_scores"][-1]) if parts else 0.0
    whole = fairseq_hypothesis(*map(torch.tensor, ([*tokens, EOS], [*scores, end], score)))
    whole["missing"] = [item for part in parts for item in part.get("missing", ())]
    whole["alignment"], source, target = [], 0, 0
    for part, segment in zip(parts, line.segments, strict=True):
        if isinstance(part["alignment"], list):
            whole["alignment"] += [(source + i, target + j) for i, j in part["alignment"]]
        source, target = source + len(segment.pieces), target + len(part["tokens"]) - 1
    return whole
