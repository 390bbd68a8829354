"""VGG's preprocessing: resize the shorter side, crop, and subtract ImageNet's channel means."""

from typing import Any

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.nets.pixel_scales import DENSENET_SCALE, VGG_MEANS
from slimtrain.preprocessing import ops, resized_crop

# The checkpoints of pudae/tensorflow-densenet expect VGG's pixels times this.
_SIDE_MIN, _SIDE_MAX, USUAL_CROP = 256, 512, 224


def preprocess_image(
    image: tf.Tensor,
    output_height: int,
    output_width: int,
    is_training: bool = False,
    resize_side_min: int | None = None,
    resize_side_max: int | None = None,
    use_grayscale: bool = False,
    *,
    seed: tf.Tensor | None = None,
) -> tf.Tensor:
    """Takes pixels from 0 to 255.

    The shorter side becomes `resize_side_min` (256), or in training any length up to
    `resize_side_max` (512). For an output above 256 pixels, both defaults grow in proportion.
    """
    sides = resize_side_min, resize_side_max
    image = cropped(image, output_height, output_width, is_training, *sides, seed=seed)
    return centred(image, use_grayscale)


def preprocess_for_densenet(image: tf.Tensor, *arguments: Any, **options: Any) -> tf.Tensor:
    """Returns what `preprocess_image` does with these arguments, times `DENSENET_SCALE`."""
    return preprocess_image(image, *arguments, **options) * DENSENET_SCALE


def cropped(
    image: tf.Tensor,
    output_height: int,
    output_width: int,
    is_training: bool,
    resize_side_min: int | None = None,
    resize_side_max: int | None = None,
    *,
    seed: tf.Tensor | None,
) -> tf.Tensor:
    low, high = _side_range(max(output_height, output_width), resize_side_min, resize_side_max)
    if low < min(output_height, output_width):
        raise UserError(f"resize_side_min is {low}, less than the output's side. Raise it.")
    if is_training:
        side_seed, crop_seed, flip_seed = ops.split_seed(seed, 3)
        size = _with_shorter_side(image, ops.random_integer(side_seed, low, high))
        box = ops.random_box(size, output_height, output_width, crop_seed)
        image = resized_crop.bilinear(image, [size], box)
        image = tf.image.stateless_random_flip_left_right(image, flip_seed)
    else:
        size = _with_shorter_side(image, low)
        top, left = tf.unstack((size - [output_height, output_width]) // 2)
        image = resized_crop.bilinear(image, [size], (top, left, output_height, output_width))
    return image


def centred(image: tf.Tensor, use_grayscale: bool = False) -> tf.Tensor:
    means = tf.constant([[VGG_MEANS]])
    if use_grayscale or image.shape[-1] == 1:
        return ops.grayscale(image) - ops.grayscale(means)
    return image - means


def _side_range(crop: int, low: int | None, high: int | None) -> tuple[int, int]:
    growth = crop / USUAL_CROP if crop > _SIDE_MIN else 1
    low = low or round(_SIDE_MIN * growth)
    high = high or max(low, round(_SIDE_MAX * growth))
    if high < low:
        raise UserError(f"resize_side_max is {high}. Raise it to resize_side_min, {low}, or more.")
    return low, high


def _with_shorter_side(image: tf.Tensor, side: ops.Size) -> tf.Tensor:
    size = tf.cast(tf.shape(image)[:2], tf.float32)
    scale = tf.cast(side, tf.float32) / tf.reduce_min(size)
    return ops.as_size(tf.math.rint(size * scale))
