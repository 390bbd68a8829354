"""What a trainer says before it starts, and `--dry_run`, which ends there."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from slimtrain import errors, learning
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.optimization import Optimizer
from slimtrain.flags.training import Planning, Training
from slimtrain.variables import Variable


def is_dry(options: Training) -> bool:
    return isinstance(options, Planning) and options.dry_run


@contextlib.contextmanager
def printed() -> Iterator[None]:
    """A dry run's result is what a run would log, so those lines go to stdout. Warnings do not."""

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno == logging.INFO:
            print(record.getMessage(), flush=True)
        return record.levelno != logging.INFO

    level = log.level
    log.setLevel(min(level, logging.INFO))
    log.addFilter(divert)
    try:
        yield
    finally:
        log.removeFilter(divert)
        log.setLevel(level)


def state(options: Training, step: learning.TrainStep, steps_per_epoch: float) -> None:
    """Logs what is trained, for how long, and when it is validated."""
    period, patience = options.eval_every_n_steps, options.early_stopping_patience
    if patience and not period:
        raise UserError("--early_stopping_patience counts validations. Add --eval_every_n_steps.")
    trainable = {name: v for name, v in step.model_variables.items() if v.trainable}
    log.info(
        "Training %s of %s%s.",
        f"{_size(step.trained_variables):,}",
        errors.counted(_size(trainable), "parameter"),
        f" with {options.optimizer}" if isinstance(options, Optimizer) else "",
    )
    if (limit := options.max_number_of_steps) is not None:
        epochs = round(limit / steps_per_epoch, 2)
        log.info(
            "Length: %s, which is %g %s of %g steps.",
            *(errors.counted(limit, "step"), epochs, "epoch" if epochs == 1 else "epochs"),
            round(steps_per_epoch, 2),
        )
    if period:
        until = f", and stopping after {patience} in a row that bring no gain" if patience else ""
        log.info("Validating every %s%s.", errors.counted(period, "step"), until)


def rehearse(
    options: Training,
    step: learning.TrainStep,
    data: Callable[..., tf.data.Dataset],
    checkpoint: str | None,
    init_fn: Callable[[], Any] | None,
) -> None:
    """Reads the starting weights and a batch, and completes the plan."""
    if options.max_number_of_steps is None:
        log.info("Length: until it is stopped.")
    if not options.eval_every_n_steps:
        log.info("Validation: none.")
    if checkpoint:
        log.info("The run would resume from %s.", checkpoint)
    elif init_fn:
        init_fn()
    else:
        log.info("The run would start from random weights.")
    next(iter(data(step.config.input_context())))
    log.info("This was a dry run: nothing was written to %s.", options.train_dir)


def _size(variables: Mapping[str, Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables.values())
