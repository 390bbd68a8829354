"""The `outputs` of a loaded task, which a user calls with images of their own."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.model_deploy.devices import full_float32
from slimtrain.tasks.task import Task, Tensors

_COLOUR, _SIDE = (200, 120, 40), 64


def checked_outputs(task: Task[Any]) -> Callable[..., Tensors]:
    """Returns `task.outputs` in full float32. It refuses pixels, unless the model takes those."""
    dtype_for_pixels = functools.cache(functools.partial(_dtype_for_pixels, task))

    @full_float32()
    def outputs(images: Any, *arguments: Any, **keywords: Any) -> Tensors:
        dtype = images.dtype if hasattr(images, "dtype") else np.asarray(images).dtype
        if tf.as_dtype(dtype).is_integer:
            if not (wanted := dtype_for_pixels()):
                raise UserError(
                    "outputs takes prepared images, and these are raw pixels. Call "
                    "predict(images), or pass each through prepare(image, False, seed) first."
                )
            images = tf.cast(images if tf.is_tensor(images) else np.asarray(images), wanted)
        return task.outputs(images, *arguments, **keywords)

    return outputs


def _dtype_for_pixels(task: Task[Any]) -> tf.DType | None:
    """Returns the type of a prepared image, if preparing it keeps its colours as they are."""
    colour = _COLOUR[: task.options.channels]
    with tf.init_scope():
        image = tf.constant(np.full((_SIDE, _SIDE, 3), colour, np.uint8))
        prepared = task.prepare(image, False, tf.zeros(2, tf.int64))
        pixels = prepared.numpy()
    is_kept = pixels.shape[-1] == len(colour) and (np.abs(pixels - colour) < 1).all(-1).any()
    return prepared.dtype if is_kept or prepared.dtype.is_integer else None
