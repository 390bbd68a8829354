"""The average pooling of ASPP's image-level features."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from slimtrain.layers import Tensor, scale_dimension, serializable
from slimtrain.layers.kernels import Shape
from slimtrain.layers.resize import spatial_size


@serializable
class WindowMean(keras.Layer):
    """Averages each window of a map that is `output_stride` times smaller than the image.

    A window covers one cell of a `grid` over `crop_size` pixels of the image, or with no
    `crop_size` over all of them. It is cut to the map.
    """

    def __init__(
        self,
        crop_size: Sequence[int],
        output_stride: int,
        grid: Sequence[int] = (1, 1),
        strides: Sequence[int] = (1, 1),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.crop_size = tuple(crop_size)
        self.output_stride = output_stride
        self.grid = tuple(grid)
        self.strides = tuple(strides)

    def scaled(self, scale: float) -> Self:
        """The layer for an image that was resized by `scale`."""
        crop_size = [scale_dimension(side, scale) for side in self.crop_size]
        return self.from_config(self.get_config() | {"crop_size": crop_size, "name": None})

    def _window(self, axis: int, side: int | Tensor) -> int | Tensor:
        if not self.crop_size:
            return (side - 1) // self.grid[axis] + 1
        span = (self.crop_size[axis] - 1) // (self.output_stride * self.grid[axis]) + 1
        return tf.minimum(span, side) if tf.is_tensor(side) else min(span, side)

    def call(self, x: Tensor) -> Tensor:
        window = [self._window(axis, side) for axis, side in enumerate(spatial_size(x))]
        if not any(map(tf.is_tensor, window)):
            return tf.nn.avg_pool(x, window, self.strides, "VALID")
        # The pooling kernel needs a constant window. Differences of running sums do not.
        y = tf.cast(x, tf.float32)
        for span, stride in zip(window, self.strides, strict=True):
            sums = tf.pad(tf.cumsum(y, axis=1), [[0, 0], [1, 0], [0, 0], [0, 0]])
            y = (sums[:, span:] - sums[:, :-span])[:, ::stride] / tf.cast(span, tf.float32)
            y = tf.transpose(y, [0, 2, 1, 3])
        return tf.cast(y, x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (
            side and (side - self._window(axis, side)) // self.strides[axis] + 1
            for axis, side in enumerate(input_shape[1:3])
        )
        return (input_shape[0], *sides, input_shape[-1])

    def get_config(self) -> dict[str, Any]:
        names = ("crop_size", "output_stride", "grid", "strides")
        return super().get_config() | {name: getattr(self, name) for name in names}
