"""DeepLab's preprocessing, which moves an image and its maps of labels and weights together."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from slimtrain import layers, limits
from slimtrain.errors import UserError
from slimtrain.preprocessing import ops, resized_crop

__all__ = ["preprocess"]

Example = dict[str, tf.Tensor]

_MAPS = ("label", "weight")


def preprocess(
    example: Example,
    seed: tf.Tensor | None,
    *,
    is_training: bool,
    crop_size: tuple[int, int] | None,
    pad_value: float | Sequence[float],
    ignore_label: int,
    min_resize_value: int | None = None,
    max_resize_value: int | None = None,
    resize_factor: int | None = None,
    min_scale_factor: float = 1.0,
    max_scale_factor: float = 1.0,
    scale_factor_step_size: float = 0.0,
    color_jitter: float = 0.0,
    largest_side: int | None = None,
    spared_side: int = 0,
) -> Example:
    """Returns an example for a segmentation model, with its image and its masks changed alike.

    Training resizes, scales, pads, crops and flips. Evaluation resizes and pads, and adds "size",
    the height and width before padding, and "original_size". A thin image that either would enlarge
    is first held to a longer side of 32,768.

    Args:
        example: An "image", and maybe a "label" and a "weight" of `[height, width]`. The image
            comes back as float32, still from 0 to 255. Other keys pass through.
        seed: A stateless seed of two integers. None draws one.
        is_training: Whether to augment at random.
        crop_size: The height and width of the result in training, and the least in evaluation,
            where None pads nothing.
        pad_value: The grey level or the colour that pads the image.
        ignore_label: What pads the label. The weight is padded with 0.
        min_resize_value: First resizes the image so that its shorter side has this length.
        max_resize_value: The most that its longer side may then have.
        resize_factor: Each resized side grows to a multiple of this, plus one.
        min_scale_factor: The least random scale in training.
        max_scale_factor: The greatest.
        scale_factor_step_size: The distance between the scales to draw from. 0 allows any.
        color_jitter: At 1, training scales the brightness, the contrast and the saturation each by
            0.5 to 1.5, and turns the hue by up to a tenth of the circle.
        largest_side: In evaluation, a larger image is first averaged down to this longer side.
        spared_side: Unless its longer side is within this.
    """
    planes = {key: example[key][..., tf.newaxis] for key in _MAPS if key in example}
    planes["image"] = example["image"]
    fills = {"image": pad_value, "label": ignore_label, "weight": 0}
    original_size = _size(planes)
    if largest_side and not is_training:
        planes = _shrink(planes, largest_side, spared_side)
    planes["image"] = tf.cast(planes["image"], tf.float32)
    sizes = [_size(planes)]
    if min_resize_value or max_resize_value:
        sizes += [size_in_range(original_size, min_resize_value, max_resize_value, resize_factor)]
    if is_training:
        if crop_size is None:
            raise UserError("training needs batches of one shape. Give a crop size.")
        scale_seed, crop_seed, flip_seed = ops.split_seed(seed, 3)
        if (min_scale_factor, max_scale_factor) != (1, 1):
            scale = _scale(scale_seed, min_scale_factor, max_scale_factor, scale_factor_step_size)
            sizes += [_scaled(sizes[-1], scale)]
        # Cropping before padding gives the same window, and spares padding what is cut away.
        height, width = tf.unstack(tf.minimum(sizes[-1], crop_size))
        planes = _window(planes, sizes[1:], ops.random_box(sizes[-1], height, width, crop_seed))
        if color_jitter:
            planes["image"] = _jitter(planes["image"], color_jitter, flip_seed)
        planes = _flip(_pad_window(planes, crop_size, fills), flip_seed)
        reported_sizes = {}
    else:
        planes = _resize(planes, _within_limit(sizes[-1], sizes[0], crop_size))
        reported_sizes = {"size": _size(planes), "original_size": original_size}
        if crop_size is not None:
            planes = _pad(planes, crop_size, fills)
    maps = {key: planes[key][..., 0] for key in _MAPS if key in planes}
    return {**example, "image": planes["image"], **maps, **reported_sizes}


def size_in_range(
    size: tf.Tensor, min_side: int | None, max_side: int | None, factor: int | None = None
) -> tf.Tensor:
    """Scales a size so that its shorter side is `min_side`, or less if `max_side` demands it.

    With `factor`, each side then grows to a multiple of it plus one, within `max_side`. Without
    `min_side`, only a size beyond `max_side` is scaled.
    """
    size = tf.convert_to_tensor(size, tf.int32)
    sides = tf.cast(size, tf.float32)
    if min_side:
        size = _scaled(size, float(min_side) / tf.reduce_min(sides))
    if max_side:
        limit = max_side - (max_side - 1) % (factor or 1)
        fitted = _scaled(sides, float(limit) / tf.reduce_max(sides))
        size = tf.where(tf.reduce_max(size) > limit, fitted, size)
    return size + (1 - size) % factor if factor else size


def _size(planes: Example) -> tf.Tensor:
    return tf.shape(planes["image"])[:2]


def _scaled(size: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.maximum(ops.as_size(tf.cast(size, tf.float32) * scale), 1)


def _within_limit(size: tf.Tensor, own: tf.Tensor, least: tuple[int, int] | None) -> tf.Tensor:
    """Caps an enlarged size, since evaluation keeps the whole of even a very thin image."""
    grows = tf.reduce_any(tf.maximum(size, least or 1) > own)
    return tf.where(grows, size_in_range(size, None, limits.ENLARGED_SIDE), size)


def _scale(seed: tf.Tensor, low: float, high: float, step: float) -> tf.Tensor:
    if not 0 < low <= high or step < 0:
        raise UserError(
            f"there are no scales from {low:g} to {high:g} in steps of {step:g}. Give 0 < "
            "min_scale_factor <= max_scale_factor, and a scale_factor_step_size of 0 or more."
        )
    if not step:
        return tf.random.stateless_uniform([], seed, low, high)
    if (high - low) / step > limits.SCALES:
        raise UserError(
            f"a scale_factor_step_size of {step:g} gives more than {limits.SCALES:,} scales. Raise "
            "it, or set it to 0 for any scale."
        )
    count = int((high - low) / step + 1)
    return tf.linspace(float(low), float(high), count)[ops.random_integer(seed, 0, count - 1)]


def _resize(planes: Example, size: tf.Tensor) -> Example:
    return {
        key: (layers.resize_nearest if key in _MAPS else layers.resize_bilinear)(plane, size)
        for key, plane in planes.items()
    }


def _shrink(planes: Example, side: int, spared: int) -> Example:
    """Downsamples a large image by area averaging, which aliases less than bilinear resizing."""
    size = _size(planes)
    longer = tf.reduce_max(size)
    scale = side / tf.cast(longer, tf.float32)
    fitted = tf.maximum(tf.cast(tf.cast(size, tf.float32) * scale + 0.5, tf.int32), 1)
    size = tf.where(longer > max(side, spared), fitted, size)
    maps = _resize({key: planes[key] for key in _MAPS if key in planes}, size)
    return maps | {"image": tf.raw_ops.ResizeArea(images=[planes["image"]], size=size)[0]}


def _jitter(image: tf.Tensor, strength: float, seed: tf.Tensor) -> tf.Tensor:
    draws = tf.random.stateless_uniform([4], ops.split_seed(seed, 1)[0], -strength, strength)
    brightness, contrast, saturation = tf.unstack(1 + draws[:3] / 2)
    image = tf.clip_by_value(tf.image.adjust_contrast(image * brightness, contrast) / 255, 0, 1)
    image = tf.image.adjust_hue(tf.image.adjust_saturation(image, saturation), draws[3] / 10)
    return tf.clip_by_value(image * 255, 0, 255)


def _pad(planes: Example, least: tuple[int, int], fills: Mapping[str, object]) -> Example:
    """Pads below and to the right."""
    lack = tf.maximum(least - _size(planes), 0)
    paddings = [[0, lack[0]], [0, lack[1]], [0, 0]]
    is_inside = tf.pad(tf.ones([*tf.unstack(_size(planes)), 1], tf.bool), paddings)
    return {
        key: tf.ensure_shape(
            tf.where(is_inside, tf.pad(plane, paddings), tf.cast(fills[key], plane.dtype)),
            [None, None, plane.shape[-1]],
        )
        for key, plane in planes.items()
    }


def _window(planes: Example, sizes: Sequence[tf.Tensor], box: ops.Box) -> Example:
    """Resizes to each of the sizes in turn, and crops."""
    maps = {key: resized_crop.nearest(planes[key], sizes, box) for key in _MAPS if key in planes}
    return maps | {"image": resized_crop.bilinear(planes["image"], sizes, box, align_corners=True)}


def _pad_window(planes: Example, size: tuple[int, int], fills: Mapping[str, object]) -> Example:
    return {
        key: tf.ensure_shape(plane, [*size, plane.shape[-1]])
        for key, plane in _pad(planes, size, fills).items()
    }


def _flip(planes: Example, seed: tf.Tensor) -> Example:
    return tf.cond(
        tf.random.stateless_uniform([], seed) < 0.5,
        lambda: {key: tf.reverse(plane, [1]) for key, plane in planes.items()},
        lambda: planes,
    )
