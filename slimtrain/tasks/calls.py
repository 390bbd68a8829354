"""The verbs as Python functions, which take the programs' flags as keywords."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from slimtrain import console
from slimtrain.export import Report
from slimtrain.flags import Program
from slimtrain.flags.draft import Command
from slimtrain.model_deploy.devices import full_float32
from slimtrain.process import user_modules
from slimtrain.storage import files
from slimtrain.tasks import registry
from slimtrain.tasks.answers import Answer
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.task import Task, with_methods
from slimtrain.tasks.verbs import evaluate as evaluation
from slimtrain.tasks.verbs import export as exports
from slimtrain.tasks.verbs import predict as prediction
from slimtrain.tasks.verbs import train as training


def train(task: str | Kind, /, **flags: Any) -> training.Trained:
    """Trains a model, or resumes its run.

    Args:
        task: "classification", "segmentation", a recipe's name, or a subclass of `Task`.
        **flags: Those of the task's trainer, such as `dataset_dir` and `train_dir`.

    Raises:
        UserError: A flag, the data or the checkpoint is at fault.
    """
    with _command(flags) as command:
        return training.train(registry.find(task), command)


def evaluate(task: str | Kind | None = None, /, **flags: Any) -> evaluation.Evaluated:
    """Scores a checkpoint, and writes the results and the report. With `follow`, gives the last.

    Args:
        task: As for `train`. By default, the checkpoint tells it.
        **flags: Those of the task's evaluation: `checkpoint_path`, `dataset_dir`, `eval_dir`, ...
    """
    with _command(flags) as command:
        return evaluation.evaluate(_kind(task), command)


def predict(
    task: str | Kind | None = None,
    /,
    images: files.Path | Iterable[files.Path] = (),
    **flags: Any,
) -> list[Answer]:
    """Returns the model's answer for each image, in order.

    Args:
        task: As for `train`. By default, the checkpoint tells it.
        images: Image files and folders of them, or one such path.
        **flags: Those of `slimtrain predict`, such as `checkpoint_path` and `top_k`.
    """
    paths = [images] if isinstance(images, str | os.PathLike) else list(images)
    answers: list[Answer] = []
    with _command(flags) as command:
        prediction.predict(_kind(task), command, paths, answers.append)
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
    """Returns the task with its trained model, for calling `prepare` and `outputs` yourself.

    `outputs` computes in full float32, as `predict` does.

    Args:
        task: As for `train`. By default, the checkpoint tells it.
        **flags: Those of `slimtrain predict` that choose the weights and the model.
    """
    with _command(flags) as command:
        loaded = prediction.load(_kind(task), command)[0]
    return with_methods(loaded, outputs=full_float32()(loaded.outputs))


def _kind(task: str | Kind | None) -> Kind | None:
    return None if task is None else registry.find(task)


@contextlib.contextmanager
def _command(flags: dict[str, Any]) -> Iterator[Command]:
    command = Command.from_keywords(flags)
    options = command.peek(Program)
    with console.verbosity(options.verbosity if "verbosity" in flags else None):
        user_modules.load(options.import_module or ())
        yield command
