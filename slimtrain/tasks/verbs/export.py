"""Exporting any task's model."""

import dataclasses
import os
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from slimtrain import datasets, quantization
from slimtrain.checkpoints import Checkpoint
from slimtrain.console import log
from slimtrain.datasets.formats import slim_records
from slimtrain.errors import UserError
from slimtrain.export import formats, onnx_file
from slimtrain.flags.data import Data
from slimtrain.flags.draft import Command
from slimtrain.flags.export import Export
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.quantization.quantized_copy import SCOPE as RANGES
from slimtrain.storage import files
from slimtrain.tasks import export_metadata, load_weights, registry, resolve, splits
from slimtrain.tasks import weights as weight_files
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.task import Task

WEIGHTLESS_GRAPH = "inference_graph.pbtxt"


def export(kind: Kind | None, command: Command) -> formats.Report:
    stated = resolve.before_the_task(kind, command, "export_flags")
    weights = weight_files.open_named(stated, "checkpoint")
    if not weights and not stated.may_lack_weights:
        raise weight_files.missing(stated)
    kind = (
        registry.for_weights(weights, kind) if weights else kind or registry.find(registry.DEFAULT)
    )
    draft = resolve.begin(kind, kind.export_flags, command)
    draft.options.check()
    if weights and weights.export and not weights.export.has_weights:
        raise UserError(f"{weights.export.path} cannot be exported again. Name a checkpoint.")
    if weights:
        _refuse_overwriting(weights.checkpoint, draft.options)
    path = formats.check_destination(draft.options.output_file, draft.options.format)
    draft, targets = (
        resolve.for_trained(kind, draft, weights)
        if weights
        else (draft, _classes_in_data(draft.options))
    )
    task, options = resolve.finish(kind, draft, targets, weights)
    log.info("Model: %s.", task)
    with tf.device("CPU:0"):
        averaged = bool(options.moving_average_decay)
        exportable = export_metadata.added(task.exportable(options), task, averaged)
        exportable = dataclasses.replace(exportable, weight_type=options.weight_type)
        formats.check_weight_type(options.weight_type, options.format, exportable.is_quantized)
        if options.format == "onnx":
            onnx_file.check(exportable)  # Before any calibration.
        if weights:
            _restore(task, weights, options)
        else:
            log.info("Writing no weights. For a graph that has them, add --checkpoint_path.")
            if exportable.is_quantized:
                # The file gets no ranges, but trying it out needs some.
                quantization.calibrate(task.model, [exportable.signature.example])
    as_text = options.write_text_graphdef
    report = formats.write(exportable, path, options.format, frozen=bool(weights), as_text=as_text)
    if options.save_inference_graph:
        beside = os.path.join(os.path.dirname(path), WEIGHTLESS_GRAPH)
        log.info("Wrote %s.", formats.write(exportable, beside, frozen=False, as_text=True).path)
    return report


def _restore(task: Task[Any], weights: weight_files.Weights, options: Export) -> None:
    averaged = bool(options.moving_average_decay)
    load_weights.restore(
        task, weights, averaged, _calibration_data(task, options), may_run_export=False
    )
    has_ranges = any(name.startswith(f"{RANGES}/") for name in weights.checkpoint.shapes)
    if has_ranges and not quantization_ranges(task.model):
        flags = [options.spelling(f) for f in options.declarations() if f.startswith("quantize")]
        log.info("Exporting in float what was trained for int8. For int8, set %s.", *flags)


def _calibration_data(task: Task[Any], options: Export) -> Callable[[], datasets.Source] | None:
    """One of slim's datasets cannot be opened by its name alone, but others can."""
    stated = options.view(Data)
    name = stated.dataset_name
    if not stated.dataset_dir and (not name or name in slim_records.DATASETS):
        return None

    def open_source() -> datasets.Source:
        dataset = splits.open_dataset(options, task.target_kind, needs_labels=False)
        return dataset.split(stated.dataset_split_name)

    return open_source


def _classes_in_data(options: Any) -> datasets.Classes:
    """Returns the classes of a graph that has no weights to tell them."""
    if (count := splits.count_classes(options) - options.labels_offset) < 1:
        cure = "Lower --labels_offset." if options.labels_offset else "Give data with labels."
        raise UserError(f"the net would have no classes. {cure}")
    return datasets.Classes(count)


def _refuse_overwriting(checkpoint: Checkpoint, options: Export) -> None:
    path = files.normalize(options.output_file)
    own_files = re.escape(os.path.realpath(checkpoint.path)) + r"(\.index|\.meta|\.data-.*)?"
    if re.fullmatch(own_files, os.path.realpath(path)):
        flag = options.spelling("output_file")
        raise UserError(f"{path} is the checkpoint itself. Name another {flag}.")
