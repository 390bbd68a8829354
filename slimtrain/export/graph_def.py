"""A `GraphDef` as TensorFlow 1 wrote it: frozen, or with empty variables for `freeze_graph`."""

import json
from collections.abc import Container, Iterable, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from slimtrain import internals
from slimtrain.errors import UserError
from slimtrain.export.batches import on_any_batch
from slimtrain.export.exportable import (
    Arrays,
    Call,
    Contents,
    Exportable,
    Port,
    Trial,
    ports_of,
    shapes,
)
from slimtrain.internals import GraphDef, NodeDef
from slimtrain.legacy.graphs import screening
from slimtrain.storage import files
from slimtrain.variables import Variable

METADATA_NODE = "slimtrain/metadata"
_LARGEST = 2**31


def write(exportable: Exportable, path: str, *, frozen: bool = True, as_text: bool = False) -> None:
    function = exportable.signature.trace(exportable.model)
    graph = _weightless(exportable, function)
    if frozen:
        _freeze(graph, exportable.variables)
    present = {node.name for node in graph.node} if frozen else set()
    used = {name: v for name, v in exportable.variables.items() if name in present}
    text = exportable.as_json(
        *ports_of(function),
        nodes={key: exportable.node_names.get(key, key) for key in function.structured_outputs},
        variables=shapes(used),
        unused=sorted(exportable.variables.keys() - used),
    )
    _become_constant(note := NodeDef(name=METADATA_NODE), tf.constant(text))
    # First, where a glance at the file finds it.
    graph.node.insert(0, note)
    files.write(path, text_format.MessageToString(graph) if as_text else graph.SerializeToString())


def read(path: str) -> Contents | None:
    if tf.io.gfile.isdir(path) or METADATA_NODE.encode() not in (start := files.peek(path, 0, 64)):
        return None
    graph, metadata = _parsed(path, start.startswith(b"node {"))
    values = {node.name: node.attr["value"].tensor for node in graph.node if node.op == "Const"}
    names = metadata["variables"]

    def load() -> Call:
        if "nodes" not in metadata:
            raise UserError(f"{path} runs only with its net's code. Name that, or export it again.")
        screening.check_stored(graph)
        function = as_function(graph, metadata["input"]["name"], metadata["nodes"], names)
        return on_any_batch(
            function, Port(**metadata["input"]), [Port(**x) for x in metadata["outputs"]]
        )

    def tensors() -> Arrays:
        return {name: tf.make_ndarray(values[name]) for name in names}

    return Contents(metadata, load, tensors) if names else None


def try_out(exportable: Exportable, path: str, *, as_text: bool = False) -> list[Trial]:
    """Runs the file's graph. If it has no weights, it gets the model's."""
    (graph, metadata), signature = _parsed(path, as_text), exportable.signature
    _prune(graph, (nodes := metadata["nodes"]).values())
    _freeze(graph, exportable.variables)
    function = as_function(graph, signature.input.name, nodes, exportable.variables)
    outputs = function.structured_outputs
    ports = [
        Port.from_tensor(n, outputs[key], "" if n == key else f"({key})")
        for key, n in nodes.items()
    ]
    arrays = {key: x.numpy() for key, x in function(tf.constant(signature.example)).items()}
    return [
        Trial(signature, Port.from_tensor(signature.input.name, function.inputs[0]), ports, arrays)
    ]


def as_function(
    graph: GraphDef, source: str, outputs: Mapping[str, str], weights: Container[str] = ()
) -> Any:
    """Returns the function from one node to others, by key. `weights` are large constants."""
    values = _taken_out(graph, weights)

    def load() -> None:
        tf.import_graph_def(graph, tf.nest.map_structure(tf.identity, values), name="")

    imported = tf.compat.v1.wrap_function(load, [])
    tensor = imported.graph.get_tensor_by_name
    return imported.prune(tensor(f"{source}:0"), {k: tensor(f"{n}:0") for k, n in outputs.items()})


def _parsed(path: str, is_text: bool) -> tuple[GraphDef, dict[str, Any]]:
    data = files.read_bytes(path)
    graph = text_format.Parse(data, GraphDef()) if is_text else GraphDef.FromString(data)
    notes = {node.name: node.attr["value"] for node in graph.node if node.name == METADATA_NODE}
    return graph, json.loads(notes[METADATA_NODE].tensor.string_val[0])


def _taken_out(graph: GraphDef, names: Container[str]) -> dict[str, tf.Tensor]:
    """Turns these constants into inputs, since TensorFlow copies a graph twenty times."""
    values = {}
    for node in graph.node:
        if node.name in names:
            values[f"{node.name}:0"] = value = tf.constant(
                tf.make_ndarray(node.attr["value"].tensor)
            )
            _become(node, "Placeholder", dtype=value.dtype)
    return values


def _weightless(exportable: Exportable, function: Any) -> GraphDef:
    graph = function.graph.as_graph_def()
    outputs = tf.nest.pack_sequence_as(function.structured_outputs, function.outputs)
    names = {tensor.op.name: exportable.node_names.get(k, k) for k, tensor in outputs.items()}
    for node in graph.node:
        # These only put the reads and the updates of variables in order.
        node.input[:] = [source for source in node.input if not source.startswith("^")]
        _use_older_op(node)
    updates = _declare_variables(graph, function, exportable.variables)
    _prune(graph, [*names, *updates])
    _name_outputs(graph, names)
    _rename(graph, {function.inputs[0].op.name: exportable.signature.input.name})
    for node in graph.node:
        _strip(node)
    return graph


def _declare_variables(graph: GraphDef, function: Any, named: dict[str, Variable]) -> list[str]:
    """Turns what the function captured into nodes. Returns those that update a variable."""
    names = {id(variable.handle): name for name, variable in named.items()}
    held = {id(variable.handle): variable for variable in function.variables}
    nodes = {node.name: node for node in graph.node}
    declared = {}
    for outer, inner in function.graph.captures:
        node, value = nodes[inner.op.name], held.get(id(outer), outer)
        if name := names.get(id(outer)):
            declared[node.name] = name
            _become(node, "VariableV2", dtype=value.dtype).attr["shape"].shape.CopyFrom(
                value.shape.as_proto()
            )
            _become(graph.node.add(name=f"{name}/read", input=[name]), "Identity", T=value.dtype)
        else:
            _become_constant(node, value)
    updates = []
    for node in nodes.values():
        name = declared.get(node.input[0]) if node.input else None
        if node.op == "ReadVariableOp":
            node.input[0] = f"{name}/read" if name else node.input[0]
            _become(node, "Identity", T=node.attr["dtype"].type)
        elif name and node.op.startswith("Assign"):
            _become(node, node.op.removesuffix("VariableOp"), T=node.attr["dtype"].type)
            updates.append(node.name)
    _rename(graph, declared)
    return updates


def _use_older_op(node: NodeDef) -> None:
    """Replaces a stateless random op: TensorFlow 1 lacks it, and nothing advances its seed."""
    if node.op == "StatelessRandomUniformV2":
        del node.input[1:]
        _become(node, "RandomUniform", dtype=node.attr["dtype"].type, T=node.attr["Tshape"].type)


def _freeze(graph: GraphDef, named: dict[str, Variable]) -> None:
    nodes = [node for node in graph.node if node.op == "VariableV2"]
    if sum(named[n.name].shape.num_elements() * named[n.name].dtype.size for n in nodes) > _LARGEST:
        raise UserError("a GraphDef holds 2 GB, less than these weights. Use --format=saved_model.")
    for node in nodes:
        _become_constant(node, named[node.name])


def _become(node: NodeDef, op: str, **types: Any) -> NodeDef:
    node.op = op
    node.ClearField("attr")
    for key, dtype in types.items():
        node.attr[key].type = tf.as_dtype(dtype).as_datatype_enum
    return node


def _become_constant(node: NodeDef, value: Any) -> None:
    tensor = tf.make_tensor_proto(value.numpy(), value.dtype)
    _become(node, "Const", dtype=value.dtype).attr["value"].tensor.CopyFrom(tensor)


def _name_outputs(graph: GraphDef, names: dict[str, str]) -> None:
    """Names the op behind each output, so that a graph cut down to one keeps those before it."""
    computed = {node.name for node in graph.node if node.input}
    renamed: dict[str, str] = {}
    for node in [node for node in graph.node if node.name in names]:
        is_free = node.input[0] in computed and node.input[0] not in renamed
        renamed[node.input[0] if is_free else node.name] = names[node.name]
        if is_free:
            graph.node.remove(node)
    _rename(graph, renamed)


def _rename(graph: GraphDef, names: dict[str, str]) -> None:
    for node in graph.node:
        node.name = names.get(node.name, node.name)
        parts = [source.partition(":") for source in node.input]
        node.input[:] = [names.get(name, name) + colon + index for name, colon, index in parts]


def _prune(graph: GraphDef, roots: Iterable[str]) -> None:
    """Keeps the nodes that the roots need, each after its inputs, as other readers expect."""
    nodes = {node.name: node for node in graph.node}
    ranks: dict[str, int] = {}
    stack = list(roots)[::-1]
    while stack:
        sources = [source.partition(":")[0] for source in nodes[stack[-1]].input]
        if waiting := [source for source in sources if source not in ranks]:
            stack += waiting[::-1]
        else:
            ranks.setdefault(stack.pop(), len(ranks))
    graph.node.sort(key=lambda node: ranks.get(node.name, len(ranks)))
    del graph.node[len(ranks) :]


def _strip(node: NodeDef) -> None:
    """Drops the attributes that are at their default, since an older reader may not know them."""
    defaults = internals.attribute_defaults(node.op)
    for key in list(node.attr):
        if key.startswith("_") or node.attr[key] == defaults.get(key):
            del node.attr[key]
    for field in ("device", "experimental_type", "experimental_debug_info"):
        node.ClearField(field)
