"""The classes of a model that a split has no image of, and so says nothing about."""

from typing import Any

import numpy as np

from slimtrain import datasets
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.tasks.task import Task

# A split may lack rare classes, up to this share of the training data, and still stand for it.
MOST_MISSING = 0.1


def missing(targets: datasets.Targets, source: datasets.Source) -> list[int]:
    """Returns the labels of those of a model's classes or tags that the source lacks."""
    if not isinstance(targets, datasets.Classes | datasets.Tags | datasets.Masks):
        return []
    return np.setdiff1d(range(targets.count), np.flatnonzero(source.class_counts)).tolist()


def is_enough(task: Task[Any], source: datasets.Source) -> bool:
    """Whether a source may choose a checkpoint of the task that is trained, and calibrate it."""
    if isinstance(task.targets, datasets.Tags):
        # Most tags are rare, and its images are as hard to tag without those.
        return True
    lacked, counts = _lacked(task, source), task.run.source.class_counts
    return counts[lacked].sum() <= MOST_MISSING * counts.sum()


def check_validation(task: Task[Any], source: datasets.Source) -> None:
    """Says which classes a validation lacks, and what follows from that."""
    if not (lacked := _lacked(task, source)):
        return
    fault = _fault(task.targets, source, lacked)
    cure = "Add images of them that were not trained on."
    if is_enough(task, source):
        log.warning("%s %s", fault, cure)
    elif task.options.early_stopping_patience:
        raise UserError(f"{fault} {cure} Or leave --early_stopping_patience out.")
    else:
        log.warning(
            "%s So they choose nothing: best/ is the latest checkpoint, and is not calibrated. %s",
            *(fault, cure),
        )


def check_evaluation(targets: datasets.Targets, source: datasets.Source) -> None:
    if lacked := missing(targets, source):
        report = log.warning if len(lacked) > MOST_MISSING * targets.count else log.info
        report("%s", _fault(targets, source, lacked))


def _lacked(task: Task[Any], source: datasets.Source) -> list[int]:
    """Leaves out the classes that have too few images for any split to hold one back."""
    labels = missing(task.targets, source)
    counts = task.run.source.class_counts if labels else ()
    return [label for label in labels if counts[label] > 1]


def _fault(targets: datasets.Targets, source: datasets.Source, lacked: list[int]) -> str:
    names = ", ".join(repr(targets.name_of(label)) for label in lacked[:3])
    return (
        f"the scores say nothing of {len(lacked):,} of the model's {targets.count:,} "
        f"{targets.plural}, such as {names}, which have no image in {source.description}."
    )
