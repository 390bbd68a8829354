"""`--mediapipe`: a TFLite model in the form that MediaPipe's ImageClassifier takes.

That stretches an RGB image to the input, scales all channels alike, and reads every output as
scores. So the model takes plain pixels, cuts off its own margin, and scales them itself.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import datasets, export
from slimtrain.errors import UserError
from slimtrain.export.operations import in_words
from slimtrain.preprocessing import ops
from slimtrain.tasks import export_preprocessing
from slimtrain.tasks.task import Task, Tensors

_STANDARDIZE = {"op": "standardize"}


def adapted(exportable: export.Exportable, task: Task[Any]) -> export.Exportable:
    """Returns the export in that form. `mediapipe` in its metadata tells of the net's own input."""
    if task.target_kind is datasets.Values:
        raise UserError("MediaPipe's ImageClassifier gives no values. Leave out --mediapipe.")
    signature, said = exportable.signature, export_preprocessing.describe(exportable, task)
    if said["operations"] is None or signature.input.shape.rank != 4:
        raise UserError("MediaPipe cannot prepare this net's input. Leave out --mediapipe.")
    inner = signature.input.shape[1], signature.input.shape[2]
    size = _with_margin(inner, said["operations"])

    def classify(model: keras.Model, pixels: tf.Tensor) -> Tensors:
        top, left = ((whole - side) // 2 for whole, side in zip(size, inner, strict=True))
        kept = pixels[:, top : top + inner[0], left : left + inner[1]]
        outputs = signature.function(model, _scaled(kept, said))
        return {name: outputs[name] for name in ("probabilities", "logits")}

    operations = [one for one in said["operations"] if one != _STANDARDIZE]
    if size != inner:
        operations.append({"op": "crop_or_pad", "size": size, "rounding": "down"})
    plain = {"channel_order": "RGB", "mean": [0.0] * 3, "std": [1.0] * 3, "pixel_range": [0, 255]}
    plain |= {"operations": operations, "steps": in_words(operations)}
    metadata = {**exportable.metadata, "preprocessing": said | plain}
    metadata["mediapipe"] = said | {"shape": signature.input.shape.as_list()}
    spec = tf.TensorSpec([1, *size, 3], tf.float32, signature.input.name)
    main = export.Signature(spec, classify, export.pictures(1, size).astype(np.float32))
    return dataclasses.replace(exportable, signature=main, metadata=metadata, integer_ports=False)


def on_prepared(
    exported: Callable[[tf.Tensor], Tensors], metadata: Mapping[str, Any], images: tf.Tensor
) -> Tensors:
    """Runs such an export on images that have been prepared for its net."""
    said = metadata["mediapipe"]
    pixels = images * said.get("std", 1.0) + said.get("mean", 0.0)
    pixels = tf.image.grayscale_to_rgb(pixels) if said["channel_order"] == "grey" else pixels
    pixels = pixels[..., ::-1] if said["channel_order"] == "BGR" else pixels
    return exported(tf.image.resize_with_crop_or_pad(pixels, *metadata["input"]["shape"][1:3]))


def _with_margin(size: tuple[int, int], operations: list[dict[str, Any]]) -> tuple[int, int]:
    """Returns the size of a whole image, of which the operations would keep `size`."""
    height, width = size
    for one in operations:
        if one["op"] == "trim":
            height, width = (2 * round(x / (1 - 2 * one["share"]) / 2) + x % 2 for x in size)
            break
        if one["op"] in ("scale", "resize"):
            height, width = map(max, one["size"], size)
    return height, width


def _scaled(pixels: tf.Tensor, said: Mapping[str, Any]) -> tf.Tensor:
    pixels = ops.grayscale(pixels) if said["channel_order"] == "grey" else pixels
    pixels = tf.reverse(pixels, [-1]) if said["channel_order"] == "BGR" else pixels
    if _STANDARDIZE in said["operations"]:
        return tf.image.per_image_standardization(pixels)
    return (pixels - said["mean"]) / said["std"]
