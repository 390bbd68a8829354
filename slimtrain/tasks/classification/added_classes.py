"""Fine-tuning one of our runs on its own classes and more: each known class keeps its weights."""

from collections.abc import Sequence
from typing import Any

from slimtrain import checkpoints, errors
from slimtrain.console import log
from slimtrain.tasks.task import Task


def known(task: Task[Any]) -> int:
    """Returns how many of the first classes are those of the starting run, if there are more."""
    weights, names = task.weights, list(task.targets.names or ())
    if not (weights and weights.run and task.is_training) or weights.is_resumed:
        return 0
    theirs = weights.run.class_names or []
    is_alike = weights.run.task == task.name and names[: len(theirs)] == theirs
    return len(theirs) if is_alike and len(names) > len(theirs) else 0


def keep_rows(task: Task[Any], scopes: Sequence[str]) -> int:
    """Gives the grown heads what the checkpoint has of them, unless the user has excluded those.

    Returns the number of classes that are kept.
    """
    options, count = task.options, known(task)
    if not count or not task.weights:
        return 0
    is_users = options.is_users("checkpoint_exclude_scopes")
    excluded = (options.checkpoint_exclude_scopes or ()) if is_users else ()
    checkpoint, heads = task.weights.checkpoint, tuple(scopes)
    named = {
        name: variable
        for name, variable in checkpoints.get_model_variables(task.model).items()
        if name.startswith(heads) and not name.startswith(excluded)
        if checkpoint.shapes.get(name) in (variable.shape, (*variable.shape[:-1], count))
    }
    for name, stored in checkpoint.read(named).items():
        values = named[name].numpy()
        values[..., : stored.shape[-1]] = stored
        named[name].assign(values)
    if named:
        log.info("%s keep their weights.", errors.counted(count, "known class", "known classes"))
    return count if named else 0
