"""What an export tells of itself, and the record of its model that the verbs read back from it."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from slimtrain import export, files
from slimtrain.export.exported import Exported
from slimtrain.flags.data import Labels, Pixels
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.nets.hub.repository import SCHEME
from slimtrain.tasks import run_file
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.run_images import RunImages

if TYPE_CHECKING:
    from slimtrain.tasks.task import Task

_OF_THE_DATA = (
    "validation_fraction",
    "dataset_split_name",
    *Labels.declarations(),
    "mask_threshold",
    "group_by",
)


def added(exportable: export.Exportable, task: "Task[Any]", averaged: bool) -> export.Exportable:
    """Returns the export with its class names, its preprocessing and the flags of its model."""
    own, weights = exportable.metadata, task.weights
    metadata = {
        **own,
        "class_names": task.targets.names and list(task.targets.names),
        "preprocessing": _pixels(task, exportable.signature.input) | own.get("preprocessing", {}),
        "global_step": weights.checkpoint.global_step if weights else None,
        "moving_averages": averaged,
        "quantized": bool(quantization_ranges(task.model)),
        "run": _record(task).content,
    }
    if images := weights and weights.images:
        # An export is passed on, and must not tell which images it learned from.
        metadata["images"] = images.digest
        files.make_directory(directory := _in_the_cache(metadata["images"]))
        images.write(directory)
    return dataclasses.replace(exportable, metadata=metadata)


def run_of(exported: Exported) -> RunFile:
    return run_file.parse(exported.metadata["run"], exported.path)


def images_of(exported: Exported) -> RunImages | None:
    """Returns the images of the export's run, if it was exported on this machine."""
    name = str(exported.metadata.get("images"))
    return RunImages.read(_in_the_cache(name)) if name.isalnum() else None


def _in_the_cache(fingerprint: str) -> str:
    return os.path.join(files.cache_directory(), "exports", fingerprint)


def _record(task: "Task[Any]") -> RunFile:
    """It holds no path, and nothing of how the model was trained."""
    whole = RunFile.of(task.name, task.options, task.targets, ())
    fields = {*task.inherited_flags(), *Pixels.declarations()}
    fields -= {"moving_average_decay", "batch_size", "graph"}
    declarations = task.flags.declarations()
    flags = {d.key: whole.flags.get(d.key) for field, d in declarations.items() if field in fields}
    if run := task.weights and task.weights.run:
        flags |= {d.key: run.flags.get(d.key) for f, d in declarations.items() if f in _OF_THE_DATA}
    flags = {key: x for key, x in (flags | task.targets.flags).items() if x is not None}
    if whole.net and not (name := str(flags["model_name"])).startswith(SCHEME):
        short = f"{SCHEME}local/{os.path.basename(os.path.normpath(name))}"
        flags = {key: short if value == name else value for key, value in flags.items()}
    return dataclasses.replace(whole, flags=flags, origins={})


def _pixels(task: "Task[Any]", spec: tf.TensorSpec) -> dict[str, Any]:
    """Measures how the task scales pixels. For `(pixel - mean) / std`, it gives those two."""
    if not spec.dtype.is_floating:
        return {"channel_order": "RGB", "pixel_range": [0, 255]}

    def middle(level: int) -> np.ndarray:
        image = task.prepare(tf.fill([64, 64, 3], np.uint8(level)), False, tf.zeros(2, tf.int64))
        plane = image.numpy().reshape(-1, *image.shape[-3:])[0].astype(float)
        return plane[len(plane) // 2, plane.shape[1] // 2]

    black, grey, white = middle(0), middle(51), middle(255)
    order = {"channel_order": "RGB" if len(black) == 3 else "grey"}
    if not ((white > black).all() and np.allclose(grey, 0.8 * black + 0.2 * white, atol=1e-3)):
        return order
    std = 255 / (white - black)
    values = {"mean": -black * std, "std": std, "pixel_range": [black.min(), white.max()]}
    return order | {key: np.round(x, 3).tolist() for key, x in values.items()}
