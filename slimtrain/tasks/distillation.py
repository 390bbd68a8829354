"""What all tasks share of distillation. A teacher's answers become labels, so no loss changes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.model_deploy import InputContext
from slimtrain.tasks.task import Task

Input = Callable[[InputContext], tf.data.Dataset]
# From some examples, and how often the run goes through them, to the transform that labels them.
Lesson = Callable[[datasets.Source, float], datasets.Transform]


def columns(student: Task[Any], teacher: Task[Any]) -> list[int]:
    """Returns the teacher's number for each of the student's classes, tags or values.

    They are matched by name. A teacher may know more of them.
    """
    ours, theirs = student.targets, teacher.targets
    if student.target_kind is not teacher.target_kind:
        raise UserError(
            f"--teacher is a model for {teacher.name}, and this run is for {student.name}. Name "
            "one that was trained for the same."
        )
    if ours.names and theirs.names and list(ours.names) != list(theirs.names):
        numbers = {name: number for number, name in enumerate(theirs.names)}
        for name in (name for name in ours.names if name not in numbers):
            raise UserError(
                f"--teacher does not know {name!r}. The nearest that it knows: "
                f"{', '.join(errors.nearest(name, numbers))}. Train it on this data first."
            )
        return [numbers[name] for name in ours.names]
    if ours.count != theirs.count:
        raise UserError(
            f"--teacher tells {errors.counted(theirs.count, theirs.singular, theirs.plural)}, and "
            f"the data has {ours.count}. Train it on this data first."
        )
    return list(range(ours.count))


def training_input(
    task: Task[Any],
    source: datasets.Source,
    lesson: Lesson,
    *,
    batch_size: int,
    seed: int,
    **arguments: Any,
) -> Input:
    """Returns batches in which the labelled and the unlabelled examples each have their share.

    The first call asks the teacher. The other arguments are those of `datasets.training_input`.
    """
    parts, run, limit = [(source, batch_size)], task.run, task.options.max_number_of_steps
    if more := run.unlabeled:
        if batch_size < 2:
            raise UserError("a batch holds images with labels and without. Raise it above 1.")
        share = more.num_examples / (more.num_examples + source.num_examples)
        size = int(np.clip(round(batch_size * share), 1, batch_size - math.ceil(batch_size / 8)))
        parts = [(source, batch_size - size), (more, size)]
    batches = (math.inf if limit is None else limit) * run.replicas.global_batch(task.options)

    @functools.cache
    def inputs() -> list[Input]:
        return [
            datasets.training_input(
                _indexed(part),
                lesson(part, batches * size / batch_size / part.num_examples),
                batch_size=size,
                seed=seed + number,
                **arguments,
            )
            for number, (part, size) in enumerate(parts)
        ]

    def joined(context: InputContext) -> tf.data.Dataset:
        first, *others = (make(context) for make in inputs())
        return tf.data.Dataset.zip(first, *others).map(_concatenated) if others else first

    return joined


def announce(source: datasets.Source, views: int = 1) -> None:
    each = f"{views} views of each of " if views > 1 else ""
    log.info("Asking the teacher about %s%s.", each, errors.counted(source.num_examples, "image"))


def _indexed(source: datasets.Source) -> datasets.Source:
    indexed = dataclasses.replace(source, is_indexed=True)
    indexed.unreadable = source.unreadable
    return indexed


@tf.autograph.experimental.do_not_convert
def _concatenated(first: datasets.Example, second: datasets.Example) -> datasets.Example:
    return {name: tf.concat([x, second[name]], 0) for name, x in first.items()}
