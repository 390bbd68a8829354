"""Gradients that XLA lacks, or has in no deterministic form."""

import itertools
import math

import numpy as np
import tensorflow as tf

from slimtrain.acceleration.convolutions import Replacements

_LARGEST_WINDOW = 64


def max_pool(op: tf.Operation) -> Replacements:
    """Gives each window's gradient to its first largest value, one place in the window at a time.

    XLA fuses the slices and their sum into one loop.
    """
    x, largest, gradient = op.inputs
    window, strides, padding = map(op.get_attr, ("ksize", "strides", "padding"))
    is_small = math.prod(window) <= _LARGEST_WINDOW
    if not (is_small and x.shape.is_fully_defined()) or padding == b"EXPLICIT":
        return []
    spans = (np.array(largest.shape) - 1) * strides + 1
    lacking = np.maximum(spans - 1 + window - x.shape.as_list(), 0)
    before = lacking // 2
    padded = tf.pad(x, np.stack([before, lacking - before], 1), constant_values=-math.inf)
    total, is_open = tf.zeros_like(padded), tf.ones_like(largest, tf.bool)
    for corner in itertools.product(*map(range, window)):
        bounds = {"begin": corner, "end": (corner + spans).tolist(), "strides": strides}
        is_largest = tf.equal(tf.strided_slice(padded, **bounds), largest)
        share = tf.where(is_largest & is_open, gradient, tf.zeros_like(gradient))
        total += tf.raw_ops.StridedSliceGrad(shape=padded.shape.as_list(), dy=share, **bounds)
        is_open &= ~is_largest
    return [(op.outputs[0], tf.slice(total, before, x.shape))]


def resize(op: tf.Operation) -> Replacements:
    """Computes the gradient of a resize as one matrix product for each axis."""
    gradient, (result,) = op.inputs[0], op.outputs
    sides = [(result.shape[axis], gradient.shape[axis]) for axis in (1, 2)]
    if None in itertools.chain(*sides):
        return []
    forward = getattr(tf.raw_ops, op.type.removesuffix("Grad"))
    options = {name: op.get_attr(name) for name in ("align_corners", "half_pixel_centers")}
    with tf.init_scope(), tf.device("CPU:0"):
        rows, columns = (
            forward(images=tf.eye(old)[None, :, None], size=[new, 1], **options)[0, :, 0].numpy()
            for old, new in sides
        )
    gradient = tf.einsum("bijc,ih->bhjc", tf.cast(gradient, tf.float32), rows)
    return [(result, tf.cast(tf.einsum("bhjc,jw->bhwc", gradient, columns), result.dtype))]
