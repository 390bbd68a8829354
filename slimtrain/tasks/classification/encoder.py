"""A checkpoint as a function from images to features."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors, evaluation
from slimtrain.datasets import views
from slimtrain.errors import UserError
from slimtrain.flags.data import LargePhotos
from slimtrain.storage import files
from slimtrain.tasks import calls, splits
from slimtrain.tasks.classification.backbone_task import FEATURES
from slimtrain.tasks.classification.classifier import Classifier
from slimtrain.tasks.task import Task


def create_encoder(
    model_name: str | None,
    checkpoint_path: files.Path,
    *,
    end_point: str | None = None,
    batch_size: int = 32,
    l2_normalize: bool = False,
    image_size: int | None = None,
    preprocessing_name: str | None = None,
    model_options: Mapping[str, Any] | None = None,
    moving_averages: bool | None = None,
) -> "Encoder":
    """Returns a function from uint8 images or file names to a float32 array with a row for each.

    Args:
        model_name: The net. With None, the checkpoint tells it.
        checkpoint_path: Anything that `open_checkpoint` takes.
        end_point: The end point to flatten. By default, the pooled layer before the logits.
        batch_size: The most images that go through the net at once.
        l2_normalize: Scales each row to length 1.
        image_size: This and the next two default to what is known of the checkpoint's training.
        preprocessing_name: A family, or a net that uses it.
        model_options: The net's options.
        moving_averages: Takes the weights' moving averages. By default, if they won `best/`.
    """
    values = {
        "model_name": model_name,
        "checkpoint_path": checkpoint_path,
        "end_point": end_point or FEATURES,
        "batch_size": batch_size,
        "image_size": image_size,
        "preprocessing_name": preprocessing_name,
        "model_options": model_options and dict(model_options),
        "moving_average_decay": moving_averages
        if moving_averages is None
        else float(moving_averages),
    }
    stated = {name: value for name, value in values.items() if value is not None}
    return Encoder(calls.load(Classifier, **stated), l2_normalize)


class Encoder:
    """Prepares images as in evaluation, and gives a row of features for each."""

    def __init__(self, task: Task[Any], l2_normalize: bool) -> None:
        self._task, self._l2_normalize = task, l2_normalize
        self._batch_size = task.options.batch_size
        self._side = task.options.view(LargePhotos).shrink_images_to
        self._inference = evaluation.Inference(self._rows)
        self._prepare = tf.function(
            lambda image: task.prepare(image, False, tf.zeros([2], tf.int64)),
            input_signature=[tf.TensorSpec([None, None, 3], tf.uint8)],
            autograph=False,
        )
        self._prepare.get_concrete_function()
        shape = task.model.output[0].shape[1:]
        self._width = shape[-1] if task.options.end_point == FEATURES else int(np.prod(shape))

    def __call__(self, images: Iterable[Any]) -> np.ndarray:
        """Takes a batch of uint8 images, a list of them in any sizes, or a list of file names."""
        if isinstance(images, str | os.PathLike) or len(getattr(images, "shape", ())) in (2, 3):
            raise UserError("the encoder takes a list or a batch of images. Pass [image] for one.")
        images = list(images)
        if images and all(isinstance(image, str | os.PathLike) for image in images):
            source = datasets.open_files(images, rules=splits.pixel_rules(self._task.options))
            if source.num_examples > len(images):
                raise UserError("a TIFF stack has several images. Pass its pages as arrays.")
            batches = self._over_readable(views.shrunk(source, self._side))
        else:
            batches = self._inference(self._batches(images))
        result = np.empty((len(images), self._width), np.float32)
        for indices, rows in batches:
            result[indices] = rows
        return result

    def _over_readable(self, source: datasets.Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        transform = self._task.with_image_prepared
        batches = datasets.evaluation_input(source, transform, batch_size=self._batch_size)
        yield from itertools.takewhile(lambda _: not source.unreadable, self._inference(batches))
        if faults := sorted(source.unreadable.items()):
            lines = [f"{source.name_of(index)}: {reason}" for index, reason in faults]
            raise UserError(
                "each image must have its row, and these cannot be read:\n"
                f"{errors.listing(lines)}\nRepair them, or leave them out."
            )

    def _batches(self, images: list[Any]) -> Iterator[datasets.Example]:
        for start in range(0, len(images), self._batch_size):
            indices = range(start, min(start + self._batch_size, len(images)))
            pixels = (_as_rgb(images[i], i) for i in indices)
            prepared = [self._prepare(views.scaled_down(x, self._side)) for x in pixels]
            yield {"image": tf.stack(prepared), "index": tf.constant(indices, tf.int64)}

    def _rows(self, batch: datasets.Example) -> tuple[tf.Tensor, tf.Tensor]:
        rows = self._task.outputs(batch["image"])[FEATURES]
        return batch["index"], tf.math.l2_normalize(rows, 1) if self._l2_normalize else rows


def _as_rgb(image: Any, index: int) -> np.ndarray:
    pixels = np.asarray(image)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3))
    if pixels.dtype != np.uint8 or not is_image or not pixels.size:
        raise UserError(
            f"image {index} is {pixels.dtype} of shape {list(pixels.shape)}. Give only file names, "
            "or only uint8 arrays of shape [height, width, 3], or with one channel for grey."
        )
    return np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3))
