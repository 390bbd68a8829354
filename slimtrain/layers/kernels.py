"""The Keras layers that hold a kernel: convolutions and the fully connected layer."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.layers import onednn_workaround, regularizers
from slimtrain.layers.base import ScopedLayer, serializable
from slimtrain.layers.scope import Initializer, Regularizer, Tensor

Shape = Sequence[Any]


class KernelLayer(ScopedLayer):
    """`activation(product(x, kernel) + biases)`. Subclasses give the kernel and the product."""

    kernel_name = "weights"

    def __init__(
        self,
        scope: str,
        weights_initializer: Initializer = "glorot_uniform",
        biases_initializer: Initializer | None = "zeros",
        weight_decay: float = 0.0,
        biases_decay: float = 0.0,
        weights_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(scope, **kwargs)
        self.weights_initializer = keras.initializers.get(weights_initializer)
        self.biases_initializer = keras.initializers.get(biases_initializer)
        self.weight_decay = weight_decay
        self.biases_decay = biases_decay
        self.weights_regularizer = regularizers.as_keras(weights_regularizer)

    def kernel_shape(self, channels: int) -> Shape:
        raise NotImplementedError

    def product(self, x: Tensor, kernel: Tensor) -> Tensor:
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] is None:
            raise UserError(f"{self.scope} needs inputs of a fixed size. Give a full input_shape.")
        depth = self.compute_output_shape(input_shape)[-1]
        self.kernel = self.add_named_weight(
            self.kernel_name,
            self.kernel_shape(input_shape[-1]),
            self.weights_initializer,
            self.weight_decay,
        )
        if self.weights_regularizer:
            self.kernel.regularizer = self.weights_regularizer
        self.bias = None
        if self.biases_initializer is not None:
            self.bias = self.add_named_weight(
                "biases", [depth], self.biases_initializer, self.biases_decay
            )

    def call(self, x: Tensor) -> Tensor:
        return self.apply(x, tf.convert_to_tensor(self.kernel))

    def apply(self, x: Tensor, kernel: Tensor) -> Tensor:
        # A net that was built for any size learns only here that an image is too small.
        self.compute_output_shape(x.shape)
        x = self.product(x, kernel)
        if self.bias is not None:
            x = tf.nn.bias_add(x, self.bias)
        return self.activation(x)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "weights_initializer": keras.initializers.serialize(self.weights_initializer),
            "biases_initializer": keras.initializers.serialize(self.biases_initializer),
            "weight_decay": self.weight_decay,
            "biases_decay": self.biases_decay,
            "weights_regularizer": keras.regularizers.serialize(self.weights_regularizer),
        }


@serializable
class Dense(KernelLayer):
    """A fully connected layer on the last axis."""

    def __init__(self, scope: str, depth: int, **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        self.depth = depth

    def kernel_shape(self, channels: int) -> Shape:
        return [channels, self.depth]

    def product(self, x: Tensor, kernel: Tensor) -> Tensor:
        return tf.matmul(x, kernel)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.depth)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"depth": self.depth}


@serializable
class Conv(KernelLayer):
    """A convolution over as many axes as `size` has."""

    # TFLite and ONNX dilate within the op, and set this. Not all of TensorFlow's kernels can.
    dilates_natively = False

    def __init__(
        self,
        scope: str,
        depth: int,
        size: Sequence[int],
        strides: Sequence[int],
        rate: int = 1,
        padding: str = "SAME",
        kernel_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(scope, **kwargs)
        self.depth = depth
        self.size = tuple(size)
        self.strides = tuple(strides)
        self.rate = rate
        self.padding = padding.upper()
        self.kernel_name = kernel_name or self.kernel_name

    def kernel_shape(self, channels: int) -> Shape:
        return [*self.size, channels, self.depth]

    def product(self, x: Tensor, kernel: Tensor) -> Tensor:
        if len(self.size) == 3:
            # Through `tf.nn.convolution`, the eager gradient fails for want of a data format.
            strides, rates = (1, *self.strides, 1), (1, *[self.rate] * 3, 1)
            return tf.nn.conv3d(x, kernel, strides, self.padding, "NDHWC", rates)
        if self.rate == 1 and onednn_workaround.is_one_image_on_onednn(x):
            return onednn_workaround.conv_as_one_frame(x, kernel, self.strides, self.padding)
        if self.dilates_natively and len(self.size) == 2:
            return tf.nn.conv2d(x, kernel, self.strides, self.padding, dilations=self.rate)
        return tf.nn.convolution(x, kernel, self.strides, self.padding, dilations=self.rate)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        spans = [(size - 1) * self.rate + 1 for size in self.size]
        sides = output_sides(self.scope, input_shape, spans, self.strides, self.padding)
        return (input_shape[0], *sides, self.depth)

    def get_config(self) -> dict[str, Any]:
        names = ("depth", "size", "strides", "rate", "padding", "kernel_name")
        return super().get_config() | {name: getattr(self, name) for name in names}


@serializable
class DepthwiseConv(Conv):
    """A convolution of each channel by itself. `depth` is the number of filters a channel."""

    kernel_name = "depthwise_weights"

    def product(self, x: Tensor, kernel: Tensor) -> Tensor:
        strides = (1, *self.strides, 1)
        if self.dilates_natively:
            rates = (1, self.rate, self.rate, 1)
            return tf.compat.v1.nn.depthwise_conv2d_native(
                x, kernel, strides, self.padding, dilations=rates
            )
        return tf.nn.depthwise_conv2d(x, kernel, strides, self.padding, dilations=[self.rate] * 2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*super().compute_output_shape(input_shape)[:-1], input_shape[-1] * self.depth)


@serializable
class ConvTranspose(KernelLayer):
    """Enlarges a map by its strides. The kernel is `[height, width, outputs, inputs]`."""

    def __init__(
        self,
        scope: str,
        depth: int,
        size: Shape,
        strides: Shape,
        padding: str = "SAME",
        **kwargs: Any,
    ) -> None:
        super().__init__(scope, **kwargs)
        self.depth = depth
        self.size = tuple(size)
        self.strides = tuple(strides)
        self.padding = padding.upper()

    def kernel_shape(self, channels: int) -> Shape:
        return [*self.size, self.depth, channels]

    def product(self, x: Tensor, kernel: Tensor) -> Tensor:
        shape = tf.stack(self.compute_output_shape(tf.unstack(tf.shape(x))))
        y = tf.nn.conv2d_transpose(x, kernel, shape, self.strides, self.padding)
        return tf.ensure_shape(y, self.compute_output_shape(x.shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        overhang = self.padding == "VALID"
        sides = [
            None if side is None else side * stride + overhang * max(size - stride, 0)
            for side, size, stride in zip(input_shape[1:-1], self.size, self.strides, strict=True)
        ]
        return (input_shape[0], *sides, self.depth)

    def get_config(self) -> dict[str, Any]:
        names = ("depth", "size", "strides", "padding")
        return super().get_config() | {name: getattr(self, name) for name in names}


def output_sides(
    scope: str, input_shape: Shape, window: Sequence[int], strides: Sequence[int], padding: str
) -> list[int | None]:
    """Returns the sides of the map that a sliding window leaves. It may not be empty."""
    sides = []
    for side, span, stride in zip(input_shape[1:-1], window, strides, strict=True):
        lost = span - 1 if padding.upper() == "VALID" else 0
        if side is not None and side <= lost:
            raise UserError(
                f"the images are too small for this net: {scope} needs a map of at least {span} "
                f"pixels a side and gets {side}. Use a larger image size."
            )
        sides.append(None if side is None else math.ceil((side - lost) / stride))
    return sides
