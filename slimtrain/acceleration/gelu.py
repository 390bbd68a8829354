"""GELU in one pass over memory. It is traced as `(0.5 * x) * erfc(-x * sqrt(0.5))`."""

import math

import tensorflow as tf

from slimtrain.acceleration.convolutions import Replacements

# The ops from the gradient of each of the two factors to that of `x`.
_BACK_FROM_HALF = ("Mul", "AddN")
_BACK_FROM_ERFC = ("Mul", "Mul", "Mul", "Neg", "AddN")


def fused(erfc: tf.Operation) -> Replacements:
    negative = _multiplied(erfc.inputs[0], math.sqrt(0.5))
    last, *others = erfc.outputs[0].consumers()
    if negative is None or negative.op.type != "Neg" or last.type != "Mul":
        return []
    x, y = negative.op.inputs[0], last.outputs[0]
    if x is not _multiplied(last.inputs[0], 0.5):
        return []
    if not others:
        return _next_to_product(x, y)
    return _with_gradient(x, y, *others) if len(others) == 1 else []


def _next_to_product(x: tf.Tensor, y: tf.Tensor) -> Replacements:
    """Moves GELU before the reshape, so that TensorFlow fuses it with the product and bias."""
    # A further use of `x` would have it computed twice.
    if x.op.type != "BiasAdd" or x.op.get_attr("data_format") != b"NHWC" or x.consumers()[2:]:
        return []
    shaped, bias = x.op.inputs
    if shaped.op.type != "Reshape":
        return []
    rows, shape = shaped.op.inputs
    if rows.op.type != "MatMul" or not bias.shape[0] or rows.shape[-1] != bias.shape[0]:
        return []
    return [(y, tf.reshape(tf.nn.gelu(tf.nn.bias_add(rows, bias)), shape))]


def _with_gradient(x: tf.Tensor, y: tf.Tensor, to_half: tf.Operation) -> Replacements:
    """Replaces the 14 ops of GELU and its gradient with two XLA kernels, which keep only `x`."""
    half, erfc = y.op.inputs
    uses = [use for use in half.consumers() if use is not y.op]
    if len(uses) != 1 or to_half.type != "Mul" or to_half.inputs[1] is not erfc:
        return []
    dy, to_erfc, total = to_half.inputs[0], uses[0], _follow(to_half, _BACK_FROM_HALF)
    if to_erfc.type != "Mul" or not any(factor is dy for factor in to_erfc.inputs):
        return []
    if _follow(to_erfc, _BACK_FROM_ERFC) is not total or total is None or len(total.inputs) != 2:
        return []
    return [(y, _gelu(x)), (total.outputs[0], _gradient(x, dy))]


@tf.function(jit_compile=True, autograph=False)
def _gelu(x: tf.Tensor) -> tf.Tensor:
    wide = tf.cast(x, tf.float32)
    return tf.cast(wide * _normal_cdf(wide), x.dtype)


@tf.function(jit_compile=True, autograph=False)
def _gradient(x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    wide = tf.cast(x, tf.float32)
    slope = _normal_cdf(wide) + wide * tf.exp(-0.5 * wide * wide) / math.sqrt(2 * math.pi)
    return tf.cast(tf.cast(dy, tf.float32) * slope, x.dtype)


def _normal_cdf(x: tf.Tensor) -> tf.Tensor:
    return 0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5))


def _follow(op: tf.Operation, kinds: tuple[str, ...]) -> tf.Operation | None:
    """Returns the last of a chain of such ops, if each is the one use of the op before it."""
    for kind in kinds:
        consumers = op.outputs[0].consumers()
        if [consumer.type for consumer in consumers] != [kind]:
            return None
        (op,) = consumers
    return op


def _multiplied(y: tf.Tensor, factor: float) -> tf.Tensor | None:
    """Returns `x`, if `y` is `x` times this constant."""
    for x, constant in (y.op.inputs, y.op.inputs[::-1]) if y.op.type == "Mul" else ():
        value = tf.get_static_value(constant) if constant.shape.rank == 0 else None
        if value is not None and value == y.dtype.as_numpy_dtype(factor):
            return x
    return None
