"""A SavedModel of plain TensorFlow functions, which loads without slimtrain or Keras."""

import json
import os
from typing import Any

import tensorflow as tf

from slimtrain.checkpoints.checkpoint import SaverCheckpoint
from slimtrain.errors import UserError
from slimtrain.export.batches import on_any_batch
from slimtrain.export.exportable import (
    Arrays,
    Call,
    Contents,
    Exportable,
    Port,
    Signature,
    Trial,
    ports_of,
    shapes,
)
from slimtrain.internals import SavedModel
from slimtrain.legacy.graphs import screening
from slimtrain.storage import files

DEFAULT_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
# What the folder holds.
ENTRIES = frozenset({"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"})
METADATA_FILE = os.path.join("assets.extra", "slimtrain.json")


def write(exportable: Exportable, path: str) -> None:
    functions = {name: s.trace(exportable.model) for name, s in _signatures(exportable).items()}
    # A variable is stored under the shortest path to it.
    owner, named = tf.Module(), exportable.variables
    owner.named, owner.rest = list(named.values()), owner_of(*functions.values())
    tf.saved_model.save(owner, path, functions)
    files.make_directory(os.path.dirname(metadata := os.path.join(path, METADATA_FILE)))
    ports = ports_of(functions[DEFAULT_SIGNATURE])
    files.write(metadata, exportable.as_json(*ports, variables=shapes(named)))


def read(path: str) -> Contents | None:
    folder = path.removesuffix("saved_model.pb") or "."
    if not tf.io.gfile.exists(os.path.join(folder, "saved_model.pb")):
        return None
    file = os.path.join(folder, METADATA_FILE)
    metadata = json.loads(files.read_bytes(file)) if tf.io.gfile.exists(file) else {}

    def tensors() -> Arrays:
        stored = SaverCheckpoint(os.path.join(folder, "variables", "variables"))
        names = enumerate(metadata["variables"])
        keys = {f"named/{number}/.ATTRIBUTES/VARIABLE_VALUE": name for number, name in names}
        return {keys[key]: value for key, value in stored.read(keys).items()}

    return Contents(metadata, lambda: _load(folder), tensors)


def try_out(exportable: Exportable, path: str) -> list[Trial]:
    loaded, trials = tf.saved_model.load(path), []
    for name, signature in _signatures(exportable).items():
        function = loaded.signatures[name]
        source, outputs = _ports(function)
        results = function(**{source.name: tf.constant(signature.example, source.dtype)})
        arrays = {key: value.numpy() for key, value in results.items()}
        trials.append(Trial(signature, source, outputs, arrays, f"signature {name}"))
    return trials


def owner_of(*functions: tf.types.experimental.ConcreteFunction) -> tf.Module:
    """Returns an object that holds the variables which the functions use, and nothing else."""
    owner = tf.Module()
    owner.weights = list({id(v): v for f in functions for v in f.variables}.values())
    return owner


def _load(folder: str) -> Call:
    """Loads the main signature, and refuses a model that could have side effects."""
    stored = SavedModel.FromString(files.read_bytes(os.path.join(folder, "saved_model.pb")))
    nodes = [meta.object_graph_def.nodes for meta in stored.meta_graphs]
    if len(nodes) != 1 or not nodes[0] or not all(map(_is_inert, nodes[0])):
        raise UserError(f"{folder} holds more than functions and variables. Export it again.")
    with files.reporting(f"read {folder}", "Copy or export it again."):
        loaded = tf.saved_model.load(folder)
    function = loaded.signatures[DEFAULT_SIGNATURE]
    screening.check_stored(function.graph.as_graph_def())
    source, outputs = _ports(function)
    # The variables live only as long as `loaded` does.
    return on_any_batch(
        lambda x: loaded.signatures[DEFAULT_SIGNATURE](**{source.name: x}), source, outputs
    )


def _is_inert(node: Any) -> bool:
    """Whether loading this node runs no code, as creating a resource or restoring would."""
    restores = node.saveable_objects or node.registered_saver
    return not restores and node.WhichOneof("kind") not in ("resource", "asset")


def _ports(function: Any) -> tuple[Port, list[Port]]:
    (source,) = function.structured_input_signature[1].items()
    return Port.from_tensor(*source), [
        Port.from_tensor(*x) for x in sorted(function.structured_outputs.items())
    ]


def _signatures(exportable: Exportable) -> dict[str, Signature]:
    return {DEFAULT_SIGNATURE: exportable.signature, **exportable.more_signatures}
