"""Removes the fixed batch size from a saved graph, where that changes no result."""

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.legacy.graphs import kernels
from slimtrain.legacy.graphs.computation import Computation
from slimtrain.legacy.graphs.editor import INPUT, Editor

# The ops that are told the shape of their result, and by which input.
_SHAPE_INPUT = {"Conv2DBackpropInput": 0, "RandomUniform": 0, "Reshape": 1}
# A prime that no other axis is likely to be a multiple of.
_TRIAL = 1009


def with_any_batch_size(fixed: Computation) -> Computation:
    """Returns the graph for batches of any size, or as it is if it only works for its own."""
    if not (fixed.batch_size and _gives_rows(fixed)):
        return fixed
    try:
        trial = _for_batch(fixed, _TRIAL)
        # A graph for one image may reduce over the batch axis, which would mix larger batches.
        if _gives_rows(trial) and (fixed.batch_size > 1 or _keeps_rows_apart(trial)):
            return _for_batch(fixed, None)
    except (UserError, ValueError):
        pass
    return fixed


def _for_batch(fixed: Computation, size: int | None) -> Computation:
    editor = Editor(fixed.graph_def(), fixed.roots)
    editor.forget_shapes()
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(fixed.input.dtype, [size, *fixed.input.shape[1:]], INPUT)
        inputs = {fixed.input.name: x}
        with tf.name_scope(f"{INPUT}_batch"):
            for shape in _shapes_of_batches(fixed):
                rest = tf.get_static_value(shape)[1:]
                inputs[shape.name] = tf.concat([tf.shape(x, shape.dtype)[:1], rest], 0)
        tf.import_graph_def(editor.graph_def(), inputs, name="")
    return Computation.from_editor(Editor(graph.as_graph_def(), fixed.roots))


def _shapes_of_batches(fixed: Computation) -> list[tf.Tensor]:
    """Returns the shape constants that have the batch size written into them."""
    found = []
    for op in fixed.ops(*_SHAPE_INPUT):
        shape = op.inputs[_SHAPE_INPUT[op.type]]
        data = [x for x in op.inputs if x.op in fixed.input_dependent_ops]
        is_batched = _has_rows(data[0], fixed) if data else "dropout" in op.name.lower()
        if is_batched and shape.op.type == "Const" and len(shape.consumers()) == 1:
            found += [shape] if [*tf.get_static_value(shape)[:1]] == [fixed.batch_size] else []
    return found


def _has_rows(x: tf.Tensor, computation: Computation) -> bool:
    return bool(x.shape.rank) and x.shape[0] == computation.batch_size


def _gives_rows(computation: Computation) -> bool:
    return all(_has_rows(y, computation) for y in computation.outputs)


def _keeps_rows_apart(trial: Computation) -> bool:
    values = [op.outputs[0] for op in trial.input_dependent_ops if op.outputs]
    firsts = [x.shape[0] if x.shape.rank else None for x in values if x.dtype.is_floating]
    takes_moments = any(op.get_attr("is_training") for op in trial.ops(*kernels.FUSED_NORMS))
    return all(first and first % _TRIAL == 0 for first in firsts) and not takes_moments
