"""CifarNet's preprocessing: a crop without resizing, standardised image by image."""

import tensorflow as tf

from slimtrain.preprocessing import ops

_PADDING = 4


def preprocess_image(
    image: tf.Tensor,
    output_height: int,
    output_width: int,
    is_training: bool = False,
    add_image_summaries: bool = True,
    use_grayscale: bool = False,
    *,
    seed: tf.Tensor | None = None,
) -> tf.Tensor:
    """Takes pixels from 0 to 255. `add_image_summaries` is accepted, as in slim, and ignored."""
    image = tf.cast(image, tf.float32)
    if use_grayscale:
        image = ops.grayscale(image)
    if is_training:
        image = _augment(image, output_height, output_width, seed)
    else:
        image = tf.image.resize_with_crop_or_pad(image, output_height, output_width)
    return tf.image.per_image_standardization(image)


def _augment(image: tf.Tensor, height: int, width: int, seed: tf.Tensor | None) -> tf.Tensor:
    crop_seed, flip_seed, brightness_seed, contrast_seed = ops.split_seed(seed, 4)
    # An image that is still smaller than the crop gets as much more padding as it needs.
    size, shape = tf.shape(image)[:2], tf.constant([height, width])
    padding = tf.maximum(_PADDING, (shape - size + 1) // 2)
    # Only what the crop keeps is padded, since a thin image would grow along all its length.
    top, left, _, _ = ops.random_box(size + 2 * padding, height, width, crop_seed)
    corner = [top, left] - padding
    first, end = (tf.clip_by_value(x, 0, size) for x in (corner, corner + shape))
    before = tf.clip_by_value(-corner, 0, shape)
    after = shape - before - (end - first)
    kept = image[first[0] : end[0], first[1] : end[1]]
    padded = tf.pad(kept, [[before[0], after[0]], [before[1], after[1]], [0, 0]])
    image = tf.ensure_shape(padded, [height, width, image.shape[-1]])
    image = tf.image.stateless_random_flip_left_right(image, flip_seed)
    image = tf.image.stateless_random_brightness(image, 63, brightness_seed)
    return tf.image.stateless_random_contrast(image, 0.2, 1.8, contrast_seed)
