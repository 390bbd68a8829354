"""Dropout and drop-path."""

from typing import Any

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.layers.base import SteppedLayer, serializable
from slimtrain.layers.kernels import Shape
from slimtrain.layers.scope import Tensor


@serializable
class Dropout(SteppedLayer):
    """Keeps each value with probability `keep_prob`, and divides those kept by it."""

    def __init__(self, scope: str, keep_prob: float = 0.5, **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        if not 0 < keep_prob <= 1:
            raise UserError(f"the keep probability of {scope} is {keep_prob}. Give one in (0, 1].")
        self.keep_prob = keep_prob

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        if not training or self.keep_prob == 1:
            return x
        kept = tf.random.stateless_uniform(self._mask_shape(x), self.next_seed()) < self.keep_prob
        return x * tf.cast(kept, x.dtype) / self.keep_prob

    def _mask_shape(self, x: Tensor) -> Any:
        return tf.shape(x)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"keep_prob": self.keep_prob}


@serializable
class ChannelDropout(Dropout):
    """Dropout of a map's whole channels (Tompson et al. 2015), since neighbours are much alike."""

    def _mask_shape(self, x: Tensor) -> Any:
        return tf.shape(x)[0], 1, 1, x.shape[-1]


@serializable
class DropPath(Dropout):
    """Scheduled drop-path (Zoph et al. 2018): dropout of whole examples.

    Those that are kept are divided by the probability of keeping them, which is
    `1 - (1 - keep_prob) * depth_ratio * min(1, global_step / total_training_steps)`.
    """

    def __init__(
        self,
        scope: str,
        keep_prob: float,
        depth_ratio: float,
        total_training_steps: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(scope, keep_prob, **kwargs)
        self.depth_ratio = depth_ratio
        self.total_training_steps = total_training_steps

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        if not training:
            return x
        progress = tf.minimum(tf.cast(self.global_step, tf.float32) / self.total_training_steps, 1)
        keep_prob = 1 - (1 - self.keep_prob) * self.depth_ratio * progress
        shape = [tf.shape(x)[0], *[1] * (x.shape.rank - 1)]
        kept = tf.random.stateless_uniform(shape, self.next_seed()) < keep_prob
        return x * tf.cast(tf.cast(kept, tf.float32) / keep_prob, x.dtype)

    def get_config(self) -> dict[str, Any]:
        names = ("depth_ratio", "total_training_steps")
        return super().get_config() | {name: getattr(self, name) for name in names}
