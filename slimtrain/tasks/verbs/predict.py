"""Any task's answers for loose images."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors
from slimtrain.console import log
from slimtrain.datasets.listing import Folder
from slimtrain.errors import UserError
from slimtrain.flags.draft import Command
from slimtrain.flags.predict import Prediction
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.storage import files
from slimtrain.tasks import answer_files, load_weights, memory, registry, replicas, resolve, splits
from slimtrain.tasks import weights as weight_files
from slimtrain.tasks.answers import Answer
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.task import Task

_ANSWER_FLAGS = ("top_k", "labels_file", "output_dir")


def predict(
    kind: Kind | None,
    command: Command,
    paths: Sequence[files.Path],
    on_answer: Callable[[Answer], None],
) -> None:
    """Gives `on_answer` the answer for each image, and writes the files that the command names.

    Raises:
        UserError: Also if a file could not be read, once all the others are done.
    """
    paths = _images(paths)
    task, options, config = load(kind, command)
    source = datasets.open_files(paths, rules=splits.pixel_rules(task.options))
    batch_size = min(options.batch_size, source.num_examples)
    memory.check(task, batch_size)
    source, targets = splits.as_read(source, options), task.targets
    if "labels_file" in task.answer_kind.flags and not targets.names:
        _tell_how_to_name(targets.count)
    with contextlib.ExitStack() as stack, memory.explaining_exhaustion(task, batch_size):
        sinks = _sinks(task.answer_kind, options, stack)
        for index, outputs in task.predictions(source, config):
            if not all(np.isfinite(x).all() for x in outputs.values() if x.dtype.kind == "f"):
                raise UserError(
                    "the model's output is not finite. inspect_checkpoint names the variables that "
                    "hold NaN. Use an earlier checkpoint."
                )
            answer = task.answer_kind(source.name_of(index), outputs, targets, options.top_k)
            for sink in (*sinks, on_answer):
                sink(answer)
    done, total = source.num_examples - len(source.unreadable), source.num_examples
    if done and (places := " and ".join(filter(None, (options.output_file, options.output_dir)))):
        log.info("Wrote the results for %s to %s.", errors.counted(done, "image"), places)
    if source.unreadable:
        raise UserError(
            f"skipped {total - done:,} of {errors.counted(total, 'file')}, which could not be "
            "read. They are named above."
        )


def load(kind: Kind | None, command: Command) -> tuple[Task[Any], Prediction, DeploymentConfig]:
    """Returns the task with its weights restored, the program's options, and the devices."""
    stated = resolve.before_the_task(kind, command, "prediction_flags")
    config = replicas.on_this_machine(stated)
    if not (weights := weight_files.open_named(stated, "checkpoint")):
        raise weight_files.missing(stated)
    kind = registry.for_weights(weights, kind)
    draft = resolve.begin(kind, kind.prediction_flags, command)
    task, options = resolve.finish(kind, *resolve.for_trained(kind, draft, weights), weights)
    unused = [name for name in _ANSWER_FLAGS if name not in task.answer_kind.flags]
    options.refuse(unused, "on this model's answers")
    _check_table(options.output_file, task.answer_kind.suffixes)
    log.info("Model: %s.", task)
    with config.scope():
        task.model  # noqa: B018  (built here, on the devices)
    load_weights.restore(task, weights, bool(options.moving_average_decay))
    return task, options, config


def _images(arguments: Sequence[files.Path]) -> list[str]:
    """Returns image files, and all the images in folders."""
    if not len(arguments):
        raise UserError("no image file was given. Name at least one.")
    paths: list[str] = []
    for path in map(files.normalize, arguments):
        found = Folder(path).all_images if path and tf.io.gfile.isdir(path) else [path]
        if not found:
            raise UserError(f"the folder {path} holds no images. Check the path.")
        paths += found
    return paths


def _check_table(path: str | None, suffixes: tuple[str, ...]) -> None:
    if path and (not path.lower().endswith(suffixes) or tf.io.gfile.isdir(files.normalize(path))):
        raise UserError(
            f"--output_file is {path}. Name a file that ends in {' or '.join(suffixes)}"
        )


def _sinks(
    kind: type[Answer], options: Prediction, stack: contextlib.ExitStack
) -> list[answer_files.Sink]:
    sinks = []
    if options.output_file:
        path = files.normalize(options.output_file)
        files.make_directory(os.path.dirname(path) or ".")
        sinks.append(stack.enter_context(answer_files.table(path)))
    if options.output_dir:
        files.make_directory(directory := files.normalize(options.output_dir))
        sinks.append(answer_files.pictures(directory))
    elif "output_dir" in kind.flags:
        log.info("To write the pictures, add --output_dir.")
    return sinks


def _tell_how_to_name(count: int) -> None:
    log.info(
        "The classes have no names. Give --labels_file %s file with a line for each class, such as "
        "`0:daisy` or `daisy`, or put it beside the checkpoint as labels.txt.",
        "ImageNet's labels.txt, or another" if count in (1000, 1001) else "a",
    )
