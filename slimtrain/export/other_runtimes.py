"""Helpers for TFLite and ONNX, the formats that run outside TensorFlow."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from slimtrain import layers
from slimtrain.export.batches import on_any_batch
from slimtrain.export.exportable import Arrays, Call, Port
from slimtrain.layers.kernels import Conv


@contextlib.contextmanager
def dilating_natively(model: keras.Model) -> Iterator[None]:
    """Uses native dilation: space-to-batch would prevent folding batch norm, and int8."""
    convolutions = layers.find_layers(model, Conv)
    try:
        for layer in convolutions:
            layer.dilates_natively = True
        yield
    finally:
        for layer in convolutions:
            layer.dilates_natively = False


def in_a_graph(run: Callable[[np.ndarray], Arrays], source: Port, outputs: Sequence[Port]) -> Call:
    """Returns the function that calls `run` from a graph, on a batch of any size."""

    def listed(values: np.ndarray) -> list[np.ndarray]:
        results = run(values)
        return [results[one.name] for one in outputs]

    def call(values: tf.Tensor) -> dict[str, tf.Tensor]:
        results = tf.numpy_function(listed, [values], [tf.as_dtype(one.dtype) for one in outputs])
        return {one.name: x for one, x in zip(outputs, tf.nest.flatten(results), strict=True)}

    return on_any_batch(call, source, outputs)
