"""Finds the ops that a model cannot run, and those that are unsafe in a graph from a file."""

import re
from collections.abc import Iterator

from slimtrain import internals
from slimtrain.errors import UserError
from slimtrain.internals import GraphDef, NodeDef
from slimtrain.legacy.graphs.replay import STATEFUL
from slimtrain.legacy.graphs.walks import post_order

# These reach outside the graph, though TensorFlow takes most of them for stateless.
_EXTERNAL_OPS = re.compile(
    r"File|PyFunc|Debug|ImmutableConst|Dataset|Remote|Restore|Save|Vocab|Xla"
)
_ALLOWED_IN_USER_CODE = ("EagerPyFunc", "PrintV2", "PyFunc", "ReadFile", "Timestamp")


def unrunnable(graph: GraphDef) -> Iterator[NodeDef]:
    """Yields the nodes that need a session's state, as a queue, a table or an iterator does."""
    return (
        node
        for node in _reached(graph)
        if keeps_state(node) and node.op not in _ALLOWED_IN_USER_CODE
    )


def check_stored(graph: GraphDef) -> None:
    """Refuses a graph from a file if it would do anything but compute."""
    for node in (
        node for node in _reached(graph) if keeps_state(node) or _EXTERNAL_OPS.search(node.op)
    ):
        raise UserError(
            f"the graph needs {node.name}, a {node.op} op. A stored graph may only compute: it "
            "may not use files, queues, tables or Python. Name an input after that node."
        )


def keeps_state(node: NodeDef) -> bool:
    return internals.is_stateful(node.op) and node.op not in STATEFUL


def _reached(graph: GraphDef) -> Iterator[NodeDef]:
    """Yields the nodes, and those of each function that they call."""
    bodies = {function.signature.name: function.node_def for function in graph.library.function}
    bodies[""] = graph.node

    def called(name: str) -> set[str]:
        values = [value for node in bodies[name] for value in node.attr.values()]
        names = {f.name for value in values for f in (value.func, *value.list.func)}
        return (names | {node.op for node in bodies[name]}) & bodies.keys()

    return (node for name in post_order([""], called) for node in bodies[name])
