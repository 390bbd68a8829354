"""The weights that a verb has opened, and loading them into a model for inference."""

import contextlib
import dataclasses
import functools
import os
import shlex
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from slimtrain import checkpoints, datasets, errors, nets, quantization
from slimtrain.checkpoints import Checkpoint, MissingVariablesError, ShapeMismatchError
from slimtrain.checkpoints.path_kinds import open_any
from slimtrain.checkpoints.selection import SHADOW_SUFFIX
from slimtrain.console import log, progress_bar
from slimtrain.errors import UserError
from slimtrain.export.exported import Exported, open_export
from slimtrain.flags import Layer, Options
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.learning.recalibration import PENDING, statistics_lag
from slimtrain.nets import registry as net_registry
from slimtrain.tasks import export_metadata, fitted_file, run_file
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.run_images import RunImages

if TYPE_CHECKING:
    from slimtrain.tasks.task import Task

Misfit = MissingVariablesError | ShapeMismatchError

CALIBRATION_EXAMPLES = 256
_CALIBRATION_BATCH = 8


@dataclasses.dataclass(frozen=True)
class Weights:
    """An open checkpoint, and what is known of where it comes from.

    Attributes:
        checkpoint: The tensors.
        run: The `run.yaml` of the run that wrote it, if slimtrain did.
        published: Its row, if `--pretrained` fetched it.
        is_resumed: Whether it is the last one of the run that is now to go on.
    """

    checkpoint: Checkpoint
    run: RunFile | None = None
    published: nets.Published | None = None
    is_resumed: bool = False

    def __post_init__(self) -> None:
        if self.run and self.run.net:
            net_registry.describe(self.run.flags["model_name"], self.run.net)

    @classmethod
    def of(cls, checkpoint: Checkpoint | str) -> Self:
        """Opens a checkpoint or an export, and reads the record that goes with it."""
        if not isinstance(checkpoint, Checkpoint):
            checkpoint = open_export(checkpoint) or open_any(checkpoint)
        if isinstance(checkpoint, Exported):
            return cls(checkpoint, export_metadata.run_of(checkpoint))
        return cls(checkpoint, run_file.beside(checkpoint.path))

    @property
    def export(self) -> Exported | None:
        """The checkpoint, if it is an export."""
        return self.checkpoint if isinstance(self.checkpoint, Exported) else None

    def fitted(self, averaged: bool) -> dict[str, np.ndarray]:
        """Returns the `Scores.fitted` of the validation of the plain or the averaged weights."""
        if self.export:
            return {k: np.asarray(x) for k, x in self.export.metadata.get("fitted", {}).items()}
        directory, step = os.path.dirname(self.checkpoint.path), self._step
        return fitted_file.read(directory, step, averaged) if self.run else {}

    @property
    def _step(self) -> int | None:
        """Its name tells it even after its run has pruned it."""
        named = checkpoints.step_in_name(self.checkpoint.path)
        return self.checkpoint.global_step if named is None else named

    @functools.cached_property
    def images(self) -> RunImages | None:
        """Those that its run trained on and held back, if the run has recorded them."""
        if self.export:
            return export_metadata.images_of(self.export)
        return RunImages.read(os.path.dirname(self.checkpoint.path)) if self.run else None


def open_pretrained(options: Options, path_field: str) -> Weights | None:
    """Returns the weights that `--pretrained` asks for, if it does."""
    stated = options.having("pretrained", "model_name", "image_size", "image_width", path_field)
    if not stated.get("pretrained"):
        return None
    if "model_name" not in options.origins:
        raise UserError("--pretrained needs to know the net. Add --model_name.")
    if stated[path_field] and options.origins.get(path_field, Layer.DEFAULT).is_users:
        raise UserError("--pretrained and --checkpoint_path both name the weights. Drop one.")
    name = stated["model_name"]
    net = net_registry.describe(name) if net_registry.is_of_a_hub(name) else nets.spec(name)
    height, width = net.sides(stated.get("image_size") or net.image_size)
    sides = height, stated.get("image_width") or width
    checkpoint, published = net_registry.open_pretrained(net, sides)
    return Weights(checkpoint, published=published)


def open_named(options: Options, path_field: str) -> Weights | None:
    """Opens the weights that the flag of that field or `--pretrained` names, if either does."""
    path = getattr(options, path_field)
    return open_pretrained(options, path_field) or (Weights.of(path) if path else None)


def missing(options: Options) -> UserError:
    """Returns the error for a command that needs weights and names none."""
    other = ", or --pretrained" if options.having("pretrained") else ""
    return UserError(f"there are no weights to use. Give {options.spelling('checkpoint')}{other}.")


@contextlib.contextmanager
def advising(task: "Task[Any]", checkpoint: Checkpoint) -> Iterator[None]:
    """Gives the error of a checkpoint that does not fit the task's advice, if it has any."""
    if checkpoint.fault and not task.options.having("graph").get("graph"):
        raise UserError(checkpoint.fault)
    try:
        yield
    except (MissingVariablesError, ShapeMismatchError) as error:
        if advice := task.advice(error, checkpoint):
            raise UserError(f"{error.facts}\n{advice}") from error
        raise


def restore(
    task: "Task[Any]",
    weights: Weights,
    averaged: bool,
    calibration_data: Callable[[], datasets.Source] | None = None,
) -> None:
    """Loads the plain weights or their moving averages into the task's model, and says which.

    A quantised model gets the ranges that training found, or else is calibrated on the data.
    """
    if weights.export:
        return _restore_export(task, weights.export, averaged)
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


def _restore_export(task: "Task[Any]", exported: Exported, averaged: bool) -> None:
    if averaged:
        raise UserError(f"{exported.path} has one set of weights. Drop --moving_average_decay.")
    log.info("Using %s: an export as %s.", exported.path, exported.format)
    if task.runs_export:
        return
    named = checkpoints.get_model_variables(task.model) | quantization_ranges(task.model)
    with advising(task, exported):
        used = {name: variable for name, variable in named.items() if name not in exported.unused}
        checkpoints.assign_from_checkpoint(exported, used)


def _check_lag(task: "Task[Any]", weights: Weights) -> None:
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
    task: "Task[Any]", checkpoint: Checkpoint, open_source: Callable[[], datasets.Source] | None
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
        "The checkpoint %s. Calibrating the ranges on %s of %s.",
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
