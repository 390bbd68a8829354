"""What a trainer says before it starts, and `--dry_run`, which ends there."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from slimtrain import console, datasets, errors
from slimtrain.console import log
from slimtrain.flags import Layer, Options
from slimtrain.flags.declaring import as_typed
from slimtrain.tasks.replicas import Replicas
from slimtrain.tasks.task import Task
from slimtrain.variables import Variable


@contextlib.contextmanager
def printed() -> Iterator[None]:
    """A dry run's result is what a run would log, so those lines go to stdout. Warnings do not."""

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno == logging.INFO:
            console.show(record.getMessage())
        return record.levelno != logging.INFO

    level = log.level
    log.setLevel(min(level, logging.INFO))
    log.addFilter(divert)
    try:
        yield
    finally:
        log.removeFilter(divert)
        log.setLevel(level)


def state(task: Task[Any], replicas: Replicas, source: datasets.Source) -> None:
    """Logs where the run computes, what it trains, for how long, and when it validates."""
    options, step, config = task.options, task.run.step, replicas.config
    batch, workers = replicas.global_batch(options), replicas.workers
    elsewhere = f", on each of {workers} workers" if workers != config.num_workers else ""
    log.info("Strategy: %s%s. Global batch: %d. Seed: %d.", config, elsewhere, batch, options.seed)
    log.info("%s", config.hardware)
    if options.max_number_of_steps == 0:
        log.info("Length: no steps.")
        return
    if options.tf32 and options.precision == "float32" and config.rounds_to:
        log.info("Training multiplies in %s. --tf32=false keeps full float32.", config.rounds_to)
    trainable = {name: v for name, v in step.model_variables.items() if v.trainable}
    log.info(
        "Training %s of %s with %s.",
        f"{_size(step.trained_variables):,}",
        errors.counted(_size(trainable), "parameter"),
        options.optimizer,
    )
    if (limit := options.max_number_of_steps) is not None:
        more = task.run.unlabeled.num_examples if task.run.unlabeled else 0
        steps_per_epoch = (options.num_examples or source.num_examples + more) / batch
        epochs = round(limit / steps_per_epoch, 2)
        log.info(
            "Length: %s, which is %g %s of %g steps.",
            *(errors.counted(limit, "step"), epochs, "epoch" if epochs == 1 else "epochs"),
            round(steps_per_epoch, 2),
        )
    if period := options.eval_every_n_steps:
        patience = options.early_stopping_patience
        until = f", and stopping after {patience} in a row that bring no gain" if patience else ""
        log.info("Validating every %s%s.", errors.counted(period, "step"), until)


def rehearse(
    task: Task[Any], data: Callable[..., tf.data.Dataset], init_fn: Callable[[], Any] | None
) -> None:
    """Reads the starting weights and a batch, and completes the plan."""
    options = task.options
    if options.max_number_of_steps is None:
        log.info("Length: until it is stopped.")
    if not options.eval_every_n_steps:
        log.info("Validation: none.")
    if task.weights and task.weights.is_resumed:
        log.info("The run would resume from %s.", task.weights.checkpoint.path)
    elif init_fn:
        init_fn()
    else:
        log.info("The run would start from random weights.")
    next(iter(data(task.run.step.config.input_context())))
    log.info("\n%s\n", _origins(options))
    log.info("This was a dry run: nothing was written to %s.", options.train_dir)


def _origins(options: Options) -> str:
    """Returns a table of the flags that are not at their defaults, with where each comes from."""
    rows = [
        (layer.value, f"--{d.spelling}={as_typed(getattr(options, d.field))}")
        for layer in Layer
        for d in sorted(options.declarations().values(), key=lambda d: d.spelling)
        if d.rules.from_files and options.origins.get(d.field) is layer
        if layer.is_users or getattr(options, d.field) != d.default
    ]
    return console.table(rows, header=("From", "Flag"))


def _size(variables: Mapping[str, Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables.values())
