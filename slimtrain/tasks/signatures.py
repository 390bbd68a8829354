"""The usual ways to call an exported model: on prepared images, and on the bytes of files."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import keras
import numpy as np
import tensorflow as tf

from slimtrain import export
from slimtrain.export import served_images
from slimtrain.flags.data import LargePhotos
from slimtrain.flags.export import Export
from slimtrain.tasks import splits

ENCODED_SIGNATURE = "predict_encoded"

Function = Callable[[keras.Model, tf.Tensor], dict[str, tf.Tensor]]


class Served(Protocol):
    """What an export needs of a task."""

    options: Any

    @property
    def model(self) -> keras.Model: ...

    def with_model(self, model: keras.Model) -> Self: ...

    def prepare(self, image: tf.Tensor, is_training: bool, seed: tf.Tensor) -> tf.Tensor: ...

    def outputs(self, images: tf.Tensor) -> dict[str, tf.Tensor]: ...


def usual(task: Served, options: Export) -> export.Exportable:
    """Returns an export that gives the task's outputs."""

    def outputs(model: keras.Model, prepared: tf.Tensor) -> dict[str, tf.Tensor]:
        return task.with_model(model).outputs(prepared)

    batch_size = options.fixed_batch_size
    example = np.stack([_prepare(task, picture) for picture in _pictures(batch_size)])
    spec = tf.TensorSpec([batch_size, *example.shape[1:]], example.dtype, "input")
    main = export.Signature(spec, outputs, example)
    encoded = from_files(task, main, outputs)
    return export.Exportable(task.model, main, more_signatures={ENCODED_SIGNATURE: encoded})


def from_files(task: Served, main: export.Signature, function: Function) -> export.Signature:
    """Returns a signature that decodes and prepares files as `main` takes them, for `function`."""
    batch_size, *shape = main.input.shape

    side = task.options.view(LargePhotos).shrink_images_to

    # In a graph even for the check, since some ops round otherwise when they know the size.
    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)])
    def read(data: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        return _prepare(
            task, served_images.decode(data, number, side, splits.pixel_rules(task.options))
        )

    def answer(model: keras.Model, encoded: tf.Tensor) -> dict[str, tf.Tensor]:
        numbered, each = (
            (encoded, tf.range(tf.size(encoded))),
            tf.TensorSpec(shape, main.input.dtype),
        )
        return function(model, tf.map_fn(lambda x: read(*x), numbered, fn_output_signature=each))

    example = [tf.io.encode_jpeg(picture).numpy() for picture in _pictures(batch_size)]
    spec = tf.TensorSpec([batch_size], tf.string, "encoded")
    return export.Signature(spec, answer, np.array(example, object))


def _prepare(task: Served, pixels: tf.Tensor) -> tf.Tensor:
    return task.prepare(pixels, False, tf.zeros(2, tf.int64))


def _pictures(batch_size: int | None) -> list[tf.Tensor]:
    return tf.unstack(export.pictures(batch_size or 2, (240, 320)))
