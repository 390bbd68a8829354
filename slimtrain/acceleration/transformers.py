"""A transformer's attention and dense layers, in the forms for which oneDNN has fast kernels."""

import tensorflow as tf

from slimtrain.acceleration.convolutions import Replacements
from slimtrain.acceleration.windows import as_rows


def einsum(op: tf.Operation) -> Replacements:
    """Rewrites the `Einsum` of Keras's attention as a batched product: its transposes are slow."""
    operands, _, result = op.get_attr("equation").decode().partition("->")
    terms = operands.split(",")
    if len(terms) != 2 or "." in operands or any(len({*t}) < len(t) for t in (*terms, result)):
        return []
    left, right = terms
    batch = "".join(axis for axis in result if axis in left and axis in right)
    rows, columns = ("".join(a for a in result if a not in other) for other in (right, left))
    summed = "".join(axis for axis in left if axis not in result)
    if (len(rows), len(columns), len(summed)) != (1, 1, 1) or {*right} != {*batch, columns, summed}:
        return []
    # Moving the last axis costs more than a product of transposed matrices does.
    turn_x, turn_y = left[-1] == rows, right[-1] == summed
    x = _ordered(op.inputs[0], left, batch + (summed + rows if turn_x else rows + summed))
    y = _ordered(op.inputs[1], right, batch + (columns + summed if turn_y else summed + columns))
    if result[-1] == rows:
        product, axes = tf.matmul(y, x, not turn_y, not turn_x), batch + columns + rows
    else:
        product, axes = tf.matmul(x, y, turn_x, turn_y), batch + rows + columns
    return [(op.outputs[0], _ordered(product, axes, result))]


def shared_kernel(op: tf.Operation) -> Replacements:
    """Rewrites a batch of products with the same matrix as one large product."""
    x, kernel = op.inputs
    if kernel.shape.rank != 2 or not x.shape.rank or not x.shape[-1] or op.get_attr("adj_x"):
        return []
    rows = tf.matmul(as_rows(x), kernel, transpose_b=op.get_attr("adj_y"))
    return [(op.outputs[0], tf.reshape(rows, tf.concat([tf.shape(x)[:-1], tf.shape(rows)[1:]], 0)))]


def _ordered(x: tf.Tensor, axes: str, wanted: str) -> tf.Tensor:
    return x if axes == wanted else tf.transpose(x, [axes.index(axis) for axis in wanted])
