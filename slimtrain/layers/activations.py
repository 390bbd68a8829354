"""Activations that may have variables: a user's own function, and PReLU."""

from typing import Any

import keras
import tensorflow as tf

from slimtrain.layers.base import (
    ScopedLayer,
    forbid_variables,
    is_builtin_activation,
    layer_name,
    serializable,
)
from slimtrain.layers.initializers import constant
from slimtrain.layers.kernels import Shape
from slimtrain.layers.scope import Activation, Scope, Tensor
from slimtrain.layers.symbolic import is_symbolic_tensor_error


def apply_activation(activation: Activation, x: Tensor) -> Tensor:
    """Returns the symbolic `x` after an activation, whose variables join the net."""
    if activation is None:
        return x
    if is_builtin_activation(activation):
        return keras.layers.Activation(activation)(x)
    assert callable(activation)
    try:
        return activation(x)
    except (TypeError, ValueError) as error:
        if not is_symbolic_tensor_error(error):
            raise
    # It is written in TensorFlow's ops, which take only the tensors of a running net.
    return keras.layers.Activation(forbid_variables(activation))(x)


@serializable
class PReLU(ScopedLayer):
    """`max(x, 0) + slope * min(x, 0)`, with a slope for each channel (He et al. 2015)."""

    def __init__(self, scope: str, variable_name: str = "alphas", **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        self.variable_name = variable_name

    def build(self, input_shape: Shape) -> None:
        self.slopes = self.add_named_weight(self.variable_name, input_shape[-1:], constant(0.25))

    def call(self, x: Tensor) -> Tensor:
        return tf.nn.relu(x) - self.slopes * tf.nn.relu(-x)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"variable_name": self.variable_name}


def prelu(s: Scope, x: Tensor, name: str = "alphas") -> Tensor:
    """Returns `x` with its negative values multiplied by a learned slope for each channel.

    The slopes start at 0.25, and are saved as `<path>/<name>`. Slim had no such layer, so give the
    `name` that your checkpoint uses.
    """
    return PReLU(s.path, name, name=layer_name((s / name).path), trainable=s.trainable)(x)
