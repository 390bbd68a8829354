"""`--preset=finetune`: settings that follow from the data and the starting weights alone."""

import dataclasses
import json
import math
import shlex
from typing import Any, NamedTuple

import numpy as np

from slimtrain import checkpoints, datasets, preprocessing
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.declaring import as_written
from slimtrain.tasks import run_file
from slimtrain.tasks.classification import starting, validating
from slimtrain.tasks.classification.augmenting import AT_THEIR_OWN_SCALE
from slimtrain.tasks.classification.classifier import Classifier
from slimtrain.tasks.training import Trainer

# Adam moves each weight by about the rate, whatever its size, and nets differ tenfold in that size.
RATE_OVER_WEIGHT = 0.015
HEAD_RATE_MULTIPLIER = 3.0
# The run sees this many images for each unit of the square root of their number. Photos are
# augmented more, and so take longer to learn.
EXPOSURE, EXPOSURE_OF_PHOTOS = 1000, 1500
FEWEST_EPOCHS, MOST_EPOCHS = 5, 100
# A net that sees each photo this often would learn it by heart.
MANY_EPOCHS = 20
WARMUP_SHARE = 0.1
VALIDATIONS = 5
HELD_BACK_SHARE, MOST_HELD_BACK = 0.15, 5000
SMALLEST_SOUND_BATCH = 8
SMALLEST_PHOTO = 64
# A crop of a quarter of the area then still has a pixel for each of the net's.
SIDE_OVER_INPUT = 2
_SAMPLES = 32


def check(options: ClassifierTraining) -> None:
    if not (options.checkpoint_path or options.pretrained):
        raise UserError(
            "--preset=finetune needs weights to start from. Add --checkpoint_path, or --pretrained "
            "with --model_name."
        )


def with_held_back(options: ClassifierTraining, source: datasets.Source) -> ClassifierTraining:
    """Holds a part of the data back if it has no split to validate on."""
    declined = "eval_every_n_steps" in options.given and not options.eval_every_n_steps
    can_spare = source.labels is not None and np.bincount(source.labels).max() > 1
    if declined or not can_spare or validating.is_possible(options):
        return options
    fraction = _rounded(min(HELD_BACK_SHARE, MOST_HELD_BACK / source.num_examples))
    return options.falling_back_on({"validation_fraction": fraction}, "the preset")


def complete(
    trainer: Trainer[ClassifierTraining], classifier: Classifier, source: datasets.Source
) -> ClassifierTraining:
    """Returns the options with the preset's choice for each flag that the user left out."""
    options = trainer.options
    checkpoint = starting.checkpoint_of(options)
    count = options.num_examples or source.num_examples
    samples = _samples(source)
    are_photos = _are_photos(samples)
    exposure = EXPOSURE_OF_PHOTOS if are_photos else EXPOSURE
    epochs = min(max(round(exposure / math.sqrt(count)), FEWEST_EPOCHS), MOST_EPOCHS)
    seen = options.batch_size * (trainer.total_clones if options.sync_batch_norm else 1)
    basics = {
        "optimizer": "adamw",
        "learning_rate_decay_type": "cosine",
        "num_epochs": epochs,
        "label_smoothing": 0.1,
        "augmentation": "crop_and_flip" if are_photos else "shift",
        "shrink_images_to": _enough_side(classifier, samples),
        "freeze_batch_norm": seen < SMALLEST_SOUND_BATCH and not options.sync_batch_norm,
        **_restoring(options, classifier, checkpoint),
    }
    options = options.falling_back_on(basics, "the preset")
    # The rest follows from those, whether the user or the preset chose them.
    trainer = dataclasses.replace(trainer, options=options).limited(count, options.batch_size)
    steps = trainer.options.max_number_of_steps or 0
    values = _rates(options, checkpoint)
    epoch = trainer.schedule_epoch(count, options.batch_size)
    values["warmup_epochs"] = _rounded(WARMUP_SHARE * steps / epoch)
    if options.augmentation == "crop_and_flip" and steps / epoch >= MANY_EPOCHS:
        values["randaugment_magnitude"] = 5
        values |= {"mixup_alpha": 0.2, "cutmix_alpha": 1} if options.batch_size > 1 else {}
    if validating.is_possible(options):
        values["eval_every_n_steps"] = math.ceil(steps / VALIDATIONS) or None
    return options.falling_back_on(values, "the preset").with_optimizer_defaults()


def announce(before: ClassifierTraining, after: ClassifierTraining) -> None:
    """Prints what was chosen or detected, as flags that can be pasted."""
    chosen = [
        shlex.quote(f"--{name}={_written(value)}")
        for name, value in after.values().items()
        if value != as_written(getattr(before, name))
    ]
    log.info("The preset chose: %s", " ".join(chosen) or "nothing, since every flag is set.")


def _restoring(
    options: ClassifierTraining, classifier: Classifier, checkpoint: checkpoints.Checkpoint
) -> dict[str, Any]:
    run = run_file.beside(checkpoint.path)
    names = run.class_names if run else None
    renamed = bool(names and classifier.class_names and names != classifier.class_names)
    shapes = starting.shapes_of(classifier.build())
    stored = starting.stored_shapes(options, checkpoint)
    first = next(iter(shapes))
    # A head of the right size is as useless as any other if it was for other classes.
    heads = starting.unfitting_heads(classifier, shapes, {} if renamed else stored)
    return {
        "checkpoint_exclude_scopes": heads or None,
        "adapt_input_channels": stored.get(first, shapes[first]) != shapes[first],
    }


def _rates(options: ClassifierTraining, checkpoint: checkpoints.Checkpoint) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if options.optimizer in ("adam", "adamw", "rmsprop"):
        # RMSProp's momentum sums the steps, where Adam's averages them.
        scale = 1 - options.rmsprop_momentum if options.optimizer == "rmsprop" else 1
        rate = RATE_OVER_WEIGHT * scale * _typical_weight(checkpoint)
        values |= {"learning_rate": _rounded(rate), "opt_epsilon": 1e-8}
    # A rate that the user chose is meant for the head too.
    if values and options.checkpoint_exclude_scopes and "learning_rate" not in options.given:
        values["head_rate_multiplier"] = HEAD_RATE_MULTIPLIER
    return values


def _typical_weight(checkpoint: checkpoints.Checkpoint) -> float:
    """Returns the median over the kernels of their root mean square."""
    names = [
        name
        for name, shape in checkpoint.shapes.items()
        if len(shape) > 1 and name.endswith(("weights", "kernel")) and "depthwise" not in name
    ]
    sizes = [np.sqrt(np.mean(np.square(checkpoint.read([n])[n], dtype=np.float64))) for n in names]
    if not sizes or not (typical := float(np.median(sizes))) > 0:
        raise UserError(f"{checkpoint.path} has no trained kernels. Name another checkpoint.")
    return typical


class _Sample(NamedTuple):
    side: int
    has_colour: bool


def _samples(source: datasets.Source) -> list[_Sample]:
    indices = np.unique(np.linspace(0, source.num_examples - 1, _SAMPLES, dtype=int)).tolist()
    images = (example["image"] for example in map(source.read_slowly, indices) if example)
    return [_Sample(min(x.shape[:2]), bool((x != x[..., :1]).any())) for x in images]


def _are_photos(samples: list[_Sample]) -> bool:
    """Small or grey images may be characters or scans, which a crop or a mirror would falsify."""
    return 2 * sum(x.side >= SMALLEST_PHOTO and x.has_colour for x in samples) > len(samples)


def _enough_side(classifier: Classifier, samples: list[_Sample]) -> int | None:
    """Returns the side to shrink the images to, if a good part of them are twice as large."""
    side = SIDE_OVER_INPUT * classifier.image_size
    resizes = preprocessing.family(classifier.preprocessing_name) not in AT_THEIR_OWN_SCALE
    return side if resizes and 4 * sum(x.side >= 2 * side for x in samples) > len(samples) else None


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={json.dumps(item)}" for name, item in value.items())
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
