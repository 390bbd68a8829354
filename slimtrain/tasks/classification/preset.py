"""`--preset=finetune`: settings that follow from the data, the weights and the hardware.

It fits the head to features that are computed once, and goes on to train the body if that is quick.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import keras
import numpy as np

from slimtrain import checkpoints, datasets
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.evaluation import cost
from slimtrain.flags import Draft, Layer
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.draft import Values
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.layers.scope import join
from slimtrain.model_deploy import nvidia
from slimtrain.tasks import presets, splits, warm_start
from slimtrain.tasks.classification.augmentation import AT_THEIR_OWN_SCALE
from slimtrain.tasks.classification.head import Head
from slimtrain.tasks.classification.net_source import Net
from slimtrain.tasks.option_sources import Setting
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.task import Task
from slimtrain.tasks.weights import Weights

HEAD_RATE_MULTIPLIER = 3.0
# The run sees this many images for each unit of the square root of their number. Photos are
# augmented more, and so take longer to learn.
EXPOSURE, EXPOSURE_OF_PHOTOS = 1000, 1500
FEWEST_EPOCHS, MOST_EPOCHS = 5, 100
# A net that sees each photo this often would learn it by heart.
MANY_EPOCHS = 20
WARMUP_SHARE = 0.1
VALIDATIONS = 5
# Batch norm that trains moves the features away from the fitted head. With a smaller batch or
# fewer steps, the net does not win that back.
SMALLEST_SOUND_BATCH, FEWEST_STEPS_WITH_BATCH_NORM = 16, 100
SMALLEST_USABLE_BATCH = 4
SMALLEST_PHOTO = 64
# A crop of a quarter of the area then still has a pixel for each of the net's.
SIDE_OVER_INPUT = 2
_SAMPLES = 32
# A run without steps takes the optimizer that adds nothing to its checkpoint.
_NO_STEPS = "sgd"
# The body is trained for this many seconds at most: one for each image, within these bounds.
FEWEST_SECONDS, MOST_SECONDS = 600, 4 * 3600
# With less than this share of its epochs, or fewer images for each class, it gains little.
LEAST_SHARE_OF_EPOCHS, FEWEST_FOR_A_CLASS = 1 / 3, 10
FIRST_LAYERS_RATE = 0.3
TAUGHT = {"teacher_weight": 0.75, "teacher_temperature": 2.0}
# From this ratio of the largest class to the smallest on, accuracy would mislead.
UNEQUAL = 3
# On a GPU, the largest of these that takes at most this share of its memory and leaves these steps.
LARGE_BATCHES, SHARE_OF_MEMORY, ENOUGH_STEPS = (64, 128), 0.5, 500


class _Model(NamedTuple):
    """The net as the run will build it, for the preset to measure."""

    net: Net
    model: keras.Model
    targets: datasets.Targets

    @property
    def has_plain_head(self) -> bool:
        """Whether its last layer can be fitted to features."""
        return not self.net.options.simulates_int8 and bool(
            Head.find(self.model, self.net.backbone)
        )


def choose(
    given: Draft[ClassifierTraining],
    setting: Setting,
    kind: type[Task[ClassifierTraining]],
    unfit_flags: Collection[str],
) -> Values:
    """Returns a choice for each flag of a new run, and prints those that are taken.

    It goes in rounds, since each follows from the last, whether the user or the preset chose.
    """
    weights, draft = setting.weights, given
    if weights and weights.is_resumed:
        check_resumed(draft.options, weights.run)
    if not (weights and draft.options.preset) or weights.is_resumed:
        return {}

    def take(values: Values) -> None:
        nonlocal draft
        draft = draft.add(Layer.PRESET, {k: x for k, x in values.items() if k not in unfit_flags})

    take(presets.held_back(draft, setting))
    source, net = setting.source(draft.options), Net(draft.options)
    targets = kind.target_kind.of(source)
    built = _Model(net, net.build(targets.count), targets)
    work = cost.multiply_adds(built.model)
    take(_restoring(built, weights))
    if "class_weights" not in unfit_flags:
        take(_balance(source))
    take(_basics(draft, setting, source, built, work))
    count = setting.epoch_size(draft.options)
    take(_for_gpus(draft.options, setting, built, count))
    steps = setting.replicas.step_limit(draft.options, count) or 0
    # A limit of 0 that the user set may yet be raised.
    if steps or draft.options.optimizer != _NO_STEPS:
        take(_freezing(draft, setting, built, steps))
        take(_rates(draft, setting, built))
    take(_pace(draft.options, setting))
    take(kind.defaults(draft.options))
    presets.announce(draft.options)
    _foretell(draft.options, setting, source, work)
    return draft.since(given)


def check_resumed(options: ClassifierTraining, run: RunFile | None) -> None:
    """Refuses to go on with a run for which the preset's choices were not made."""
    presets.check_resumed(options, run)
    flags, origins = (run.flags, run.origins or {}) if run else ({}, {})
    is_head_alone = origins.get("optimizer") == "preset" and flags.get("optimizer") == _NO_STEPS
    if is_head_alone and (options.max_number_of_steps or options.num_epochs):
        raise UserError(
            f"the run in {options.train_dir} only fitted its head, and the preset chose no rates "
            "for more. To train the body too, give the same command a new --train_dir."
        )


def _balance(source: datasets.Source) -> dict[str, Any]:
    counts = np.unique(source.labels, return_counts=True)[1] if source.labels is not None else [1]
    if max(counts) < UNEQUAL * min(counts):
        return {}
    return {"class_weights": "balanced", "best_metric": "mean_recall"}


def _basics(
    draft: Draft[ClassifierTraining],
    setting: Setting,
    source: datasets.Source,
    built: _Model,
    work: int,
) -> dict[str, Any]:
    options, samples = draft.options, _samples(source)
    are_photos, count = _are_photos(samples), setting.epoch_size(options)
    exposure = EXPOSURE_OF_PHOTOS if are_photos else EXPOSURE
    wanted = min(max(round(exposure / math.sqrt(count)), FEWEST_EPOCHS), MOST_EPOCHS)
    epoch = cost.seconds(work, count, True, setting.replicas.total_clones)
    # Workers may have other cores, and must agree.
    epoch = setting.replicas.config.exchange(round(epoch * 1000))[0] / 1000 or epoch
    epochs = min(wanted, int(min(max(count, FEWEST_SECONDS), MOST_SECONDS) / epoch))
    values: dict[str, Any] = {
        "fit_head": built.has_plain_head,
        "shrink_images_to": _enough_side(built, samples),
    }
    if options.teacher:
        values |= TAUGHT
    elif built.has_plain_head and "num_epochs" not in draft and "max_number_of_steps" not in draft:
        is_slow = epochs < LEAST_SHARE_OF_EPOCHS * wanted
        if is_slow or count < FEWEST_FOR_A_CLASS * built.targets.count:
            cause = (
                f"take {presets.duration(wanted * epoch)} here" if is_slow else "need more images"
            )
            log.info(
                "Only the head is fitted. The body would %s. --num_epochs trains it too.",
                cause,
            )
            return values | {
                "max_number_of_steps": 0,
                "freeze_batch_norm": True,
                "optimizer": _NO_STEPS,
                "learning_rate_decay_type": "fixed",
            }
    return values | {
        "optimizer": "adamw",
        "learning_rate_decay_type": "cosine",
        "num_epochs": max(epochs, 1),
        "augmentation": "crop_and_flip" if are_photos else "shift",
    }


def _for_gpus(
    options: ClassifierTraining, setting: Setting, built: _Model, count: int
) -> dict[str, Any]:
    """Takes bfloat16, and a batch that keeps a GPU busy and leaves the run enough steps."""
    replicas, config = setting.replicas, setting.replicas.config
    if not (config.gpus and replicas.step_limit(options, count)):
        return {}
    # Workers may have other GPUs, and must agree.
    memory = min(config.exchange(min(map(nvidia.memory_bytes, config.gpus))))
    fitting = SHARE_OF_MEMORY * memory / max(cost.training_bytes(built.model), 1)
    # A run whose length is in steps has no epochs, and a larger batch would only prolong it.
    images = (options.num_epochs or 0) * count * options.batch_size / replicas.global_batch(options)
    sizes = [size for size in LARGE_BATCHES if size <= min(fitting, images / ENOUGH_STEPS)]
    values: dict[str, Any] = {"batch_size": max(sizes)} if sizes else {}
    return values | presets.precision(config, options)


def _foretell(
    options: ClassifierTraining, setting: Setting, source: datasets.Source, work: int
) -> None:
    replicas, count = setting.replicas, source.num_examples
    steps = replicas.step_limit(options, setting.epoch_size(options)) or 0
    trained = steps * replicas.global_batch(options)
    seconds = cost.seconds(work, trained, True, replicas.total_clones)
    # Validation is taken to be a third as large.
    seconds += cost.seconds(
        work, count * (options.fit_head + (VALIDATIONS if trained else 1) / 3), False
    )
    # A teacher gets about as long as the student.
    log.info("This should take %s.", presets.duration(seconds * (2 if options.teacher else 1)))


def _pace(options: ClassifierTraining, setting: Setting) -> dict[str, Any]:
    """Returns what follows from the run's length."""
    count = setting.epoch_size(options)
    steps = setting.replicas.step_limit(options, count) or 0
    epoch = setting.replicas.schedule_epoch(options, count)
    values: dict[str, Any] = {"warmup_epochs": presets.rounded(WARMUP_SHARE * steps / epoch)}
    # A teacher's answers are smooth already.
    if (is_long := steps / epoch >= MANY_EPOCHS) and not options.teacher:
        values["label_smoothing"] = 0.1
    if is_long and options.augmentation == "crop_and_flip":
        values["randaugment_magnitude"] = 5
        values |= {"mixup_alpha": 0.2, "cutmix_alpha": 1} if options.batch_size > 1 else {}
    if splits.can_validate(setting.dataset, options):
        values["eval_every_n_steps"] = max(math.ceil(steps / VALIDATIONS), 1)
        values["calibrate"] = True
    return values


def _restoring(built: _Model, weights: Weights) -> dict[str, Any]:
    theirs, ours = weights.run.class_names if weights.run else None, built.targets.names
    stored = _stored_shapes(built, weights.checkpoint)
    # A head of the right size is as useless as any other if it was for other classes.
    is_renamed = theirs and ours and theirs != list(ours)
    heads = warm_start.unfitting(
        built.net.heads(built.model), built.model, {} if is_renamed else stored
    )
    name, first = next(iter(checkpoints.get_model_variables(built.model).items()))
    return {
        "checkpoint_exclude_scopes": heads or None,
        "adapt_input_channels": stored.get(name, tuple(first.shape)) != tuple(first.shape),
    }


def _stored_shapes(built: _Model, checkpoint: checkpoints.Checkpoint) -> dict[str, tuple[int, ...]]:
    """Returns the checkpoint's shapes, under the names that the model has for them."""
    if not (scope := built.net.options.checkpoint_scope):
        return checkpoint.shapes
    ours, theirs = built.net.backbone.scope, join(scope.strip("/"), "")
    shapes = checkpoint.shapes.items()
    return {join(ours, n.removeprefix(theirs)): x for n, x in shapes if n.startswith(theirs)}


def _freezing(
    draft: Draft[ClassifierTraining], setting: Setting, built: _Model, steps: int
) -> dict[str, Any]:
    options = draft.options
    batch = setting.replicas.normalized_together(options)
    is_better = batch < SMALLEST_SOUND_BATCH or steps < FEWEST_STEPS_WITH_BATCH_NORM
    # A rate that the user chose is likely too high for frozen batch norm.
    freezes = batch < SMALLEST_USABLE_BATCH if "learning_rate" in draft else is_better
    is_possible = bool(batch_norms(built.model)) and not options.sync_batch_norm
    return {"freeze_batch_norm": freezes and is_possible}


def _rates(draft: Draft[ClassifierTraining], setting: Setting, built: _Model) -> dict[str, Any]:
    assert setting.weights
    options, rate, values = draft.options, draft.options.learning_rate, {}
    trains_batch_norm = not options.freeze_batch_norm and any(
        norm.moves_statistics for norm in batch_norms(built.model)
    )
    batch = setting.replicas.global_batch(options)
    share = presets.share_of_the_rate(options, batch, trains_batch_norm)
    if options.optimizer in presets.ADAPTIVE:
        rate = presets.adaptive_rate(options, setting.weights.checkpoint)
        values = {"opt_epsilon": 1e-8, "first_layers_rate": FIRST_LAYERS_RATE}
    elif not trains_batch_norm and "learning_rate" not in draft:
        # These optimizers' steps grow with the gradient, which in a transformer can be huge.
        values = {"clip_gradient_norm": 1.0}
    # A rate that the user chose is meant for the head too.
    if options.checkpoint_exclude_scopes and "learning_rate" not in draft:
        # A head that starts from nothing needs the whole rate.
        factor = HEAD_RATE_MULTIPLIER / (1 if options.fit_head else share)
        values["head_rate_multiplier"] = presets.rounded(factor)
    return values | {"learning_rate": presets.rounded(share * rate)}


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


def _enough_side(built: _Model, samples: list[_Sample]) -> int | None:
    """Returns the side to shrink the images to, if a good part of them are twice as large."""
    side = SIDE_OVER_INPUT * max(built.net.sides)
    resizes = built.net.family not in AT_THEIR_OWN_SCALE
    return side if resizes and 4 * sum(x.side >= 2 * side for x in samples) > len(samples) else None
