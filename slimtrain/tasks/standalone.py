"""Runs an export as it is: always for TFLite and ONNX, and else if its code is not at hand."""

import base64
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from slimtrain import nets
from slimtrain.errors import UserError
from slimtrain.export import graph_def
from slimtrain.flags import Options
from slimtrain.flags.net_choice import NetChoice
from slimtrain.internals import GraphDef
from slimtrain.legacy.graphs import screening
from slimtrain.nets.registry import NetSpec
from slimtrain.tasks import old_code
from slimtrain.tasks.task import Task, with_methods
from slimtrain.tasks.weights import Weights

# Stands before the name of a net or a preprocessing that only the export holds.
EXPORT_PREFIX = "export:"
_GRAPH = "preprocessing_graph"
_NEEDING_THE_NET = ("end_point", "explain", "threshold", "reject")
_INPUT_FLAGS = ("image_size", "image_width", "use_grayscale", "preprocessing_name")


def preprocessing_graph(task: Task[Any]) -> dict[str, str]:
    """Returns the metadata that holds `prepare`, if that depends on a user's code.

    It is a `GraphDef` in base 64, from the uint8 `image` to `prepared`.
    """
    if not _prepares_by_code(task.options):
        return {}

    def prepare(image: tf.Tensor) -> tf.Tensor:
        return tf.identity(task.prepare(image, False, tf.zeros(2, tf.int64)), "prepared")

    spec = tf.TensorSpec([None, None, 3], tf.uint8, "image")
    graph = tf.function(prepare, autograph=False).get_concrete_function(spec).graph.as_graph_def()
    try:
        screening.check_stored(graph)
    except UserError:  # It calls Python.
        return {}
    return {_GRAPH: base64.b64encode(graph.SerializeToString()).decode()}


def runs_export(task: Task[Any]) -> bool:
    """Whether the task's weights are an export that runs as it is, with no net built for it."""
    weights, name = task.weights, task.options.view(NetChoice).model_name or ""
    if task.is_training or not (weights and weights.export):
        return False
    return (
        not weights.export.has_weights
        or name.startswith(EXPORT_PREFIX)
        or lacks_preprocessing(task.options, weights)
    )


def around_export(task: Task[Any]) -> Task[Any]:
    """Returns the task that runs its weights' export as it is."""
    assert task.weights and task.weights.export
    weights, exported = task.weights, task.weights.export
    _refuse(task.options, _NEEDING_THE_NET, exported.path)
    _refuse(task.options, () if exported.metadata["quantized"] else ("quantize",), exported.path)
    if lacks_preprocessing(task.options, weights):
        _refuse(task.options, _INPUT_FLAGS, exported.path)
        task = with_methods(task, prepare=_stored_prepare(exported.metadata[_GRAPH]))
    loaded = exported.load()
    return task.with_model(loaded) if isinstance(loaded, keras.Model) else task.around(loaded)


def _prepares_by_code(options: Options) -> bool:
    """A recipe finds its preprocessing by the name of its net."""
    stated, fork = options.view(NetChoice), old_code.fork_of(options)
    name = stated.preprocessing_name or stated.model_name or ""
    if fork and fork.has_preprocessing(name.removeprefix(old_code.FORK_PREFIX)):
        return True
    net = nets.spec(name) if name in nets.names() else None
    return bool(net) and not (isinstance(net, NetSpec) and net.is_built_in)


def lacks_preprocessing(options: Options, weights: Weights) -> bool:
    """Whether the export has to prepare the images too."""
    has_graph = weights.export and _GRAPH in weights.export.metadata
    return bool(has_graph) and not _prepares_by_code(options)


def _stored_prepare(text: str) -> Callable[..., tf.Tensor]:
    graph = GraphDef.FromString(base64.b64decode(text))
    screening.check_stored(graph)
    function = graph_def.as_function(graph, "image", {"image": "prepared"})

    def prepare(image: tf.Tensor, is_training: bool, seed: tf.Tensor) -> tf.Tensor:
        is_grey = image.shape[-1] == 1
        return function(tf.image.grayscale_to_rgb(image) if is_grey else image)["image"]

    return prepare


def _refuse(options: Options, fields: tuple[str, ...], path: str) -> None:
    for field, value in options.pick(filter(options.is_users, fields)).items():
        if value is not None and value is not False:
            raise UserError(
                f"{path} runs as it was exported, with no end points and no other settings. Leave "
                f"out --{field}, or name its checkpoint and any code that its net needs."
            )
