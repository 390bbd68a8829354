"""Batch normalisation on TensorFlow's fused kernel."""

import dataclasses
from typing import Any

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.layers.base import serializable
from slimtrain.layers.batch_norms import Norm, normalize_across_replicas, values_per_channel
from slimtrain.layers.kernels import Shape
from slimtrain.layers.scope import Scope, Tensor

# cuDNN's limit, which the original applied on every device.
_SMALLEST_EPSILON = 1.001e-5


@serializable
class BatchNormalization(Norm):
    """`activation(gamma * (x - mean) / sqrt(variance + epsilon) + beta)` over the last axis.

    In training it takes the batch's statistics and moves the stored ones towards them by
    `1 - decay`. With `trainable = False` it is frozen: it uses the stored ones and leaves them be.
    `frozen_statistics` does the same, but gamma and beta still train.

    The moving variance takes the unbiased estimate, as slim's fused layer did; `fused=False` feeds
    it the biased one, as slim's other layer did.
    """

    def __init__(
        self,
        scope: str,
        decay: float = 0.999,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = False,
        fused: bool = True,
        frozen_statistics: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(scope, decay, frozen_statistics, **kwargs)
        if not (0 <= decay <= 1 and epsilon >= 0):
            raise UserError(
                f"batch norm has a decay of {decay} and an epsilon of {epsilon}. Give a decay in "
                "[0, 1] and an epsilon that is not negative."
            )
        self.epsilon = epsilon
        self.center = center
        self.scale = scale
        self.fused = fused

    def build(self, input_shape: Shape) -> None:
        def add(name: str, initializer: str, **kwargs: Any) -> Any:
            shape = input_shape[-1:]
            return self.add_named_weight(name, shape, initializer, autocast=False, **kwargs)

        # Each clone moves its own copy and only the first is ever read, as with slim's clone 0.
        statistic = {
            "trainable": False,
            "synchronization": "on_read",
            "aggregation": "only_first_replica",
        }
        self.gamma = add("gamma", "ones") if self.scale else None
        self.beta = add("beta", "zeros") if self.center else None
        self.moving_mean = add("moving_mean", "zeros", **statistic)
        self.moving_variance = add("moving_variance", "ones", **statistic)

    @property
    def statistics(self) -> tuple[Any, Any]:
        """The moving mean and the moving variance."""
        return self.moving_mean, self.moving_variance

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        if not (training and self.moves_statistics):
            return self.activation(self._normalize(x, training=False)[0])
        if self.spans_replicas:
            y, mean, variance = normalize_across_replicas(
                x, self.beta, self.gamma, self._epsilon, self.fused
            )
        else:
            y, mean, variance = self._normalize(x, training=True)
        for moving, batch_value in zip(self.statistics, (mean, variance), strict=True):
            stored = tf.convert_to_tensor(moving)
            moving.assign(stored - (stored - batch_value) * (1 - self.decay))
        return self.activation(y)

    def _normalize(self, x: Tensor, training: bool) -> tuple[Tensor, Tensor, Tensor]:
        channels = x.shape[-1]
        y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=x if x.shape.rank == 4 else tf.reshape(x, [-1, 1, 1, channels]),
            scale=self.gamma if self.scale else tf.ones(channels),
            offset=self.beta if self.center else tf.zeros(channels),
            mean=[] if training else self.moving_mean,
            variance=[] if training else self.moving_variance,
            epsilon=self._epsilon,
            is_training=training,
        )
        if training and not self.fused:
            variance *= 1 - 1 / values_per_channel(x)
        if x.shape.rank != 4:
            y = tf.ensure_shape(tf.reshape(y, tf.shape(x)), x.shape)
        return y, mean, variance

    @property
    def _epsilon(self) -> float:
        return max(self.epsilon, _SMALLEST_EPSILON) if self.fused else self.epsilon

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("decay", "epsilon", "center", "scale", "fused", "frozen_statistics")
        return super().get_config() | {name: getattr(self, name) for name in names}


@dataclasses.dataclass(frozen=True)
class BatchNorm:
    """The settings of batch norm, to give a `Scope` as its `normalizer`. The defaults are slim's.

    Attributes:
        decay: The share of the stored mean and variance that each training step keeps.
        epsilon: What is added to the variance.
        center: Whether to add a learned `beta`.
        scale: Whether to multiply by a learned `gamma`.
        fused: Whether the stored variance follows the unbiased estimate, as in slim's fused layer.
        name: The scope of its variables, under the layer that it follows.
        frozen_statistics: Uses the stored statistics in training too, and never updates them.
        trainable: Whether `beta` and `gamma` train. If not, the statistics are frozen too.
    """

    decay: float = 0.999
    epsilon: float = 0.001
    center: bool = True
    scale: bool = False
    fused: bool = True
    name: str = "BatchNorm"
    frozen_statistics: bool = False
    trainable: bool = True

    def __call__(self, s: Scope, x: Tensor) -> Tensor:
        settings = (self.decay, self.epsilon, self.center, self.scale, self.fused)
        trainable = self.trainable and s.trainable
        return BatchNormalization(
            s.path, *settings, self.frozen_statistics, activation=s.activation, trainable=trainable
        )(x)
