"""Rewrites batch norm as depthwise convolutions and sums, which read memory in order.

On AVX2, the fused kernel takes four times as long to write its result as a 1x1 depthwise
convolution does, and TensorFlow fuses the bias and the activation into the latter.
Compiling batch norm with XLA is no faster than this, and takes 0.3 s for each shape.
"""

import tensorflow as tf

from slimtrain.acceleration.convolutions import Replacements

# On smaller maps, the further ops cost more than they save.
_FEWEST_VALUES = 200_000
# oneDNN's depthwise kernels work on this many channels at once.
_LANES = 8


def forward(op: tf.Operation) -> Replacements:
    x, y = op.inputs[0], op.outputs[0]
    if op.get_attr("is_training"):
        return _with_batch_statistics(op) if _streams(x) else []
    if (replacements := folded(op)) or not _streams(x):
        return replacements
    return [(y, _affine(x, *_scale_and_shift(op), _is_activated(y)))]


def folded(op: tf.Operation) -> Replacements:
    """Folds an inference-mode batch norm into the convolution before it."""
    x, y = op.inputs[0], op.outputs[0]
    foldable = x.op.type == "Conv2D" or (x.op.type == "DepthwiseConv2dNative" and _is_activated(y))
    if op.get_attr("is_training") or not foldable or len(x.consumers()) > 1:
        return []
    scale, shift = _scale_and_shift(op)
    return [(y, tf.nn.bias_add(_with_scaled_kernel(x.op, scale), tf.cast(shift, x.dtype)))]


def relu6(op: tf.Operation) -> Replacements:
    """Fuses ReLU6 into an identity convolution, which in bfloat16 is five times as fast."""
    (x,), (y,) = op.inputs, op.outputs
    if x.op.type != "FusedBatchNormV3" or not _streams(x):
        return []
    # A bias that is known to be zero would be dropped, and the ops then not be fused.
    zeros = tf.cast(tf.raw_ops.Empty(shape=x.shape[3:], dtype=tf.float32, init=True), x.dtype)
    return [(y, tf.nn.relu6(_affine(x, tf.ones_like(zeros), zeros, is_activated=True)))]


def frozen_gradient(op: tf.Operation) -> Replacements:
    """Rewrites the gradient of a frozen batch norm, which is just `x * scale + shift`."""
    dy, x, gamma, mean, variance, _ = op.inputs
    if op.get_attr("is_training") or not _streams(x):
        return []
    inverse = tf.math.rsqrt(variance + op.get_attr("epsilon"))
    dbeta = _sum(dy)
    dgamma = (_sum_of_products(x, dy) - mean * dbeta) * inverse
    return list(zip(op.outputs, (_scaled(dy, gamma * inverse), dgamma, dbeta), strict=False))


def _with_batch_statistics(op: tf.Operation) -> Replacements:
    x, gamma, beta, _, _ = op.inputs
    if op.get_attr("exponential_avg_factor") != 1 or not x.shape.is_fully_defined():
        return []
    count, epsilon = x.shape[:3].num_elements(), op.get_attr("epsilon")
    mean = _sum(x) / count
    centered = tf.nn.bias_add(x, -mean)
    squares = _sum_of_products(centered, centered)
    variance = squares / count
    scale = gamma * tf.math.rsqrt(variance + epsilon)
    y = _affine(centered, scale, beta, _is_activated(op.outputs[0]))
    replacements = list(zip(op.outputs, (y, mean, squares / max(count - 1, 1)), strict=False))
    # The fused gradient is fast. It is given `centered`, so that `x` need not be kept as well.
    for gradient in op.outputs[3].consumers():
        if gradient.type == "FusedBatchNormGradV3":
            zeros = tf.zeros(mean.shape)
            new = tf.raw_ops.FusedBatchNormGradV3(
                y_backprop=gradient.inputs[0],
                x=centered,
                scale=gamma,
                reserve_space_1=zeros,
                reserve_space_2=variance,
                reserve_space_3=zeros,
                epsilon=epsilon,
            )
            replacements += zip(gradient.outputs[:3], new, strict=False)
    return replacements


def _streams(x: tf.Tensor) -> bool:
    if x.shape.rank != 4 or x.shape[1] == 1 or not x.shape[3] or x.shape[3] % _LANES:
        return False
    return not x.shape.is_fully_defined() or x.shape.num_elements() >= _FEWEST_VALUES


def _scale_and_shift(op: tf.Operation) -> tuple[tf.Tensor, tf.Tensor]:
    _, gamma, beta, mean, variance = op.inputs
    scale = gamma * tf.math.rsqrt(variance + op.get_attr("epsilon"))
    return scale, beta - mean * scale


def _with_scaled_kernel(convolution: tf.Operation, scale: tf.Tensor) -> tf.Tensor:
    x, kernel = convolution.inputs
    if convolution.type != "Conv2D":
        scale = tf.reshape(scale, kernel.shape[2:])
    kernel = tf.cast(tf.cast(kernel, scale.dtype) * scale, x.dtype)
    graph, attributes = convolution.graph, dict(convolution.node_def.attr)
    return graph.create_op(convolution.type, [x, kernel], [x.dtype], attrs=attributes).outputs[0]


def _affine(x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor, is_activated: bool) -> tf.Tensor:
    if is_activated:
        return tf.nn.bias_add(_scaled(x, scale), shift)
    # TensorFlow 2.22 tries to fuse a sum that follows, fails, and then optimises nothing in the
    # whole graph. A change of shape comes between them, and costs nothing.
    shape = tf.shape(x)
    lines = tf.reshape(x, [-1, 1, shape[2], x.shape[3]])
    return tf.reshape(tf.nn.bias_add(_scaled(lines, scale), shift), shape)


def _is_activated(y: tf.Tensor) -> bool:
    return [consumer.type for consumer in y.consumers()] in (["Relu"], ["Relu6"])


def _scaled(x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    kernel = tf.reshape(scale, [1, 1, -1, 1])
    return tf.raw_ops.DepthwiseConv2dNative(
        input=x, filter=kernel, strides=[1] * 4, padding="VALID"
    )


def _sum(x: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=x)


def _sum_of_products(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Returns each channel's sum of `x * y` in one pass, as a depthwise kernel's gradient."""
    sums = tf.raw_ops.DepthwiseConv2dNativeBackpropFilter(
        input=x,
        filter_sizes=[1, 1, x.shape[3], 1],
        out_backprop=y,
        strides=[1] * 4,
        padding="VALID",
    )
    return tf.reshape(sums, [-1])
