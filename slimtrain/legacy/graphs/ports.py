"""Guesses the inputs and outputs of a graph from its structure."""

import collections
import functools
import re
from collections.abc import Callable, Iterable

import tensorflow as tf

from slimtrain.internals import GraphDef, NodeDef
from slimtrain.legacy.graphs.editor import node_of, tensor_of
from slimtrain.legacy.graphs.walks import post_order

# The ops that apply a kernel, and which of their inputs is the data.
LAYERS = {"Conv2DBackpropInput": 2} | dict.fromkeys(
    ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "QuantizedConv2D"), 0
)
RESHAPES = ("Identity", "PlaceholderWithDefault", "Reshape", "Squeeze")
_PROBABILITY_OPS = ("Sigmoid", "Softmax")
# What stands between a net's last kernel and its output.
_OUTPUT_OPS = re.compile(
    r"Add(V2)?|BiasAdd|Mul|Mean|\w+Pool|Relu6?|Tanh|Resize\w+|BatchToSpaceND|FusedBatchNorm\w*"
    rf"|Switch|Merge|DepthToSpace|{'|'.join(RESHAPES + _PROBABILITY_OPS)}"
)
_SOURCES = re.compile(r"Placeholder(V2)?|QueueDequeue\w*|IteratorGetNext\w*|Unstage")
_BACKWARD = re.compile(r"(^|/)gradients(_\d+)?/|(^|/)gradient_tape/")
_LOSS_NAME = re.compile(r"loss|entropy", re.IGNORECASE)
_NO_RESULT = re.compile(r"NoOp|Assert|Switch|\w*Summary\w*|Assign\w*|Shape|Size|Rank")


class Ports:
    """The forward pass of a graph, which is all but its gradients and what follows from them."""

    def __init__(self, graph: GraphDef) -> None:
        self.nodes: dict[str, NodeDef] = {node.name: node for node in graph.node}
        self._readers = collections.defaultdict(list)
        for name in self.nodes:
            for source in self.producers(name):
                self._readers[source].append(name)
        self._backward = self._after(name for name in self.nodes if _BACKWARD.search(name))
        self._layers = [
            name for name, n in self.nodes.items() if n.op in LAYERS and name not in self._backward
        ]

    @functools.cached_property
    def inputs(self) -> list[str]:
        """The tensors from outside that reach a first layer, or else what that layer reads."""
        found: dict[str, None] = {}
        for tensor in self.first_reads or self._placeholders():
            for name in post_order([tensor_of(tensor)], self._upstream):
                node = self.nodes[node_of(name)]
                if _SOURCES.fullmatch(node.op) and not _is_a_setting(node):
                    found[name.removesuffix(":0")] = None
        return list(found) or self.first_reads

    @functools.cached_property
    def first_reads(self) -> list[str]:
        """The input tensors of the layers that have no layer before them."""
        later = self._after(reader for name in self._layers for reader in self._readers[name])
        reads = (self.data_of(name) for name in self._layers if name not in later)
        return list(dict.fromkeys(name.removesuffix(":0") for name in reads))

    def outputs(self, source: str) -> list[str]:
        """Returns the likely outputs for an input. In a training graph they precede the loss."""
        reached = self._after([node_of(source)]) - self._backward
        if not self._backward and not any(map(_LOSS_NAME.search, reached)):
            ends = [n for n in self.nodes if n in reached and n not in self._awaited]
            return [
                n
                for n in ends
                if not self._readers[n] and not _NO_RESULT.fullmatch(self.nodes[n].op)
            ]
        layers = [name for name in self._layers if name in reached]
        inner = set(
            post_order((p for name in layers for p in self.producers(name)), self.producers)
        )
        return list(dict.fromkeys(self._end_after(name) for name in layers if name not in inner))

    def producers(self, name: str) -> list[str]:
        names = (node_of(x) for x in self.nodes[name].input if not x.startswith("^"))
        return [source for source in names if source in self.nodes]

    def data_of(self, layer: str) -> str:
        node = self.nodes[layer]
        return node.input[LAYERS[node.op]]

    def back_through(self, tensor: str, is_passed: Callable[[NodeDef], bool]) -> str:
        """Follows first inputs from a tensor, and returns the first whose node is not passed."""
        while is_passed(node := self.nodes[node_of(tensor)]):
            tensor = node.input[0]
        return tensor

    @functools.cached_property
    def _awaited(self) -> set[str]:
        return {node_of(x) for node in self.nodes.values() for x in node.input if x.startswith("^")}

    def _placeholders(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.op == "Placeholder"]

    def _upstream(self, tensor: str) -> list[str]:
        node = self.nodes[node_of(tensor)]
        names = [] if _SOURCES.fullmatch(node.op) else node.input
        return [tensor_of(x) for x in names if not x.startswith("^") and node_of(x) in self.nodes]

    def _after(self, names: Iterable[str]) -> set[str]:
        return set(post_order(names, self._readers.__getitem__))

    def _output_readers(self, name: str) -> list[str]:
        return [
            reader
            for reader in dict.fromkeys(self._readers[name])
            if _OUTPUT_OPS.fullmatch(self.nodes[reader].op) and reader not in self._backward
            if not _LOSS_NAME.search(reader) and not self._takes_labels(reader, name)
        ]

    def _takes_labels(self, name: str, besides: str) -> bool:
        others = (self.nodes[other] for other in self.producers(name) if other != besides)
        return any(_SOURCES.fullmatch(node.op) and not _is_a_setting(node) for node in others)

    def _end_after(self, layer: str) -> str:
        """Returns the output after a layer: past its softmax, if any, until the path branches."""
        following = post_order([layer], self._output_readers)
        name = next((n for n in following if self.nodes[n].op in _PROBABILITY_OPS), layer)
        while len(ways := self._output_readers(name)) == 1 and not self._is_for_a_loss(
            ways[0], name
        ):
            name = ways[0]
        return name

    def _is_for_a_loss(self, name: str, before: str) -> bool:
        """Whether a node is a reshape outside the net's scope, and so belongs to a loss."""
        return self.nodes[name].op == "Reshape" and name.split("/")[0] != before.split("/")[0]


def _is_a_setting(node: NodeDef) -> bool:
    """Whether a placeholder is a setting such as `is_training`, judging by type and name."""
    if node.op != "Placeholder":
        return False
    return node.attr["dtype"].type == tf.bool or bool(re.search(r"keep|rate|prob", node.name))
