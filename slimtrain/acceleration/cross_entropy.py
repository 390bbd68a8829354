"""Computes per-pixel cross-entropy with oneDNN's softmax, which is faster than Eigen's."""

import tensorflow as tf

from slimtrain.acceleration.convolutions import Replacements

# Below these, the further passes cost more than they save.
_FEWEST_ROWS, _FEWEST_CLASSES = 10_000, 16


def with_gradient(op: tf.Operation) -> Replacements:
    logits, labels = op.inputs
    rows, classes = logits.shape if logits.shape.is_fully_defined() else (0, 0)
    if rows < _FEWEST_ROWS or classes < _FEWEST_CLASSES:
        return []
    chances = tf.nn.softmax(logits)
    places = tf.stack([tf.range(rows, dtype=labels.dtype), labels], 1)
    # The label's own chance may underflow to 0. The largest cannot.
    gap = tf.reduce_max(logits, 1) - tf.gather_nd(logits, places)
    losses = gap - tf.math.log(tf.reduce_max(chances, 1))
    # Once nothing else needs the chances, the gradient takes their memory.
    with tf.control_dependencies([losses]):
        gradient = tf.tensor_scatter_nd_sub(chances, places, tf.ones([rows]))
    return list(zip(op.outputs, (losses, gradient), strict=True))
