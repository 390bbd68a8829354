"""The weights that a verb has opened, with the record of the run that wrote them."""

import dataclasses
import functools
import os
from typing import Any, Self

import numpy as np

from slimtrain import checkpoints, nets
from slimtrain.checkpoints import Checkpoint, MissingVariablesError, ShapeMismatchError
from slimtrain.checkpoints.path_kinds import open_any
from slimtrain.errors import UserError
from slimtrain.export.exported import Exported, open_export
from slimtrain.flags import Options
from slimtrain.flags.net_choice import NetChoice
from slimtrain.nets import registry as net_registry
from slimtrain.nets.hub import old_names
from slimtrain.tasks import fitted_file, run_file, run_images
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.run_images import RunImages

Misfit = MissingVariablesError | ShapeMismatchError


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
        if (run := self.run) and run.net and old_names.are_in(self.checkpoint):
            checkpoint = old_names.upgraded(self.checkpoint)
            net = old_names.upgraded_record(run.net, checkpoint, run.flags.get("image_width"))
            object.__setattr__(self, "checkpoint", checkpoint)
            object.__setattr__(self, "run", dataclasses.replace(run, net=net))

    @classmethod
    def of(cls, checkpoint: Checkpoint | str) -> Self:
        """Opens a checkpoint or an export, and reads the record that goes with it."""
        if not isinstance(checkpoint, Checkpoint):
            checkpoint = open_export(checkpoint) or open_any(checkpoint)
        if isinstance(checkpoint, Exported):
            return cls(checkpoint, run_file.parse(checkpoint.metadata["run"], checkpoint.path))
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
            name = str(self.export.metadata.get("images"))
            return RunImages.read(run_images.cached_for_export(name)) if name.isalnum() else None
        return RunImages.read(os.path.dirname(self.checkpoint.path)) if self.run else None


def open_pretrained(options: Options, path_field: str) -> Weights | None:
    """Returns the weights that `--pretrained` asks for, if it does."""
    stated = options.view(NetChoice)
    if not stated.pretrained:
        return None
    field = "model_variant" if stated.model_variant else "model_name"
    if not (name := stated.name) or field not in options.origins:
        raise UserError(f"--pretrained needs to know the net. Add --{field}.")
    if getattr(options, path_field) and options.is_users(path_field):
        flag = options.spelling(path_field)
        raise UserError(f"--pretrained and {flag} both name the weights. Drop one.")
    if name in nets.segmentation.variants() and name not in nets.names():
        raise UserError(f"{name} has no published weights. Name some, or take another net.")
    net = net_registry.describe(name) if net_registry.is_hub_model(name) else nets.spec(name)
    size: Any = stated.image_size or net.image_size
    height, width = net.sides(size)
    sides = height, stated.image_width or width
    checkpoint, published = net_registry.open_pretrained(net, sides)
    return Weights(checkpoint, published=published)


def open_named(options: Options, path_field: str) -> Weights | None:
    """Opens the weights that the flag of that field or `--pretrained` names, if either does."""
    path = getattr(options, path_field)
    return open_pretrained(options, path_field) or (Weights.of(path) if path else None)


def missing(options: Options) -> UserError:
    """Returns the error for a command that needs weights and names none."""
    other = ", or --pretrained" if "pretrained" in options.declarations() else ""
    return UserError(f"there are no weights to use. Give {options.spelling('checkpoint')}{other}.")
