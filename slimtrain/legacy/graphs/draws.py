"""The random ops of TensorFlow 1, as functions of a seed."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any, Self

import tensorflow as tf

Draw = Callable[..., Any]

# Odd, and large enough to keep the keys of small seeds apart.
_STRIDE = 0x2545F4914F6CDD1D
_PHILOX = tf.random.Algorithm.PHILOX.value


@dataclasses.dataclass(frozen=True)
class Seed:
    """The seed of the random ops in one pass over a graph.

    Attributes:
        stateless: A stateless seed of two int64s.
        number: Tells passes apart for an op that has a seed of its own. At 0, such an op draws
            what it drew in a session's first run.
    """

    stateless: tf.Tensor
    number: tf.Tensor

    def for_op(self, op: tf.Operation) -> Self:
        shift = tf.constant([zlib.crc32(op.name.encode()), 0], tf.int64)
        return type(self)(self.stateless + shift, self.number)

    def for_iteration(self, iteration: tf.Tensor) -> Self:
        iteration = tf.cast(iteration, tf.int64)
        return type(self)(
            tf.random.fold_in(self.stateless, iteration), self.number * _STRIDE + iteration
        )


def draw(op: tf.Operation, seed: Seed, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the outputs of one of `DRAWS`."""
    own = op.get_attr("seed"), op.get_attr("seed2")
    if not (any(own) and op.type in _BY_COUNTER):
        return tf.nest.flatten(DRAWS[op.type](op, seed.for_op(op).stateless, *inputs))
    key = tf.bitcast(own[0] + seed.number[None] * _STRIDE, tf.uint64)
    counter = tf.bitcast(tf.constant([0, own[1]], tf.int64), tf.uint64)
    dtype = op.outputs[0].dtype
    return [
        _BY_COUNTER[op.type](shape=inputs[0], key=key, counter=counter, alg=_PHILOX, dtype=dtype)
    ]


def _like(stateless: Callable[..., tf.Tensor]) -> Draw:
    return lambda op, seed, shape: stateless(shape, seed, dtype=op.outputs[0].dtype)


def _integers(op: tf.Operation, seed: tf.Tensor, shape: Any, low: Any, high: Any) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, seed, low, high, op.outputs[0].dtype)


def _categories(op: tf.Operation, seed: tf.Tensor, logits: Any, count: Any) -> tf.Tensor:
    return tf.random.stateless_categorical(logits, count, seed, op.outputs[0].dtype)


def _shuffled(op: tf.Operation, seed: tf.Tensor, values: Any) -> tf.Tensor:
    return tf.gather(values, tf.argsort(tf.random.stateless_uniform(tf.shape(values)[:1], seed)))


def _gamma(op: tf.Operation, seed: tf.Tensor, shape: Any, alpha: Any) -> tf.Tensor:
    whole = tf.concat([shape, tf.shape(alpha, shape.dtype)], 0)
    return tf.random.stateless_gamma(whole, seed, alpha, dtype=alpha.dtype)


def _poisson(op: tf.Operation, seed: tf.Tensor, shape: Any, rate: Any) -> tf.Tensor:
    whole = tf.concat([shape, tf.shape(rate, shape.dtype)], 0)
    return tf.random.stateless_poisson(whole, seed, rate, op.outputs[0].dtype)


def _box(op: tf.Operation, seed: tf.Tensor, size: Any, boxes: Any, covered: Any = None) -> Any:
    names = ("aspect_ratio_range", "area_range", "max_attempts", "use_image_if_no_bounding_boxes")
    covered = op.get_attr("min_object_covered") if covered is None else covered
    options = {name: op.get_attr(name) for name in names}
    return tf.image.stateless_sample_distorted_bounding_box(size, boxes, seed, covered, **options)


_BY_COUNTER = {
    "RandomStandardNormal": tf.raw_ops.StatelessRandomNormalV2,
    "RandomUniform": tf.raw_ops.StatelessRandomUniformV2,
    "TruncatedNormal": tf.raw_ops.StatelessTruncatedNormalV2,
}
# Each takes the op, a stateless seed, and the op's inputs.
DRAWS: dict[str, Draw] = {
    "Multinomial": _categories,
    "RandomGamma": _gamma,
    "RandomPoissonV2": _poisson,
    "RandomShuffle": _shuffled,
    "RandomStandardNormal": _like(tf.random.stateless_normal),
    "RandomUniform": _like(tf.random.stateless_uniform),
    "RandomUniformInt": _integers,
    "SampleDistortedBoundingBox": _box,
    "SampleDistortedBoundingBoxV2": _box,
    "TruncatedNormal": _like(tf.random.stateless_truncated_normal),
}
