"""Inception's preprocessing: crop, resize to the output's shape, and pixels from -1 to 1."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from slimtrain.preprocessing import ops

_CENTRAL_FRACTION = 0.875
_SEEDS = 7
# The draws for the flip, the brightness and the saturation that leave an image as it is.
_NO_CHANGE = (1.0, 0.0, 1.0)
_RESIZE_KERNELS = (
    tf.raw_ops.ResizeBilinear,
    tf.raw_ops.ResizeNearestNeighbor,
    tf.raw_ops.ResizeBicubic,
    tf.raw_ops.ResizeArea,
)
# The range that each amount is drawn from.
_COLOR_CHANGES = {
    "brightness": (-32 / 255, 32 / 255),
    "saturation": (0.5, 1.5),
    "hue": (-0.2, 0.2),
    "contrast": (0.5, 1.5),
}
_FAST_ORDER = ("brightness", "saturation")
_FULL_ORDERS = (
    ("brightness", "saturation", "hue", "contrast"),
    ("saturation", "brightness", "contrast", "hue"),
    ("contrast", "hue", "brightness", "saturation"),
    ("hue", "saturation", "contrast", "brightness"),
)


def preprocess_image(
    image: tf.Tensor,
    height: int,
    width: int,
    is_training: bool = False,
    bbox: tf.Tensor | None = None,
    fast_mode: bool = True,
    add_image_summaries: bool = True,
    crop_image: bool = True,
    use_grayscale: bool = False,
    *,
    seed: tf.Tensor | None = None,
) -> tf.Tensor:
    """Takes integer pixels, or floats from 0 to 1.

    A training crop covers a tenth or more of one of the boxes in `bbox`, [1, boxes, 4], or of the
    image. Without `fast_mode`, training also varies the resize kernel, the hue and the contrast.
    `add_image_summaries` is for slim's callers: none is written.
    """
    if is_training:
        crop_seed, distortion_seed = ops.split_seed(seed, 2)
        if crop_image:
            image = _random_crop(image, bbox, crop_seed)
        image = _distort(_as_float(image), height, width, fast_mode, distortion_seed)
        if use_grayscale:
            image = ops.grayscale(image)
    else:
        image = _as_float(_central_crop(image) if crop_image else image)
        if use_grayscale:
            image = ops.grayscale(image)
        if height and width:
            image = ops.resize(image, height, width)
    return _centred(image)


def on_host(
    image: tf.Tensor,
    height: int,
    width: int,
    is_training: bool,
    *,
    seed: tf.Tensor,
    crop_image: bool = True,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the resized crop of a uint8 image, and the draws for `on_device`."""
    if is_training:
        crop_seed, distortion_seed = ops.split_seed(seed, 2)
        _, flip_seed, _, *color_seeds = ops.split_seed(distortion_seed, _SEEDS)
        image = _random_crop(image, None, crop_seed)
        draws = tf.random.stateless_uniform([], flip_seed), *map(_amount, _FAST_ORDER, color_seeds)
    else:
        image, draws = _central_crop(image) if crop_image else image, _NO_CHANGE
    # Floats are resized faster than integers.
    return ops.resize(tf.cast(image, tf.float32), height, width), tf.stack(draws)


def on_device(pixels: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    flip, brightness, saturation = tf.unstack(draws[:, :, None, None, None], axis=1)
    images = tf.where(flip < 0.5, tf.reverse(pixels, [2]), pixels) / 255
    return _centred(tf.clip_by_value(_saturated(images + brightness, saturation), 0.0, 1.0))


def _centred(image: tf.Tensor) -> tf.Tensor:
    return (image - 0.5) * 2.0


def _as_float(image: tf.Tensor) -> tf.Tensor:
    return tf.image.convert_image_dtype(image, tf.float32)


def _central_crop(image: tf.Tensor) -> tf.Tensor:
    size = tf.shape(image)[:2]
    margin = tf.cast(tf.cast(size, tf.float32) * ((1 - _CENTRAL_FRACTION) / 2), tf.int32)
    size -= 2 * margin
    return ops.crop(image, margin[0], margin[1], size[0], size[1])


def _random_crop(image: tf.Tensor, bbox: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
    corner, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        tf.shape(image),
        tf.zeros([1, 0, 4]) if bbox is None else bbox,
        seed,
        min_object_covered=0.1,
        aspect_ratio_range=(0.75, 1.33),
        area_range=(0.05, 1.0),
        max_attempts=100,
        use_image_if_no_bounding_boxes=True,
    )
    return ops.crop(image, corner[0], corner[1], size[0], size[1])


def _distort(
    image: tf.Tensor, height: int, width: int, fast_mode: bool, seed: tf.Tensor
) -> tf.Tensor:
    kernel_seed, flip_seed, order_seed, *color_seeds = ops.split_seed(seed, _SEEDS)
    kernels = _RESIZE_KERNELS[:1] if fast_mode else _RESIZE_KERNELS
    orders = [_FAST_ORDER] if fast_mode else _FULL_ORDERS
    resizes = [functools.partial(ops.resize, image, height, width, kernel) for kernel in kernels]
    image = tf.image.stateless_random_flip_left_right(ops.one_of(resizes, kernel_seed), flip_seed)
    changes = [functools.partial(_change_color, image, order, color_seeds) for order in orders]
    return tf.clip_by_value(ops.one_of(changes, order_seed), 0.0, 1.0)


def _change_color(image: tf.Tensor, order: Sequence[str], seeds: list[tf.Tensor]) -> tf.Tensor:
    for name, seed in zip(order, seeds, strict=False):
        if image.shape[-1] != 1 or name in ("brightness", "contrast"):
            image = getattr(tf.image, f"adjust_{name}")(image, _amount(name, seed))
    return image


def _amount(name: str, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform([], seed, *_COLOR_CHANGES[name])


def _saturated(images: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """Does what `tf.image.adjust_saturation` does, but with a factor for each image."""
    value = tf.reduce_max(images, -1, keepdims=True)
    chroma = value - tf.reduce_min(images, -1, keepdims=True)
    return value - (value - images) * tf.clip_by_value(
        tf.math.divide_no_nan(value, chroma), 0.0, factors
    )
