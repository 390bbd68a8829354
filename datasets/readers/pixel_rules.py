"""How pixels of 16 bits, floats and a transparent ground become the picture that they show."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from slimtrain.errors import UserError

Range = tuple[float, float]

# Alpha is a ground if this share of an image is clear. Else it is more likely a fourth band.
_CLEAR_SHARE = 0.05
# The ground is white, or black if this share of what is drawn on it is nearly white itself.
_LIGHT_SHARE, _LIGHT = 0.9, 200
# A sensor's few hot pixels must not set the range.
_HOT_SHARE = 0.001


@dataclasses.dataclass(frozen=True)
class PixelRules:
    """What decoding does with images that are not plain 8-bit pictures.

    Attributes:
        value_range: The values of deep images that become 0 and 255. None takes, for each image,
            the fewest bits that hold it.
        ignore_alpha: Keeps the colours under transparent pixels, and adds no ground.
        exact_jpeg: Decodes a JPEG as Pillow does. TensorFlow's quicker way is a few levels off.
    """

    value_range: Range | None = None
    ignore_alpha: bool = False
    exact_jpeg: bool = False

    @classmethod
    def from_flags(
        cls,
        value_range: Sequence[float] | None = None,
        ignore_alpha: bool = False,
        exact_jpeg: bool = False,
    ) -> Self:
        if not value_range:
            return cls(None, ignore_alpha, exact_jpeg)
        if len(value_range) != 2 or not -math.inf < value_range[0] < value_range[1] < math.inf:
            raise UserError(
                "--value_range takes the darkest and the brightest value, as in 0,4095."
            )
        return cls((value_range[0], value_range[1]), ignore_alpha, exact_jpeg)

    def to_8_bits(self, values: np.ndarray) -> np.ndarray:
        is_float, values = values.dtype.kind == "f", np.nan_to_num(values.astype(np.float32))
        low, high = self.value_range or (0, _top(values.max(), is_float))
        values = values.astype(np.float64)
        return ((values - low) * (256 / (high - low))).clip(0, 255).astype(np.uint8)

    def to_8_bits_in_graph(self, values: tf.Tensor) -> tf.Tensor:
        values = tf.cast(values, tf.float64)
        tops = tf.constant([2**bits - 1 for bits in range(8, 17)], tf.float64)
        low, high = self.value_range or (0, tf.reduce_min(tops[tops >= tf.reduce_max(values)]))
        return tf.cast(tf.clip_by_value((values - low) * (256 / (high - low)), 0, 255), tf.uint8)

    def on_ground(self, colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """Takes uint8 of the shapes [height, width, channels] and [height, width, 1]."""
        if self.ignore_alpha or (alpha == 0).mean() < _CLEAR_SHARE:
            return colours
        light = alpha[colours.min(-1, keepdims=True) > _LIGHT].sum()
        ground = 0 if light > _LIGHT_SHARE * alpha.sum() else 255
        return _blend(colours.astype(np.int32), alpha.astype(np.int32), ground).astype(np.uint8)

    def on_ground_in_graph(self, colours: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
        def blended() -> tf.Tensor:
            weights = tf.cast(alpha, tf.float64)
            light = tf.reduce_sum(weights[tf.reduce_min(colours, -1, keepdims=True) > _LIGHT])
            ground = tf.where(light > _LIGHT_SHARE * tf.reduce_sum(weights), 0, 255)
            wide = tf.cast(colours, tf.int32), tf.cast(alpha, tf.int32)
            return tf.cast(_blend(*wide, ground), tf.uint8)

        if self.ignore_alpha:
            return colours
        is_clear = tf.reduce_mean(tf.cast(alpha == 0, tf.float64)) >= _CLEAR_SHARE
        return tf.cond(is_clear, blended, lambda: colours)


USUAL = PixelRules()
# TensorFlow's own decoding, which is how slim read its records.
AS_SLIM = PixelRules((0, 65535), ignore_alpha=True)


def extent(values: np.ndarray) -> Range:
    """Returns an image's least value, and its greatest but for hot pixels."""
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    return float(values.min()), float(np.quantile(values, 1 - _HOT_SHARE, method="higher"))


def range_of(extents: Sequence[Range], are_floats: bool) -> Range:
    """Returns one range for images with these extents, with room for others like them."""
    low, high = min(one[0] for one in extents), max(one[1] for one in extents)
    # Thermal and CT images lie in a narrow band that is far from 0, or below it.
    if high > low and (low < 0 or (low > high / 2 and high > 255)):
        return low, high
    return 0, _top(high, are_floats)


def _top(greatest: float, is_float: bool) -> int:
    if is_float and greatest <= 1:
        return 1
    return max(2 ** math.ceil(math.log2(max(greatest, 0) + 1)) - 1, 255)


def _blend(colours: Any, alpha: Any, ground: Any) -> Any:
    return (colours * alpha + ground * (255 - alpha) + 127) // 255
