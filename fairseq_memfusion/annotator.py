"""Supplies what a model needs to know of a source besides its tokens: tags, heads, vectors."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import Needs
from fairseq_memfusion.pretrained.bert import Bert
from fairseq_memfusion.pretrained.cache import cached_vectors
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.text.analysis import Analysis
from fairseq_memfusion.text.pipeline import TextPipeline

# By key of a batch's net_input: for each sentence, an array with a row for each token.
PerSentence = Mapping[str, Sequence[Any]]


class Annotator:
    """Models say what they `require` as they are built, which is before any data is loaded."""

    def __init__(self, folder: DataFolder, lang: str, device: str) -> None:
        self.folder, self.lang, self.device = folder, lang, device
        self.analysis: Analysis | None = None
        self.bert: Bert | None = None

    @cached_property
    def _pipeline(self) -> TextPipeline:
        if not self.folder.pipeline:
            raise InputError(
                f"{self.folder.path} has no text for --source-bert: make it with preprocess.sh"
            )
        return self.folder.pipeline

    def require(self, needs: Needs, arch: str) -> None:
        if needs.tags or needs.heads:
            self.analysis = self._analysis_for(needs, arch)
        if needs.bert and self._pipeline:
            bert = Bert(needs.bert).to(self.device)
            if self.bert and self.bert.fingerprint() != bert.fingerprint():
                raise InputError(
                    f"an ensemble takes one --source-bert, not {self.bert.name} and {bert.name}"
                )
            self.bert = self.bert or bert

    def _analysis_for(self, needs: Needs, arch: str) -> Analysis:
        analysis = Analysis.load(self.folder.path)
        if analysis and analysis.lang != self.lang:
            analysis = None
        lacking = [
            *["part-of-speech tags"] * (needs.tags and not (analysis and analysis.tags)),
            *["dependency heads"] * (needs.heads and not (analysis and analysis.has_heads)),
        ]
        if lacking or not analysis:
            tagger = (
                "a spaCy pipeline with a parser" if needs.heads else "jieba or a spaCy pipeline"
            )
            raise InputError(
                f"{arch} needs {' and '.join(lacking)} for its {self.lang} source, and "
                f"{self.folder.path} has none: add them with preprocess.sh --src {self.lang} and "
                f"--tagger ({tagger}) or --conllu"
            )
        return analysis

    def sizes(self) -> tuple[int, int]:
        """The number of tags, and the width of the vectors."""
        return len(self.analysis.tags) if self.analysis else 0, self.bert.dim if self.bert else 0

    def identities(self, needs: Needs) -> dict[str, Tensor]:
        """Hashes for a checkpoint to hold: its weights mean nothing with other tags or vectors."""
        found = {}
        if needs.tags and self.analysis:
            found["tags"] = json.dumps(self.analysis.tags)
        if needs.bert and self.bert:
            found["bert"] = self.bert.fingerprint()
        return {
            name: torch.tensor(list(hashlib.sha256(text.encode()).digest()))
            for name, text in found.items()
        }

    def of_split(self, split: str, sizes: Any, cache: Path | None) -> PerSentence:
        found: dict[str, Sequence[Any]] = {}
        if self.analysis:
            found["src_analysis"] = self.analysis.split(split, sizes)
        if self.bert:
            lines, spans = self._located(self.folder.references(split, self.lang, len(sizes)))
            for number, (pieces, size) in enumerate(zip(spans, sizes, strict=True), 1):
                if len(pieces) + 1 != size:
                    path = self.folder.raw_path(split, self.lang)
                    raise InputError(f"{path}, line {number}: not the text that was binarised")
            found["src_vectors"] = (
                cached_vectors(self.bert, lines, spans, cache)
                if cache
                else self.bert.vectors(lines, spans)
            )
        return found

    def of_lines(self, lines: list[str]) -> PerSentence:
        found: dict[str, Sequence[Any]] = {}
        if self.analysis:
            found["src_analysis"] = self.analysis.of_lines(lines, self._pipeline)
        if self.bert:
            found["src_vectors"] = self.bert.vectors(*self._located(lines))
        return found

    def _located(self, lines: list[str]) -> tuple[list[str], list[Any]]:
        """The lines as the model reads them, and where in them its pieces are."""
        lines = [self._pipeline.normalize(line, self.lang) for line in lines]
        return lines, [self._pipeline.spans(line, self.lang) for line in lines]


def as_grids(annotations: PerSentence, sentences: list[int], mask: Tensor) -> dict[str, Tensor]:
    """Those sentences' rows, laid out like their tokens: [batch, length, ...]."""
    grids = {}
    for key, arrays in annotations.items():
        rows = torch.cat([torch.as_tensor(arrays[index]) for index in sentences])
        grids[key] = rows.new_zeros(*mask.shape, rows.size(1)).index_put_((mask,), rows)
    return grids
