"""The preprocessing that a hub model's config files specify, resizing as Pillow does."""

from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain.nets.hub.description import Description
from slimtrain.preprocessing import gentle, ops, resized_crop


def preprocess_image(
    description: Description,
    image: tf.Tensor,
    height: int,
    width: int,
    is_training: bool = False,
    use_grayscale: bool = False,
    *,
    seed: tf.Tensor | None = None,
    crop_image: bool = True,
) -> tf.Tensor:
    """Takes pixels from 0 to 255. Training crops at random and mirrors half.

    Without `crop_image`, evaluation resizes the whole image and cuts off no margin.
    """
    image = cropped(
        description, image, height, width, is_training, seed=seed, crop_image=crop_image
    )
    return normalized(description, image, use_grayscale)


def cropped(
    description: Description,
    image: tf.Tensor,
    height: int,
    width: int,
    is_training: bool,
    *,
    seed: tf.Tensor | None,
    crop_image: bool = True,
) -> tf.Tensor:
    if is_training:
        image = gentle.crop_and_flip(image, ops.split_seed(seed, 1)[0])
    size: Any = [height, width]
    if crop_image and not is_training:
        size = [round(side / description.kept_share) for side in size]
        if description.keeps_shape:
            own = tf.cast(tf.shape(image)[:2], tf.float64)
            size = ops.as_size(own * tf.reduce_max(size / own) + 1e-6)
    size = tf.convert_to_tensor(size)
    top, left = tf.unstack(tf.cast(tf.round((size - [height, width]) / 2), tf.int32))
    image = resized_crop.antialiased(image, size, (top, left, height, width), description.method)
    return tf.clip_by_value(image, 0, 255)


def normalized(
    description: Description, image: tf.Tensor, use_grayscale: bool = False
) -> tf.Tensor:
    mean, std = 255 * np.array([description.mean, description.std], np.float32)
    if use_grayscale:
        return (ops.grayscale(image) - mean.mean()) / std.mean()
    return (image - mean) / std
