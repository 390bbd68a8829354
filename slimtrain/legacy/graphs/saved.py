"""A graph in a file: frozen, or a `.meta` beside its checkpoint."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from slimtrain import checkpoints, errors
from slimtrain.checkpoints import frozen
from slimtrain.checkpoints.path_kinds import open_any
from slimtrain.console import log
from slimtrain.errors import DamagedFileError, UserError
from slimtrain.internals import GraphDef, MetaGraphDef, NodeDef, VariableDef
from slimtrain.legacy.graphs import modes, norms, open_batch, screening, state
from slimtrain.legacy.graphs.blueprint import (
    Blueprint,
    Declaration,
    Mode,
    drop_unrelated,
    is_step_counter,
)
from slimtrain.legacy.graphs.computation import Computation
from slimtrain.legacy.graphs.editor import INPUT, Editor, Roots, node_of, tensor_of
from slimtrain.legacy.graphs.model import GraphLayer, GraphModel
from slimtrain.legacy.graphs.ports import Ports
from slimtrain.storage import files

_KEYS = tf.compat.v1.GraphKeys
# Of variables that no optimizer trained, for a graph that does not say which those are.
_STATISTIC_NAME = re.compile(r"moving_|MovingAverage|(mean|variance|/min|/max)$")


def from_graph(
    path: files.Path,
    *,
    input: str | None = None,
    outputs: Sequence[str] | None = None,
    feeds: Mapping[str, Any] | None = None,
    input_shape: Sequence[int | None] | None = None,
    checkpoint: files.Path | None = None,
    use_stored_statistics: bool = False,
) -> keras.Model:
    """Returns a model that computes what a session would from a saved graph, less any dropout.

    `model(images)` gives a list, in the order of `outputs`. The weights are variables under their
    old names, so the model can be trained.

    Args:
        path: A frozen graph, binary or as text, or a `.meta` beside its checkpoint.
        input: The tensor that the images take the place of. By default, the one likely input.
        outputs: The tensors to compute. By default, all the likely outputs.
        feeds: Values for other placeholders, by name. A boolean one such as `is_training` follows
            the model's `training` if it is left out, and a `keep_prob` is 1.
        input_shape: Without the batch axis. It takes the place of the shape that is declared.
        checkpoint: The variables' values, for a graph that is not frozen and has none beside it.
        use_stored_statistics: For a graph that was saved in training mode alone: has its batch norm
            take the moving statistics when the model is not training.

    Raises:
        UserError: A name is unknown or must be given. The message lists the candidates.
    """
    saved = SavedGraph.open(path)
    blueprint = saved.blueprint(input, outputs, feeds, input_shape)
    if blueprint.inference.sites and not use_stored_statistics:
        log.warning(
            "%s was saved in training mode, so its batch norm takes each batch's own statistics. "
            "To infer with the stored ones, pass use_stored_statistics=True.",
            saved.path,
        )
    blueprint = dataclasses.replace(
        saved.filled(blueprint, checkpoint), uses_stored_statistics=use_stored_statistics
    )
    return GraphModel(GraphLayer(blueprint))


@dataclasses.dataclass(frozen=True, eq=False)
class SavedGraph:
    """The contents of a graph's file. A plain `GraphDef` is held as a `.meta` with nothing else."""

    path: str
    meta: MetaGraphDef

    @classmethod
    def open(cls, path: files.Path) -> Self:
        """Reads a graph's file, or the `.meta` of the checkpoint that the path names."""
        path = files.normalize(path)
        if not path.endswith((".meta", ".pb", ".pbtxt")):
            path = graph_of(open_any(path)) or _without_graph(path)
        data = files.read_bytes(path)
        message = MetaGraphDef() if path.endswith(".meta") else GraphDef()
        try:
            if path.endswith(".pbtxt"):
                text_format.Parse(data, message)
            else:
                message.ParseFromString(data)
        except (DecodeError, UnicodeDecodeError, text_format.ParseError):
            message.Clear()
        meta = message if isinstance(message, MetaGraphDef) else MetaGraphDef(graph_def=message)
        if not (meta.graph_def.node and all(node.op for node in meta.graph_def.node)):
            raise DamagedFileError(
                f"{path} is no GraphDef or MetaGraphDef, or it is cut off or corrupt. Check the "
                "path, or copy or download the file again."
            )
        return cls(path, meta)

    @functools.cached_property
    def ports(self) -> Ports:
        return Ports(self.meta.graph_def)

    @functools.cached_property
    def constants(self) -> Mapping[str, Any]:
        """The `TensorProto` of each constant that was learned, by name."""
        return frozen.learned_constants(self.meta.graph_def) if self.is_frozen else {}

    @functools.cached_property
    def is_frozen(self) -> bool:
        return not any(node.op in state.VARIABLES for node in self.meta.graph_def.node)

    def spec_of(
        self, tensor: str, input: Mapping[str, tf.TensorShape] | None = None
    ) -> tf.TensorSpec:
        """Returns a tensor's type and shape, as saved or for another shape of one input."""
        editor = self._editor(Roots([self._known(tensor)]))
        for name, shape in (input or {}).items():
            editor.forget_shapes()
            editor.set_input(name, tf.TensorSpec(shape, editor.spec_of(name).dtype))
        return editor.spec_of(tensor)

    def resolve_input(self, given: str | None = None) -> str:
        if given:
            return self._known(given)
        if len(found := self.ports.inputs) != 1:
            raise UserError(f"name the input of {self.path}.{self.listed(found)}")
        return found[0]

    def listed(self, tensors: Sequence[str]) -> str:
        """Returns the end of a message that asks for one of these."""
        return f" The likely ones:\n{errors.listing(tensors, 12)}" if tensors else ""

    def blueprint(
        self,
        input: str | None = None,
        outputs: Sequence[str] | None = None,
        feeds: Mapping[str, Any] | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> Blueprint:
        """Returns the net between an input and some outputs. The arguments are `from_graph`'s."""
        if isinstance(outputs, str):
            raise UserError(f"outputs is a list of names. Pass [{outputs!r}].")
        source = self.resolve_input(input)
        if not (outputs := [self._known(name) for name in outputs or self.ports.outputs(source)]):
            raise UserError(
                f"nothing in {self.path} is computed from {source}. Name another input."
            )
        editor = self._editor(
            Roots(outputs, *map(self._collected, (_KEYS.UPDATE_OPS, _KEYS.REGULARIZATION_LOSSES)))
        )
        spec = editor.spec_of(source)
        if input_shape is not None:
            editor.forget_shapes()
            spec = tf.TensorSpec(
                [spec.shape[0] if spec.shape.rank else None, *input_shape], spec.dtype
            )
        editor.set_input(source, spec)
        for name, value in (feeds or {}).items():
            editor.feed(self._known(name), value)
        if INPUT not in {node.name for node in editor.needed(editor.roots.outputs)}:
            likely = self.listed(self.ports.inputs)
            raise UserError(f"the outputs do not depend on {source}. Name another input.{likely}")
        drop_unrelated(editor)
        inference, training = (self._mode(editor.copy(), mode) for mode in (False, True))
        if inference.computation.graph_def() == training.computation.graph_def():
            training = inference
        return Blueprint(inference, training, self._declared([inference, training]))

    def filled(self, blueprint: Blueprint, checkpoint: files.Path | None = None) -> Blueprint:
        """Returns the blueprint with the graph's own weights as its variables' first values."""
        if self.is_frozen and not checkpoint:
            values = {name: tf.make_ndarray(self.constants[name]) for name in blueprint.variables}
        else:
            values = self._restored(blueprint, checkpoint)
        return dataclasses.replace(blueprint, initial_values=lambda _, name: values[name])

    def stored_name(self, variable: str) -> str:
        """Returns the name under which the graph's saver stored a variable."""
        return self._saver_names.get(variable, variable)

    def _restored(self, blueprint: Blueprint, path: files.Path | None) -> dict[str, np.ndarray]:
        if not (path or self.path.endswith(".meta")):
            raise UserError(
                f"{self.path} is not frozen, so it has no weights. Name its checkpoint too."
            )
        checkpoint = checkpoints.open_checkpoint(path or self.path)
        names = {name: self.stored_name(name) for name in blueprint.variables}
        shapes = {name: tuple(declared.shape) for name, declared in blueprint.variables.items()}
        if mismatched := [
            s for name, s in names.items() if checkpoint.shapes.get(s) != shapes[name]
        ]:
            raise UserError(
                f"{checkpoint.path} lacks these variables of {self.path}, or has them in another "
                f"shape:\n{errors.listing(mismatched)}\n"
                "Name the checkpoint that belongs to the graph."
            )
        stored = checkpoint.read(names.values())
        dtypes = {name: declared.dtype for name, declared in blueprint.variables.items()}
        return {name: stored[key].astype(dtypes[name]) for name, key in names.items()}

    def _editor(self, roots: Roots) -> Editor:
        """Returns an editor of the graph, with its learned constants turned back into variables."""
        nodes = [
            self._as_variable(n) if n.name in self.constants else n
            for n in self.meta.graph_def.node
        ]
        graph = self.meta.graph_def
        return Editor(GraphDef(node=nodes, versions=graph.versions, library=graph.library), roots)

    def _as_variable(self, constant: NodeDef) -> NodeDef:
        node, value = NodeDef(name=constant.name, op="VariableV2"), self.constants[constant.name]
        node.attr["dtype"].type = value.dtype
        node.attr["shape"].shape.CopyFrom(value.tensor_shape)
        return node

    def _mode(self, editor: Editor, training: bool) -> Mode:
        modes.feed_training_flags(editor, training)
        if not training:
            modes.remove_dropout(editor)
        for node in modes.unfed_placeholders(editor):
            if not re.search(r"keep_?prob", node.name, re.IGNORECASE):
                raise UserError(
                    f"the outputs need the placeholder {node.name} too. Give its value in `feeds`, "
                    "or name outputs that do not depend on it."
                )
            editor.feed(node.name, 1.0)
        screening.check_stored(editor.graph_def())
        return Mode.from_outputs(open_batch.with_any_batch_size(Computation.from_editor(editor)))

    def _declared(self, all_modes: Sequence[Mode]) -> dict[str, Declaration]:
        used = {op.name: op for mode in all_modes for op in mode.computation.variables}
        collection = self.meta.collection_def.get(_KEYS.TRAINABLE_VARIABLES)
        listed = [] if collection is None else collection.bytes_list.value
        trained = {node_of(VariableDef.FromString(item).variable_name) for item in listed}
        found = {}
        for name in (
            name for name in self.ports.nodes if name in used and not is_step_counter(name)
        ):
            shape, dtype = norms.shape_and_type(used[name])
            is_trained = name in trained if trained else not _STATISTIC_NAME.search(name)
            found[name] = Declaration(shape.as_list(), dtype.name, is_trained and dtype.is_floating)
        return found

    def _collected(self, key: str) -> list[str]:
        collection = self.meta.collection_def.get(key)
        names = [] if collection is None else collection.node_list.value
        return [name for name in names if node_of(name) in self.ports.nodes]

    def _known(self, name: str) -> str:
        if node_of(name) not in self.ports.nodes:
            raise errors.unknown(f"node of {self.path}:", node_of(name), self.ports.nodes)
        if tensor_of(name) != tensor_of(node_of(name)):
            self._editor(Roots([name])).spec_of(name)  # Refuses an output that the node lacks.
        return name

    @functools.cached_property
    def _saver_names(self) -> dict[str, str]:
        """Each variable's name in the checkpoint, which differs if the saver was given a dict."""
        nodes, names = self.ports.nodes, {}
        scope = self.meta.saver_def.restore_op_name.rpartition("/")[0]
        for node in nodes.values():
            if node.op in ("Assign", "AssignVariableOp") and node.name.startswith(f"{scope}/"):
                tensor = self.ports.back_through(node.input[1], lambda n: n.op == "Identity")
                if (restore := nodes[node_of(tensor)]).op == "RestoreV2":
                    stored = nodes[node_of(restore.input[1])].attr["value"].tensor.string_val
                    names[node_of(node.input[0])] = stored[
                        int(tensor.partition(":")[2] or 0)
                    ].decode()
        return names


def graph_of(checkpoint: checkpoints.Checkpoint) -> str | None:
    """Returns the file of a checkpoint's graph: itself if it is frozen, or else its `.meta`."""
    if checkpoint.format == "GraphDef":
        return checkpoint.path
    return path if tf.io.gfile.exists(path := f"{checkpoint.path}.meta") else None


def _without_graph(path: str) -> str:
    raise UserError(
        f"{path} is a checkpoint with no {os.path.basename(path)}.meta beside it, so it holds no "
        "graph. Use the code of its net: see docs/legacy.md."
    )
