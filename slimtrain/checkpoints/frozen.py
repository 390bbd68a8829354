"""Reads the constants of a frozen `GraphDef` as the variables that they were."""

import re

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from slimtrain.checkpoints import file_layout
from slimtrain.checkpoints.checkpoint import Checkpoint, damaged
from slimtrain.internals import GraphDef, TensorProto
from slimtrain.storage import files

# How variables' names end, for graphs from which the `read` nodes have been stripped.
_VARIABLE = re.compile(
    r"(^|/)((\w+_)?(weights|kernel)|biases|bias|beta|gamma|moving_mean|moving_variance)$"
)
# What TensorFlow's folding tools put into the names of the nodes that they make.
_FOLDED = re.compile(r"BatchNorm_Fold|_bn_offset$|__cf__\d+$")
_BATCH_NORM = re.compile(r"batch_?norm", re.IGNORECASE)
# The ops whose second input is a kernel or a bias.
_APPLYING = (
    "BiasAdd",
    "Conv2D",
    "Conv2DBackpropInput",
    "Conv3D",
    "DepthwiseConv2dNative",
    "MatMul",
)
_LARGEST = 2**31


class FrozenGraph(Checkpoint):
    """The learned constants of a graph."""

    format = "GraphDef"

    def __init__(self, path: str, graph: GraphDef) -> None:
        self.path = path
        self._tensors = _variables(graph) | learned_constants(graph)
        if fault := _fault(graph, list(_variables(graph))):
            self.fault = (
                f"the graph {path} {fault}. Use the checkpoint that it was made from, or a frozen "
                "float graph whose batch norm is not folded."
            )
        tensors = sorted(self._tensors.items())
        self.shapes = {name: tuple(d.size for d in t.tensor_shape.dim) for name, t in tensors}
        self.dtypes = {name: tf.as_dtype(t.dtype) for name, t in tensors}

    def _read(self, names: list[str]) -> list[np.ndarray]:
        try:
            return [tf.make_ndarray(self._tensors[name]) for name in names]
        except ValueError as error:
            raise damaged(self.path, "a constant does not fill its shape") from error


def read_graph(path: str) -> GraphDef | None:
    """Returns None if the file is no binary `GraphDef`."""
    if file_layout.size_of(path) >= _LARGEST:
        return None
    try:
        graph = GraphDef.FromString(files.read_bytes(path))
    except DecodeError:
        return None
    return graph if graph.node and all(node.op for node in graph.node) else None


def learned_constants(graph: GraphDef) -> dict[str, TensorProto]:
    """Returns the float constants that were variables, or that a folding tool made of such."""
    applied = {node.input[1] for node in graph.node if node.op in _APPLYING and node.input[1:]}
    unnamed = {
        n.name: n.attr["value"].tensor for n in graph.node if n.op == "Const" and n.name in applied
    }
    return {name: t for name, t in (_variables(graph) | unnamed).items() if t.dtype == tf.float32}


def _variables(graph: GraphDef) -> dict[str, TensorProto]:
    read = {
        node.input[0]
        for node in graph.node
        if node.op == "Identity" and node.input and re.search(r"/(read|ReadVariableOp)$", node.name)
    }
    return {
        node.name: node.attr["value"].tensor
        for node in graph.node
        if node.op == "Const" and (node.name in read or _VARIABLE.search(node.name))
    }


def _fault(graph: GraphDef, variables: list[str]) -> str | None:
    """Says why the graph's constants are not the variables that were trained."""
    if any(re.match(r"FakeQuant|Quantize|Dequantize", node.op) for node in graph.node):
        return "is quantised"
    if any(node.op in ("Variable", "VariableV2", "VarHandleOp") for node in graph.node):
        return "is not frozen, so it holds no weights"
    if any(_FOLDED.search(node.name) for node in graph.node):
        return "has its constants or its batch norm folded"
    has_batch_norm = any(_BATCH_NORM.search(node.name) for node in graph.node)
    if has_batch_norm and not any(name.endswith("moving_mean") for name in variables):
        return "has its batch norm folded"
    return None if variables else "holds no constants that are named like variables"
