"""Runs a net's function once for each mode, and keeps the graphs that it builds."""

import dataclasses
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.legacy.code import custom_gradients, graph_mode, top_level
from slimtrain.legacy.code.graph_mode import CodeError
from slimtrain.legacy.graphs import modes, screening, walks
from slimtrain.legacy.graphs.blueprint import Blueprint, Declaration, Mode, is_step_counter
from slimtrain.legacy.graphs.computation import Computation, variables_of
from slimtrain.legacy.graphs.control_flow import ControlFlow
from slimtrain.legacy.graphs.draws import Seed
from slimtrain.legacy.graphs.editor import INPUT, Editor, Roots
from slimtrain.legacy.graphs.model import GraphLayer, GraphModel
from slimtrain.legacy.graphs.replay import Replay
from slimtrain.process import user_lines

v1 = tf.compat.v1
NetFunction = Callable[[tf.Tensor, bool], Any]

REGULARIZERS, LOSSES = v1.GraphKeys.REGULARIZATION_LOSSES, v1.GraphKeys.LOSSES
# For code that needs the size of its batch. With two sizes, one that is written into it shows.
_TRIAL_BATCHES = {False: 8, True: 7}


def from_function(
    fn: NetFunction,
    *,
    input_shape: Sequence[int | None],
    batch_size: int | None = None,
    dtype: Any = "float32",
    loss_collections: Sequence[str] = (REGULARIZERS,),
) -> keras.Model:
    """Returns the net that TensorFlow 1 code builds, as a model with the code's variable names.

    `model(images, training=...)` gives what `fn` returns, in the same nesting. In training it runs
    the code's `UPDATE_OPS`, and its random ops follow the run's seed, the step and the replica.

    Args:
        fn: `fn(images, is_training)` builds the graph. It is called once with True and once with
            False, each time in a new graph. Import its file with `load`.
        input_shape: Without the batch axis. A side may be None, if the code allows.
        batch_size: For code that has a batch size written into it. The model then trains on that
            size alone, and infers on any.
        dtype: The type of the images.
        loss_collections: The collections whose terms become `model.losses`. Add "losses" for those
            of `tf.losses.add_loss`.

    Raises:
        UserError: The code fails, or does what cannot run here. The message has its file and line.
    """
    blueprint = trace_net(fn, input_shape, batch_size, dtype, loss_collections)
    return GraphModel(GraphLayer(blueprint))


def trace_net(
    fn: NetFunction,
    input_shape: Sequence[int | None],
    batch_size: int | None = None,
    dtype: Any = "float32",
    loss_collections: Sequence[str] = (REGULARIZERS,),
) -> Blueprint:
    """Returns the blueprint of `from_function`'s model."""

    @functools.cache
    def trace(training: bool, size: int | None) -> Trace:
        spec = tf.TensorSpec([size, *input_shape], dtype)
        try:
            return Trace.record(fn, spec, training, loss_collections)
        except CodeError as error:
            if training or "does not exist, or was not created with" not in str(error):
                raise
        # With `reuse=not is_training`, the code counts on the training net being there.
        return Trace.record(lambda x, _: (fn(x, True), fn(x, False))[1], spec, False, ())

    def for_batch(is_training: bool, size: int) -> Mode:
        _check_shapes(training, trace(is_training, size))
        return trace(is_training, size).mode

    needs_size = False
    try:
        training, inference = trace(True, batch_size), trace(False, batch_size)
    except CodeError:
        if batch_size is not None:
            raise
        training, inference = (trace(mode, _TRIAL_BATCHES[mode]) for mode in (True, False))
        needs_size = True
    _check_shapes(training, inference)
    _check_all_train(training, inference)
    if training.unused_losses:
        log.warning(
            'the code adds %s to the collection "losses", which the model leaves out. To have them '
            "in its loss, add that name to loss_collections.",
            errors.counted(training.unused_losses, "term"),
        )
    declared = training.declared | {
        n: d for n, d in inference.declared.items() if n not in training.declared
    }
    return Blueprint(
        inference.mode,
        training.mode,
        declared,
        lambda made, name: (training if name in training.starts else inference).initial_value(
            made, name
        ),
        for_batch if needs_size else None,
    )


@dataclasses.dataclass(frozen=True)
class Trace:
    """One run of old code.

    Attributes:
        mode: What its results need of its graph.
        graph: All that it built. Its `py_func`s work only while this lives.
        starts: The tensor of that graph that is each variable's first value, by name.
        declared: The variables, less a step counter, as a model is to have them.
        unused_losses: The number of terms in the collection "losses", if that was not asked for.
    """

    mode: Mode
    graph: tf.Graph
    starts: Mapping[str, tf.Tensor]
    declared: dict[str, Declaration]
    unused_losses: int

    @classmethod
    def record(
        cls,
        fn: NetFunction,
        spec: tf.TensorSpec,
        training: bool,
        loss_collections: Sequence[str] = (),
    ) -> "Trace":
        graph = graph_mode.new_graph()
        with graph_mode.tensorflow_1(graph), top_level.copied_into_trace(fn):
            result = fn(v1.placeholder(spec.dtype, spec.shape, INPUT), training)
            leaves = [_as_output(leaf) for leaf in tf.nest.flatten(result)]
            places = [place for place, leaf in enumerate(leaves) if tf.is_tensor(leaf)]
            outputs = [leaves[place] for place in places]
            losses = [
                tf.convert_to_tensor(x) for key in loss_collections for x in v1.get_collection(key)
            ]
            updates = v1.get_collection(v1.GraphKeys.UPDATE_OPS) if training else []
            gradients = custom_gradients.add_gradient_ops(walks.ancestors([*outputs, *losses]))
            unused = 0 if LOSSES in loss_collections else len(v1.get_collection(LOSSES))
            variables = {v.op.name: v for v in (*v1.global_variables(), *v1.local_variables())}
            local = {v.op.name for v in v1.local_variables()}
            trainable = {v.op.name for v in v1.trainable_variables()}
            starts = {name: variable.initial_value for name, variable in variables.items()}
            constraints = [_constrained(v) for v in variables.values() if training and v.constraint]
        if not outputs:
            raise UserError(f"the function returns {result!r}. Have it return the net's tensors.")
        names = (
            [x.name for x in outputs],
            [_op_of(u).name for u in updates],
            [x.name for x in losses],
            [x.name for x in constraints],
        )
        editor = Editor(graph.as_graph_def(add_shapes=True), Roots(*names))
        for name, attributes in gradients.items():
            for key, tensors in attributes.items():
                editor.nodes[name].attr[key].list.s[:] = [tensor.encode() for tensor in tensors]
        modes.feed_training_flags(editor, training)
        _check_runnable(editor, graph)
        nesting = tf.nest.pack_sequence_as(result, [None if tf.is_tensor(x) else x for x in leaves])
        computation = Computation.from_editor(editor)
        unused_locals = local - {op.name for op in computation.variables}
        declared = {
            name: _declaration(variable, name in trainable)
            for name, variable in variables.items()
            if not is_step_counter(name) and name not in unused_locals
        }
        return cls(Mode(computation, nesting, places), graph, starts, declared, unused)

    @tf.autograph.experimental.do_not_convert  # A replay makes its own branches and loops.
    def run(self, x: tf.Tensor, seed: Seed | None = None) -> Any:
        """Runs traced code that has no variables, such as a preprocessing, on an input."""
        computation = self.mode.computation
        for op in computation.variables:
            raise _error_at(
                self.graph.get_operation_by_name(op.name), "only a net may have variables."
            )
        replay = computation.replay(seed=seed).given([computation.input], [x])
        return self.mode.nested(replay.tensors(computation.outputs))

    def initial_value(self, made: Mapping[str, Any], name: str) -> tf.Tensor:
        """Runs a variable's initializer, which may read those that were `made` before it."""
        start = self.starts[name]
        ops = walks.ancestors([start])
        if any(op.type == "Placeholder" for op in ops):
            raise _error_at(start.op, f"the first value of {name} depends on the images.")
        others = {
            n: made[n] if n in made else self.initial_value(made, n) for n in variables_of([start])
        }
        seed = Seed(tf.constant([random.getrandbits(62), 0], tf.int64), tf.constant(0, tf.int64))
        return Replay(self._flow, others, seed).tensors([start])[0]

    @functools.cached_property
    def _flow(self) -> ControlFlow:
        return ControlFlow(self.graph)


def _as_output(leaf: Any) -> Any:
    if isinstance(leaf, tf.Operation | tf.SparseTensor | tf.IndexedSlices | tf.TensorArray):
        raise UserError(
            f"the function returns a {type(leaf).__name__}. Have it return dense tensors, and put "
            "an op that training should run into UPDATE_OPS."
        )
    if isinstance(leaf, v1.Dimension):
        return leaf.value
    return tf.convert_to_tensor(leaf) if tf.is_tensor(leaf) else leaf


def _op_of(update: Any) -> tf.Operation:
    return update if isinstance(update, tf.Operation) else update.op


def _constrained(variable: Any) -> tf.Tensor:
    value, name = tf.identity(variable.constraint(variable)), variable.op.name
    if variables_of([value]) != [name] or any(
        op.type == "Placeholder" for op in walks.ancestors([value])
    ):
        raise _error_at(variable.op, f"the constraint of {name} must be a function of it alone.")
    return value


def _declaration(variable: Any, trainable: bool) -> Declaration:
    dtype = variable.dtype.base_dtype
    return Declaration(variable.shape.as_list(), dtype.name, trainable and dtype.is_floating)


def _check_runnable(editor: Editor, graph: tf.Graph) -> None:
    for node in modes.unfed_placeholders(editor):
        reason = "the net needs this placeholder. Give it the function's argument, or a constant."
        raise _error_at(graph.get_operation_by_name(node.name), reason)
    for node in screening.unrunnable(editor.graph_def()):
        reason = (
            f"the net needs a {node.op} op, whose state only a session keeps. Take the images from "
            "the function's first argument."
        )
        is_outermost = node.name in editor.nodes
        raise (
            _error_at(graph.get_operation_by_name(node.name), reason)
            if is_outermost
            else graph_mode.refusal(reason)
        )


def _check_shapes(first: Trace, second: Trace) -> None:
    for name in first.declared.keys() & second.declared.keys():
        if (shape := first.declared[name].shape) != (other := second.declared[name].shape):
            reason = (
                f"{name} has the shape {shape} in one call, and {other} in another. If the code "
                "has a batch size written into it, give that as batch_size."
            )
            raise _error_at(first.graph.get_operation_by_name(name), reason)


def _check_all_train(training: Trace, inference: Trace) -> None:
    """Refuses a trainable variable that only inference creates, since it would never learn."""
    for name in variables_of(inference.mode.computation.outputs):
        declared = inference.declared.get(name)
        if declared and declared.trainable and name not in training.declared:
            reason = (
                f"{name} is made for inference but not for training, so it could never learn. Have "
                "each call give its variables the same names."
            )
            raise _error_at(inference.graph.get_operation_by_name(name), reason)


def _error_at(op: tf.Operation, reason: str) -> CodeError:
    return graph_mode.refusal(reason, user_lines.innermost(op.traceback))
