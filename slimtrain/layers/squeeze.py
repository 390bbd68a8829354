"""The layer that squeezes a 1x1 feature map into a vector."""

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.layers.base import ScopedLayer, serializable
from slimtrain.layers.kernels import Shape
from slimtrain.layers.scope import Tensor


@serializable
class SpatialSqueeze(ScopedLayer):
    """`[batch, 1, 1, channels]` to `[batch, channels]`."""

    def build(self, input_shape: Shape) -> None:
        self._check(input_shape)

    def call(self, x: Tensor) -> Tensor:
        # A net that was built for any size learns the size only here.
        self._check(x.shape)
        return tf.squeeze(x, [1, 2])

    def _check(self, shape: Shape) -> None:
        height, width = shape[1:3]
        if height not in (1, None) or width not in (1, None):
            raise UserError(
                f"{self.scope} gets a {height}x{width} map of logits, not 1x1. Set the net's "
                "option global_pool=True to average it or spatial_squeeze=False to keep it, or "
                "use a smaller image size."
            )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], input_shape[-1])
