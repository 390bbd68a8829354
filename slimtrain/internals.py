"""Every private name of TensorFlow and Keras that slimtrain uses.

A release of either may change these without notice, so look here first after an upgrade.
"""

import collections
import contextlib
import importlib
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef as GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef as NodeDef
from tensorflow.core.framework.tensor_pb2 import TensorProto as TensorProto
from tensorflow.core.framework.variable_pb2 import VariableDef as VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef as MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel as SavedModel
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.distribute.coordinator import coordinator_context
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import config, op_def_library, op_def_registry, ops
from tensorflow.python.ops import control_flow_util_v2
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState as CheckpointState

# Through this folder in memory, `acceleration.program_cache` gets and gives XLA's programs.
XLA_FOLDER = "ram://xla"
_traces: collections.Counter[str] = collections.Counter()


def attribute_defaults(op_type: str) -> dict[str, Any]:
    """Returns the default `AttrValue` of each attribute of an op, or none for an unknown op."""
    definition = op_def_registry.get(op_type)
    return {attr.name: attr.default_value for attr in definition.attr} if definition else {}


def is_stateful(op_type: str) -> bool:
    """Whether TensorFlow registers the op type as stateful."""
    return bool((definition := op_def_registry.get(op_type)) and definition.is_stateful)


def run_like(
    op: tf.Operation, inputs: Sequence[tf.Tensor], attributes: Mapping[str, Any]
) -> list[tf.Tensor]:
    """Runs a copy of another graph's op on new inputs and attributes, and records it on tapes."""
    flat = tuple(item for pair in attributes.items() for item in pair)
    if tf.executing_eagerly():
        plain = tuple(map(_without_shape_protos, flat))
        outputs = execute.execute(op.type, len(op.outputs), inputs, plain, context.context()) or []
    else:
        kinds = {attr.name: attr.type for attr in op.op_def.attr}
        protos = {
            k: op_def_library.value_to_attr_value(v, kinds[k], k) for k, v in attributes.items()
        }
        graph = tf.compat.v1.get_default_graph()
        outputs = graph._create_op_internal(
            op.type, list(inputs), name=op.name, attrs=protos
        ).outputs
    if outputs:
        tf.__internal__.record_gradient(op.type, list(inputs), flat, list(outputs))
    return list(outputs)


def _without_shape_protos(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_shape_protos(item) for item in value]
    return execute.make_shape(value, "") if hasattr(value, "unknown_rank") else value


def has_attribute(op: tf.Operation, name: str) -> bool:
    """Whether an op has an attribute. Constants are skipped, as `node_def` copies their value."""
    return op.type != "Const" and name in op.node_def.attr


def is_function(op: tf.Operation) -> bool:
    """Whether the op's type is the name of a function in its graph's library."""
    return op.graph._is_function(op.type)


def function_of(op: tf.Operation, name: str) -> Any:
    """Returns a function of the library, as a graph with `inputs`, `outputs`, `control_outputs`."""
    return control_flow_util_v2.get_func_graph(op, None, name)


def custom_gradient_name(op: tf.Operation) -> str | None:
    """Returns the name of the op's custom gradient, or None if it has the usual one."""
    if has_attribute(op, "_gradient_op_type"):
        return op.get_attr("_gradient_op_type").decode()
    function = op.graph._get_function(op.type)
    return op.type if function and (function.python_grad_func or function.grad_func_name) else None


@contextlib.contextmanager
def old_classes() -> Iterator[None]:
    """Within the block, `Dimension` and `RefVariable` behave as they did in TensorFlow 1."""
    dimension, variable = tf.compat.v1.Dimension, private_module("ops.ref_variable").RefVariable
    before = dimension.__init__, variable.__hash__

    def taking_whole_floats(self: Any, value: Any) -> None:
        is_whole = isinstance(value, float | np.floating) and value.is_integer()
        before[0](self, int(value) if is_whole else value)

    # A layer hashes every variable so far for each that it adds. This gives the same, and fast.
    dimension.__init__, variable.__hash__ = taking_whole_floats, lambda self: id(self)
    try:
        yield
    finally:
        dimension.__init__, variable.__hash__ = before


def private_module(name: str) -> ModuleType:
    """Returns a module under `tensorflow.python`, where the layers of TensorFlow 1 live on."""
    return importlib.import_module(f"tensorflow.python.{name}")


def onednn_takes(dtype: tf.DType) -> bool:
    """Whether, on this CPU, TensorFlow hands ops of the type to oneDNN."""
    return private_module("util._pywrap_utils").IsDataTypeSupportedByOneDNNOnThisCPU(dtype)


def replace_input(op: tf.Operation, index: int, tensor: tf.Tensor) -> None:
    """Makes an op of a traced graph read another tensor."""
    op._update_input(index, tensor)


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the function with AutoGraph, even within a `tf.function` that has it turned off."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx())


def runtime_config() -> tf.compat.v1.ConfigProto:
    """Returns what has been set through `tf.config`, such as the visible devices."""
    return tf.__internal__.eager_context.get_config()


def value_at_each_call(function: Callable[[], tf.Tensor], spec: tf.TensorSpec) -> tf.Tensor:
    """Returns an input of the `tf.function` being traced, which `function` gives at each call."""
    return tf.compat.v1.get_default_graph().capture_call_time_value(function, spec)


def worker_being_served() -> int:
    """Returns the worker on which this thread of a `ClusterCoordinator` calls a function."""
    return coordinator_context.get_current_dispatch_context().worker_index


def tf_variable(variable: keras.Variable) -> tf.Variable:
    """Returns the underlying `tf.Variable`. The public `value` may be a cast or a wrapper."""
    return variable._value


def track_variable(layer: keras.Layer, variable: keras.Variable) -> None:
    """Makes a variable one of a layer's weights, as `add_weight` does with those that it makes."""
    layer._track_variable(variable)


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns the model and its layers at any depth."""
    return model._flatten_layers()


def calls_of(operation: keras.Operation) -> list[Any]:
    """Returns a node for each symbolic call of a layer, with `operation` and `parent_nodes`."""
    return operation._inbound_nodes


def calls_reading(operation: keras.Operation) -> list[Any]:
    """Returns a node for each symbolic call that takes the layer's output."""
    return operation._outbound_nodes


def run_graph(graph: keras.Function, inputs: Any, substitute: Callable[[Any], Any]) -> Any:
    """Returns a graph's outputs, with `substitute(operation)` called in place of each operation."""
    return graph._run_through_graph(inputs, operation_fn=substitute)


def is_traced_for_xla() -> bool:
    """Whether the function that is being traced will be compiled, as all are on a TPU."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def operations(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Yields the ops of a traced graph, and of all the functions that it calls."""
    yield from graph.get_operations()
    for function in graph._functions.values():
        yield from function.graph.get_operations()


@contextlib.contextmanager
def op_determinism(is_on: bool) -> Iterator[None]:
    """Turns op determinism on or off within the block."""
    switch = {True: config.enable_op_determinism, False: config.disable_op_determinism}
    before = config.is_op_determinism_enabled()
    switch[is_on]()
    try:
        yield
    finally:
        switch[before]()


@contextlib.contextmanager
def repeatable_names(what: str) -> Iterator[int]:
    """Gives functions traced in the block the same names in each process. Yields the first id.

    TensorFlow numbers them with a global counter, and XLA's cache is keyed by their names.
    """
    _traces[what] += 1
    first = (zlib.crc32(f"{what} {_traces[what]}".encode()) + 2**32) * 10**7
    usual, ops.uid = ops.uid, itertools.count(first).__next__
    try:
        yield first
    finally:
        ops.uid = usual


def name_xla_folder() -> None:
    """Has TensorFlow keep XLA's programs in `XLA_FOLDER`, unless it has read its flags already.

    It does so once, as it first lists devices. The flag does not stay in the environment, where it
    would end any older TensorFlow that this process starts. A folder of the user's own wins.
    """
    own = os.environ.get("TF_XLA_FLAGS", "")
    os.environ["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={XLA_FOLDER} {own}"
    pywrap_tf_session.TF_GetXlaConstantFoldingDisabled()
    os.environ["TF_XLA_FLAGS"] = own
    if not own:
        del os.environ["TF_XLA_FLAGS"]
