"""Convolutions and their gradients as matrix products, where those are faster."""

import math

import tensorflow as tf

from slimtrain.acceleration import winograd
from slimtrain.acceleration.windows import Geometry, as_rows, windows

Replacements = list[tuple[tf.Tensor, tf.Tensor]]

# On AVX2, oneDNN's gradient of a kernel reaches about this share of a matrix product's speed.
_KERNEL_GRADIENT_SPEED = 0.6
# Gathering the windows pays if a pixel is long enough to be copied fast, and the copy is small.
_FEWEST_CHANNELS = 16
_MOST_GATHERED_VALUES = 2**25
_SMALL_MAP = 5
_WIDE = 128


def forward(op: tf.Operation) -> Replacements:
    (x, kernel), (y,) = op.inputs, op.outputs
    if not (geometry := Geometry.from_op(op, x.shape, kernel.shape)):
        return []
    # oneDNN adds a bias and activates as it convolves, which saves more than a product would.
    # Fusing the bias into a product gains nothing in float32, and costs ResNet 10% in bfloat16.
    has_bias = [consumer.type for consumer in y.consumers()] == ["BiasAdd"]
    if geometry.is_pointwise and (not has_bias or geometry.sides == (1, 1)):
        return [(y, _as_maps(tf.matmul(as_rows(x), as_rows(kernel)), y))]
    if tile := winograd.best_tile(geometry):
        return [(y, winograd.convolve(x, kernel, geometry, tile))]
    return []


def input_gradient(op: tf.Operation) -> Replacements:
    (_, kernel, dy), (dx,) = op.inputs, op.outputs
    if not (geometry := Geometry.from_op(op, dx.shape, kernel.shape)):
        return []
    dy = _as_result(dy, geometry)
    if geometry.is_pointwise:
        return [(dx, _as_maps(tf.matmul(as_rows(dy), as_rows(kernel), transpose_b=True), dx))]
    if tile := winograd.best_tile(geometry.reversed()):
        return [(dx, winograd.convolve(dy, kernel, geometry.reversed(), tile, backwards=True))]
    return []


def kernel_gradient(op: tf.Operation) -> Replacements:
    (x, _, dy), (dw,) = op.inputs, op.outputs
    if not (geometry := Geometry.from_op(op, x.shape, dw.shape)):
        return []
    dy = _as_result(dy, geometry)
    if tile := winograd.best_tile(geometry, _KERNEL_GRADIENT_SPEED):
        return [(dw, winograd.kernel_gradient(x, dy, geometry, tile))]
    if not geometry.is_pointwise:
        if not _is_worth_gathering(geometry):
            return []
        where = geometry.size, geometry.strides, geometry.padding, geometry.out_sides
        # Left free, the windows would be gathered during the forward pass, and held.
        with tf.control_dependencies([dy]):
            x = windows(x, *where, taps_first=False)
    widths = math.prod(dw.shape[:3]), geometry.depth
    # A batch of one product goes to another of oneDNN's kernels, which is faster for wide ones.
    leading = [1, -1] if min(widths) >= _WIDE else [-1]
    x, dy = (tf.reshape(t, [*leading, width]) for t, width in zip((x, dy), widths, strict=True))
    return [(dw, tf.reshape(tf.matmul(x, dy, transpose_a=True), dw.shape))]


def _is_worth_gathering(geometry: Geometry) -> bool:
    # Patches that do not overlap take no more room than the image. For a transformer's large ones,
    # oneDNN can take 300 times as long.
    if geometry.is_smaller_than_kernel or geometry.size == geometry.strides:
        return True
    is_slow = max(geometry.strides) > 1 or max(geometry.sides) <= _SMALL_MAP
    values = geometry.products // geometry.depth
    return is_slow and geometry.channels >= _FEWEST_CHANNELS and values <= _MOST_GATHERED_VALUES


def _as_result(dy: tf.Tensor, geometry: Geometry) -> tf.Tensor:
    """Sets the result's shape, which TensorFlow does not always infer for a gradient."""
    dy.set_shape([None, *geometry.out_sides, geometry.depth])
    return dy


def _as_maps(rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [-1, *like.shape[1:]])
