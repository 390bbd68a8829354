"""Restores variables from a checkpoint, all or nothing."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from slimtrain.checkpoints.checkpoint import Checkpoint
from slimtrain.checkpoints.mismatches import (
    Mismatch,
    MissingVariablesError,
    ShapeMismatchError,
    check_shadows,
)
from slimtrain.checkpoints.path_kinds import open_checkpoint
from slimtrain.console import log
from slimtrain.errors import UserError, counted, listing
from slimtrain.storage import files
from slimtrain.variables import Variables, backing, by_name


@dataclasses.dataclass(frozen=True)
class RestoreReport:
    """What a restore did. Variables are listed by their names in the checkpoint.

    Attributes:
        path: The checkpoint that was read.
        restored: The variables that were set.
        missing: Those that the checkpoint lacks, which `ignore_missing_vars` left as they were.
        adapted: The kernels that `adapt_input_channels` fitted to the model's channels.
    """

    path: str
    restored: tuple[str, ...]
    missing: tuple[str, ...] = ()
    adapted: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [f"Restored {counted(len(self.restored), 'variable')} from {self.path}"]
        if self.missing:
            parts.append(f"{len(self.missing):,} not found")
        if self.adapted:
            parts.append(f"adapted the input channels of {', '.join(self.adapted)}")
        return "; ".join(parts)


@dataclasses.dataclass(frozen=True)
class _Assignment:
    name: str
    variable: tf.Variable
    adapt: bool


def assign_from_checkpoint(
    model_path: files.Path | Checkpoint,
    var_list: Variables,
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
    *,
    adapt_input_channels: bool = False,
) -> RestoreReport:
    """Sets variables to their values in a checkpoint. If it fails, none has changed.

    Args:
        model_path: Anything that `open_checkpoint` takes.
        var_list: A model, a list of variables, or a dict from the name in the checkpoint to a
            variable or a list of them.
        ignore_missing_vars: Skip names that the checkpoint lacks, unless it lacks them all.
        reshape_variables: Accept another shape that has as many elements.
        adapt_input_channels: Fit a first kernel for 3 channels to the model's: summed for one
            channel, and tiled and scaled by 3/n for n.

    Returns:
        A report of the names that were restored, missing and adapted.

    Raises:
        MissingVariablesError: The checkpoint lacks some of the names.
        ShapeMismatchError: It holds some in another shape.
    """
    return assign_from_checkpoint_fn(
        model_path,
        var_list,
        ignore_missing_vars,
        reshape_variables,
        adapt_input_channels=adapt_input_channels,
    )()


def assign_from_checkpoint_fn(
    model_path: files.Path | Checkpoint,
    var_list: Variables,
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
    *,
    adapt_input_channels: bool = False,
) -> Callable[[], RestoreReport]:
    """Returns a function that does `assign_from_checkpoint` with these arguments, for an `init_fn`.

    Names, shapes and types are checked now, so a checkpoint that does not fit is refused at once.
    """
    targets = _targets(var_list)
    checkpoint = open_checkpoint(model_path)
    missing = tuple(name for name in targets if name not in checkpoint)
    check_shadows(checkpoint, missing)
    if len(missing) == len(targets) or (missing and not ignore_missing_vars):
        raise MissingVariablesError(checkpoint, missing, targets)
    found = {name: variables for name, variables in targets.items() if name in checkpoint}
    plan = _plan(checkpoint, found, reshape_variables, adapt_input_channels)
    adapted = tuple(dict.fromkeys(item.name for item in plan if item.adapt))
    report = RestoreReport(checkpoint.path, tuple(found), missing, adapted)

    def restore() -> RestoreReport:
        stored = checkpoint.read(found)
        values = [_fitted(stored[item.name], item, checkpoint.path) for item in plan]
        for item, value in zip(plan, values, strict=True):
            item.variable.assign(value)
        if missing:
            log.warning("not in %s, and left as they were:\n%s", report.path, listing(missing))
        return report

    return restore


def _targets(var_list: Variables) -> dict[str, list[tf.Variable]]:
    targets = {}
    for name, value in by_name(var_list).items():
        variables = list(map(backing, value if isinstance(value, list | tuple) else [value]))
        if not isinstance(name, str) or not all(hasattr(v, "assign") for v in variables):
            raise UserError(
                f"var_list must map names in the checkpoint to variables, but maps {name!r} to "
                f"{type(value).__name__}. Pass built variables."
            )
        if variables:
            targets[name] = variables
    if not targets:
        raise UserError(
            "there are no variables to restore. Build the model first, and check that the scopes "
            "do not exclude everything."
        )
    return targets


def _plan(
    checkpoint: Checkpoint, targets: dict[str, list[tf.Variable]], reshape: bool, adapt: bool
) -> list[_Assignment]:
    plan, mismatches = [], []
    for name, variables in targets.items():
        for variable in variables:
            _check_type(checkpoint, name, variable.dtype)
            shapes = Mismatch(name, checkpoint.shapes[name], tuple(variable.shape))
            same_size = math.prod(shapes.checkpoint) == math.prod(shapes.model)
            if shapes.checkpoint == shapes.model or (reshape and same_size):
                plan.append(_Assignment(name, variable, adapt=False))
            elif adapt and shapes.is_adaptable:
                plan.append(_Assignment(name, variable, adapt=True))
            else:
                mismatches.append(shapes)
    if mismatches:
        raise ShapeMismatchError(checkpoint.path, mismatches, checkpoint.shapes)
    return plan


def _check_type(checkpoint: Checkpoint, name: str, wanted: tf.DType) -> None:
    """Refuses to restore floats into integers or the reverse, except for a scalar counter."""
    stored = checkpoint.dtypes[name]
    kinds = {"float" if t.is_floating else "int" if t.is_integer else t for t in (stored, wanted)}
    is_counter = kinds == {"float", "int"} and math.prod(checkpoint.shapes[name]) == 1
    if len(kinds) > 1 and not is_counter:
        raise UserError(
            f"{name} is {stored.name} in {checkpoint.path} and {wanted.name} in the model. "
            "Leave it out, or change the variable's type."
        )


def _fitted(stored: np.ndarray, item: _Assignment, path: str) -> np.ndarray:
    shape, dtype = tuple(item.variable.shape), item.variable.dtype
    stored = _with_channels(stored, shape[-2]) if item.adapt else stored.reshape(shape)
    if stored.dtype == dtype.as_numpy_dtype or dtype == tf.string:
        return stored
    with np.errstate(over="ignore", invalid="ignore"):
        value = stored.astype(dtype.as_numpy_dtype)
    intact = np.isfinite(value) == np.isfinite(stored) if dtype.is_floating else value == stored
    if not intact.all():
        raise UserError(
            f"{item.name} in {path} holds values that {dtype.name} cannot. "
            f"Make the variable {stored.dtype}, or leave it out."
        )
    return value


def _with_channels(kernel: np.ndarray, count: int) -> np.ndarray:
    """Returns a kernel for `count` channels that answers a gray image like the RGB kernel."""
    kernel = kernel.astype(np.float64)
    if count == 1:
        return kernel.sum(axis=-2, keepdims=True)
    return kernel.take(np.arange(count) % 3, axis=-2) * (3 / count)
