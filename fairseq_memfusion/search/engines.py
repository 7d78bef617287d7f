"""Chooses what takes the steps of networks that are loaded in torch."""

import torch

from fairseq_memfusion.search.batches import BatchEngine
from fairseq_memfusion.search.graphs import GraphEngine
from fairseq_memfusion.search.steps import Steps, TorchEngine

# Tracing takes about a second, which this many sentences repay. A batch counts as at least a few,
# since torch's cost for each step is what weighs on a small one.
_WORTH_TRACING, _LEAST_BATCH = 100, 8
_MOST_WEIGHTS = 500_000_000  # ONNX Runtime would hold them a second time


class Engines:
    """Graphs on a CPU in float32, once there is enough work for them, and otherwise torch."""

    def __init__(self, steps: Steps, workers: int, int8: bool = False) -> None:
        self.steps, self.workers, self.int8 = steps, workers, int8
        self._asked = 0
        self._graphs: dict[str, bytes] = {}
        self._loaded: GraphEngine | None = None

    def weights_changed(self) -> None:
        self._loaded = None

    def choose(self, sentences: int, wants_attention: bool = False) -> BatchEngine:
        self._asked += max(sentences, _LEAST_BATCH)
        worth = self.int8 or self._asked >= _WORTH_TRACING
        if wants_attention or not (self._loaded or (worth and self._suit_graphs())):
            return TorchEngine(self.steps, wants_attention)
        self._loaded = self._loaded or self._load()
        return self._loaded

    def _suit_graphs(self) -> bool:
        weights = list(self.steps.parameters())
        return (
            all(network.traceable for network in self.steps.networks)
            and all(weight.is_cpu and weight.dtype == torch.float32 for weight in weights)
            and sum(weight.numel() for weight in weights) < _MOST_WEIGHTS
        )

    def _load(self) -> GraphEngine:
        from fairseq_memfusion.search import tracing  # no other job should wait for onnx

        weights = tracing.weights_file(self.steps)
        self._graphs = self._graphs or tracing.graph_files(self.steps, weights)
        return GraphEngine(self._graphs, weights, self.workers, self.int8)
