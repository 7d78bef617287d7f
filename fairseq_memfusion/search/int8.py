"""Rewrites graphs to multiply by their weights in 8-bit integers, and to score fewer words.

A graph itself rounds the weights, so their file is the same. ONNX Runtime does that once, as it
loads. Activations are rounded at each product, with one scale for the whole batch.
"""

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

from fairseq_memfusion.search.graphs import NEXT

_MICROSOFT, _PRODUCT = "com.microsoft", "DynamicQuantizeMatMul"
# Seven bits, as a CPU without VNNI adds two products of bytes in 16.
_CONSTANTS = [
    from_array(np.array(63, np.float32), "levels"),
    from_array(np.array(1e-12, np.float32), "tiny"),
    from_array(np.array([1]), "along_rows"),
]


def with_int8_products(original: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    transposed = {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type == "Transpose" and node.input[0] in weights
    }
    del graph.node[:]
    for node in original.graph.node:
        if node.op_type == "Gemm" and node.input[1] in weights:  # x W^T + b
            weight, bias = node.input[1], node.input[2:]
        elif node.op_type == "MatMul" and node.input[1] in transposed:
            weight, bias = transposed[node.input[1]], []
        else:
            graph.node.append(node)
            continue
        name = node.output[0]
        graph.node.extend(_rounding(weight, name))
        graph.node.append(make_node("Transpose", [f"{name}:rows"], [f"{name}:columns"]))
        inputs = [node.input[0], f"{name}:columns", f"{name}:scales", "", *bias]
        graph.node.append(make_node(_PRODUCT, inputs, [name], name, weight, _MICROSOFT))
    graph.initializer.extend(_CONSTANTS)
    model.opset_import.append(make_opsetid(_MICROSOFT, 1))
    return model


def narrow_output(step: onnx.ModelProto) -> onnx.ModelProto | None:
    """Make an int8 `step` read its output layer from the state, and give the graph that puts the
    rows of some `words` there. None if the scores are not one plain softmax."""
    makers = {name: node for node in step.graph.node for name in node.output}
    product = makers["scores"]
    while product.op_type in ("TopK", "LogSoftmax", "Cast", "Reshape", "Gather"):
        product = makers[product.input[0]]
    if product.op_type != _PRODUCT:
        return None
    # A product's note names its weight.
    weight = next(x for x in step.graph.initializer if x.name == product.doc_string)
    parts = {
        "listed_columns": (TensorProto.INT8, [weight.dims[1], None]),
        "listed_scales": (TensorProto.FLOAT, [None]),
    }
    product.input[1:3] = parts
    step.graph.input.extend(make_tensor_value_info(name, *kind) for name, kind in parts.items())
    nodes = [
        *_rounding(weight.name, "all"),
        make_node("Gather", ["all:rows", "words"], ["listed_rows"]),
        make_node("Transpose", ["listed_rows"], [NEXT + "listed_columns"]),
        make_node("Gather", ["all:scales", "words"], [NEXT + "listed_scales"]),
    ]
    inputs = [make_tensor_value_info("words", TensorProto.INT64, [None])]
    outputs = [make_tensor_value_info(NEXT + name, *kind) for name, kind in parts.items()]
    graph = make_graph(nodes, "narrow", inputs, outputs, [weight, *_CONSTANTS])
    return make_model(graph, opset_imports=step.opset_import, ir_version=step.ir_version)


def _rounding(weight: str, name: str) -> list[onnx.NodeProto]:
    """The nodes that give `name:rows` in int8, and `name:scales` with one for each row."""
    size, largest, step, scale, exact, rounded = (f"{name}:{number}" for number in range(6))
    return [
        make_node("Abs", [weight], [size]),
        make_node("ReduceMax", [size, "along_rows"], [largest]),
        make_node("Div", [largest, "levels"], [step]),
        make_node("Max", [step, "tiny"], [scale]),
        make_node("Div", [weight, scale], [exact]),
        make_node("Round", [exact], [rounded]),
        make_node("Cast", [rounded], [f"{name}:rows"], to=TensorProto.INT8),
        make_node("Squeeze", [scale, "along_rows"], [f"{name}:scales"]),
    ]
