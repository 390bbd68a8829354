"""What an export tells of itself, and the record of its model that the verbs read back from it."""

import dataclasses
import os
from typing import Any

from slimtrain import export
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.data import Labels, Pixels
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.nets.hub.repository import SCHEME
from slimtrain.storage import files
from slimtrain.tasks import export_preprocessing, run_images, standalone
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.run_images import RunImages
from slimtrain.tasks.task import Task

_OF_THE_DATA = (
    "validation_fraction",
    "dataset_split_name",
    *Labels.declarations(),
    "mask_threshold",
    "group_by",
)


def added(exportable: export.Exportable, task: Task[Any], averaged: bool) -> export.Exportable:
    """Returns the export with its class names, its preprocessing and the flags of its model."""
    weights = task.weights
    metadata = {
        **exportable.metadata,
        "class_names": task.targets.names and list(task.targets.names),
        "preprocessing": export_preprocessing.describe(exportable, task),
        **standalone.preprocessing_graph(task),
        "global_step": weights.checkpoint.global_step if weights else None,
        "moving_averages": averaged,
        "quantized": bool(quantization_ranges(task.model)),
        "run": _record(task).content,
    }
    if images := weights and weights.images:
        # An export is passed on, and must not tell which images it learned from.
        metadata["images"] = images.digest
        _keep(images, metadata["images"])
    return dataclasses.replace(exportable, metadata=metadata)


def _keep(images: RunImages, fingerprint: str) -> None:
    try:
        files.make_directory(directory := run_images.cached_for_export(fingerprint))
        images.write(directory)
    except UserError:
        log.warning(
            "%s cannot be written, so an evaluation of this export will not know which images it "
            "was trained on. SLIMTRAIN_CACHE names another folder.",
            files.cache_directory(),
        )


def _record(task: Task[Any]) -> RunFile:
    """It holds no path, and nothing of how the model was trained."""
    whole = RunFile.describe(task.name, task.options, task.targets, ())
    fields = {*task.inherited_flags(), *Pixels.declarations()}
    fields -= {"moving_average_decay", "batch_size", "graph"}
    declarations = task.flags.declarations()
    flags = {d.key: whole.flags.get(d.key) for field, d in declarations.items() if field in fields}
    if run := task.weights and task.weights.run:
        flags |= {d.key: run.flags.get(d.key) for f, d in declarations.items() if f in _OF_THE_DATA}
    flags = {key: x for key, x in (flags | task.targets.flags).items() if x is not None}
    if whole.net and not (name := whole.net_name).startswith(SCHEME):
        short = f"{SCHEME}local/{os.path.basename(os.path.normpath(name))}"
        flags = {key: short if value == name else value for key, value in flags.items()}
    return dataclasses.replace(whole, flags=flags, origins={}, data=None)
