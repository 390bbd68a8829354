"""Estimates a model's multiply-adds, training memory and running time."""

import math
import re

import keras
import tensorflow as tf

from slimtrain.datasets import scans

# Seconds of one core for an image's decoding and augmenting, and what a core and a GPU get through
# in a second. They are rough: they decide between minutes and hours.
_INPUT_SECONDS = 0.008
_CORE, _GPU = 20e9, 3e12
# A step keeps each value of a product about three times: as it is, normalised and activated.
_BYTES_FOR_A_VALUE = 12


def multiply_adds(model: keras.Model, shape: tuple[int, ...] | None = None) -> int:
    """Returns the multiply-adds of the convolutions and matrix products, for one image.

    `shape` is the image's, for a model that takes any.
    """
    return sum(map(_multiply_adds_in, _operations(model, shape)))


def training_bytes(model: keras.Model) -> int:
    """Returns about how much memory each image of a batch takes in a train step in float32."""
    products = filter(_multiply_adds_in, _operations(model, None))
    return _BYTES_FOR_A_VALUE * sum(op.outputs[0].shape.num_elements() for op in products)


def seconds(multiply_adds: int, images: float, is_training: bool, clones: int = 1) -> float:
    """Returns about how long so many images take on this machine. Training is three passes."""
    work = multiply_adds * (3 if is_training else 1)
    cores = scans.cores()
    if tf.config.get_visible_devices("GPU"):
        return images * max(work / _GPU / clones, _INPUT_SECONDS / cores)
    # Beyond a few cores, one step keeps ever fewer of them busy.
    return images * (work / _CORE + _INPUT_SECONDS) / min(cores, 2 * math.sqrt(cores))


def _operations(model: keras.Model, shape: tuple[int, ...] | None) -> list[tf.Operation]:
    spec = tf.TensorSpec([1, *(shape or model.input.shape[1:])])
    function = tf.function(lambda images: model(images, training=False)[0], autograph=False)
    return function.get_concrete_function(spec).graph.get_operations()


def _multiply_adds_in(op: tf.Operation) -> int:
    shapes = [[side or 1 for side in x.shape] if x.shape.rank else [] for x in op.inputs]
    count = (op.outputs and op.outputs[0].shape.num_elements()) or 0
    if op.type in ("Conv2D", "Conv3D"):
        return count * math.prod(shapes[1][:-1])
    if op.type == "DepthwiseConv2dNative":
        return count * math.prod(shapes[1][:2])
    if "MatMul" in op.type:
        is_turned = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
        return count * shapes[0][-2 if is_turned else -1]
    if op.type == "Einsum":
        first, *_, result = re.split(",|->", op.get_attr("equation").decode())
        before, _, after = first.partition("...")
        sides = dict(zip(before, shapes[0], strict=False))
        sides |= dict(zip(after[::-1], shapes[0][::-1], strict=False))
        return count * math.prod(side for axis, side in sides.items() if axis not in result)
    return 0
