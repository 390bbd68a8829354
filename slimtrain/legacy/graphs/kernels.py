"""Runs one op of an old graph, in the form that today's TensorFlow runs best or at all."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from slimtrain import internals
from slimtrain.layers import onednn_workaround

Attributes = dict[str, Any]

FUSED_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
# The ops that mixed precision computes in 16 bits.
_PRODUCTS = ("Conv2D", "DepthwiseConv2dNative", "MatMul")
# The ops that take channels first on a GPU only, and which of their inputs is the map.
_MAP_INPUT = dict.fromkeys(
    ("AvgPool", "BiasAdd", "Conv2D", "DepthToSpace", "DepthwiseConv2dNative", "MaxPool"), 0
) | {"Conv2DBackpropInput": 2, "SpaceToDepth": 0, **dict.fromkeys(FUSED_NORMS, 0)}
_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]

Kernel = Callable[[tf.Operation, list[tf.Tensor], Attributes], Sequence[tf.Tensor]]


def run(
    op: tf.Operation, inputs: list[tf.Tensor], dtype: str = "float32", kernel: Kernel | None = None
) -> list[tf.Tensor]:
    """Returns the op's outputs for these inputs.

    Args:
        op: An op of another graph.
        inputs: What it reads, here.
        dtype: The type in which convolutions and matrix products are computed.
        kernel: Takes the op's place. It gets maps with their channels last.
    """
    attributes = {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr}
    kernel = kernel or _KERNELS.get(op.type, run_unchanged)
    index = _MAP_INPUT.get(op.type)
    is_map = index is not None and op.inputs[index].shape.rank in (4, None)
    if is_map and attributes["data_format"] == b"NCHW":
        return _with_channels_last(op, inputs, attributes, kernel)
    if dtype != "float32" and op.type in _PRODUCTS and attributes["T"] == tf.float32:
        inputs, attributes["T"] = [tf.cast(x, dtype) for x in inputs], tf.as_dtype(dtype)
        return [tf.cast(y, tf.float32) for y in kernel(op, inputs, attributes)]
    return list(kernel(op, inputs, attributes))


def run_unchanged(
    op: tf.Operation, inputs: list[tf.Tensor], attributes: Attributes
) -> list[tf.Tensor]:
    return internals.run_like(op, inputs, attributes)


def fused_norm(op: tf.Operation, inputs: list[tf.Tensor], attributes: Attributes) -> Any:
    """Runs any fused batch norm op as `FusedBatchNormV3`, which `acceleration` optimises."""
    x, scale, offset, mean, variance = inputs
    kept = ("epsilon", "is_training", "exponential_avg_factor")
    options = {name: attributes[name] for name in kept}
    return tf.raw_ops.FusedBatchNormV3(
        x=x, scale=scale, offset=offset, mean=mean, variance=variance, name=op.name, **options
    )[: len(op.outputs)]


def _with_channels_last(
    op: tf.Operation, inputs: list[tf.Tensor], attributes: Attributes, kernel: Kernel
) -> list[tf.Tensor]:
    inputs, index = list(inputs), _MAP_INPUT[op.type]
    inputs[index] = tf.transpose(inputs[index], _TO_LAST)
    if op.type == "Conv2DBackpropInput":
        inputs[0] = tf.stack([inputs[0][axis] for axis in _TO_LAST])
    for name in attributes.keys() & {"ksize", "strides", "dilations"}:
        attributes[name] = [attributes[name][axis] for axis in _TO_LAST]
    if pads := attributes.get("explicit_paddings"):
        attributes["explicit_paddings"] = [pads[2 * a + end] for a in _TO_LAST for end in (0, 1)]
    y, *others = kernel(op, inputs, attributes | {"data_format": b"NHWC"})
    return [tf.transpose(y, _TO_FIRST), *others]


def _convolution(op: tf.Operation, inputs: list[tf.Tensor], attributes: Attributes) -> Any:
    (x, kernel), padding = inputs, attributes["padding"].decode()
    is_usual = max(attributes["dilations"]) == 1 and padding != "EXPLICIT"
    if is_usual and onednn_workaround.is_one_image_on_onednn(x) and x.shape[3] == kernel.shape[2]:
        return [onednn_workaround.conv_as_one_frame(x, kernel, attributes["strides"][1:3], padding)]
    return run_unchanged(op, inputs, attributes)


def _global_norm(op: tf.Operation, inputs: list[tf.Tensor], attributes: Attributes) -> Any:
    """Runs `BatchNormWithGlobalNormalization`, which the Inception graphs of 2015 hold."""
    x, mean, variance, beta, gamma = inputs
    gamma = gamma if attributes["scale_after_normalization"] else None
    epsilon = attributes["variance_epsilon"]
    return [tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)]


_KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(FUSED_NORMS, fused_norm),
    "BatchNormWithGlobalNormalization": _global_norm,
    "Const": lambda op, _, a: [tf.constant(tf.make_ndarray(a["value"]), a["dtype"], name=op.name)],
    "Conv2D": _convolution,
    "PlaceholderWithDefault": lambda op, inputs, _: inputs,
    "TopK": lambda op, inputs, a: tf.math.top_k(inputs[0], a["k"], a["sorted"]),
}
