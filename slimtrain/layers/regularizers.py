"""Slim's regularizers, implemented as Keras regularizers."""

from collections.abc import Callable

import keras
import tensorflow as tf

from slimtrain.layers.scope import Regularizer, Tensor


@keras.saving.register_keras_serializable(package="slimtrain")
class WeightDecay(keras.regularizers.L2):
    """`l2 * sum(w ** 2)` as in Keras, but in one kernel each way. Slim's scale is twice `l2`."""

    def __call__(self, x: Tensor) -> Tensor:
        return 2 * self.l2 * tf.nn.l2_loss(x)


class Penalty(keras.Regularizer):
    """Any function from a variable to a term of the loss."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x)


def as_keras(regularizer: Regularizer) -> keras.Regularizer | None:
    found = keras.regularizers.get(regularizer)
    return found if isinstance(found, keras.Regularizer | None) else Penalty(found)


def l2_regularizer(scale: float) -> keras.Regularizer:
    """Returns slim's regularizer of that name: `scale * sum(w ** 2) / 2`, half of Keras's `L2`."""
    return WeightDecay(scale / 2)


def l1_regularizer(scale: float) -> keras.Regularizer:
    """Returns slim's regularizer of that name: `scale * sum(abs(w))`."""
    return keras.regularizers.L1(scale)
