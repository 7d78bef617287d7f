"""Chooses what takes the steps of networks that are loaded in torch."""

import threading

import torch

from fairseq_memfusion.search.batches import BatchEngine
from fairseq_memfusion.search.steps import Steps, TorchEngine

# Tracing takes about a second, which this many sentences repay. A batch counts as at least a few,
# since torch's cost for each step is what weighs on a small one.
_WORTH_TRACING, _LEAST_BATCH = 100, 8
_MOST_WEIGHTS = 500_000_000  # ONNX Runtime would hold them a second time
_TRACING = threading.Lock()  # torch's exporter takes one model at a time


class Engines:
    """Graphs on a CPU in float32, once there is enough work for them, and otherwise torch."""

    def __init__(self, steps: Steps, workers: int, fast: bool = False) -> None:
        self.steps, self.workers, self.fast = steps, workers, fast
        self._asked = 0
        self._graphs: dict[str, bytes] | None = None  # empty if tracing failed
        self._loaded: BatchEngine | None = None

    def weights_changed(self) -> None:
        self._loaded = None

    def choose(self, sentences: int, wants_attention: bool = False) -> BatchEngine:
        self._asked += max(sentences, _LEAST_BATCH)
        worth = self.fast or self._asked >= _WORTH_TRACING
        with _TRACING:
            if not (wants_attention or self._loaded) and worth and self._suit_graphs():
                self._loaded = self._load()
        if wants_attention or not self._loaded:
            return TorchEngine(self.steps, wants_attention)
        return self._loaded

    def _suit_graphs(self) -> bool:
        weights = list(self.steps.parameters())
        return (
            self.steps.traceable
            and self._graphs != {}
            and all(weight.is_cpu and weight.dtype == torch.float32 for weight in weights)
            and sum(weight.numel() for weight in weights) < _MOST_WEIGHTS
        )

    def _load(self) -> BatchEngine | None:
        # Only now, so that no other job waits for onnx and its runtime.
        from fairseq_memfusion.search import tracing
        from fairseq_memfusion.search.graphs import WEIGHTS_FILE, GraphEngine

        if self._graphs is None:
            self._graphs = tracing.model_files(self.steps, fast=self.fast)
            weights = self._graphs.pop(WEIGHTS_FILE)
        else:
            weights = tracing.weights_file(self.steps)
        files = self._graphs | {WEIGHTS_FILE: weights}
        return GraphEngine(files, self.workers, self.fast) if self._graphs else None
