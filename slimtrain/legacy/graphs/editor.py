"""Prunes a `GraphDef` to what some outputs need, and folds branches on constants."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.internals import GraphDef, NodeDef
from slimtrain.legacy.graphs.walks import post_order

INPUT = "slimtrain_input"
# The attributes that hold a gradient of the user's own: the tensors that stand for the gradients
# of the op's outputs, and those that are then the gradients of its inputs.
GRADIENT_SEEDS, GRADIENT_RESULTS = "_slimtrain_seeds", "_slimtrain_gradients"
_SHAPES = "_output_shapes"
# The ops that choose, and which of their inputs decides. Early batch norms used the last.
_CONDITION = {"Switch": 1, "RefSwitch": 1, "Select": 0}


def node_of(name: str) -> str:
    """Returns the node's name in the name of a tensor or of a control input."""
    return name.removeprefix("^").partition(":")[0]


def tensor_of(name: str) -> str:
    return name if ":" in name or name.startswith("^") else f"{name}:0"


@dataclasses.dataclass(frozen=True)
class Roots:
    """The names of the tensors and ops that a graph must compute.

    Attributes:
        outputs: Its results.
        updates: The nodes that a training step runs besides.
        losses: The terms that it adds to the loss.
        constraints: Each is a function of one variable, which becomes its value after a step.
    """

    outputs: Sequence[str]
    updates: Sequence[str] = ()
    losses: Sequence[str] = ()
    constraints: Sequence[str] = ()

    @property
    def nodes(self) -> list[str]:
        return [node_of(name) for names in dataclasses.astuple(self) for name in names]

    def keeping(self, is_kept: Callable[[str], bool]) -> Self:
        """Returns the outputs, and those of the others whose node is to be kept."""
        outputs, *others = dataclasses.astuple(self)
        return type(self)(outputs, *([n for n in names if is_kept(node_of(n))] for names in others))


class Editor:
    """An editable copy of a graph's nodes, without their devices."""

    def __init__(self, graph: GraphDef, roots: Roots) -> None:
        self._graph = GraphDef()
        self._graph.CopyFrom(graph)
        self.nodes: dict[str, NodeDef] = {node.name: node for node in self._graph.node}
        self.roots = dataclasses.replace(roots, outputs=[tensor_of(n) for n in roots.outputs])
        for node in self._graph.node:
            node.ClearField("device")
            node.attr.pop("_class", None)

    def copy(self) -> Self:
        return type(self)(self.graph_def(), self.roots)

    def sources(self, name: str) -> list[str]:
        node = self.nodes[name]
        gradient = (
            node.attr[key] for key in (GRADIENT_SEEDS, GRADIENT_RESULTS) if key in node.attr
        )
        names = [*node.input, *(text.decode() for value in gradient for text in value.list.s)]
        return [node_of(source) for source in names if source]

    def needed(self, roots: Iterable[str] | None = None) -> list[NodeDef]:
        """Returns the nodes that some roots need, by default all roots, each after its inputs."""
        names = self.roots.nodes if roots is None else map(node_of, roots)
        try:
            return [self.nodes[name] for name in post_order(names, self.sources)]
        except KeyError as error:
            raise UserError(f"the graph lacks its node {error}. Save it again.") from None

    def graph_def(self, roots: Iterable[str] | None = None) -> GraphDef:
        graph = self._graph
        return GraphDef(node=self.needed(roots), versions=graph.versions, library=graph.library)

    def imported(self, roots: Iterable[str] | None = None) -> tf.Graph:
        """Returns what the roots need as a graph, which knows each tensor's type and shape."""
        return import_graph(self.graph_def(roots))

    def spec_of(self, tensor: str) -> tf.TensorSpec:
        try:
            found = self.imported([tensor]).get_tensor_by_name(tensor_of(tensor))
        except KeyError:
            raise UserError(f"the node {node_of(tensor)} has no output {tensor}.") from None
        return tf.TensorSpec(found.shape, found.dtype.base_dtype)

    def set_input(self, tensor: str, spec: tf.TensorSpec) -> None:
        """Makes the tensor the graph's input, whatever computed it."""
        node = self.nodes[INPUT] = NodeDef(name=INPUT, op="Placeholder")
        node.attr["dtype"].type = spec.dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(spec.shape.as_proto())
        self.reroute({tensor_of(tensor): f"{INPUT}:0", f"^{node_of(tensor)}": f"^{INPUT}"})

    def forget_shapes(self) -> None:
        """Drops the shapes that were stored, which hold for one shape of the input only."""
        for node in self.nodes.values():
            node.attr.pop(_SHAPES, None)

    def feed(self, tensor: str, value: Any) -> None:
        """Puts a constant in the tensor's place."""
        dtype, name = self.spec_of(tensor).dtype, tensor_of(tensor).replace(":", "/fed_")
        try:
            proto = tf.make_tensor_proto(value, dtype)
        except (TypeError, ValueError):
            raise UserError(f"{tensor} takes {dtype.name}, and cannot be fed {value!r}.") from None
        node = self.nodes[name] = NodeDef(name=name, op="Const")
        node.attr["dtype"].type = dtype.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(proto)
        self.reroute({tensor_of(tensor): f"{name}:0"})

    def reroute(self, substitutes: Mapping[str, str]) -> None:
        """Replaces each use of a tensor or of a `^node` control input by its substitute."""

        def final(name: str) -> str:
            name = tensor_of(name)
            while substitutes.get(name, name) != name:
                name = tensor_of(substitutes[name])
            return name

        for node in self.nodes.values():
            if any(tensor_of(name) in substitutes for name in node.input):
                node.input[:] = [final(name) for name in node.input]
        self.roots = Roots(*([*map(final, names)] for names in dataclasses.astuple(self.roots)))

    def fold_constant_branches(self) -> None:
        """Removes each choice whose condition is a constant, and the branch that it skips."""
        while choices := [node for node in self.needed() if node.op in _CONDITION]:
            graph = self.imported()
            outcomes = {
                node.name: _outcome(graph.get_operation_by_name(node.name)) for node in choices
            }
            known = {name: outcome for name, outcome in outcomes.items() if outcome is not None}
            if not known:
                return
            selects = {name: self.nodes[name] for name in known if self.nodes[name].op == "Select"}
            self._take_branches(
                {name: int(outcome) for name, outcome in known.items() if name not in selects}
            )
            self.reroute(
                {f"{name}:0": node.input[2 - known[name]] for name, node in selects.items()}
            )

    def _take_branches(self, sides: Mapping[str, int]) -> None:
        """Removes the switches in `sides`, which has the output that each is known to take."""
        dead = self._dead_nodes([f"{name}:{1 - side}" for name, side in sides.items()])
        substitutes: dict[str, str] = {}
        for name, side in sides.items():
            source = self.nodes[name].input[0]
            substitutes |= {f"{name}:{side}": source, f"^{name}": f"^{node_of(source)}"}
        for node in self.needed():
            if node.op in ("Merge", "RefMerge") and node.name not in dead:
                data = [name for name in node.input if not name.startswith("^")]
                live = [name for name in data if not {node_of(name), tensor_of(name)} & dead]
                node.input[:], node.attr["N"].i = live, len(live)
                if len(live) == 1:
                    substitutes |= {
                        f"{node.name}:0": live[0],
                        f"^{node.name}": f"^{node_of(live[0])}",
                    }
        for name in (name for name in self.roots.outputs if {name, node_of(name)} & dead):
            raise UserError(f"{name} lies in a branch of the graph that is not taken.")
        self.roots = self.roots.keeping(lambda name: name not in dead)
        self.reroute(substitutes)

    def _dead_nodes(self, tensors: Sequence[str]) -> set[str]:
        """Returns the tensors, and the nodes that never run if those get no value."""
        readers = collections.defaultdict(list)
        for node in self.needed():
            for name in node.input:
                for key in {node_of(name), tensor_of(name)}:
                    readers[key].append(node)
        dead, waiting = set(tensors), list(tensors)
        while waiting:
            for node in readers[waiting.pop()]:
                if node.name not in dead and not self._can_merge(node, dead):
                    dead.add(node.name)
                    waiting.append(node.name)
        return dead

    def _can_merge(self, node: NodeDef, dead: set[str]) -> bool:
        """Whether the node is a merge with a live input, not counting a loop's back edge."""
        return node.op in ("Merge", "RefMerge") and any(
            not {node_of(name), tensor_of(name)} & dead
            for name in node.input
            if not name.startswith("^") and "NextIteration" not in self.nodes[node_of(name)].op
        )


def import_graph(graph_def: GraphDef) -> tf.Graph:
    with tf.Graph().as_default() as graph:
        try:
            tf.import_graph_def(graph_def, name="")
        except (ValueError, tf.errors.OpError) as error:
            reason = str(getattr(error, "message", error)).partition(" in binary running")[0]
            raise UserError(
                f"TensorFlow cannot load the graph: {reason.strip().splitlines()[0][:300]}\nIf the "
                "fault lies before the net or after it, name the net's own input and outputs."
            ) from error
    return graph


def _outcome(choice: tf.Operation) -> bool | None:
    condition = choice.inputs[_CONDITION[choice.type]]
    value = tf.get_static_value(condition) if condition.shape.num_elements() in (1, None) else None
    return bool(np.all(value)) if value is not None and np.size(value) == 1 else None
