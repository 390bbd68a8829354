"""DeepLab's loss, schedule and update."""

import dataclasses
from collections.abc import Callable, Iterable

import keras
import tensorflow as tf

from slimtrain import datasets, learning, losses, nets, optimizers, schedules
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.segmentation import POLICY_FLAGS, Policy, SegmentationTraining
from slimtrain.nets.segmentation.model import MERGED
from slimtrain.tasks import optimization, warm_start
from slimtrain.tasks.optimization import warn_of_unused

_SLOW_START = ("slow_start_learning_rate", "slow_start_burnin_type")
_OF_ANY_POLICY = [name for names in POLICY_FLAGS.values() for name in names]


def loss_fn(
    options: SegmentationTraining,
    model: keras.Model,
    ignore_label: int,
    global_step: Callable[[], tf.Tensor],
) -> Callable[[datasets.Example], dict[str, tf.Tensor]]:
    """Returns the cross-entropy of the merged logits, and that of each scale of a pyramid."""
    _check_loss(options, model.output[0].shape[-1])
    final_share, ramp = options.top_k_percent_pixels, options.hard_example_mining_step

    def terms(batch: datasets.Example) -> dict[str, tf.Tensor]:
        share = losses.mining_share(final_share, ramp, global_step()) if final_share < 1 else None
        by_scale = nets.segmentation.logits_by_scale(*model(batch["image"], training=True))
        return {
            name.replace(MERGED, "logits").replace("logits", "cross_entropy"): (
                losses.pixel_cross_entropy(
                    batch["label"],
                    logits,
                    ignore_label,
                    upsample_logits=options.upsample_logits,
                    label_weights=options.label_weights,
                    pixel_weights=batch.get("weight"),
                    hardest_share=share,
                )
            )
            for name, logits in by_scale.items()
        }

    return terms


def _check_loss(options: SegmentationTraining, num_classes: int) -> None:
    if options.label_weights and len(options.label_weights) != num_classes:
        raise UserError(
            f"--label_weights has {len(options.label_weights)} values, and the data has "
            f"{num_classes} classes. Give one for each class."
        )
    if not options.top_k_percent_pixels:
        raise UserError("--top_k_percent_pixels=0 leaves no pixel. Give a share, such as 0.25.")
    if options.top_k_percent_pixels == 1:
        warn_of_unused(options, ["hard_example_mining_step"], (), "without --top_k_percent_pixels")


def update(options: SegmentationTraining, model: keras.Model) -> learning.Update:
    names = warm_start.trained_variables(options, model)
    return learning.Update(
        optimizer(options),
        options.trainable_scopes,
        gradient_multipliers(options, names),
        options.clip_gradient_norm,
    )


def gradient_multipliers(options: SegmentationTraining, names: Iterable[str]) -> dict[str, float]:
    """Biases get 2, and the last layers, which match anywhere in a name, their factor on top."""
    scopes, factor = last_layers(options), options.last_layer_gradient_multiplier
    is_last = {name: any(scope in name for scope in scopes) for name in names}
    if not any(is_last.values()):
        unused = ["last_layer_gradient_multiplier"]
        warn_of_unused(options, unused, (), f"since nothing under {', '.join(scopes)} is trained")
    factors = {n: (2 if "biases" in n else 1) * (factor if x else 1) for n, x in is_last.items()}
    return {name: float(value) for name, value in factors.items() if value != 1}


def last_layers(options: SegmentationTraining) -> list[str]:
    logits_only = options.last_layers_contain_logits_only
    return nets.segmentation.last_layer_scopes(logits_only, options.model_variant)


def optimizer(options: SegmentationTraining) -> optimizers.Optimizer:
    if options.optimizer == "adamw":
        unused = ["last_layer_gradient_multiplier"]
        warn_of_unused(options, unused, (), "under AdamW, which is blind to a gradient's scale")
    if options.optimizer != "adam":
        of_adam = ("adam_learning_rate", "adam_epsilon", "adam_follows_policy")
        warn_of_unused(options, of_adam, (), f"under --optimizer={options.optimizer}")
        return optimization.optimizer(options, schedule(options))
    options = dataclasses.replace(options, opt_epsilon=options.adam_epsilon)
    if options.adam_follows_policy:
        warn_of_unused(options, ["adam_learning_rate"], (), "with --adam_follows_policy")
        return optimization.optimizer(options, schedule(options))
    log.warning(
        "as in DeepLab, Adam keeps --adam_learning_rate=%g throughout: --base_learning_rate and "
        "the schedule have no effect. To apply them, add --adam_follows_policy.",
        options.adam_learning_rate,
    )
    return optimization.optimizer(options, options.adam_learning_rate)


def schedule(options: SegmentationTraining) -> schedules.Schedule:
    """Returns the schedule, and states it in the log. The policy begins when slow start ends."""
    policy, slow_steps = options.learning_policy, options.slow_start_step
    warn_of_unused(options, _OF_ANY_POLICY, POLICY_FLAGS[policy], f"under the {policy} policy")
    if not slow_steps:
        warn_of_unused(options, _SLOW_START, (), "without --slow_start_step")
    base, text = _policy(options, max(options.max_number_of_steps - slow_steps, 1))
    slow = f", after a slow start of {slow_steps} steps" if slow_steps else ""
    log.info("Learning rate: %g, %s%s.", options.learning_rate, text, slow)
    is_linear = options.slow_start_burnin_type == "linear"
    return schedules.with_slow_start(base, options.slow_start_learning_rate, slow_steps, is_linear)


def _policy(options: Policy, steps: int) -> tuple[schedules.Schedule, str]:
    rate = options.learning_rate
    if options.learning_policy == "cosine":
        return schedules.cosine_decay(rate, steps), f"falling as a cosine over {steps} steps"
    if options.learning_policy == "step":
        period, factor = options.learning_rate_decay_step, options.learning_rate_decay_factor
        stairs = schedules.exponential_decay(rate, period, factor, staircase=True)
        return stairs, f"times {factor:g} every {period} steps"
    length, end = options.decay_steps or steps, options.end_learning_rate
    curve = schedules.polynomial_decay(rate, length, end, options.learning_power)
    return curve, f"falling to {end:g} over {length:.0f} steps"
