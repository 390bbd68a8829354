"""Resizes an image and crops the result, in memory that follows the crop's size.

A shorter side of 256 makes 15 GB of an image of 20000 x 1. So of a thin image only the crop's
pixels are computed. Other images are resized whole, which is faster.
"""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from slimtrain.preprocessing import ops
from slimtrain.preprocessing.ops import Box

_THIN_FROM_ASPECT = 16
# No filter of `tf.image.resize` reaches further than this many pixels.
_FILTER_RADIUS = 5


@tf.autograph.experimental.do_not_convert
def bilinear(
    image: tf.Tensor, sizes: Sequence[tf.Tensor], box: Box, *, align_corners: bool = False
) -> tf.Tensor:
    """Resizes to each of `sizes` in turn with TensorFlow 1's bilinear op, and crops."""

    def interpolate(read: Callable[..., tf.Tensor], places: list[tf.Tensor]) -> tf.Tensor:
        neighbours = (tf.concat([tf.floor(x), tf.math.ceil(x)], 0) for x in places)
        pixels = tf.cast(read(*neighbours), tf.float32)
        for axis, shares in ((1, places[1][:, None] % 1), (0, places[0][:, None, None] % 1)):
            before, after = tf.split(pixels, 2, axis)
            pixels = before + (after - before) * shares
        return pixels

    return _sampled(image, sizes, box, tf.raw_ops.ResizeBilinear, interpolate, align_corners)


@tf.autograph.experimental.do_not_convert
def nearest(image: tf.Tensor, sizes: Sequence[tf.Tensor], box: Box) -> tf.Tensor:
    """Resizes labels by nearest neighbour and crops, to match `bilinear` with `align_corners`."""

    def interpolate(read: Callable[..., tf.Tensor], places: list[tf.Tensor]) -> tf.Tensor:
        return read(*(tf.floor(x + 0.5) for x in places))

    return _sampled(image, sizes, box, tf.raw_ops.ResizeNearestNeighbor, interpolate, True)


@tf.autograph.experimental.do_not_convert
def antialiased(image: tf.Tensor, size: tf.Tensor, box: Box, method: str) -> tf.Tensor:
    """Resizes as `tf.image.resize` does with `antialias`, and crops. Gives float32."""

    def whole() -> tf.Tensor:
        resized = tf.image.resize(image, size, method, antialias=True)
        return tf.cast(ops.crop(resized, *box), tf.float32)

    def only_the_crop() -> tf.Tensor:
        if method != "nearest":
            return _filtered(image, size, box, method)
        steps = tf.cast(_size(image), tf.float32) / tf.cast(size, tf.float32)
        places = [(tf.cast(x, tf.float32) + 0.5) * steps[i] for i, x in enumerate(_lines(box))]
        return tf.cast(_gather(image, *places), tf.float32)

    return _by_aspect(image, box, only_the_crop, whole)


def _by_aspect(
    image: tf.Tensor, box: Box, if_thin: Callable[[], tf.Tensor], if_not: Callable[[], tf.Tensor]
) -> tf.Tensor:
    size = _size(image)
    is_thin = tf.reduce_max(size) >= _THIN_FROM_ASPECT * tf.reduce_min(size)
    sides = [None if tf.is_tensor(side) else side for side in box[2:]]
    return tf.ensure_shape(tf.cond(is_thin, if_thin, if_not), [*sides, image.shape[-1]])


def _sampled(
    image: tf.Tensor,
    sizes: Sequence[tf.Tensor],
    box: Box,
    op: Callable[..., tf.Tensor],
    interpolate: Callable[..., tf.Tensor],
    align_corners: bool,
) -> tf.Tensor:
    """Resizes with `op` and crops. For a thin image, `interpolate` computes only the crop."""
    if not sizes:
        return ops.crop(image, *box)

    def whole() -> tf.Tensor:
        batch = image[None]
        for size in sizes:
            batch = op(images=batch, size=size, align_corners=align_corners)
        return ops.crop(batch[0], *box)

    def read(count: int, *lines: tf.Tensor) -> tf.Tensor:
        """Returns these rows and columns of the image after the first `count` resizings."""
        if not count:
            return _gather(image, *lines)
        old, new = (tf.cast(x, tf.float32) for x in [_size(image), *sizes][count - 1 : count + 1])
        # In float32, as in the op, so that a place between two labels falls to the same one.
        steps = (old - 1) / tf.maximum(new - 1, 1) if align_corners else old / new
        places = [
            tf.minimum(tf.cast(x, tf.float32) * steps[i], old[i] - 1) for i, x in enumerate(lines)
        ]
        return interpolate(functools.partial(read, count - 1), places)

    return _by_aspect(image, box, lambda: read(len(sizes), *_lines(box)), whole)


def _filtered(image: tf.Tensor, size: tf.Tensor, box: Box, method: str) -> tf.Tensor:
    corner, shape = tf.cast(tf.stack(box[:2]), tf.float64), tf.stack(box[2:])
    scale = size / _size(image)
    reach = _FILTER_RADIUS / tf.minimum(scale, 1)
    first = tf.maximum(tf.floor(corner / scale - reach), 0)
    last = tf.math.ceil((corner + tf.cast(shape, tf.float64)) / scale + reach)
    (top, left), (bottom, right) = (tf.unstack(tf.cast(x, tf.int32)) for x in (first, last))
    # The op resizes the height first, and would enlarge a wide image at its full width.
    order = tf.argsort(-_size(image))
    axes = tf.concat([order, [2]], 0)
    resized = tf.raw_ops.ScaleAndTranslate(
        images=tf.transpose(image[top:bottom, left:right], axes)[None],
        size=tf.gather(shape, order),
        scale=tf.cast(tf.gather(scale, order), tf.float32),
        translation=tf.cast(tf.gather(first * scale - corner, order), tf.float32),
        kernel_type={"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method),
    )
    return tf.transpose(resized[0], axes)


def _gather(image: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Gathers rows and columns in one op, to avoid a large intermediate image."""
    height, width = tf.unstack(_size(image))
    rows = tf.minimum(tf.cast(rows, tf.int32), height - 1)
    columns = tf.minimum(tf.cast(columns, tf.int32), width - 1)
    return tf.gather(tf.reshape(image, [height * width, -1]), rows[:, None] * width + columns)


def _lines(box: Box) -> tuple[tf.Tensor, tf.Tensor]:
    top, left, height, width = box
    return top + tf.range(height), left + tf.range(width)


def _size(image: tf.Tensor) -> tf.Tensor:
    return tf.shape(image)[:2]
