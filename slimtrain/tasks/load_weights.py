"""Loads a checkpoint or an export into a task's model for inference, and says what it loaded."""

import contextlib
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from slimtrain import checkpoints, datasets, errors, quantization
from slimtrain.checkpoints import Checkpoint, MissingVariablesError, ShapeMismatchError
from slimtrain.checkpoints.selection import SHADOW_SUFFIX
from slimtrain.console import log, progress_bar
from slimtrain.errors import UserError
from slimtrain.export.exported import Exported
from slimtrain.flags.net_choice import NetChoice
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.learning.recalibration import PENDING, statistics_lag
from slimtrain.quantization.ranges import rounding_error
from slimtrain.tasks import standalone
from slimtrain.tasks.task import Task
from slimtrain.tasks.weights import Weights

CALIBRATION_EXAMPLES = 256
_CALIBRATION_BATCH = 8
_RUINOUS_ERROR = 0.3


@contextlib.contextmanager
def advising(task: Task[Any], checkpoint: Checkpoint) -> Iterator[None]:
    """Gives the error of a checkpoint that does not fit the task's advice, if it has any."""
    if checkpoint.fault and not task.options.view(NetChoice).graph:
        raise UserError(checkpoint.fault)
    try:
        yield
    except (MissingVariablesError, ShapeMismatchError) as error:
        if advice := task.advice(error, checkpoint):
            raise UserError(f"{error.facts}\n{advice}") from error
        raise


def restore(
    task: Task[Any],
    weights: Weights,
    averaged: bool,
    calibration_data: Callable[[], datasets.Source] | None = None,
    may_run_export: bool = True,
) -> None:
    """Loads the plain weights or their moving averages into the task's model, and says which.

    A quantised model gets the ranges that training found, or else is calibrated on the data.
    """
    if weights.export:
        return _restore_export(
            task, weights.export, averaged, may_run_export and standalone.runs_export(task)
        )
    checkpoint, variables = weights.checkpoint, checkpoints.get_model_variables(task.model)
    with advising(task, checkpoint):
        wanted = checkpoints.averaged(variables) if averaged else variables
        checkpoints.assign_from_checkpoint(checkpoint, wanted)
    which = "the moving averages" if averaged else "the plain weights"
    if not averaged and any(name.endswith(SHADOW_SUFFIX) for name in checkpoint.shapes):
        which += " (--moving_average_decay picks the averaged ones)"
    log.info("Using %s: %s.", checkpoint.path, which)
    task.check_weights(weights)
    _check_lag(task, weights)
    if quantization_ranges(task.model):
        _load_ranges(task, checkpoint, calibration_data)
    return None


def _restore_export(task: Task[Any], exported: Exported, averaged: bool, as_it_is: bool) -> None:
    if averaged:
        raise UserError(f"{exported.path} has one set of weights. Drop --moving_average_decay.")
    log.info("Using %s: an export as %s.", exported.path, exported.format)
    if as_it_is:
        return
    named = checkpoints.get_model_variables(task.model) | quantization_ranges(task.model)
    with advising(task, exported):
        used = {name: variable for name, variable in named.items() if name not in exported.unused}
        checkpoints.assign_from_checkpoint(exported, used)


def _check_lag(task: Task[Any], weights: Weights) -> None:
    """Statistics that lag are used only where their run meant to leave them so, as slim's did."""
    checkpoint, spelling = weights.checkpoint, task.options.spelling
    limit = spelling("max_number_of_steps")
    if PENDING in checkpoint:
        raise UserError(
            f"{checkpoint.path} was saved as its run broke off, before batch norm was "
            f"recalibrated, and would score too low. Run the training again with {limit}="
            f"{checkpoint.global_step} to mend it, or name another checkpoint of the run."
        )
    decays = [norm.decay for norm in batch_norms(task.model) if norm.moves_statistics]
    was_frozen = weights.run and weights.run.flags.get("freeze_batch_norm")
    if statistics_lag(checkpoint, max(decays, default=0.0)) and not was_frozen:
        log.warning(
            "batch norm's moving statistics lag behind the weights after only %d steps, which can "
            "cost much accuracy. For a recalibrated copy, train into a new %s with %s=%s %s=0.",
            *(checkpoint.global_step, spelling("train_dir"), spelling("checkpoint_path")),
            *(shlex.quote(checkpoint.path), limit),
        )


def _load_ranges(
    task: Task[Any], checkpoint: Checkpoint, open_source: Callable[[], datasets.Source] | None
) -> None:
    if quantization.restore_ranges(task.model, checkpoint):
        log.info("Quantising with the ranges that training found.")
        return
    lack = "holds no trained ranges for this model"
    if any(name.endswith("_quant/min") for name in checkpoint.shapes):
        lack = "holds the ranges of slim's quantisation, which rounded at other places"
    if not open_source:
        raise UserError(
            f"{checkpoint.path} {lack}, so quantisation must calibrate them. Name the training "
            "images in --dataset_dir."
        )
    source = open_source()
    # Examples are often sorted by class, so they are taken from all over the split.
    stride = -(-source.num_examples // CALIBRATION_EXAMPLES)
    count = -(-source.num_examples // stride)
    log.info(
        "The checkpoint %s. Calibrating the ranges on %s, from %s.",
        *(lack, errors.counted(count, "image"), source.description),
    )
    batches = datasets.evaluation_input(
        source,
        lambda example, seed: task.with_image_prepared({"image": example["image"]}, seed),
        batch_size=_CALIBRATION_BATCH,
        shard=(0, stride),
    ).map(lambda batch: batch["image"])
    steps = -(-count // _CALIBRATION_BATCH)
    with (
        source.explaining_errors(),
        progress_bar("Calibrating", steps, "batch", iterable=batches) as bar,
    ):
        quantization.calibrate(task.model, bar)
        spread = batches.unbatch().shard(steps, 0).batch(_CALIBRATION_BATCH)
        error = rounding_error(task.model, next(iter(spread)))
    if error > _RUINOUS_ERROR:
        log.warning(
            "rounding to int8 changes this net's outputs by %.0f%%, which can ruin its accuracy. "
            "Train with fake quantisation, or export with --weight_type=int8, which is as small "
            "and rounds only the weights.",
            100 * error,
        )
