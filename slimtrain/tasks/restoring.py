"""Loading a trained model for evaluation, prediction or export."""

import os
import re
from collections.abc import Callable
from typing import Any

import keras

from slimtrain import checkpoints, layers, learning
from slimtrain.checkpoints import Checkpoint, MissingVariablesError, ShapeMismatchError
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.tasks import run_file

Misfit = MissingVariablesError | ShapeMismatchError
# What to tell the user of a checkpoint that does not fit.
Cure = Callable[[Misfit], str]


def restore(model: keras.Model, checkpoint: Checkpoint, averaged: bool, cure: Cure) -> None:
    """Loads the plain weights or their moving averages, and says which."""
    restorer(model, checkpoint, averaged, cure)()
    which = "the moving averages" if averaged else "the plain weights"
    if not averaged and any(n.endswith(checkpoints.SHADOW_SUFFIX) for n in checkpoint.shapes):
        which += " (--moving_average_decay picks the averaged ones)"
    log.info("Using %s: %s.", checkpoint.path, which)
    norms = layers.find_layers(model, layers.BatchNormalization)
    decays = [norm.decay for norm in norms if norm.moves_statistics]
    if learning.statistics_lag(checkpoint, max(decays, default=0.0)) and not _froze(checkpoint):
        log.warning(
            "batch norm's moving statistics lag behind the weights after only %d steps, which can "
            "cost much accuracy. To recalibrate them, resume the run for one more step.",
            checkpoint.global_step,
        )


def _froze(checkpoint: Checkpoint) -> bool:
    """Whether its run kept the statistics that it started from."""
    flags = run.flags if (run := run_file.beside(checkpoint.path)) else {}
    return bool(flags.get("freeze_batch_norm")) or not flags.get("fine_tune_batch_norm", True)


def refuse_overwriting(checkpoint: Checkpoint, path: str, flag: str) -> None:
    own_files = re.escape(os.path.realpath(checkpoint.path)) + r"(\.index|\.meta|\.data-.*)?"
    if re.fullmatch(own_files, os.path.realpath(path)):
        raise UserError(f"{path} is the checkpoint itself. Name another {flag}.")


def restorer(
    model: keras.Model, checkpoint: Checkpoint, averaged: bool, cure: Cure
) -> Callable[[], Any]:
    """Checks that the checkpoint fits. The library's advice is for training, so it is replaced."""
    variables = checkpoints.get_model_variables(model)
    try:
        return checkpoints.assign_from_checkpoint_fn(
            checkpoint, checkpoints.averaged(variables) if averaged else variables
        )
    except (MissingVariablesError, ShapeMismatchError) as error:
        raise UserError(f"{error.facts}\n{cure(error)}") from error
