"""Raw lines for fairseq-interactive, under the rules of `memfusion translate`.

It hands the task only a batch's tokens and lengths. But it makes each batch just before
translating it, so the lines' segments and annotations can wait here.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.search.lines import Line, LineEncoder
from fairseq_memfusion.text.dictionary import EOS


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
        self._read, tokens = self._encode(texts), self._encode.source.tokens
        parts = [
            [tokens(segment.pieces) for segment in line.segments] or [np.array([EOS])]
            for line in self._read
        ]
        self._tokens = [torch.from_numpy(np.concatenate(line)) for line in parts]
        return self._tokens, [1] * len(texts)

    def holds(self, tokens: list[Tensor]) -> bool:
        return tokens is self._tokens

    def collate(self, dataset: Any, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = type(dataset).collater(dataset, samples)
        self.batch = batch["id"].tolist() if batch else []
        return batch

    def take(self, constraints: Tensor | None) -> tuple[list[int], list[Line]]:
        """The batch's line numbers, from 1, and its lines."""
        places, self.batch = self.batch, []
        numbers = [self._read_before + place + 1 for place in places]
        lines = [self._read[place] for place in places]
        if constraints is not None:
            for number, line, own in zip(numbers, lines, constraints, strict=True):
                if line.sources[1:] and own[0]:  # a row starts with the number of its phrases
                    raise InputError(
                        f"input line {number} is too long to be translated in one piece, as its "
                        "constraints need: split it into sentences"
                    )
        return numbers, lines
