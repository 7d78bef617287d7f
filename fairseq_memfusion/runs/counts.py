"""`RUN/counts.SPLIT.json`: each sentence's n-gram counts. With them a report need not score again,
and can test a difference where the references are not at hand."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_memfusion.runs.scored import Scored, checksum_of
from fairseq_memfusion.text.lines import write_text_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Counts:
    lengths: list[int]  # of the sources
    rows: np.ndarray  # each sentence's `Scorer.counts`

    def save(self, scores: Path, text_checksum: str, translations: list[str]) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "text_sha256": text_checksum,
            "translations_sha256": checksum_of(translations),
            "lengths": self.lengths,
            "rows": self.rows.tolist(),
        }
        write_text_atomically(_beside(scores), json.dumps(content, separators=(",", ":")) + "\n")

    @classmethod
    def load(cls, run: Scored) -> "Counts | None":
        """None if they are missing, damaged or of other translations: they can be counted anew."""
        try:
            found = json.loads(_beside(run.path).read_bytes())
            counts = cls(list(map(int, found["lengths"])), np.array(found["rows"], np.int64))
            fits = (
                (found["format_version"], found["text_sha256"]) == (FORMAT_VERSION, run.checksum)
                and len(counts.lengths) == len(counts.rows) == run.sentences
                and counts.rows.ndim == 2
                and counts.rows.min() >= 0
                and (
                    not run.translations
                    or found["translations_sha256"] == checksum_of(run.translations)
                )
            )
        except (OSError, ValueError, KeyError, TypeError, OverflowError):
            return None
        return counts if fits else None


def _beside(scores: Path) -> Path:
    """Named so that `*.json` takes it along, and `test.*.json` does not take it for scores."""
    return scores.with_name(f"counts.{scores.name}")
