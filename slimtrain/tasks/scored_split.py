"""The examples that an evaluation scores, and what becomes of those that the run trained on."""

import dataclasses
import os
from typing import Any

import numpy as np

from slimtrain import datasets, errors
from slimtrain.console import log
from slimtrain.datasets.splits import group_names, split_names
from slimtrain.datasets.splits.image_set import ImageSet
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer
from slimtrain.flags.data import Groups
from slimtrain.flags.evaluate import Evaluation
from slimtrain.flags.net_choice import NetChoice
from slimtrain.tasks import run_file, splits
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.weights import Weights

MOST_SHARED = 0.1


@dataclasses.dataclass(frozen=True)
class Choice:
    """Some data, and the weights that are to be scored on it."""

    kind: Kind
    dataset: datasets.Dataset
    weights: Weights
    targets: datasets.Targets

    def split(self, options: Evaluation) -> datasets.Source:
        """Returns the split that the options ask for, or the one that it was held back from."""
        name, default = options.dataset_split_name, _default_split(options)
        if self._is_held_back(options):
            name, default = self._trained.dataset_split_name, "train"
        return self.dataset.split(
            name,
            default=default,
            targets=self.targets,
            labels_offset=options.view(NetChoice).labels_offset,
            validation_fraction=options.validation_fraction,
        )

    def examples(self, options: Evaluation) -> tuple[datasets.Source, np.ndarray]:
        """Returns the examples to score, and for each whether it is one that was `seen`.

        Raises:
            UserError: So many were trained on that a score would mislead.
        """
        source, trained = self.split(options), self._trained_images()
        if trained is None and self._is_held_back(options):
            source = self.split(self._as_in_training(options))
        shared = seen(trained or ImageSet(), source, options)
        named = (options.dataset_split_name or "").lower()
        is_asked_for = named in ("train", "training", self._trained.dataset_split_name)
        if not shared.any() or (options.trained_images or is_asked_for) in ("score", True):
            return source, shared
        is_own_split = source.split and not options.validation_fraction
        leaves_out = options.trained_images or self._is_held_back(options) or not is_own_split
        if leaves_out and not shared.all():
            source = unseen(source, shared)
            return source, np.zeros(source.num_examples, bool)
        if shared.mean() > MOST_SHARED and source.is_official:
            log.warning("%s It is scored whole, as slim did.", _overlap(source, shared))
        elif shared.mean() > MOST_SHARED:
            cure = "" if shared.all() else " --trained_images=leave_out scores the others."
            raise UserError(
                f"{_overlap(source, shared)} Give --dataset_dir images that it has not seen.{cure} "
                "To score them all the same, add --trained_images=score."
            )
        return source, shared

    @property
    def _trained(self) -> Any:
        """The options of the run."""
        flags = self.kind.flags.by_field(self.weights.run.flags) if self.weights.run else {}
        return Draft(self.kind.flags).add(Layer.RUN, flags).options

    def _is_held_back(self, options: Evaluation) -> bool:
        """Whether the split that is asked for lies within the training split."""
        trained = self._trained
        holds_back = trained.validation_fraction or trained.folds
        is_known = holds_back and (self.weights.images or trained.dataset_dir)
        if not is_known or options.validation_fraction is not None:
            return False
        wanted = split_names.role(options.dataset_split_name or _default_split(options))
        roles = split_names.HELD_OUT[:1] if self.dataset.held_out_split else split_names.HELD_OUT
        return wanted in roles and not self.dataset.validation_split

    def _trained_images(self) -> ImageSet | None:
        """A run of 0.1.0 has no record of them, so they are read where it had them."""
        if images := self.weights.images:
            return images.trained
        trained = self._trained
        if not trained.dataset_dir:
            return None
        is_here = trained.dataset_dir == run_file.anchored(self.dataset.path)
        try:
            data = self.dataset if is_here else splits.open_dataset(trained, self.kind.target_kind)
            return ImageSet.read(splits.for_training(data, trained).reader)
        except UserError:
            return None

    def _as_in_training(self, options: Evaluation) -> Evaluation:
        """With the run's data gone, a folder of its name is taken for that data, moved."""
        fraction, places = self._trained.validation_fraction, (options, self._trained)
        if len({os.path.basename(os.path.abspath(x.dataset_dir or "")) for x in places}) > 1:
            raise UserError(
                f"the run held images back in {self._trained.dataset_dir}, which is gone. If these "
                f"are the same images, add --validation_fraction={fraction}. If they are others, "
                "add --validation_fraction=0."
            )
        held = {"dataset_split_name": "validation", "validation_fraction": fraction}
        return dataclasses.replace(options, **held)


def seen(trained: ImageSet, source: datasets.Source, options: Groups) -> np.ndarray:
    """Returns for each example whether its image, or a near-duplicate of it, was trained on."""
    if not trained:
        return np.zeros(source.num_examples, bool)
    if options.group_by == group_names.NOTHING:
        return trained.copies_in(source.reader)
    return trained.near_duplicates_in(source)


def unseen(source: datasets.Source, shared: np.ndarray) -> datasets.Source:
    """Returns the examples that are not `shared` with training, and logs how many are."""
    if not shared.any():
        return source
    log.info(
        "Leaving out %s that the run trained on, as copies or near-duplicates.",
        errors.counted(shared.sum(), "image"),
    )
    description = f"the part of {source.description} that was not trained on"
    return source.subset(np.flatnonzero(~shared), description=description)


def for_validation(source: datasets.Source, shared: np.ndarray) -> datasets.Source:
    """Returns the examples that are not `shared` with training, of which there must be some."""
    if shared.all():
        raise UserError(
            f"{_overlap(source, shared)} Validate on others, or leave validation out with "
            "--eval_every_n_steps= (an empty value). If they only look alike, start a run with "
            "--group_by=nothing."
        )
    return unseen(source, shared)


def _overlap(source: datasets.Source, shared: np.ndarray) -> str:
    return (
        f"the weights were trained on {shared.sum():,} of the "
        f"{errors.counted(len(shared), 'image')} in {source.description}, or on near-duplicates "
        f"of them, such as {source.name_of(int(shared.argmax()))}, so a score on them would "
        "mislead."
    )


def _default_split(options: Evaluation) -> str:
    return options.declarations()["dataset_split_name"].default
