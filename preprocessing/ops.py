"""The steps that the families share. Each takes one image of [height, width, channels]."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

__all__ = ["resize"]

Size: TypeAlias = int | tf.Tensor
# The top, the left, the height and the width of a crop.
Box: TypeAlias = tuple[Size, Size, Size, Size]


def split_seed(seed: tf.Tensor | None, count: int) -> list[tf.Tensor]:
    """Returns independent stateless seeds, which are drawn afresh if `seed` is None."""
    if seed is None:
        seed = tf.random.uniform([2], maxval=tf.int64.max, dtype=tf.int64)
    return tf.unstack(tf.random.split(tf.cast(seed, tf.int64), count))


def random_integer(seed: tf.Tensor, low: Size, high: Size) -> tf.Tensor:
    """Draws from `low` to `high`, both included."""
    return tf.random.stateless_uniform([], seed, low, high + 1, tf.int32)


def one_of(branches: Sequence[Callable[[], tf.Tensor]], seed: tf.Tensor) -> tf.Tensor:
    """Runs one of the branches, each with the same odds."""
    if len(branches) == 1:
        return branches[0]()
    return tf.switch_case(random_integer(seed, 0, len(branches) - 1), branches)


def resize(
    image: tf.Tensor,
    height: Size,
    width: Size,
    kernel: Callable[..., tf.Tensor] = tf.raw_ops.ResizeBilinear,
) -> tf.Tensor:
    """Resizes as TensorFlow 1 did: no half-pixel centres, unlike `tf.image.resize`."""
    return kernel(images=image[tf.newaxis], size=[height, width])[0]


def grayscale(image: tf.Tensor) -> tf.Tensor:
    return image if image.shape[-1] == 1 else tf.image.rgb_to_grayscale(image)


def crop(image: tf.Tensor, top: Size, left: Size, height: Size, width: Size) -> tf.Tensor:
    cropped = tf.slice(image, [top, left, 0], [height, width, -1])
    sides = [None if tf.is_tensor(side) else side for side in (height, width)]
    return tf.ensure_shape(cropped, [*sides, image.shape[-1]])


def random_box(size: tf.Tensor, height: Size, width: Size, seed: tf.Tensor) -> Box:
    slack = size - [height, width]
    corner = tf.random.stateless_uniform([2], seed, 0, tf.int32.max, tf.int32) % (slack + 1)
    return corner[0], corner[1], height, width


def as_size(sides: tf.Tensor) -> tf.Tensor:
    """Rounds floats down to int32, which the long side of an enlarged image might overflow."""
    return tf.cast(tf.minimum(sides, 2.0**30), tf.int32)
