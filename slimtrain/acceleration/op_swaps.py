"""Puts faster ops in the place of slow ones, once a function has been traced.

Working on the trace keeps the layers plain: an export holds the usual ops, TensorFlow derives the
gradients from those, and any Keras model gains as ours do.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from slimtrain import internals
from slimtrain.acceleration import (
    batch_norm,
    convolutions,
    cross_entropy,
    depthwise,
    gelu,
    transformers,
    xla_gradients,
)
from slimtrain.layers.onednn_workaround import is_on, uses_onednn

# From an op to pairs of a tensor and its equal: none, if the op is best left as it is.
Rule: TypeAlias = Callable[[tf.Operation], convolutions.Replacements]

_PRODUCTS: dict[str, Rule] = {
    "Conv2D": convolutions.forward,
    "Conv2DBackpropInput": convolutions.input_gradient,
    "Conv2DBackpropFilter": convolutions.kernel_gradient,
    "DepthwiseConv2dNativeBackpropFilter": depthwise.kernel_gradient,
    "Einsum": transformers.einsum,
    "BatchMatMulV2": transformers.shared_kernel,
    "Erfc": gelu.fused,
}

# For each precision, the passes in order: a batch norm folds into a convolution that has not been
# rewritten yet.
RULES: dict[tf.DType, list[dict[str, Rule]]] = {
    tf.float32: [
        {
            "FusedBatchNormV3": batch_norm.forward,
            "FusedBatchNormGradV3": batch_norm.frozen_gradient,
        },
        _PRODUCTS | {"SparseSoftmaxCrossEntropyWithLogits": cross_entropy.with_gradient},
    ],
    tf.bfloat16: [
        {"FusedBatchNormV3": batch_norm.folded},
        _PRODUCTS
        | {
            "DepthwiseConv2dNativeBackpropInput": depthwise.input_gradient_in_float32,
            "Relu6": batch_norm.relu6,
        },
    ],
}

# In any precision.
_UNDER_XLA: dict[str, Rule] = {
    "MaxPoolGrad": xla_gradients.max_pool,
    "MaxPool3DGrad": xla_gradients.max_pool,
    "ResizeBilinearGrad": xla_gradients.resize,
    "ResizeNearestNeighborGrad": xla_gradients.resize,
}


def accelerated(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the body of a `tf.function`. Without XLA, it changes only a CPU's ops, for oneDNN."""
    # Not a closure: TensorFlow would count the traces of all as those of one, and warn of them.
    return functools.partial(_traced, function)


def _traced(function: Callable[..., Any], *args: Any) -> Any:
    results = function(*args)
    passes = [] if tf.executing_eagerly() else _passes()
    if not passes:
        return results
    # A result is rerouted like any other use of a tensor, once an op stands for that use.
    results = tf.nest.map_structure(_used, results)
    for dtype, rules in passes:
        _rewrite(tf.compat.v1.get_default_graph(), dtype, rules)
    return results


def _passes() -> list[tuple[tf.DType | None, dict[str, Rule]]]:
    if internals.is_traced_for_xla():
        return [(None, _UNDER_XLA)]
    dtypes = filter(internals.onednn_takes, RULES) if _suits_onednn() else ()
    return [(dtype, rules) for dtype in dtypes for rules in RULES[dtype]]


def _suits_onednn() -> bool:
    return (
        is_on("SLIMTRAIN_ACCELERATION", default="1")
        and uses_onednn()
        and all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
    )


def _used(result: Any) -> Any:
    return tf.identity(result) if isinstance(result, tf.Tensor) else result


def _rewrite(graph: tf.Graph, dtype: tf.DType | None, rules: dict[str, Rule]) -> None:
    """Applies the rules. Replaced ops stay in the graph, unused, until TensorFlow prunes them."""
    for op in graph.get_operations():
        if op.type not in rules or (dtype and op.get_attr("T") != dtype) or not _is_usual(op):
            continue
        with graph.device(op.device), graph.name_scope(f"{op.name}/"):
            replacements = rules[op.type](op)
        for old, new in replacements:
            new.set_shape(old.shape)
            for consumer in old.consumers():
                for index, tensor in enumerate(consumer.inputs):
                    if tensor is old:
                        internals.replace_input(consumer, index, new)


def _is_usual(op: tf.Operation) -> bool:
    """Whether the op is in use, and has its channels last."""
    has_layout = "data_format" in op.node_def.attr
    is_used = any(y.consumers() for y in op.outputs)
    return is_used and (not has_layout or op.get_attr("data_format").endswith(b"C"))
