"""From a program's options to its dataset, and to the splits that it trains on and validates on."""

import contextlib
from typing import Any

import numpy as np

from slimtrain import datasets, errors
from slimtrain.console import log
from slimtrain.datasets import open_data, views
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.datasets.readers.pixel_rules import PixelRules
from slimtrain.datasets.splits import duplicates, split_names
from slimtrain.errors import UserError
from slimtrain.flags import Layer, Options
from slimtrain.flags.data import Data, Labels, LargePhotos, MaskLabels, Pixels
from slimtrain.flags.net_choice import NetChoice
from slimtrain.flags.train import Training, Validation
from slimtrain.tasks import old_code
from slimtrain.tasks.weights import Weights

HELD_BACK_SHARE, MOST_HELD_BACK = 0.15, 5000
# The fingerprints of so many images take a few seconds, which a start or a stop can wait for.
QUICK_TO_READ = 10_000
# The other verbs read data as the run did. Its targets hold the rest of that.
READING_FLAGS = (*Pixels.declarations(), *Labels.declarations(), "mask_threshold", "group_by")


def open_dataset(
    options: Options,
    kind: type[datasets.Targets],
    weights: Weights | None = None,
    needs_labels: bool = True,
    *,
    arrays: Arrays | None = None,
) -> datasets.Dataset:
    """Opens `--dataset_dir`. The data of the weights' own run is read by that run's spec."""
    data = options.view(Data)
    return old_code.dataset_of(options) or datasets.open_dataset(
        arrays or data.dataset_dir,
        kind,
        named_splits=[data.dataset_split_name, options.view(Validation).validation_split_name],
        needs_labels=needs_labels,
        spec=weights.run.detected_spec if weights and weights.run else None,
        **data.pick(["dataset_name", "group_by", *Pixels.declarations(), *Labels.declarations()]),
        **options.view(MaskLabels).pick(MaskLabels.declarations()),
    )


def pixel_rules(options: Options) -> PixelRules:
    return PixelRules.from_flags(**options.view(Pixels).pick(Pixels.declarations()))


def count_classes(options: Any) -> int:
    """Returns the classes of the options' data, which need not be at hand if its name tells."""
    data = options.dataset_dir, options.dataset_name, options.dataset_split_name
    return old_code.classes_of(options) or open_data.count_classes(*data)


def for_training(
    dataset: datasets.Dataset, options: Training, weights: Weights | None = None
) -> datasets.Source:
    """Returns the examples to train on.

    A run that resumes from `weights` holds the same back. If the data has all the classes of their
    run, those keep their labels, and any others follow them.
    """
    images = weights.images if weights and weights.is_resumed else None
    source = dataset.split(
        options.dataset_split_name,
        held_back=images.held_back if images else None,
        trained=images.trained if images else None,
        **_division(options),
        labels_offset=options.view(NetChoice).labels_offset,
    )
    known, names = weights and weights.run and weights.run.class_names, source.class_names
    if not (known and names and source.labels is not None) or names[: len(known)] == known:
        return source
    grown = list(dict.fromkeys([*known, *names]))
    return views.by_name(source, grown) if len(grown) == len(names) else source


def held_back(dataset: datasets.Dataset, options: Training) -> datasets.Source | None:
    """Returns the part of the training split that a run keeps from training, if any."""
    is_divided = options.validation_fraction or options.fold
    return dataset.split("validation", **_division(options)) if is_divided else None


def _division(options: Training) -> dict[str, Any]:
    """Returns the arguments of `Dataset.split` that divide the training split."""
    is_users = options.origins.get("validation_fraction", Layer.COMMAND).is_users
    return {
        "validation_fraction": options.validation_fraction,
        "in_place_of_own": not is_users,
        "fold": _fold(options),
    }


def _fold(options: Training) -> tuple[int, int] | None:
    if not (options.fold and options.folds):
        return None
    if options.fold > options.folds:
        raise UserError(f"there is no fold {options.fold} of {options.folds}. Lower --fold.")
    return options.fold - 1, options.folds


def can_validate(dataset: datasets.Dataset, options: Training) -> bool:
    """Whether there are images to validate on: a split that is named, held back or found."""
    named = options.validation_split_name
    return bool(named or options.validation_fraction or options.folds or dataset.validation_split)


def repeats_training(dataset: datasets.Dataset, source: datasets.Source) -> bool:
    """Whether the data's validation split is all near-duplicates, and not just copies, of these."""
    if not dataset.validation_split or source.num_examples > QUICK_TO_READ:
        return False
    own = dataset.split(default=dataset.validation_split)
    trained, scored = (one.reader.fingerprints() for one in (source, own))
    are_copies = np.isin(scored["digest"], trained["digest"]).all()
    return not are_copies and bool(duplicates.seen(trained, scored, own.strata, warns=False).all())


def share_to_hold_back(source: datasets.Source) -> float:
    """Returns the usual share of the training images to validate on."""
    return float(f"{min(HELD_BACK_SHARE, MOST_HELD_BACK / source.num_examples):.2g}")


def for_validation(
    dataset: datasets.Dataset, options: Training, targets: datasets.Targets
) -> datasets.Source:
    if not can_validate(dataset, options):
        raise UserError(
            "--eval_every_n_steps needs images that training does not see, and this run holds "
            f"none back. Give {options.dataset_dir or 'the data'} a split called validation, name "
            f"another in {options.spelling('validation_split_name')}, or start a run with "
            "--validation_fraction=0.1."
        )
    named = options.validation_split_name
    is_held_back = not named or split_names.role(named) == split_names.VALIDATION
    source = dataset.split(
        named,
        default=dataset.validation_split or "validation",
        targets=targets,
        **(_division(options) if is_held_back else {}),
        labels_offset=options.view(NetChoice).labels_offset,
    )
    if source.split is None:
        raise UserError(
            f"{options.dataset_dir or 'the data'} has no splits. In place of "
            f"{options.spelling('validation_split_name')}, hold images back with "
            "--validation_fraction=0.1."
        )
    return source


def as_read(source: datasets.Source, options: Options) -> datasets.Source:
    """Shrinks large photos if the options ask for it."""
    return views.shrunk(source, options.view(LargePhotos).shrink_images_to)


def cached(
    source: datasets.Source, options: Training, until: contextlib.ExitStack
) -> datasets.Source:
    """Keeps the decoded images in memory, until the stack closes."""
    source = views.cached(source, options.image_cache_mib and options.image_cache_mib << 20)
    if source.cache is not None:
        until.callback(source.cache.close)
    return source


def announce(title: str, source: datasets.Source) -> None:
    log.info("%s: %s, %s.", title, source.description, errors.counted(source.num_examples, "image"))
