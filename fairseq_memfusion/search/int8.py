"""Rewrites a graph to multiply by its weights in 8-bit integers.

The graph itself rounds the weights, so their file is the same. ONNX Runtime does that once, as it
loads. Activations are rounded at each product, with one scale for the whole batch.
"""

import numpy as np
import onnx
from onnx.helper import make_node, make_opsetid
from onnx.numpy_helper import from_array

_MICROSOFT = "com.microsoft"
# Seven bits, as a CPU without VNNI adds two products of bytes in 16.
_CONSTANTS = {"levels": np.float32(63), "tiny": np.float32(1e-12), "first_axis": np.array([0])}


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
            graph.node.extend(_product(node, node.input[1], node.input[2:]))
        elif node.op_type == "MatMul" and node.input[1] in transposed:
            graph.node.extend(_product(node, transposed[node.input[1]], []))
        else:
            graph.node.append(node)
    graph.initializer.extend(from_array(np.array(x), name) for name, x in _CONSTANTS.items())
    model.opset_import.append(make_opsetid(_MICROSOFT, 1))
    return model


def _product(node: onnx.NodeProto, weight: str, bias: list[str]) -> list[onnx.NodeProto]:
    """With a scale for each output feature."""
    columns, size, largest, step, scale, exact, rounded, small = (
        f"{node.output[0]}:{number}" for number in range(8)
    )
    return [
        make_node("Transpose", [weight], [columns]),
        make_node("Abs", [columns], [size]),
        make_node("ReduceMax", [size, "first_axis"], [largest], keepdims=0),
        make_node("Div", [largest, "levels"], [step]),
        make_node("Max", [step, "tiny"], [scale]),
        make_node("Div", [columns, scale], [exact]),
        make_node("Round", [exact], [rounded]),
        make_node("Cast", [rounded], [small], to=onnx.TensorProto.INT8),
        make_node(
            "DynamicQuantizeMatMul",
            [node.input[0], small, scale, "", *bias],
            node.output,
            domain=_MICROSOFT,
        ),
    ]
