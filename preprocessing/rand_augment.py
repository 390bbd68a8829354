"""RandAugment (Cubuk et al. 2020): some of 14 changes, drawn with equal odds, at one magnitude.

The changes compute what Pillow's of the same names do.
"""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from slimtrain.preprocessing import ops

FULL_MAGNITUDE = 10
_GREY = 128.0
_LUMA = (0.299, 0.587, 0.114)
_SMOOTH = ((1, 1, 1), (1, 5, 1), (1, 1, 1))


def rand_augment(image: tf.Tensor, layers: int, magnitude: float, seed: tf.Tensor) -> tf.Tensor:
    """Takes and returns uint8 pixels of [height, width, channels]. `magnitude` is from 0 to 10."""
    shape = image.shape
    for layer_seed in ops.split_seed(seed, layers):
        choice_seed, sign_seed = ops.split_seed(layer_seed, 2)
        sign = tf.cast(2 * ops.random_integer(sign_seed, 0, 1) - 1, tf.float32)
        level = sign * magnitude / FULL_MAGNITUDE
        changes = [functools.partial(change, name, image, level) for name in CHANGES]
        image = tf.ensure_shape(ops.one_of(changes, choice_seed), shape)
    return image


def change(name: str, image: tf.Tensor, level: tf.Tensor) -> tf.Tensor:
    """Applies one of `CHANGES`. `level` is from -1 to 1, and its sign is the direction, if any."""
    return tf.saturate_cast(tf.round(CHANGES[name](tf.cast(image, tf.float32), level)), tf.uint8)


def _auto_contrast(x: tf.Tensor) -> tf.Tensor:
    low, high = tf.reduce_min(x, (0, 1)), tf.reduce_max(x, (0, 1))
    return tf.where(high > low, (x - low) * 255 / tf.maximum(high - low, 1), x)


def _equalize(x: tf.Tensor) -> tf.Tensor:
    def equalize_channel(values: tf.Tensor) -> tf.Tensor:
        counts = tf.math.bincount(values, minlength=256)
        step = (tf.size(values) - counts[tf.reduce_max(values)]) // 255
        table = (tf.cumsum(counts, exclusive=True) + step // 2) // tf.maximum(step, 1)
        return tf.where(step > 0, tf.gather(table, values), values)

    channels = [equalize_channel(values) for values in tf.unstack(tf.cast(x, tf.int32), axis=-1)]
    return tf.cast(tf.stack(channels, axis=-1), tf.float32)


def _posterize(x: tf.Tensor, lost_bits: tf.Tensor) -> tf.Tensor:
    return tf.floor(x / 2**lost_bits) * 2**lost_bits


def _enhance(plain: tf.Tensor | float, x: tf.Tensor, level: tf.Tensor) -> tf.Tensor:
    return plain + (1 + 0.9 * level) * (x - plain)


def _luma(x: tf.Tensor) -> tf.Tensor:
    return tf.round(tf.reduce_sum(x * _LUMA, -1, keepdims=True)) if x.shape[-1] == 3 else x


def _smoothed(x: tf.Tensor) -> tf.Tensor:
    """The outermost pixels stay as they are."""
    kernel = tf.tile(tf.constant(_SMOOTH, tf.float32)[..., None, None], (1, 1, x.shape[-1], 1))
    smooth = tf.nn.depthwise_conv2d(x[None], kernel / 13, (1, 1, 1, 1), "SAME")[0]
    rows, columns = (tf.range(tf.shape(x)[axis]) for axis in (0, 1))
    is_inner = [(places > 0) & (places < places[-1]) for places in (rows, columns)]
    return tf.where(is_inner[0][:, None, None] & is_inner[1][:, None], tf.round(smooth), x)


def _warp(x: tf.Tensor, matrix: tuple = ((1, 0), (0, 1)), shift: tuple = (0, 0)) -> tf.Tensor:
    """Each pixel comes from `matrix @ (column, row)` about the centre, plus `shift` image sides."""
    (a, b), (c, d) = matrix
    height, width = tf.unstack(tf.cast(tf.shape(x)[:2], tf.float32))
    column, row = (width - 1) / 2, (height - 1) / 2
    across = column - a * column - b * row + shift[0] * width
    down = row - c * column - d * row + shift[1] * height
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=x[None],
        transforms=[[a, b, across, c, d, down, 0, 0]],
        output_shape=tf.shape(x)[:2],
        fill_value=_GREY,
        interpolation="NEAREST",
    )[0]


def _rotate(x: tf.Tensor, degrees: tf.Tensor) -> tf.Tensor:
    cos, sin = tf.cos(degrees * (math.pi / 180)), tf.sin(degrees * (math.pi / 180))
    return _warp(x, ((cos, -sin), (sin, cos)))


CHANGES: dict[str, Callable[[tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "identity": lambda x, level: x,
    "auto_contrast": lambda x, level: _auto_contrast(x),
    "equalize": lambda x, level: _equalize(x),
    "posterize": lambda x, level: _posterize(x, tf.round(4 * abs(level))),
    "solarize": lambda x, level: tf.where(x < 256 * (1 - abs(level)), x, 255 - x),
    "brightness": lambda x, level: _enhance(0.0, x, level),
    "color": lambda x, level: _enhance(_luma(x), x, level),
    "contrast": lambda x, level: _enhance(tf.round(tf.reduce_mean(_luma(x))), x, level),
    "sharpness": lambda x, level: _enhance(_smoothed(x), x, level),
    "rotate": lambda x, level: _rotate(x, 30 * level),
    "shear_x": lambda x, level: _warp(x, ((1, 0.3 * level), (0, 1))),
    "shear_y": lambda x, level: _warp(x, ((1, 0), (0.3 * level, 1))),
    "translate_x": lambda x, level: _warp(x, shift=(0.45 * level, 0)),
    "translate_y": lambda x, level: _warp(x, shift=(0, 0.45 * level)),
}
