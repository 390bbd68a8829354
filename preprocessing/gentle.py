"""Augmentation for short runs. It comes before a family's preprocessing for evaluation."""

import math

import tensorflow as tf

from slimtrain.preprocessing import ops

_LEAST_AREA = 0.35
_WIDEST = 4 / 3
_MOST_SHIFT = 0.08


def crop_and_flip(image: tf.Tensor, seed: tf.Tensor, *, keep_size: bool = False) -> tf.Tensor:
    """Crops at least 35% of the area, changing the aspect by up to 4:3, and flips at random."""
    shape_seed, corner_seed, flip_seed = ops.split_seed(seed, 3)
    low, high = (_LEAST_AREA, -math.log(_WIDEST)), (1.0, math.log(_WIDEST))
    area, log_aspect = tf.unstack(tf.random.stateless_uniform([2], shape_seed, low, high))
    shares = tf.minimum(tf.sqrt(area * tf.exp(tf.stack([-log_aspect, log_aspect]))), 1)
    size = tf.shape(image)[:2]
    height, width = tf.unstack(tf.cast(tf.math.ceil(shares * tf.cast(size, tf.float32)), tf.int32))
    cropped = ops.crop(image, *ops.random_box(size, height, width, corner_seed))
    if keep_size:
        cropped = tf.saturate_cast(tf.round(tf.image.resize(cropped, size)), image.dtype)
    return tf.image.stateless_random_flip_left_right(cropped, flip_seed)


def shift(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Moves the image by up to 8% of each side. Its edge fills the gap."""
    shares = tf.random.stateless_uniform([2], seed, -_MOST_SHIFT, _MOST_SHIFT)
    size = tf.shape(image)[:2]
    moves = tf.cast(tf.round(shares * tf.cast(size, tf.float32)), tf.int32)
    for axis in (0, 1):
        places = tf.clip_by_value(tf.range(size[axis]) + moves[axis], 0, size[axis] - 1)
        image = tf.gather(image, places, axis=axis)
    return image
