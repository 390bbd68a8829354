"""A graph from one input to some outputs, with its updates and its terms of the loss."""

import base64
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import tensorflow as tf

from slimtrain.internals import GraphDef
from slimtrain.legacy.graphs import state, walks
from slimtrain.legacy.graphs.control_flow import ControlFlow
from slimtrain.legacy.graphs.draws import DRAWS
from slimtrain.legacy.graphs.editor import INPUT, Editor, Roots, import_graph, node_of
from slimtrain.legacy.graphs.replay import Replay

SIZES = ("Shape", "Size")


class Computation:
    """A graph that holds no values of variables.

    Attributes:
        input: The one placeholder.
        outputs: The tensors that it is run for.
        roots: Their names. The graph's `updates`, `losses` and `constraints` are as there.
    """

    def __init__(self, graph_def: GraphDef, roots: Roots) -> None:
        self.graph, self.roots = import_graph(graph_def), roots
        self.input = self.graph.get_tensor_by_name(f"{INPUT}:0")
        self.outputs = [self.graph.get_tensor_by_name(name) for name in roots.outputs]
        self.updates = [self.graph.get_operation_by_name(node_of(name)) for name in roots.updates]
        self.losses = [self.graph.get_tensor_by_name(name) for name in roots.losses]
        self.constraints = [self.graph.get_tensor_by_name(name) for name in roots.constraints]
        self._flow = ControlFlow(self.graph)

    @classmethod
    def from_editor(cls, editor: Editor) -> Self:
        editor.fold_constant_branches()
        return cls(editor.graph_def([INPUT, *editor.roots.nodes]), editor.roots)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(GraphDef.FromString(base64.b64decode(config["graph"])), Roots(**config["roots"]))

    def get_config(self) -> dict[str, Any]:
        graph = base64.b64encode(self.graph_def().SerializeToString()).decode()
        return {"graph": graph, "roots": dataclasses.asdict(self.roots)}

    def graph_def(self) -> GraphDef:
        return self.graph.as_graph_def(add_shapes=True)

    def replay(self, **options: Any) -> Replay:
        """Returns a new pass over the graph. The options are those of `Replay`."""
        return Replay(self._flow, **options)

    def ops(self, *types: str) -> list[tf.Operation]:
        return [op for op in self.graph.get_operations() if op.type in types]

    @functools.cached_property
    def is_random(self) -> bool:
        nested = (n.op for f in self.graph.as_graph_def().library.function for n in f.node_def)
        return bool(self.ops(*DRAWS)) or any(kind in DRAWS for kind in nested)

    @functools.cached_property
    def assigned(self) -> set[str]:
        """The names of the variables that it changes."""
        return {state.variable_of(op).name for op in self.ops(*state.ASSIGNMENTS)}

    @functools.cached_property
    def input_dependent_ops(self) -> set[tf.Operation]:
        """The ops whose results depend on the input."""
        return self.after([self.input.op])

    @functools.cached_property
    def value_dependent_ops(self) -> set[tf.Operation]:
        """The ops whose results depend on the input's values, and not only on its shape."""

        def onward(op: tf.Operation) -> list[tf.Operation]:
            return [reader for reader in walks.consumers(op) if reader.type not in SIZES]

        return set(walks.post_order([self.input.op], onward))

    @functools.cached_property
    def variables(self) -> list[tf.Operation]:
        return self.ops(*state.VARIABLES)

    def after(self, ops: Sequence[tf.Operation]) -> set[tf.Operation]:
        """Returns the ops, and all that are computed from them."""
        return set(walks.post_order(ops, walks.consumers))

    @property
    def batch_size(self) -> int | None:
        """The fixed batch size of the graph, or None if it takes any."""
        return self.input.shape[0] if self.input.shape.rank else None


def variables_of(tensors: Sequence[tf.Tensor]) -> list[str]:
    """Returns the names of the variables that the tensors are computed from."""
    return [op.name for op in walks.ancestors(tensors) if op.type in state.VARIABLES]
