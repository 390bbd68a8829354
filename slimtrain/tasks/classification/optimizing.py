"""A classifier's loss, schedule and updates."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from slimtrain import datasets, learning, losses, optimizers
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.tasks import optimization, warm_start
from slimtrain.tasks.training import Trainer

AUXILIARY_WEIGHT = 0.4


def loss_fn(
    model: keras.Model, label_smoothing: float = 0.0, class_weights: Sequence[float] | None = None
) -> Callable[[datasets.Example], dict[str, tf.Tensor]]:
    """Returns slim's loss: cross-entropy, and 0.4 of the same for auxiliary logits."""

    def terms(batch: datasets.Example) -> dict[str, tf.Tensor]:
        def cross_entropy(logits: tf.Tensor) -> tf.Tensor:
            labels = batch["label"]
            return losses.softmax_cross_entropy(labels, logits, label_smoothing, class_weights)

        logits, end_points = model(batch["image"], training=True)
        result = {"cross_entropy": cross_entropy(logits)}
        if "AuxLogits" in end_points:
            result["aux_loss"] = AUXILIARY_WEIGHT * cross_entropy(end_points["AuxLogits"])
        return result

    return terms


def create_step(
    trainer: Trainer[ClassifierTraining],
    model: keras.Model,
    epoch_size: int,
    class_weights: Sequence[float] | None = None,
) -> learning.TrainStep:
    options = trainer.options
    terms = loss_fn(model, options.label_smoothing, class_weights)
    updates = _updates(trainer, model, epoch_size)
    return trainer.create_step(model, terms, updates, options.moving_average_decay)


def _updates(
    trainer: Trainer[ClassifierTraining], model: keras.Model, epoch_size: int
) -> list[learning.Update]:
    """Returns one update, or under `--head_rate_multiplier` a second for the new head."""
    options = trainer.options
    epoch = trainer.schedule_epoch(epoch_size, options.batch_size)
    schedule = optimization.schedule(options, epoch)
    optimizer = optimization.optimizer(options, schedule)
    trained = warm_start.trained_variables(options, model)

    def update(optimizer: optimizers.Optimizer, scopes: Sequence[str] | None) -> learning.Update:
        return learning.Update(optimizer, scopes, clip_gradient_norm=options.clip_gradient_norm)

    if (factor := options.head_rate_multiplier) == 1:
        return [update(optimizer, options.trainable_scopes)]
    head = [name for name in trained if name.startswith(options.checkpoint_exclude_scopes or ())]
    if not head:
        raise UserError(
            "--head_rate_multiplier is for the layers that --checkpoint_exclude_scopes starts "
            "afresh, and none of those is trained. Name the head there, or set the multiplier to 1."
        )
    log.info("The new head learns at %g times that rate.", factor)
    faster = dataclasses.replace(optimizer, learning_rate=lambda step: factor * schedule(step))
    parts = ((optimizer, [name for name in trained if name not in head]), (faster, head))
    return [update(own, [f"{re.escape(n)}:0" for n in names]) for own, names in parts if names]


def epoch_size(options: ClassifierTraining, source: datasets.Source) -> int:
    if options.num_examples or options.learning_rate_decay_type == "cosine":
        return options.num_examples or source.num_examples
    if source.nominal_examples not in (None, source.num_examples):
        log.warning(
            "the schedule takes an epoch to be slim's %d examples, and the files hold %d. To "
            "follow the files, add --num_examples=%d.",
            *(source.nominal_examples, source.num_examples, source.num_examples),
        )
    return source.nominal_examples or source.num_examples
