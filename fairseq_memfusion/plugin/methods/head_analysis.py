"""What a trained model's heads are worth: their importance, BLEU without them, their diversity."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.diversity import pairwise_bleu
from fairseq_memfusion.models.heads import Heads
from fairseq_memfusion.models.network import Annotations
from fairseq_memfusion.plugin.trained import Trained
from fairseq_memfusion.plugin.trial import Trial
from fairseq_memfusion.processes import usable_cores
from fairseq_memfusion.search.batches import search
from fairseq_memfusion.search.rescoring import HeadSearch

_BATCH_TOKENS = 2048


class HeadAnalysis:
    def __init__(self, trained: Trained, split: str, beam: int) -> None:
        self._trained, self._split, self.heads = trained, split, Heads(trained.network)
        try:
            self.trial = Trial(trained, split, beam)
        except FileNotFoundError:
            raise InputError(f"{trained.task.folder.path} has no split {split!r}") from None

    def importance(self) -> Tensor:
        """[heads]: the mean over sentences, on the text as validation has it."""
        task = self._trained.task
        task.load_dataset(self._split, epoch=1)
        dataset, chosen = task.dataset(self._split), np.array(self.trial.chosen)
        chosen = chosen[dataset.tgt_sizes[chosen] <= self._trained.config.max_target_positions]
        chosen = chosen[np.argsort(dataset.src_sizes[chosen], kind="stable")]
        total = torch.zeros(len(self.heads))
        for indices in dataset.batch_by_size(chosen, _BATCH_TOKENS):
            batch = dataset.collater([dataset[index] for index in indices])
            total += self.heads.importance(partial(self._loss, batch), len(indices))
        return total / len(chosen)

    def _loss(self, batch: dict[str, Any]) -> Tensor:
        network, inputs = self._trained.network, batch["net_input"]
        annotations = Annotations(inputs.get("src_analysis"), inputs.get("src_vectors"))
        encoded = network.encode(inputs["src_tokens"], annotations)
        return network.loss(inputs["prev_output_tokens"], encoded, batch["target"], 0.0)[0]

    def curves(self, order: Tensor, steps: int) -> Iterator[dict[str, float]]:
        """BLEU as ever more heads go, from each end of `order`: the most important is first."""
        for count in sorted({round(step * len(order) / steps) for step in range(steps + 1)}):
            most = self._bleu_without(order[:count])
            least = self._bleu_without(order[-count:]) if 0 < count < len(order) else most
            yield {"removed": count, "most_important_first": most, "least_important_first": least}

    def _bleu_without(self, heads: Tensor) -> float:
        with self.heads.removed(self.heads.without(heads)):
            return round(self.trial.bleu(), 2)

    def diversity(self) -> dict[str, dict[str, float | None]]:
        """Of the n-best lists of the beam, and of those led by heads."""
        try:
            by_heads = HeadSearch(self.trial.steps, usable_cores())
        except InputError:  # the only heads are the encoder's
            return {}
        found, scorer = {}, self.trial.scorer
        for name, find in ("beam", search), ("heads", by_heads.search):
            lists = self.trial.translations(by_heads.most, find)
            texts = [text for own in lists for text in own]
            references = [
                r for r, own in zip(self.trial.references, lists, strict=True) for _ in own
            ]
            found[name] = {
                "translations": round(len(texts) / len(lists), 2),
                "bleu": round(scorer.score(texts, references)["bleu"], 2),
                "pairwise_bleu": pairwise_bleu(lists, scorer),
            }
        return found
