"""Describes an old net: its graphs for training and inference, and its variables' shapes."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from slimtrain.legacy.graphs import norms, screening, state, walks
from slimtrain.legacy.graphs.computation import Computation, variables_of
from slimtrain.legacy.graphs.editor import Editor


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A variable, without its value."""

    shape: Sequence[int]
    dtype: str
    trainable: bool


@dataclasses.dataclass(frozen=True)
class Mode:
    """What a net computes in training, or in inference.

    Attributes:
        computation: Its graph.
        nesting: What it gives, with None in the place of each tensor.
        places: Where the outputs stand among the leaves of `nesting`.
    """

    computation: Computation
    nesting: Any
    places: Sequence[int]

    @classmethod
    def from_outputs(cls, computation: Computation) -> Self:
        count = len(computation.outputs)
        return cls(computation, [None] * count, list(range(count)))

    def nested(self, outputs: Sequence[Any]) -> Any:
        leaves = tf.nest.flatten(self.nesting)
        for place, output in zip(self.places, outputs, strict=True):
            leaves[place] = output
        return tf.nest.pack_sequence_as(self.nesting, leaves)

    @property
    def result(self) -> Any:
        """The outputs in their original nesting, as tensors of the mode's own graph."""
        return self.nested(self.computation.outputs)

    @functools.cached_property
    def sites(self) -> list[norms.Site]:
        return norms.sites_in(self.computation)

    @functools.cached_property
    def penalties(self) -> list[tuple[tf.Tensor, str | None]]:
        """Each term of the loss, with the name of the variable if it is a function of one alone."""
        computation, found = self.computation, []
        for term in computation.losses:
            names = [] if term.op in computation.input_dependent_ops else variables_of([term])
            found.append((term, names[0] if len(names) == 1 else None))
        return found

    def giving(self, result: Any) -> Self:
        """Returns the mode with other outputs, without the updates and losses that they don't need.

        `result` is made of its own graph's tensors.
        """
        computation, leaves = self.computation, tf.nest.flatten(result)
        places = [place for place, leaf in enumerate(leaves) if tf.is_tensor(leaf)]
        outputs = [leaves[place].name for place in places]
        editor = Editor(
            computation.graph_def(), dataclasses.replace(computation.roots, outputs=outputs)
        )
        drop_unrelated(editor)
        nesting = tf.nest.map_structure(lambda leaf: None if tf.is_tensor(leaf) else leaf, result)
        return type(self)(Computation.from_editor(editor), nesting, places)

    def get_config(self) -> dict[str, Any]:
        nesting = keras.saving.serialize_keras_object(self.nesting)
        return self.computation.get_config() | {"nesting": nesting, "places": list(self.places)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        computation = Computation.from_config(config)
        screening.check_stored(computation.graph_def())
        nesting = keras.saving.deserialize_keras_object(config["nesting"])
        return cls(computation, nesting, config["places"])


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A net's two modes, and its variables.

    Attributes:
        inference: What it computes with `training=False`.
        training: What it computes with `training=True`. It may be the same object.
        variables: By name, in the order of their creation. A step counter is none of them.
        initial_values: From the variables made so far and a name, to that variable's first value.
        for_batch: For code that needs the size of its batch: from `training` and that, to a mode.
        uses_stored_statistics: Whether inference takes them where the graph takes the batch's.
    """

    inference: Mode
    training: Mode
    variables: Mapping[str, Declaration]
    initial_values: Callable[[Mapping[str, Any], str], Any] | None = None
    for_batch: Callable[[bool, int], Mode] | None = None
    uses_stored_statistics: bool = False

    def mode(self, training: bool, batch_size: int | None = None) -> Mode:
        mode = self.training if training else self.inference
        if self.for_batch and batch_size not in (None, mode.computation.batch_size):
            assert batch_size is not None
            return self.for_batch(training, batch_size)
        return mode

    def giving(self, choose: Callable[[Mode], Any]) -> Self:
        """Returns the net with another result in each mode, and only the variables that it uses."""
        inference = self.inference.giving(choose(self.inference))
        is_one = self.training is self.inference
        training = inference if is_one else self.training.giving(choose(self.training))
        used = {op.name for m in (inference, training) for op in m.computation.variables}

        @functools.cache
        def for_batch(is_training: bool, batch_size: int) -> Mode:
            mode = self.mode(is_training, batch_size)
            return mode.giving(choose(mode))

        return dataclasses.replace(
            self,
            inference=inference,
            training=training,
            variables={name: d for name, d in self.variables.items() if name in used},
            for_batch=for_batch if self.for_batch else None,
        )

    def get_config(self) -> dict[str, Any]:
        is_one = self.training is self.inference
        return {
            "inference": self.inference.get_config(),
            "training": None if is_one else self.training.get_config(),
            "variables": [[name, *dataclasses.astuple(d)] for name, d in self.variables.items()],
            "uses_stored_statistics": self.uses_stored_statistics,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        inference = Mode.from_config(config["inference"])
        return cls(
            inference,
            Mode.from_config(config["training"]) if config["training"] else inference,
            {name: Declaration(*fields) for name, *fields in config["variables"]},
            uses_stored_statistics=config["uses_stored_statistics"],
        )


def is_step_counter(name: str) -> bool:
    """Whether a variable is a `global_step`, whose value comes from the train step."""
    return name.rpartition("/")[2] == "global_step"


def drop_unrelated(editor: Editor) -> None:
    """Drops the updates, the terms and the constraints that belong to other parts of the graph.

    One belongs to the outputs if it uses something of theirs, and no further kernel or source.
    """
    roots = editor.roots
    own = {node.name for node in editor.needed(roots.outputs)}

    def belongs(root: str) -> bool:
        beyond = list(walks.post_order([root], editor.sources, own))
        nodes = [editor.nodes[name] for name in beyond]
        assigned = {
            _origin(editor, node.input[0]) for node in nodes if node.op in state.ASSIGNMENTS
        }
        is_foreign = any(
            node.op == "Placeholder"
            or screening.keeps_state(node)
            or (node.op in state.VARIABLES and node.name not in assigned and _has_axes(node))
            for node in nodes
        )
        touches = not beyond or any(s in own for name in beyond for s in editor.sources(name))
        return touches and not is_foreign

    editor.roots = roots.keeping(belongs)


def _origin(editor: Editor, name: str) -> str:
    node = editor.nodes[name.partition(":")[0]]
    while node.op not in state.VARIABLES and node.input:
        node = editor.nodes[editor.sources(node.name)[0]]
    return node.name


def _has_axes(variable: Any) -> bool:
    return bool(variable.attr["shape"].shape.dim)
