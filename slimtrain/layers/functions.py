"""The layer functions that nets are written with. Each adds to a Keras functional graph.

Further keyword arguments override the scope's defaults for that one call.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.layers import activations, kernels
from slimtrain.layers.base import is_builtin_activation, layer_name, serializable
from slimtrain.layers.dropout_layers import Dropout
from slimtrain.layers.pools import Pool
from slimtrain.layers.scope import Scope, Tensor

# One number for every spatial axis, or one for each.
Size = int | Sequence[int]


@serializable
def clip6(x: Tensor) -> Tensor:
    return keras.ops.clip(x, -6.0, 6.0)


@serializable
def leaky_relu(x: Tensor) -> Tensor:
    """With PyTorch's slope."""
    return keras.ops.leaky_relu(x, 0.01)


def conv(
    s: Scope, x: Tensor, depth: int, size: Size, stride: Size = 1, *, rate: int = 1, **defaults: Any
) -> Tensor:
    """Returns `x` after a convolution, the scope's normalizer and the scope's activation.

    Args:
        s: Names the variables (`<path>/weights`, `<path>/biases`) and gives the defaults.
        x: A symbolic batch with its channels last. Every axis between is convolved over.
        depth: The number of output channels.
        size: The kernel's size: one number, or one for each spatial axis.
        stride: The step between windows, in the same form.
        rate: The dilation of the kernel.
        **defaults: Fields of `Scope` to change for this call, such as `activation=None`.
    """
    s = s.using(**defaults)
    # Dilation changes nothing in a 1x1 kernel, but would cost two reshuffles of the map.
    window = _per_axis(size, x), _per_axis(stride, x), 1 if size == 1 else rate, s.padding
    return _apply(s, x, kernels.Conv, depth, *window)


def conv_same(
    s: Scope, x: Tensor, depth: int, size: int, stride: int = 1, *, rate: int = 1, **defaults: Any
) -> Tensor:
    """Returns what `conv` does, but padded alike for any size of input: slim's `conv2d_same`.

    At a stride of 1 that is SAME padding.
    """
    if stride == 1:
        return conv(s, x, depth, size, rate=rate, padding="SAME", **defaults)
    padded = fixed_padding(x, size, rate)
    return conv(s, padded, depth, size, stride, rate=rate, padding="VALID", **defaults)


def depthwise_conv(
    s: Scope,
    x: Tensor,
    size: Size,
    stride: Size = 1,
    *,
    rate: int = 1,
    multiplier: int = 1,
    **defaults: Any,
) -> Tensor:
    """Returns `x` with each channel convolved by itself, then normalised and activated.

    This is slim's `separable_conv2d` with `num_outputs=None`. Each channel gives `multiplier`
    channels, and the kernel is `<path>/depthwise_weights`. The other arguments are `conv`'s.
    """
    s = s.using(**defaults)
    window = _per_axis(size, x), _per_axis(stride, x), rate, s.padding
    return _apply(s, x, kernels.DepthwiseConv, multiplier, *window)


def separable_conv(
    s: Scope,
    x: Tensor,
    depth: int,
    size: Size,
    stride: Size = 1,
    *,
    rate: int = 1,
    multiplier: int = 1,
    **defaults: Any,
) -> Tensor:
    """Returns `x` after a depthwise and a 1x1 convolution, then the normalizer and the activation.

    The first gives `multiplier` channels for each of `x`, and the second `depth` in all. Their
    kernels are `<path>/depthwise_weights` and `<path>/pointwise_weights`. The other arguments are
    `conv`'s.
    """
    s = s.using(**defaults)
    bare = s.using(normalizer=None, activation=None, biases_initializer=None)
    x = depthwise_conv(bare, x, size, stride, rate=rate, multiplier=multiplier)
    names = {"kernel_name": "pointwise_weights", "name": layer_name((s / "pointwise").path)}
    return _apply(s, x, kernels.Conv, depth, (1, 1), (1, 1), **names)


def conv_transpose(
    s: Scope, x: Tensor, depth: int, size: Size, stride: Size = 1, **defaults: Any
) -> Tensor:
    """Returns `x` enlarged `stride` times by a transposed convolution, normalised and activated.

    This is slim's `conv2d_transpose`. The arguments are `conv`'s.
    """
    s = s.using(**defaults)
    window = _per_axis(size, x), _per_axis(stride, x), s.padding
    return _apply(s, x, kernels.ConvTranspose, depth, *window)


def dense(s: Scope, x: Tensor, depth: int, **defaults: Any) -> Tensor:
    """Returns `x` after a fully connected layer of `depth` units, normalised and activated.

    This is slim's `fully_connected`. The activation is the scope's, by default ReLU, so pass
    `activation=None` for logits.
    """
    return _apply(s.using(**defaults), x, kernels.Dense, depth)


def normalize(s: Scope, x: Tensor, **defaults: Any) -> Tensor:
    """Returns `x` after the scope's normalizer and activation, with no kernel before them.

    The variables lie right under the path, as in `<path>/beta`. `defaults` are as in `conv`.
    """
    s = s.using(**defaults)
    if s.normalizer is None:
        raise UserError(f"{s.path} has no normalizer. Pass one, such as normalizer=BatchNorm().")
    if not is_builtin_activation(s.activation):
        return activate(s, normalize(s, x, activation=None))
    return s.normalizer(s, x)


def activate(s: Scope, x: Tensor, **defaults: Any) -> Tensor:
    """Returns `x` after the scope's activation, or as it is if the scope has none."""
    return activations.apply_activation(s.using(**defaults).activation, x)


def dropout(s: Scope, x: Tensor, keep_prob: float = 0.5) -> Tensor:
    """Returns `x` with dropout in training, and unchanged in inference.

    Each value is kept with the probability `keep_prob`, and divided by it. The mask is a function
    of the run's seed, the step, the replica and the scope's path.
    """
    return Dropout(s.path, keep_prob)(x)


def max_pool(s: Scope, x: Tensor, size: Size, stride: Size = 2, **defaults: Any) -> Tensor:
    """Returns the largest value of each window of `size` in `x`, with windows `stride` apart.

    The padding is the scope's, by default SAME. For slim's default, pass `padding="VALID"`.
    """
    return _pool(s.using(**defaults), x, "max", size, stride)


def avg_pool(s: Scope, x: Tensor, size: Size, stride: Size = 2, **defaults: Any) -> Tensor:
    """Returns the mean of each window, placed as in `max_pool`. Padding does not count in it."""
    return _pool(s.using(**defaults), x, "mean", size, stride)


def spatial_mean(x: Tensor, keepdims: bool = True) -> Tensor:
    """Returns the mean of `x` over its height and width: global average pooling.

    With `keepdims` the result is `[batch, 1, 1, channels]`, and without it `[batch, channels]`.
    """
    return keras.ops.mean(x, axis=(-3, -2), keepdims=keepdims)


def fixed_padding(x: Tensor, size: int, rate: int = 1) -> Tensor:
    """Returns `x` padded with zeros as SAME pads at stride 1 for a kernel of this size and rate."""
    total = (size - 1) * rate
    sides = (total // 2, total - total // 2)
    return keras.layers.ZeroPadding2D((sides, sides), "channels_last")(x) if total else x


def concat(branches: Sequence[Tensor]) -> Tensor:
    """Returns the tensors joined along their last axis, the channels."""
    return keras.layers.Concatenate()(list(branches))


def flatten(x: Tensor) -> Tensor:
    """Returns `x` as `[batch, values]`."""
    return keras.layers.Flatten("channels_last")(x)


@serializable
class QuietSoftmax(keras.layers.Activation):
    """Keras warns of a softmax over one logit, as in the unused end point of a regression."""

    def call(self, x: Tensor) -> Tensor:
        return tf.nn.softmax(x)


def softmax(x: Tensor) -> Tensor:
    """Returns the probabilities for logits on the last axis, in float32 at any precision."""
    kind = QuietSoftmax if x.shape[-1] == 1 else keras.layers.Activation
    return kind("softmax", dtype="float32")(x)


def recorded(layer: Callable[..., Tensor], s: Scope, *args: Any, **kwargs: Any) -> Tensor:
    """Returns `layer(s, *args, **kwargs)`, and makes it the end point named by the scope's path."""
    return s.end_point(layer(s, *args, **kwargs))


def _per_axis(size: Size, x: Tensor) -> tuple[int, ...]:
    return (size,) * (len(x.shape) - 2) if isinstance(size, int) else tuple(size)


def _apply(s: Scope, x: Tensor, kind: type, *args: Any, **kwargs: Any) -> Tensor:
    if not is_builtin_activation(s.activation):
        return activate(s, _apply(s.using(activation=None), x, kind, *args, **kwargs))
    x = kind(
        s.path,
        *args,
        weights_initializer=s.weights_initializer,
        biases_initializer=None if s.normalizer else s.biases_initializer,
        weight_decay=s.weight_decay,
        biases_decay=s.biases_decay,
        weights_regularizer=s.weights_regularizer,
        activation=None if s.normalizer else s.activation,
        trainable=s.trainable,
        **kwargs,
    )(x)
    return s.normalizer(s.using(trainable=True) / s.normalizer.name, x) if s.normalizer else x


def _pool(s: Scope, x: Tensor, kind: str, size: Size, stride: Size) -> Tensor:
    return Pool(s.path, kind, _per_axis(size, x), _per_axis(stride, x), s.padding)(x)
