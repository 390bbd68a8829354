"""From flags to an optimizer with its schedule."""

import dataclasses
import math
from typing import Any

from slimtrain import optimizers, schedules
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.optimizer import OPTIMIZER_FLAGS, Optimizer, Schedule
from slimtrain.flags.train import Run

_OPTIMIZERS = {
    "adadelta": optimizers.Adadelta,
    "adagrad": optimizers.Adagrad,
    "adam": optimizers.Adam,
    "adamw": optimizers.AdamW,
    "ftrl": optimizers.Ftrl,
    "momentum": optimizers.Momentum,
    "rmsprop": optimizers.RMSProp,
    "sgd": optimizers.GradientDescent,
}


def optimizer(
    options: Optimizer, learning_rate: optimizers.LearningRate, **own: Any
) -> optimizers.Optimizer:
    """Returns the optimizer that the flags describe.

    Args:
        options: The flags.
        learning_rate: A number, or a function of the global step such as `schedule` gives.
        **own: Values that take the place of some flags, for this optimizer alone.
    """
    flags = OPTIMIZER_FLAGS[options.optimizer].items()
    arguments = {argument: own.get(name, getattr(options, name)) for argument, name in flags}
    return _OPTIMIZERS[options.optimizer](learning_rate, **arguments)


def schedule(options: Schedule, steps_per_epoch: float, **own: Any) -> schedules.Schedule:
    """Returns the learning rate that the flags describe, and states it in the log.

    Args:
        options: The flags.
        steps_per_epoch: Not rounded.
        **own: Values that take the place of some flags, for this schedule alone.
    """
    limit = options.view(Run).max_number_of_steps
    options = dataclasses.replace(options.view(Schedule), **own)
    kind, rate = options.learning_rate_decay_type, options.learning_rate
    warmup_steps = steps_per_epoch * options.warmup_epochs
    if kind == "cosine":
        return _cosine(rate, limit, math.ceil(warmup_steps))
    decay_steps = int(steps_per_epoch * options.num_epochs_per_decay)
    if kind == "fixed":
        base, text = schedules.fixed(rate), "fixed"
    elif not decay_steps:
        raise UserError(
            f"the rate would decay every 0 steps: an epoch has {steps_per_epoch:.3g} steps, and "
            f"--num_epochs_per_decay is {options.num_epochs_per_decay:g}. Raise that, or set "
            "--learning_rate_decay_type=fixed."
        )
    elif kind == "exponential":
        factor = options.learning_rate_decay_factor
        base = schedules.exponential_decay(rate, decay_steps, factor, staircase=True)
        text = f"times {factor:g} every {decay_steps} steps (decay steps)"
    else:
        base = schedules.polynomial_decay(rate, decay_steps, options.end_learning_rate)
        text = f"falling to {options.end_learning_rate:g} over {decay_steps} steps (decay steps)"
    warmup = f", with a warm-up of {warmup_steps:.0f} steps" if warmup_steps else ""
    log.info("Learning rate: %g, %s%s.", rate, text, warmup)
    return schedules.with_warmup(base, rate, warmup_steps)


def _cosine(rate: float, limit: int | None, warmup_steps: int) -> schedules.Schedule:
    if limit is None:
        raise UserError(
            "--learning_rate_decay_type=cosine needs a run with an end. Add --num_epochs or "
            "--max_number_of_steps."
        )
    if warmup_steps > limit > 0:
        raise UserError(
            f"the warm-up takes {warmup_steps} steps, and the run only {limit}. Lower "
            "--warmup_epochs, or train for longer."
        )
    warmup = f", after a warm-up of {warmup_steps} steps" if warmup_steps else ""
    log.info("Learning rate: %g, falling as a cosine to 0 at step %d%s.", rate, limit, warmup)
    falling = schedules.cosine_decay(rate, max(limit - warmup_steps, 1))
    return schedules.with_slow_start(falling, 0.0, warmup_steps, linear=True)
