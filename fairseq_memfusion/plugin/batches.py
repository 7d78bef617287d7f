"""What the task adds to fairseq's batches: rewritten pairs, annotations, and the original text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_memfusion.annotator import PerSentence, as_grids
from fairseq_memfusion.plugin.examples import Examples
from fairseq_memfusion.search.carried import carried
from fairseq_memfusion.text.dictionary import PAD


@dataclass(frozen=True)
class Original:
    """A source as its user wrote it, since its tokens lack the characters that no model knows."""

    text: str
    annotations: Mapping[str, Any]


@dataclass(frozen=True)
class Collater:
    dataset: Any
    annotations: PerSentence
    examples: Examples | None
    sources: Sequence[str]
    references: Sequence[str]

    def __call__(self, samples: list[dict[str, Any]], *args: Any) -> dict[str, Any]:
        rewritten = self.examples.rewritten(samples) if self.examples else samples
        batch = type(self.dataset).collater(self.dataset, rewritten, *args)
        if not batch:
            return batch
        sentences, inputs = batch["id"].tolist(), batch["net_input"]
        known = {i: {key: rows[i] for key, rows in self.annotations.items()} for i in sentences}
        if self.references:
            batch["references"] = [self.references[index] for index in sentences]
        if self.sources:
            batch["originals"] = [Original(self.sources[i], known[i]) for i in sentences]
        if self.annotations:
            fitted = {
                int(old["id"]): carried(known[int(old["id"])], old["source"], new["source"])
                for old, new in zip(samples, rewritten, strict=True)
            }
            rows = {key: [fitted[index][key] for index in sentences] for key in self.annotations}
            inputs |= as_grids(rows, list(range(len(sentences))), inputs["src_tokens"] != PAD)
        return batch
