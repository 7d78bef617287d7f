"""A fairseq data folder, with or without our text pipeline."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.languages import file_code
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.pipeline import REVERSE_LEAKS_FILE, TextPipeline
from fairseq_memfusion.text.report import REPORT_FILE
from fairseq_memfusion.text.weight_file import read_weights


class DataFolder:
    def __init__(self, path: Path) -> None:
        if not any(path.glob("dict.*.txt")):
            cause = "has no dict.*.txt" if path.is_dir() else "is not a folder"
            raise InputError(f"{path} {cause}: make a data folder with preprocess.sh")
        self.path = path

    @cached_property
    def pipeline(self) -> TextPipeline | None:
        return TextPipeline.load(self.path) if TextPipeline.exists(self.path) else None

    def direction(self, source: str | None, target: str | None) -> tuple[str | None, str | None]:
        """Complete the user's choice of languages. The folder serves both directions."""
        if not self.pipeline:
            return source, target
        stored = self.pipeline.source_lang, self.pipeline.target_lang
        given = [lang and file_code(lang) for lang in (source, target)]
        for first, second in (stored, stored[::-1]):
            if given[0] in (None, first) and given[1] in (None, second):
                return first, second
        asked = "-".join(lang or "?" for lang in given)
        raise InputError(f"{self.path} holds {'-'.join(stored)}, not {asked}")

    def leaks(self, source_lang: str) -> list[int]:
        """The training pairs whose source is held out, which only the other direction has."""
        path = self.path / REVERSE_LEAKS_FILE
        if not (self.pipeline and source_lang == self.pipeline.target_lang and path.exists()):
            return []
        try:
            return [int(line) - 1 for line in read_lines(path)]
        except ValueError:
            raise InputError(f"{path}: damaged (it should hold line numbers)") from None

    def weights(self, expected: int) -> np.ndarray | None:
        """Of each of the `expected` training pairs. None if all are real, and weigh 1."""
        return read_weights(self.path, expected)[0]

    def made_up(self, expected: int) -> np.ndarray:
        """True for each training pair that came from --made-up. Those are the last."""
        return np.arange(expected) >= expected - read_weights(self.path, expected)[1]

    @cached_property
    def report(self) -> dict[str, Any]:
        try:
            return {**json.loads((self.path / REPORT_FILE).read_bytes())}
        except (OSError, ValueError, TypeError):  # nothing depends on it that has no default
            return {}

    def has_text(self, split: str) -> bool:
        return bool(self.pipeline) and (self.path / "raw" / f"{split}.src").is_file()

    def raw_path(self, split: str, lang: str) -> Path:
        """The original text of one side of a split."""
        if not self.pipeline:
            raise InputError(f"{self.path} has no original text: make it with preprocess.sh")
        path = (
            self.path / "raw" / f"{split}.{'src' if lang == self.pipeline.source_lang else 'tgt'}"
        )
        if not path.is_file():
            raise InputError(f"{self.path} has no split {split!r}: {path} is missing")
        return path

    def references(self, split: str, lang: str, expected: int) -> list[str]:
        return _one_for_each(self.raw_path(split, lang), expected)

    def has_documents(self, split: str) -> bool:
        return (self.path / "raw" / f"{split}.doc").is_file()

    def documents(self, split: str, expected: int) -> list[str]:
        """The name of each pair's document."""
        if not self.has_documents(split):
            raise InputError(
                f"{self.path} has no documents in {split}: give preprocess.sh --document-column"
            )
        return _one_for_each(self.path / "raw" / f"{split}.doc", expected)


def _one_for_each(path: Path, expected: int) -> list[str]:
    lines = list(read_lines(path))
    if len(lines) != expected:
        raise InputError(f"{path} has {len(lines)} lines for {expected} sentences")
    return lines
