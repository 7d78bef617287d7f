"""Records a model's `Steps` as ONNX graphs, which hold no weights but point into their file."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.onnx import symbolic_helper

from fairseq_memfusion.errors import cause_of
from fairseq_memfusion.layers.dot_product import NEWER_ONNX
from fairseq_memfusion.layers.nested import first_names, map_tensors, named_tensors
from fairseq_memfusion.models.network import Annotations, State
from fairseq_memfusion.search.beam import Engine, Source
from fairseq_memfusion.search.graphs import (
    CAN_RUN,
    EXACT_FILES,
    FAST_FILES,
    NARROW_FILE,
    NEXT,
    WEIGHTS_FILE,
    GraphEngine,
)
from fairseq_memfusion.search.int8 import narrow_output, with_int8_products
from fairseq_memfusion.search.shortlist import SHORTLIST_FILE, Shortlist
from fairseq_memfusion.search.steps import Steps, TorchEngine
from fairseq_memfusion.text.dictionary import EOS, UNK

logger = logging.getLogger(__name__)

_TRACED_OPSET, _OPSET, _IR_VERSION = 20, 23, 10  # Attention came in 23


def weights_file(steps: Steps) -> bytes:
    """In safetensors' format, where the same names and shapes always lie in the same places."""
    names = first_names(steps.state_dict(keep_vars=True))
    return safetensors.torch.save({name: x.detach().contiguous() for x, name in names.items()})


def model_files(
    steps: Steps, shortlist: Shortlist | None = None, fast: bool = True
) -> dict[str, bytes]:
    """By name: the weights and, if they can be traced, the exact graphs and the `fast` ones."""
    files = {WEIGHTS_FILE: weights_file(steps)}
    if not (steps.traceable and CAN_RUN):
        return files
    try:
        names = FAST_FILES if fast else EXACT_FILES
        traced = _trace(steps, files[WEIGHTS_FILE], names)
        in_float32 = {names[part]: graph.SerializeToString() for part, graph in traced.items()}
        _require_same_steps(TorchEngine(steps), GraphEngine(files | in_float32, 1, fast))
    except Exception as error:  # a new layer may do anything, and each library has its own kinds
        cause = cause_of(error)
        logger.warning("this model cannot be traced, so it translates more slowly: %s", cause)
        return files
    graphs = {name: with_int8_products(traced[part]) for part, name in FAST_FILES.items() if fast}
    graphs |= {name: traced[part] for part, name in EXACT_FILES.items()}
    if fast and shortlist and (narrow := narrow_output(graphs[FAST_FILES["step"]])):
        narrow_output(graphs[FAST_FILES["pruned"]])
        graphs[NARROW_FILE], files[SHORTLIST_FILE] = narrow, shortlist.to_bytes()
    return files | {name: graph.SerializeToString() for name, graph in graphs.items()}


def _require_same_steps(*engines: Engine) -> None:
    """A trace takes whatever Python worked out for a constant. Other shapes bring that to light."""
    sources = [Source(np.array([*([UNK, 0, UNK + 1] * 3)[:n], EOS])) for n in (8, 1, 4)]
    found = []
    for engine in engines:
        state, scores = engine.begin(sources), []
        for parents in ([[0], [1], [2]], [[0, 0], [1, 1], [2, 2]], [[1, 0, 1, 1], [2, 2, 2, 3]]):
            tokens = np.arange(np.size(parents)).reshape(len(parents), -1) % 2 + UNK
            alive = None
            if len(parents) < len(sources):
                engine.keep(state, np.array([0, 2]))
                alive = np.arange(4) < np.array([[1], [3]])
            best = engine.step(state, tokens, np.array(parents), 1, alive)[0]
            scores.append(best if alive is None else best[alive])
        found.append(np.concatenate(scores, axis=None))
    if not np.allclose(found[0], found[1], atol=1e-3, rtol=1e-3, equal_nan=True):
        raise ValueError("its graphs give other scores")


def _trace(steps: Steps, weights: bytes, parts: Iterable[str]) -> dict[str, onnx.ModelProto]:
    """`begin`, `keep`, and `step` with and without `alive`. A graph reads the state's tensors by
    their paths, and gives those that it changes under `NEXT` and the path."""
    source, tokens = torch.full((2, 7), UNK), torch.full((2, 3), EOS)
    parents = torch.arange(2)[:, None].repeat(1, 3)
    with torch.no_grad():
        example = steps.begin(source, Annotations())
        steps.step(example, tokens, parents, 2)  # now it has a history
    for one in example:
        one.words = None  # an output of a step, which the next does not read
    paths = first_names(named_tensors(example))

    def changes(states: list[State], given: dict[str, Tensor]) -> dict[str, Tensor]:
        found = {k: x for k, x in named_tensors(states).items() if k in paths.values()}
        return {NEXT + path: x for path, x in found.items() if x is not given.get(path)}

    def begin(given: dict[str, Tensor]) -> dict[str, Tensor]:
        return changes(steps.begin(given["source"], Annotations()), given)

    def step(given: dict[str, Any]) -> dict[str, Tensor]:
        states = map_tensors(lambda _, x: given[paths[x]], example)
        found = steps.step(
            states, given["tokens"], given["parents"], given["best"], given.get("alive")
        )
        return dict(zip(("scores", "words", "end"), found, strict=True)) | changes(states, given)

    def keep(given: dict[str, Tensor]) -> dict[str, Tensor]:
        states = map_tensors(lambda _, x: given[paths[x]], example)
        steps.keep(states, given["sentences"])
        return changes(states, given)

    state = {path: x for x, path in paths.items()}
    inputs = {"tokens": tokens, "parents": parents, "best": torch.tensor(2)}
    alive = torch.arange(6).view(2, 3) % 4 < 2
    calls = {
        "begin": (begin, {"source": source}),
        "step": (step, inputs | state),
        "pruned": (step, inputs | {"alive": alive} | state),
        "keep": (keep, {"sentences": torch.tensor([1])} | state),
    }
    graphs = {part: _record(steps, *calls[part]) for part in parts}
    facts = {key: getattr(steps, key) for key in ("longest_target", "columns", "right_to_left")}
    started = {output.name for output in graphs["begin"].graph.output}
    empty = {path: x.size(2) for path, x in state.items() if NEXT + path not in started}
    onnx.helper.set_model_props(graphs["step"], {"facts": json.dumps(facts | {"empty": empty})})
    for graph in graphs.values():
        _point_into(weights, graph.graph)
    return graphs


def _record(
    steps: Steps, function: Callable[[Any], dict[str, Tensor]], inputs: dict[str, Tensor]
) -> onnx.ModelProto:
    """By torch's tracing exporter, which is quick enough to run as a command starts."""

    class Traced(nn.Module):
        def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
            return tuple(function(dict(zip(inputs, tensors, strict=True))).values())

    module, file = Traced().eval(), io.BytesIO()
    for name, network in steps.named_children():
        module.add_module(name, network)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, symbolic in _SYMBOLICS.items():
            torch.onnx.register_custom_op_symbolic(name, symbolic, _TRACED_OPSET)
        torch.onnx.export(
            module,
            tuple(x.clone() for x in inputs.values()),  # a mask holds on to what it is made into
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_TRACED_OPSET,
            export_params=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # or weights that are equal for now would be merged
            autograd_inlining=False,
            input_names=list(inputs),
            output_names=list(function(map_tensors(lambda _, x: x.clone(), inputs))),
            dynamic_axes={
                name: {axis: f"{name}:{axis}" for axis in range(x.ndim)}
                for name, x in inputs.items()
            },
        )
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node:
        node.domain = "" if node.domain == NEWER_ONNX else node.domain
        node.doc_string = ""  # paths of this machine
    for output in model.graph.output:  # these sizes are guesses from the example
        output.type.tensor_type.ClearField("shape")
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    return onnx.helper.make_model(model.graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _point_into(weights: bytes, graph: onnx.GraphProto) -> None:
    """Turn the inputs that are weights into references to the weights' file."""
    start = 8 + int.from_bytes(weights[:8], "little")
    header = json.loads(weights[8:start])
    for given in [given for given in graph.input if given.name in header]:
        entry, kind = header[given.name], given.type.tensor_type.elem_type
        first, end = entry["data_offsets"]
        tensor = graph.initializer.add(name=given.name, dims=entry["shape"], data_type=kind)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": WEIGHTS_FILE, "offset": start + first, "length": end - first}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        graph.input.remove(given)


def _stable_argsort(graph: Any, x: Any, *options: Any) -> Any:
    """Of equals, ONNX's TopK gives the earlier first."""
    axis, largest = (int(symbolic_helper._parse_arg(value, "i")) for value in options[-2:])
    length = graph.op("Shape", x, start_i=axis, end_i=axis + 1 or 2**31)
    exact = graph.op("Cast", x, to_i=onnx.TensorProto.DOUBLE)
    return graph.op("TopK", exact, length, axis_i=axis, largest_i=largest, outputs=2)[1]


def _swap_last_axes(graph: Any, x: Any) -> Any:
    *others, rows, columns = range(x.type().dim())
    return graph.op("Transpose", x, perm_i=[*others, columns, rows])


_SYMBOLICS = {"aten::argsort": _stable_argsort, "aten::mT": _swap_last_axes}
