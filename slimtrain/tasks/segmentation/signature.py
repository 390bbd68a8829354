"""How an exported segmentation model is called, under DeepLab's names."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import datasets, export, layers, nets
from slimtrain.export import served_images
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.flags.segmentation_model import Resizing
from slimtrain.tasks import splits
from slimtrain.tasks.segmentation import masks
from slimtrain.tasks.task import Task

Segmenter = Task[SegmentationTraining]

INPUT = "ImageTensor"
_AFTER = (
    "Undo the operations on the labels, the last first: cut off what was padded, and resize to the "
    "earlier size by taking the nearest pixel, with aligned corners."
)
_OF_LOGITS = {
    True: "Resize the logits to the input, bilinearly with aligned corners, and take the greatest.",
    False: "Take the greatest of the logits, and resize these labels to the input.",
}
_OUTPUTS = {"labels": "SemanticPredictions", "probabilities": "SemanticProbabilities"}


def main(task: Segmenter, format: str) -> export.Signature:
    """From uint8 images to the class of each of their pixels, and the probabilities."""

    def predict(model: keras.Model, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {_OUTPUTS[name]: x for name, x in task.with_model(model).outputs(images).items()}

    def prepare_and_predict(model: keras.Model, images: tf.Tensor) -> dict[str, tf.Tensor]:
        first = _prepared(task, images[0])
        if batch == 1:
            prepared = first["image"][None]
        else:
            each = tf.TensorSpec([None, None, 3])
            prepared = tf.map_fn(
                lambda x: _prepared(task, x)["image"], images, fn_output_signature=each
            )
        return {
            name: masks.to_original_size(x, first) for name, x in predict(model, prepared).items()
        }

    height, width = task.options.crop_size
    if format == "tflite":
        spec = tf.TensorSpec([1, height, width, 3], tf.uint8, INPUT)
        return export.Signature(spec, predict, export.pictures(1, (height, width)))
    batch = None if format in ("saved_model", "onnx") else 1
    spec = tf.TensorSpec([batch, None, None, 3], tf.uint8, INPUT)
    if format == "onnx":
        # An even side and an odd one, which a stride pads in different ways.
        return export.Signature(spec, predict, export.pictures(2, (height, width + 7)))
    return export.Signature(spec, prepare_and_predict, export.pictures(batch or 2, _small(task)))


def described(task: Segmenter, format: str) -> dict[str, Any]:
    """Returns the metadata that says what a caller does before and after the export."""
    options = task.options
    sizes = options.pick(["crop_size", "largest_side", *Resizing.declarations()])
    said = {"name": "deeplab", "channel_order": "RGB", "pixel_range": [0, 255], **sizes}
    if format in ("graphdef", "saved_model"):
        return {"preprocessing": said | {"operations": []}}
    first = [_OF_LOGITS[options.prediction_with_upsampled_logits]] if format == "keras" else []
    said |= {"operations": _operations(task, format)}
    return {"preprocessing": said, "postprocessing": " ".join([*first, _AFTER])}


def _operations(task: Segmenter, format: str) -> list[dict[str, Any]]:
    options, found = task.options, []
    shrink: dict[str, Any] = {"op": "shrink", "fit": "within"}
    if side := options.largest_side:
        found.append(shrink | {"size": [side, side], "method": "area", "rounding": "half_up"})
    if options.min_resize_value or options.max_resize_value:
        factor, longer = options.resize_factor or 1, options.max_resize_value or 0
        sides = {"shorter": options.min_resize_value or 0, "factor": factor}
        sides["longer"] = longer and longer - (longer - 1) % factor
        found.append({"op": "scale_to_range", "method": "align_corners", **sides})
    pad = {"op": "pad", "size": options.crop_size, "value": _pad_value(task)}
    fit = shrink | {"size": options.crop_size, "method": "align_corners", "rounding": "down"}
    return [*found, pad, fit, pad] if format == "tflite" else [*found, pad]


def from_files(task: Segmenter) -> export.Signature:
    """From the bytes of files to their `labels`, padded with -1 to the largest of their `sizes`."""
    rules = splits.pixel_rules(task.options)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)])
    def read(data: tf.Tensor, number: tf.Tensor) -> datasets.Example:
        return _prepared(task, served_images.decode(data, number, None, rules))

    def segment(model: keras.Model, encoded: tf.Tensor) -> dict[str, tf.Tensor]:
        def one(numbered: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            prepared = read(*numbered)
            labels = task.with_model(model).outputs(prepared["image"][None])["labels"]
            whole = masks.to_original_size(labels, prepared)
            return tf.reshape(whole, [-1]), prepared["original_size"]

        count = tf.size(encoded)
        kinds = tf.RaggedTensorSpec([None], tf.int32, 0), tf.TensorSpec([2], tf.int32)
        pixels, sizes = tf.map_fn(
            one, (encoded, tf.range(count)), fn_output_signature=kinds, parallel_iterations=1
        )
        lengths = sizes[:, 0], tf.repeat(sizes[:, 1], sizes[:, 0])
        labels = tf.RaggedTensor.from_nested_row_lengths(
            pixels.flat_values, lengths, validate=False
        )
        # A folder's name need not be valid UTF-8.
        names = map(task.targets.name_of, range(task.targets.count))
        row = [name.encode(errors="backslashreplace") for name in names]
        return {
            "labels": labels.to_tensor(-1),
            "sizes": sizes,
            "class_names": tf.tile([row], [count, 1]),
        }

    pictures = [export.pictures(1, size)[0] for size in (_small(task), task.options.crop_size)]
    example = np.array([tf.io.encode_png(picture).numpy() for picture in pictures], object)
    return export.Signature(tf.TensorSpec([None], tf.string, "encoded"), segment, example)


def at_own_size(
    exported: Callable[[tf.Tensor], dict[str, tf.Tensor]], images: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Returns the task's outputs for padded images, from an export that takes any size."""
    outputs = exported(tf.cast(tf.round(images), tf.uint8))
    return {name: outputs[node] for name, node in _OUTPUTS.items()}


def at_any_size(
    task: Segmenter, exported: Callable[[tf.Tensor], dict[str, tf.Tensor]], images: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Returns the task's outputs for padded images, from an export that takes only the crop."""
    crop, size = task.options.crop_size, tf.shape(images)[1:3]
    fitted = tf.cast(tf.cast(size, tf.float64) * tf.reduce_min(crop / size) + 1e-6, tf.int32)
    fitted = tf.maximum(fitted, 1)
    pad = _pad_value(task)
    padded = tf.image.pad_to_bounding_box(layers.resize_bilinear(images, fitted) - pad, 0, 0, *crop)
    outputs = exported(tf.cast(tf.round(padded + pad), tf.uint8))
    sizes = {"size": fitted, "original_size": size}
    return {name: masks.to_original_size(outputs[node], sizes) for name, node in _OUTPUTS.items()}


def _prepared(task: Segmenter, image: tf.Tensor) -> datasets.Example:
    return task.transform(False)({"image": image}, tf.zeros(2, tf.int64))


def _small(task: Segmenter) -> tuple[int, int]:
    """Returns a size below the crop's, so that the check covers the padding."""
    height, width = task.options.crop_size
    return height - height // 4, width - width // 8


def _pad_value(task: Segmenter) -> Any:
    return nets.segmentation.variant(task.options.model_variant).pad_value
