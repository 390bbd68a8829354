"""Chooses where to clip an activation, so that rounding it moves the model's output least.

A few outliers can stretch a range until all other values fall on a handful of levels. To first
order, an error in a value moves the output by that error times the value's gradient. So each value
counts by its squared gradient, in a histogram whose bins grow by a constant factor.
"""

import numpy as np
import tensorflow as tf

from slimtrain.layers import Tensor

_PER_OCTAVE, _OCTAVES = 8, 20
_SIZES = 2 ** (np.arange(-_OCTAVES * _PER_OCTAVE, _OCTAVES * _PER_OCTAVE + 1) / _PER_OCTAVE)
# Each bin's edge that is farther from 0. The middle one holds 0 itself.
_EDGES = np.concatenate([-_SIZES[::-1], [0], _SIZES])


def histogram(x: Tensor, gradient: Tensor) -> Tensor:
    """Returns the sum of the squared gradients of the values in each bin."""
    x, gradient = tf.cast(x, tf.float32), tf.cast(gradient, tf.float32)
    place = tf.math.ceil((tf.math.log(tf.abs(x)) / np.log(2) + _OCTAVES) * _PER_OCTAVE)
    bins = len(_SIZES) + tf.sign(x) * tf.clip_by_value(place + 1, 1, len(_SIZES))
    return tf.math.unsorted_segment_sum(gradient**2, tf.cast(bins, tf.int32), len(_EDGES))


def best_range(weights: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Returns the part of a range with the least weighted error of clipping and of rounding.

    Args:
        weights: The activation's `histogram`.
        low: The least value that it reached, or 0.
        high: The greatest.
    """
    values = _EDGES.clip(low, high)
    weights = np.where(values == 0, 0, weights).astype(np.float64)  # int8 holds 0 exactly.
    if not 0 < weights.sum() < np.inf:
        return low, high
    lows, highs = np.maximum(-_SIZES, low)[:, None], np.minimum(_SIZES, high)[:, None]
    errors = (values - values.clip(lows, highs)) ** 2 + ((highs - lows) / 255) ** 2 / 12
    best = np.argmin(errors @ weights)
    return lows[best, 0], highs[best, 0]
