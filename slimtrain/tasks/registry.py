"""The table of tasks, by the names that `run.yaml` has for them."""

import importlib
from typing import Any, TypeVar

from slimtrain import errors
from slimtrain.errors import UserError
from slimtrain.tasks.task import Task
from slimtrain.tasks.weights import Weights

Kind = type[Task[Any]]
K = TypeVar("K", bound=Kind)

# Each is imported when it is asked for. The classifier takes any checkpoint, so it comes last.
BUILT_IN = {
    "segmentation": "tasks.segmentation.segmenter:Segmenter",
    "deep_sort": "recipes.deep_sort.recipe:DeepSort",
    "distribution_net": "recipes.distribution_net.recipe:DistributionNet",
    "sact": "recipes.sact.recipe:Sact",
    "spatial_transformer": "recipes.spatial_transformer.recipe:SpatialTransformer",
    "ws_dan": "recipes.ws_dan.recipe:WsDan",
    "tags": "tasks.classification.tagger:Tagger",
    "values": "tasks.classification.regressor:Regressor",
    "classification": "tasks.classification.classifier:Classifier",
}
DEFAULT = "classification"
# The classifier's programs serve all of these, by the value of `--targets`.
BY_TARGETS = {"classes": DEFAULT, "tags": "tags", "values": "values"}

_REGISTERED: dict[str, Kind] = {}


def register(kind: K) -> K:
    """Lets the programs find a task by its name, as a run's `run.yaml` gives it.

    It returns the class, and so can decorate it. A later task of the same name takes its place.
    """
    if kind.name in BUILT_IN:
        raise UserError(f"the task name {kind.name!r} is taken. Choose another.")
    _REGISTERED[kind.name] = kind
    return kind


def find(task: str | Kind) -> Kind:
    """Returns the class of a task, from its name or itself."""
    if not isinstance(task, str):
        if not (isinstance(task, type) and issubclass(task, Task)):
            raise UserError(f"{task!r} is no task. Give a task's name, or a subclass of Task.")
        return task
    if task in _REGISTERED:
        return _REGISTERED[task]
    if task not in BUILT_IN:
        raise errors.unknown("task", task, [*BUILT_IN, *_REGISTERED])
    module, name = BUILT_IN[task].split(":")
    return getattr(importlib.import_module(f"slimtrain.{module}"), name)


def for_training(kind: Kind, targets: str | None, resumed: Weights | None) -> Kind:
    """Returns the task that a trainer's `--targets`, or else the run that it resumes, asks for."""
    if kind.name == DEFAULT and not targets and resumed and resumed.run:
        return _kin(kind, resumed.run.task)
    if not targets or kind.name not in BY_TARGETS.values():
        return kind
    if (chosen := _kin(kind, BY_TARGETS[targets])).name != BY_TARGETS[targets]:
        raise UserError(f"--targets={targets} does not fit the task {kind.name}. Leave it out.")
    return chosen


def _kin(kind: Kind, name: str) -> Kind:
    """Returns the task of that name if the programs of `kind` serve it too, and else `kind`."""
    is_served = kind.name == DEFAULT != name and name in BY_TARGETS.values()
    return find(name) if is_served else kind


def for_weights(weights: Weights, expected: Kind | None = None) -> Kind:
    """Returns the task that some weights are for. Another than the `expected` one is refused."""
    path, run = weights.checkpoint.path, weights.run
    expected = _kin(expected, run.task) if expected and run else expected
    if expected and run and run.task != expected.name:
        raise UserError(f"{path} is a model for {run.task}. Use that task's program.")
    if expected:
        return expected
    if not run:
        kinds = map(find, [*_REGISTERED, *BUILT_IN])
        return next(kind for kind in kinds if kind.recognizes(weights.checkpoint))
    if run.task not in BUILT_IN and run.task not in _REGISTERED:
        raise UserError(
            f"{path} is a model for {run.task}, a task that is not registered. Name the file that "
            "calls tasks.register for it in --import_module."
        )
    return find(run.task)
