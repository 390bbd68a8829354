"""What transformers and ConvNeXt do to the channels of each token or pixel."""

from typing import Any

import tensorflow as tf

from slimtrain.layers.base import ScopedLayer, serializable
from slimtrain.layers.initializers import constant
from slimtrain.layers.kernels import Shape
from slimtrain.layers.scope import Tensor


@serializable
class ChannelNorm(ScopedLayer):
    """Layer normalisation over the last axis alone (Ba et al. 2016)."""

    def __init__(self, scope: str, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        self.epsilon = epsilon

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_named_weight("gamma", input_shape[-1:], "ones", autocast=False)
        self.beta = self.add_named_weight("beta", input_shape[-1:], "zeros", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        wide = tf.cast(x, tf.float32)
        centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        y = centred * tf.math.rsqrt(variance + self.epsilon) * self.gamma + self.beta
        return tf.cast(y, x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"epsilon": self.epsilon}


@serializable
class LayerScale(ScopedLayer):
    """A learned factor for each channel, which starts at `start` (Touvron et al. 2021)."""

    def __init__(self, scope: str, start: float, **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        self.start = start

    def build(self, input_shape: Shape) -> None:
        self.factors = self.add_named_weight("factors", input_shape[-1:], constant(self.start))

    def call(self, x: Tensor) -> Tensor:
        return x * self.factors

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"start": self.start}


@serializable
class ResponseNorm(ScopedLayer):
    """Global response normalisation (Woo et al. 2023): `x + gamma * x * n + beta`.

    `n` is a channel's L2 norm over the map, divided by the mean of all channels' norms.
    """

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_named_weight("gamma", input_shape[-1:], "zeros", autocast=False)
        self.beta = self.add_named_weight("beta", input_shape[-1:], "zeros", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        wide = tf.cast(x, tf.float32)
        # The root has no gradient at 0.
        norms = tf.sqrt(tf.reduce_sum(tf.square(wide), (1, 2), keepdims=True) + 1e-24)
        shares = norms / (tf.reduce_mean(norms, -1, keepdims=True) + 1e-6)
        return tf.cast(wide * (1 + shares * self.gamma) + self.beta, x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
