"""The gradients of a depthwise convolution, where oneDNN has only a slow kernel for them."""

import itertools
import math

import tensorflow as tf

from slimtrain.acceleration.convolutions import Replacements
from slimtrain.acceleration.windows import Geometry, padded

# oneDNN's fast gradient takes a kernel of so many columns, on a map that is no smaller.
_WIDEST = 3


def kernel_gradient(op: tf.Operation) -> Replacements:
    """Computes a wide kernel's gradient in narrow strips, for which oneDNN is fast."""
    (x, _, dy), (dw,) = op.inputs, op.outputs
    if not (geometry := Geometry.from_op(op, x.shape, dw.shape)) or geometry.depth > 1:
        return []
    (height, width), stride = geometry.size, geometry.strides[1]
    if width <= _WIDEST and not geometry.is_smaller_than_kernel:
        return []
    strips = math.ceil(width / _WIDEST)
    if stride > width // strips:
        return []
    # Left free, the strips would be cut during the forward pass, and held.
    with tf.control_dependencies([dy]):
        x = padded(x, geometry.size, geometry.strides, geometry.padding, geometry.out_sides)
        edges = [width * strip // strips for strip in range(strips + 1)]
        travel = (geometry.out_sides[1] - 1) * stride
        gradients = [
            tf.raw_ops.DepthwiseConv2dNativeBackpropFilter(
                input=x[:, :, left : right + travel],
                filter_sizes=[height, right - left, geometry.channels, 1],
                out_backprop=dy,
                strides=op.get_attr("strides"),
                padding="VALID",
            )
            for left, right in itertools.pairwise(edges)
        ]
    return [(dw, tf.concat(gradients, 1))]


def input_gradient_in_float32(op: tf.Operation) -> Replacements:
    """Computes a strided gradient in float32: the bfloat16 kernel is 20 to 100 times slower."""
    (sizes, kernel, dy), (dx,) = op.inputs, op.outputs
    if max(op.get_attr("strides")) == 1:
        return []
    exact = tf.raw_ops.DepthwiseConv2dNativeBackpropInput(
        input_sizes=sizes,
        filter=tf.cast(kernel, tf.float32),
        out_backprop=tf.cast(dy, tf.float32),
        **{n: op.get_attr(n) for n in ("strides", "padding", "explicit_paddings", "dilations")},
    )
    return [(dx, tf.cast(exact, dx.dtype))]
