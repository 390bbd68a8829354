"""`--cache_features`: a frozen backbone's maps are computed once, and its head trains on crops."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
import tensorflow as tf

from slimtrain import checkpoints, datasets, errors, layers, nets
from slimtrain.console import log, progress_bar
from slimtrain.datasets.reader import ArrayList
from slimtrain.errors import UserError
from slimtrain.evaluation.inference import Inference
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.model_deploy import InputContext
from slimtrain.nets.segmentation.any_backbone import on_grid
from slimtrain.nets.segmentation.model import BACKBONE, last_layer_scopes, skip_maps
from slimtrain.process.free_memory import free_bytes
from slimtrain.tasks import warm_start

# They may take this share of the memory that is free.
_SHARE_OF_MEMORY = 0.5
# Up to so many images are few. Their mirror images then go through the backbone too, which gives
# other features than a mirrored map does.
FEW_IMAGES = 200


def freeze_backbone(model: keras.Model) -> None:
    """Keeps all before the head as it is: its weights, and batch norm's statistics."""
    head = tuple(last_layer_scopes(logits_only=False))
    warm_start.freeze_batch_norm(model, head)
    for name, variable in checkpoints.get_trainable_variables(model).items():
        variable.trainable = name.startswith(head)


class Features:
    """A model in two parts, which meet at the maps that the backbone gives."""

    def __init__(self, model: keras.Model, options: SegmentationTraining) -> None:
        row, end_points = nets.segmentation.variant(options.model_variant), model.output[1]
        if not row.backbone:
            options.refuse(["cache_features"], f"on {options.model_variant}, which is one whole")
        self._model, self._stride = model, row.stride or options.output_stride
        self._resizes = row.is_classifier
        self._maps, self._strides = {BACKBONE: end_points[BACKBONE]}, {BACKBONE: self._stride}
        for stride, x in skip_maps(end_points, row).items():
            if stride in (options.decoder_output_stride or ()):
                self._maps[f"skip{stride}"] = x
                self._strides[f"skip{stride}"] = min(stride, self._stride)
        self._crop = [on_grid(side, self._stride) for side in options.crop_size]

    def fit(self, count: int, size: Iterable[float]) -> bool:
        """Returns whether those of so many images of a size fit in memory."""
        values = sum(x.shape[-1] / self._strides[name] ** 2 for name, x in self._maps.items())
        # Each value takes two bytes, and a pixel with its label seven.
        each = math.prod(size) * (2 * values + 7)
        return count * _views(count) * each < _SHARE_OF_MEMORY * free_bytes()

    @functools.cached_property
    def _head(self) -> keras.Model:
        """From a batch's image and maps to the logits."""
        return keras.Model([self._model.input, *self._maps.values()], self._model.output[0])

    def logits(self, batch: datasets.Example) -> tf.Tensor:
        return self._head([batch[name] for name in ("image", *self._maps)], training=True)

    def training_input(
        self, source: datasets.Source, prepare: datasets.Transform, **arguments: Any
    ) -> Callable[[InputContext], tf.data.Dataset]:
        """Returns the batches. The first call computes the features, with the weights of then."""
        rows = functools.cache(lambda: self._computed(source, prepare))

        def batches(context: InputContext) -> tf.data.Dataset:
            kept = datasets.Source(ArrayList(rows()), source.description)
            return datasets.training_input(kept, self._cropped, **arguments)(context)

        return batches

    def _computed(self, source: datasets.Source, prepare: datasets.Transform) -> list[Arrays]:
        body = keras.Model(self._model.input, self._maps)

        def aligned(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
            example = prepare(example, seed)
            size = on_grid(tf.shape(example["image"])[:2], self._stride)
            masks = {
                name: layers.resize_nearest(example[name][..., None], size)[..., 0]
                for name in example.keys() & {"label", "weight"}
            }
            image = layers.resize_bilinear(example["image"], size)
            # A classifier resizes for itself, and a second resizing would blur what it sees.
            return masks | {"image": image, "input": example["image"] if self._resizes else image}

        def with_maps(batch: datasets.Example) -> datasets.Example:
            batch = dict(batch)
            maps = body(batch.pop("input"), training=False).items()
            halves = {name: tf.saturate_cast(x, tf.float16) for name, x in maps}
            return batch | halves | {"image": tf.cast(batch["image"] + 0.5, tf.uint8)}

        count = source.num_examples
        log.info("Computing the features of %s, once.", errors.counted(count, "image"))
        batches = datasets.evaluation_input(source, aligned, batch_size=1)
        batches = batches.flat_map(lambda batch: _with_mirror_image(batch).take(_views(count)))
        results, rows = Inference(with_maps, any_size=True)(batches), list[Arrays]()
        with (
            source.explaining_errors(),
            progress_bar("Images", count * _views(count), "image", iterable=results) as bar,
        ):
            for batch in bar:
                if not rows and not self.fit(count, batch["label"].shape[1:]):
                    raise UserError(
                        "the features of these images do not fit in memory. Leave out "
                        "--cache_features, or lower --max_resize_value."
                    )
                rows.append({name: x[0] for name, x in batch.items()})
        if not rows:
            raise source.unreadable_error()
        return rows

    @tf.autograph.experimental.do_not_convert
    def _cropped(self, example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
        """Cuts the same window of whole cells out of each map, and mirrors half of the windows."""
        draws = tf.random.stateless_uniform([3], seed)
        spare = (tf.shape(example["image"])[:2] - self._crop) // self._stride
        corner = tf.cast(draws[:2] * tf.cast(spare + 1, tf.float32), tf.int32)
        corner, axes = tf.minimum(corner, spare) * self._stride, tf.where(draws[2:] < 0.5)[:, 0] + 1

        def window(name: str, x: tf.Tensor) -> tf.Tensor:
            stride = self._strides.get(name, 1)
            size = [(side - 1) // stride + 1 for side in self._crop]
            start = tf.pad(corner // stride, [(0, x.shape.rank - 2)])
            x = tf.reverse(tf.slice(x, start, [*size, *x.shape[2:]]), axes)
            x = tf.ensure_shape(x, [*size, *example[name].shape[2:]])
            return tf.cast(x, tf.int64 if name == "label" else tf.float32)

        return {name: window(name, x) for name, x in example.items()}


def _views(count: int) -> int:
    return 2 if count <= FEW_IMAGES else 1


@tf.autograph.experimental.do_not_convert
def _with_mirror_image(batch: datasets.Example) -> tf.data.Dataset:
    both = {k: tf.stack([x, tf.reverse(x, [2])]) for k, x in batch.items() if k != "index"}
    return tf.data.Dataset.from_tensor_slices(both)
