"""Fake quantisation: layers that round as int8 inference does, and let the gradient through."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
import tensorflow as tf

from slimtrain import variables
from slimtrain.layers.base import SteppedLayer, find_layers, serializable
from slimtrain.layers.channels import ChannelNorm
from slimtrain.layers.kernels import DepthwiseConv, KernelLayer, Shape
from slimtrain.layers.scope import Tensor
from slimtrain.variables import Variable

# A range that lags behind growing activations clips them, so it follows within some ten steps.
_DECAY = 0.9
_NARROWEST = 1e-5
_DEPTHWISE = (DepthwiseConv, keras.layers.DepthwiseConv2D)
# The layers whose kernel `RoundedKernel` can round.
KERNELS = (KernelLayer, keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.Dense)


class _Rounding(SteppedLayer):
    """Rounds in inference, and in training from the global step `delay` on."""

    def __init__(self, scope: str, delay: int = 0, **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        self.delay = delay

    def _round_after_delay(
        self, rounding: Callable[[Tensor], Tensor], x: Tensor, training: Any
    ) -> Tensor:
        def rounded() -> Tensor:
            return tf.cast(rounding(tf.cast(x, tf.float32)), x.dtype)

        if not (training and self.delay):
            return rounded()
        return tf.cond(self.global_step >= self.delay, rounded, lambda: x)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"delay": self.delay}


@serializable
class RoundedActivations(_Rounding):
    """Rounds to 256 levels from `min` to `max`, which in training follow each batch's extremes.

    The two are state of the train step, and no weights of the model: a checkpoint may lack them,
    and they have no moving averages. Both are 0 until the layer has seen data.

    Attributes:
        observer: While there is one, the layer rounds nothing and passes it its scope and input.
    """

    def __init__(self, scope: str, **kwargs: Any) -> None:
        super().__init__(scope, **{"autocast": False, **kwargs})
        self.observer: Callable[[str, Tensor], None] | None = None
        self.min, self.max = self._add_bound("min"), self._add_bound("max")

    def _add_bound(self, name: str) -> tf.Variable:
        # As with batch norm's statistics, each clone moves its own and the first is saved.
        bound = tf.Variable(
            0.0,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )
        return variables.with_name(bound, f"{self.scope}/{name}")

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        if self.observer:
            self.observer(self.scope, x)
            return x
        low, high = self.min.read_value(), self.max.read_value()
        if training:
            decay = tf.where(low < high, _DECAY, 0.0)
            low, high = tf.unstack(decay * tf.stack([low, high]) + (1 - decay) * range_of(x))
            self.min.assign(low)
            self.max.assign(high)
        return self._round_after_delay(
            lambda x: tf.quantization.fake_quant_with_min_max_vars(x, low, high), x, training
        )

    def compute_output_spec(self, x: Tensor, training: bool | None = False) -> Tensor:
        return keras.KerasTensor(x.shape, x.dtype)

    def save_own_variables(self, store: Any) -> None:
        store["min"], store["max"] = self.min.numpy(), self.max.numpy()

    def load_own_variables(self, store: Any) -> None:
        self.min.assign(store["min"][()])
        self.max.assign(store["max"][()])


def range_of(x: Tensor) -> Tensor:
    """Returns the minimum and the maximum, widened to include 0, which int8 must hold exactly."""
    x = tf.stop_gradient(x)
    low, high = (tf.cast(extreme(x), tf.float32) for extreme in (tf.reduce_min, tf.reduce_max))
    return tf.stack([tf.minimum(low, 0.0), tf.maximum(high, _NARROWEST)])


@serializable
class RoundedKernel(_Rounding):
    """Applies `layer` with each output channel of its kernel rounded to 255 levels around 0.

    Scaling a channel scales its levels alike. So folding batch norm into the kernel afterwards
    changes no rounding, and training need not fold it.
    """

    def __init__(self, scope: str, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(scope, **{"dtype": layer.dtype_policy, **kwargs})
        self.layer = layer

    def build(self, input_shape: Shape) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        kernel = self._round_after_delay(
            self._round, tf.convert_to_tensor(self.layer.kernel), training
        )
        if isinstance(self.layer, KernelLayer):
            return self.layer.apply(x, kernel)
        if isinstance(self.layer, keras.layers.Dense) and self.layer.use_bias:
            # TFLite would not fuse the plain sum that Keras takes, on more than two axes.
            return self.layer.activation(tf.nn.bias_add(tf.matmul(x, kernel), self.layer.bias))
        with keras.StatelessScope([(self.layer.kernel, kernel)], initialize_variables=False):
            return self.layer.call(x)

    def _round(self, kernel: Tensor) -> Tensor:
        channel_axes = 2 if isinstance(self.layer, _DEPTHWISE) else 1
        axes = list(range(kernel.shape.rank - channel_axes))
        level = tf.maximum(tf.reduce_max(tf.abs(kernel), axes), 1e-30) / 127
        return kernel + tf.stop_gradient(tf.round(kernel / level) * level - kernel)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.layer.compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layer": keras.layers.serialize(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"layer": keras.layers.deserialize(config["layer"])})


@serializable
class UnitConv(keras.Layer):
    """An identity convolution, into which a batch norm with no convolution before it folds.

    Unfolded, it would become a multiplication and an addition, with one scale for all channels.
    """

    def call(self, x: Tensor, training: bool | None = False) -> Tensor:
        if training or x.shape.rank != 4:
            return x
        return tf.nn.depthwise_conv2d(x, tf.ones([1, 1, x.shape[-1], 1], x.dtype), [1] * 4, "VALID")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@contextlib.contextmanager
def observing(
    model: Any, observer: Callable[[str, Tensor], None] = lambda scope, x: None
) -> Iterator[None]:
    """Leaves a model's activations unrounded for a while, and passes each to the observer."""
    found = find_layers(model, RoundedActivations)
    try:
        for layer in found:
            layer.observer = observer
        yield
    finally:
        for layer in found:
            layer.observer = None


def has_layer_norm(model: Any) -> bool:
    """Whether it is a net such as a transformer, of which only the kernels can work in int8."""
    return bool(find_layers(model, ChannelNorm | keras.layers.LayerNormalization))


def quantization_ranges(model: Any) -> dict[str, Variable]:
    """Returns the bounds of a quantised model's activations, by their names in a checkpoint."""
    found = find_layers(model, RoundedActivations)
    return variables.by_name([bound for layer in found for bound in (layer.min, layer.max)])
