"""The verbs as Python functions, which take the programs' flags as keywords."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import Any

from slimtrain import console
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.errors import UserError
from slimtrain.export import Report
from slimtrain.flags import Program
from slimtrain.flags.comparison import Comparison
from slimtrain.flags.draft import Command, Draft
from slimtrain.process import user_modules
from slimtrain.storage import files
from slimtrain.tasks import registry
from slimtrain.tasks.answers import Answer
from slimtrain.tasks.checked_outputs import checked_outputs
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.task import Task, with_methods
from slimtrain.tasks.verbs import compare as comparison
from slimtrain.tasks.verbs import evaluate as evaluation
from slimtrain.tasks.verbs import export as exports
from slimtrain.tasks.verbs import predict as prediction
from slimtrain.tasks.verbs import train as training


def train(
    task: str | Kind,
    /,
    *,
    images: Any = None,
    labels: Any = None,
    class_names: Iterable[str] | None = None,
    validation_images: Any = None,
    validation_labels: Any = None,
    **flags: Any,
) -> training.Trained:
    """Trains a model, or resumes its run.

    Args:
        task: "classification", "segmentation", a recipe's name, or a subclass of `Task`.
        images: In place of `dataset_dir`: a uint8 array with an image in each row, or a list of
            arrays, PIL images, paths or files' bytes.
        labels: For each image: a number or a name; a list of tags, or a row of 0 and 1; one value
            or a row of them; or a mask.
        class_names: The name of each class, tag or value, in the order of the labels.
        validation_images: Others to validate on, so that none of `images` are held back.
        validation_labels: Their labels.
        **flags: Those of the task's trainer, such as `dataset_dir` and `train_dir`.

    Raises:
        UserError: A flag, the data or the checkpoint is at fault.
    """
    arrays = _arrays(flags, images, labels, class_names, validation_images, validation_labels)
    with _command(flags, arrays) as command:
        return training.train(registry.find(task), command, arrays)


def evaluate(
    task: str | Kind | None = None,
    /,
    *,
    images: Any = None,
    labels: Any = None,
    class_names: Iterable[str] | None = None,
    **flags: Any,
) -> evaluation.Evaluated:
    """Scores a checkpoint, and writes the results and the report. With `follow`, gives the last.

    Args:
        task: As for `train`. By default, the checkpoint tells it.
        images: In place of `dataset_dir`. This and the next two are as for `train`.
        labels: One for each image.
        class_names: By default, the labels' numbers and columns are the model's.
        **flags: Those of the task's evaluation: `checkpoint_path`, `dataset_dir`, `eval_dir`, ...
    """
    arrays = _arrays(flags, images, labels, class_names)
    with _command(flags, arrays) as command:
        return evaluation.evaluate(_kind(task), command, arrays=arrays)


def compare(
    runs: Iterable[files.Path | training.Trained],
    /,
    *,
    images: Any = None,
    labels: Any = None,
    class_names: Iterable[str] | None = None,
    **flags: Any,
) -> comparison.Compared:
    """Scores runs on the same images, ranks them, and tells which gaps are more than chance.

    Args:
        runs: Their folders, or what `train` returned.
        images: In place of `dataset_dir`. This and the next two are as for `evaluate`.
        labels: One for each image.
        class_names: By default, the labels' numbers and columns are the models'.
        **flags: Those of `slimtrain compare`, such as `dataset_dir` and `metric`.
    """
    listed = [runs] if isinstance(runs, str | os.PathLike | training.Trained) else runs
    folders = (x.options.train_dir if isinstance(x, training.Trained) else x for x in listed)
    arrays = _arrays(flags, images, labels, class_names)
    with _command(flags, arrays) as command:
        options = command.begin(Draft(Comparison)).freeze()
        options = dataclasses.replace(options, arguments=tuple(map(files.normalize, folders)))
        return comparison.compare(options, arrays)


def predict(task: str | Kind | None = None, /, images: Any = (), **flags: Any) -> list[Answer]:
    """Loads a model, and returns its answer for each image, in order. For many calls, see `load`.

    Args:
        task: As for `train`. By default, the checkpoint tells it.
        images: A path of a file or a folder, a file's bytes, a PIL image, a uint8 array in RGB
            order, or a list of any of them. An array is [height, width], or [height, width,
            channels] with 1, 3 or 4 channels, or a batch of the latter.
        **flags: Those of `slimtrain predict`, such as `checkpoint_path` and `top_k`.
    """
    answers: list[Answer] = []
    with _command(flags) as command:
        prediction.predict(_kind(task), command, images, answers.append)
    return answers


def export(task: str | Kind | None = None, /, **flags: Any) -> Report:
    """Writes a model in a format for serving, checks it, and returns its inputs and outputs.

    Args:
        task: As for `train`. By default, the checkpoint tells it.
        **flags: Those of the task's export: `checkpoint_path`, `output_file`, `format`, ...
    """
    with _command(flags) as command:
        return exports.export(_kind(task), command)


def load(task: str | Kind | None = None, /, **flags: Any) -> Task[Any]:
    """Returns the task with its trained model, whose `predict(images)` can be called often.

    For calling the model yourself, it has `prepare`, and `outputs`, which takes prepared images
    and computes in full float32, as `predict` does.

    Args:
        task: As for `train`. By default, the checkpoint tells it.
        **flags: Those of `slimtrain predict`, such as `checkpoint_path` and `top_k`.
    """
    with _command(flags) as command:
        loaded, options, config = prediction.load(_kind(task), command)
    predictor = prediction.Predictor(loaded, options, config)
    return with_methods(loaded, outputs=checked_outputs(loaded), predict=predictor)


def _kind(task: str | Kind | None) -> Kind | None:
    return None if task is None else registry.find(task)


def _arrays(flags: dict[str, Any], *given: Any) -> Arrays | None:
    if all(one is None for one in given):
        return None
    if flags.get("dataset_dir"):
        raise UserError("dataset_dir brings its own images, labels and names. Give it or those.")
    return Arrays(*given)


@contextlib.contextmanager
def _command(flags: dict[str, Any], arrays: Arrays | None = None) -> Iterator[Command]:
    # Arrays also take the place of a folder that a config or the run's record names.
    command = Command.from_keywords(flags | {"dataset_dir": None} if arrays else flags)
    options = command.peek(Program)
    with console.verbosity(options.verbosity if "verbosity" in flags else None):
        user_modules.load(options.import_module or ())
        yield command
