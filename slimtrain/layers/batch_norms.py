"""What all layers that keep moving statistics have in common, and finding them in a model."""

from typing import Any

import keras
import tensorflow as tf

from slimtrain.layers.base import ScopedLayer, find_layers
from slimtrain.layers.scope import Tensor


class Norm(ScopedLayer):
    """The base of batch norm layers: what freezing, recalibration and the train step use.

    Attributes:
        decay: The share of the stored statistics that each training step keeps.
        frozen_statistics: Uses the stored statistics in training too, and leaves them be.
        synchronized: The train step sets this, to have all replicas normalise as one batch.
    """

    def __init__(
        self, scope: str, decay: float, frozen_statistics: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(scope, **kwargs)
        self.decay = decay
        self.frozen_statistics = frozen_statistics
        self.synchronized = False

    @property
    def statistics(self) -> tuple[Any, Any]:
        """The moving mean and the moving variance."""
        raise NotImplementedError

    @property
    def moves_statistics(self) -> bool:
        """Whether training updates the stored statistics, which it does unless they are frozen."""
        return self.trainable and not self.frozen_statistics

    def freeze_statistics(self) -> None:
        """Keeps the stored statistics from now on. The scale and the offset still train."""
        self.frozen_statistics = True

    @property
    def spans_replicas(self) -> bool:
        """Whether the current call normalises over the batches of several replicas."""
        context = tf.distribute.get_replica_context()
        return bool(self.synchronized and context and context.num_replicas_in_sync > 1)


class KerasNorm:
    """Gives Keras's own `BatchNormalization` the attributes of a `Norm`."""

    def __init__(self, layer: keras.layers.BatchNormalization) -> None:
        self._layer = layer

    @property
    def statistics(self) -> tuple[Any, Any]:
        return self._layer.moving_mean, self._layer.moving_variance

    @property
    def decay(self) -> float:
        return self._layer.momentum

    @decay.setter
    def decay(self, value: float) -> None:
        self._layer.momentum = value

    @property
    def synchronized(self) -> bool:
        return self._layer.synchronized

    @synchronized.setter
    def synchronized(self, value: bool) -> None:
        self._layer.synchronized |= value

    @property
    def moves_statistics(self) -> bool:
        return self._layer.trainable

    def freeze_statistics(self) -> None:
        # The layer's flag decides its mode, and each variable's own whether that is trained.
        trained = self._layer.trainable_weights
        self._layer.trainable = False
        for weight in trained:
            weight.trainable = True


AnyNorm = Norm | KerasNorm


def batch_norms(model: Any) -> list[AnyNorm]:
    """Returns the batch norm layers at any depth, ours and Keras's."""
    stock = find_layers(model, keras.layers.BatchNormalization)
    return [*find_layers(model, Norm), *(KerasNorm(layer) for layer in stock if layer.built)]


def normalize_across_replicas(
    x: Tensor, beta: Tensor, gamma: Tensor, epsilon: float, unbiased: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `x` normalised over all replicas' batches, and their mean and variance.

    The batches have one size, so their moments weigh the same.
    """
    context = tf.distribute.get_replica_context()
    values, axes = tf.cast(x, tf.float32), list(range(x.shape.rank - 1))
    mean = context.all_reduce("MEAN", tf.reduce_mean(values, axes))
    variance = context.all_reduce("MEAN", tf.reduce_mean(tf.square(values - mean), axes))
    y = tf.nn.batch_normalization(values, mean, variance, beta, gamma, epsilon)
    if unbiased:
        variance /= 1 - 1 / (values_per_channel(x) * context.num_replicas_in_sync)
    return tf.cast(y, x.dtype), mean, variance


def values_per_channel(x: Tensor) -> Tensor:
    return tf.cast(tf.size(x) // x.shape[-1], tf.float32)
