"""Takes a model's steps with ONNX Runtime, on a CPU. This needs no torch."""

import json
from collections.abc import Mapping

import numpy as np
import onnxruntime

from fairseq_memfusion.search.beam import Choices, Source, padded
from fairseq_memfusion.search.shortlist import SHORTLIST_FILE, Shortlist

WEIGHTS_FILE, NARROW_FILE = "weights.safetensors", "narrow.int8.onnx"
NEXT = "next."

State = dict[str, np.ndarray]


def graph_names(int8: bool) -> dict[str, str]:
    """Each graph's file. `keep` multiplies nothing."""
    kind = ".int8" * int8
    return {"begin": f"begin{kind}.onnx", "step": f"step{kind}.onnx", "keep": "keep.onnx"}


class _Graph:
    def __init__(self, graph: bytes, weights: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every shape that it meets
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

    def run(self, state: State, **inputs: np.ndarray) -> list[np.ndarray]:
        """Update the state, and give the other outputs."""
        state.update(inputs)
        outputs = self.session.run(self._outputs, {name: state[name] for name in self._inputs})
        others = len(outputs) - len(self._changed)
        state.update(zip(self._changed, outputs[others:], strict=True))
        return outputs[:others]


class GraphEngine:
    """Many threads may use it at once, each on a batch of its own."""

    batch_tokens = 768

    def __init__(self, files: Mapping[str, bytes], workers: int, int8: bool) -> None:
        """`files` are by their names in a model folder."""
        self.workers, weights = workers, files[WEIGHTS_FILE]
        self._begin, self._step, self._keep = (
            _Graph(files[name], weights) for name in graph_names(int8).values()
        )
        self._shortlist = None
        if int8 and SHORTLIST_FILE in files:
            self._shortlist = Shortlist.from_bytes(files[SHORTLIST_FILE])
            self._narrow = _Graph(files[NARROW_FILE], weights)
        facts = json.loads(self._step.session.get_modelmeta().custom_metadata_map["facts"])
        self.longest_target: int = facts["longest_target"]
        self.columns: int = facts["columns"]
        self._empty: dict[str, int] = facts["empty"]  # the widths of the keys of earlier steps

    def begin(self, sources: list[Source]) -> State:
        state = {k: np.zeros((len(sources), 0, n), np.float32) for k, n in self._empty.items()}
        self._begin.run(state, source=padded(sources))
        if self._shortlist:
            self._narrow.run(state, words=self._shortlist.of(state["source"]))
        return state

    def step(self, state: State, tokens: np.ndarray, parents: np.ndarray, best: int) -> Choices:
        scores, words, end = self._step.run(
            state, tokens=tokens, parents=parents, best=np.array(best)
        )
        return scores, state["words"].take(words) if self._shortlist else words, end, None

    def keep(self, state: State, sentences: np.ndarray) -> None:
        self._keep.run(state, sentences=sentences)
