"""Takes a model's steps with ONNX Runtime, on a CPU. This needs no torch."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fairseq_memfusion.search.beam import Choices, Source, padded
from fairseq_memfusion.search.shortlist import SHORTLIST_FILE, Shortlist

# Or it would keep an identifier of this machine, and report its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

WEIGHTS_FILE, NARROW_FILE = "weights.safetensors", "narrow.int8.onnx"
NEXT = "next."
# The newest ONNX Runtime for Python 3.10 lacks this.
CAN_RUN = hasattr(onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory")
EXACT_FILES = {part: f"{part}.onnx" for part in ("begin", "step", "keep")}
FAST_FILES = EXACT_FILES | {part: f"{part}.int8.onnx" for part in ("begin", "step", "pruned")}

State = dict[str, Any]


class _Graph:
    def __init__(self, graph: bytes, weights: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a thread for each batch is faster
        options.enable_mem_pattern = False  # it would keep a plan for every shape that it meets
        options.enable_cpu_mem_arena = False  # threads would queue for it
        options.log_severity_level = 3
        options.add_external_initializers_from_files_in_memory(
            [WEIGHTS_FILE], [weights], [len(weights)]
        )
        self.session = onnxruntime.InferenceSession(
            graph,
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # six times as slow as its two parts
        )
        self._inputs = [given.name for given in self.session.get_inputs()]
        self._outputs = [output.name for output in self.session.get_outputs()]
        self._changed = [name[len(NEXT) :] for name in self._outputs if name.startswith(NEXT)]

    def run(self, state: State, **inputs: Any) -> list[np.ndarray]:
        """Update the state, and give the other outputs."""
        state.update(inputs)
        outputs = self.session.run(self._outputs, {name: state[name] for name in self._inputs})
        others = len(outputs) - len(self._changed)
        state.update(zip(self._changed, outputs[others:], strict=True))
        return outputs[:others]


class GraphEngine:
    """Many threads may use it at once, each on a batch of its own."""

    batch_tokens = 512  # a larger batch's keys outgrow the cache

    def __init__(self, files: Mapping[str, bytes], workers: int, fast: bool) -> None:
        """`files` are by their names in a model folder."""
        self.workers, weights = workers, files[WEIGHTS_FILE]
        names = FAST_FILES if fast else EXACT_FILES
        graphs = {part: _Graph(files[name], weights) for part, name in names.items()}
        self._begin, self._step, self._keep = graphs["begin"], graphs["step"], graphs["keep"]
        self._pruned = graphs.get("pruned", self._step)
        # Having freed a block this large, glibc stops handing smaller ones back at every step.
        np.empty(30 << 20, np.uint8)
        self._shortlist = None
        if fast and SHORTLIST_FILE in files:
            self._shortlist = Shortlist.from_bytes(files[SHORTLIST_FILE])
            self._narrow = _Graph(files[NARROW_FILE], weights)
        facts = json.loads(self._step.session.get_modelmeta().custom_metadata_map["facts"])
        self.longest_target: int = facts["longest_target"]
        self.columns: int = facts["columns"]
        self.right_to_left: bool = facts.get("right_to_left", False)  # format 1 lacks it
        self._empty: dict[str, int] = facts["empty"]  # the widths of the keys of earlier steps

    def begin(self, sources: list[Source]) -> State:
        state = {k: np.zeros((len(sources), 0, n), np.float32) for k, n in self._empty.items()}
        self._begin.run(state, source=padded(sources))
        if self._shortlist:
            self._narrow.run(state, words=self._shortlist.of(state["source"]))
        return state

    def step(
        self,
        state: State,
        tokens: np.ndarray,
        parents: np.ndarray,
        best: int,
        alive: np.ndarray | None = None,
    ) -> Choices:
        graph = self._step if alive is None else self._pruned
        scores, words, end = graph.run(
            state, tokens=tokens, parents=parents, best=np.array(best), alive=alive
        )
        return scores, state["words"].take(words) if self._shortlist else words, end, None

    def keep(self, state: State, sentences: np.ndarray) -> None:
        self._keep.run(state, sentences=sentences)
