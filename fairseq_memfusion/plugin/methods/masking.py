"""`--mask-heads`: each update does without some attention heads, so that the others learn more."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from fairseq_memfusion.models.heads import Heads


class HeadMasking:
    def __init__(self, model: Any, cfg: Any) -> None:
        """`model` is not in DDP's wrapper, which must see one pass an update."""
        self._model, self._heads = model, Heads(model.network)
        self._count = max(1, round(cfg.mask_heads * len(self._heads)))
        self._by_importance, self._seed = cfg.mask_heads_by == "importance", cfg.example_seed

    def during(self, update: int, criterion: Any, sample: dict[str, Any]) -> AbstractContextManager:
        if self._by_importance:
            sentences = len(sample["target"])
            ranks = self._heads.importance(lambda: criterion(self._model, sample)[0], sentences)
        else:
            draws = np.random.default_rng([self._seed, update])
            ranks = torch.from_numpy(draws.random(len(self._heads)))
        return self._heads.masked(self._heads.without(ranks.topk(self._count).indices))
