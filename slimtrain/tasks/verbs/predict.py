"""Any task's answers for loose images."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors
from slimtrain.console import log
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers import in_memory
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.store import Store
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
    kind: Kind | None, command: Command, images: Any, on_answer: Callable[[Answer], None]
) -> None:
    """Gives `on_answer` the answer for each image, and writes the files that the command names.

    Raises:
        UserError: Also if a file could not be read, once all the others are done.
    """
    store = _store(images)
    task, options, config = load(kind, command)
    if "labels_file" in task.answer_kind.flags and not task.targets.names:
        _tell_how_to_name(task.targets.count)
    if "output_dir" in task.answer_kind.flags and not options.output_dir:
        log.info("To write the pictures, add --output_dir.")
    memory.check(task, min(options.batch_size, len(store)))
    reader = ImageReader(store, rules=splits.pixel_rules(task.options))
    _answer(task, options, config, _source(reader, options), on_answer)


class Predictor:
    """A loaded task's `predict`. All its calls share one input pipeline and one traced model."""

    def __init__(self, task: Task[Any], options: Prediction, config: DeploymentConfig) -> None:
        self._task, self._options, self._config = task, options, config
        self._check_memory = functools.cache(functools.partial(memory.check, task))
        self._lock = threading.Lock()
        self._input: tuple[ImageReader, datasets.Source] | None = None

    def __call__(self, images: Any) -> Answer | list[Answer]:
        """Returns the answer for one image, and a list for a list, a batch or a folder."""
        store, task, options = _store(images), self._task, self._options
        answers: list[Answer] = []
        with self._lock:
            self._check_memory(min(options.batch_size, len(store)))
            if not self._input:
                first = in_memory.Refillable(store, rules=splits.pixel_rules(task.options))
                self._input = first, _source(first, options, is_refilled=True)
            reader, source = self._input
            reader.store = store
            source.unreadable.clear()
            _answer(task, options, self._config, source, answers.append)
        is_one = len(answers) == 1 and in_memory.is_one(images) and not _is_folder(images)
        return answers[0] if is_one else answers


def _answer(
    task: Task[Any],
    options: Prediction,
    config: DeploymentConfig,
    source: datasets.Source,
    on_answer: Callable[[Answer], None],
) -> None:
    batch_size = min(options.batch_size, source.num_examples)
    with contextlib.ExitStack() as stack, memory.explaining_exhaustion(task, batch_size):
        sinks = _sinks(options, stack)
        for index, outputs in task.predictions(source, config):
            if not all(np.isfinite(x).all() for x in outputs.values() if x.dtype.kind == "f"):
                raise UserError(
                    "the model's output is not finite. inspect_checkpoint names the variables that "
                    "hold NaN. Use an earlier checkpoint."
                )
            answer = task.answer_kind(source.name_of(index), outputs, task.targets, options.top_k)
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


def _store(images: Any) -> Store:
    """Returns the images, with those of each folder, batch and TIFF stack in its place."""
    if not (found := list(_each(images))):
        raise UserError("no image file was given. Name at least one.")
    store = in_memory.open_store(found, None)
    paged = store.by_page() if isinstance(store, FileStore) else None
    return paged[0] if paged else store


def _each(images: Any) -> Iterator[Any]:
    if _is_folder(images):
        if not (found := Folder(path := files.normalize(images)).all_images):
            raise UserError(f"the folder {path} holds no images. Check the path.")
        yield from found
    elif in_memory.is_one(images):
        yield images
    else:
        for one in images:
            yield from _each(one)


def _is_folder(image: Any) -> bool:
    path = in_memory.is_path(image) and files.normalize(image)
    return bool(path and tf.io.gfile.isdir(path))


def _source(reader: ImageReader, options: Prediction, is_refilled: bool = False) -> datasets.Source:
    source = datasets.Source(reader, "the images", limit_unreadable=False, is_refilled=is_refilled)
    return splits.as_read(source, options)


def _check_table(path: str | None, suffixes: tuple[str, ...]) -> None:
    if path and (not path.lower().endswith(suffixes) or tf.io.gfile.isdir(files.normalize(path))):
        raise UserError(
            f"--output_file is {path}. Name a file that ends in {' or '.join(suffixes)}"
        )


def _sinks(options: Prediction, stack: contextlib.ExitStack) -> list[answer_files.Sink]:
    sinks = []
    if options.output_file:
        path = files.normalize(options.output_file)
        files.make_directory(os.path.dirname(path) or ".")
        sinks.append(stack.enter_context(answer_files.table(path)))
    if options.output_dir:
        files.make_directory(directory := files.normalize(options.output_dir))
        sinks.append(answer_files.pictures(directory))
    return sinks


def _tell_how_to_name(count: int) -> None:
    log.info(
        "The classes have no names. Give --labels_file %s file with a line for each class, such as "
        "`0:daisy` or `daisy`, or put it beside the checkpoint as labels.txt.",
        "ImageNet's labels.txt, or another" if count in (1000, 1001) else "a",
    )
