"""Slim's initializers, implemented as Keras initializers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from slimtrain.layers.base import serializable

# The deviation of a unit normal that is cut at two deviations. Keras divides by it.
_TRUNCATED_DEVIATION = 0.87962566103423978


def truncated_normal(stddev: float) -> keras.Initializer:
    """Returns an initializer that draws from a normal of this deviation, cut at two deviations."""
    return keras.initializers.TruncatedNormal(stddev=stddev)


def constant(value: float) -> keras.Initializer:
    """Returns an initializer that fills a variable with `value`."""
    return keras.initializers.Constant(value)


def variance_scaling(factor: float = 2.0, mode: str = "fan_in") -> keras.Initializer:
    """Returns slim's initializer of that name: `truncated_normal(sqrt(1.3 * factor / fan))`.

    `mode` says which fan: "fan_in", "fan_out" or "fan_avg".
    """
    return keras.initializers.VarianceScaling(1.3 * factor * _TRUNCATED_DEVIATION**2, mode)


@serializable
class CenterIdentity(keras.Initializer):
    """A kernel that passes its input through: the identity matrix at its centre, else zeros."""

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Any:
        kernel = np.zeros(shape, np.float32)
        kernel[tuple(side // 2 for side in shape[:-2])] = np.eye(shape[-2], shape[-1])
        return keras.ops.convert_to_tensor(kernel, dtype)
