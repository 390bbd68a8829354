"""`--preset=finetune`: settings that follow from the data, the weights and the hardware."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import datasets
from slimtrain.console import log
from slimtrain.evaluation import cost
from slimtrain.flags import Draft, Layer
from slimtrain.flags.draft import Values
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.learning import recalibration
from slimtrain.nets.segmentation.model import last_layer_scopes
from slimtrain.tasks import presets, splits, warm_start
from slimtrain.tasks.option_sources import Setting
from slimtrain.tasks.segmentation import large_images, stored_model
from slimtrain.tasks.segmentation import model as deeplab_model
from slimtrain.tasks.weights import Weights

BATCH_SIZE = 8
# Image-level features give batch norm one value for each image.
SMALLEST_SOUND_BATCH = 4
CROP_ON_A_CPU, CROP_ELSEWHERE = 257, 513
# Images of more than so many crops are scaled down to half of that, so that a crop has a context.
MOST_CROPS = 4
# The run sees this many crops for each unit of the square root of the number of images.
EXPOSURE = 300
FEWEST_STEPS = 100
# It trains for this many seconds at most: ten for each image, within these bounds.
SECONDS_FOR_AN_IMAGE, FEWEST_SECONDS, MOST_SECONDS = 10, 600, 4 * 3600
# Batch norm on large maps and the loss of each pixel take longer than the convolutions do.
WORK_OVER_ARITHMETIC = 3
HEAD_RATE_MULTIPLIER = 10.0
WARMUP_SHARE = 0.1
VALIDATIONS = 3


def choose(
    given: Draft[SegmentationTraining],
    setting: Setting,
    defaults: Callable[[SegmentationTraining], Values],
) -> Values:
    """Returns a choice for each flag of a new run, in rounds, and prints those that are taken."""
    weights, draft, config = setting.weights, given, setting.replicas.config
    if weights and weights.is_resumed:
        presets.check_resumed(draft.options, weights.run)
    if not (weights and draft.options.preset) or weights.is_resumed:
        return {}

    def take(values: Values) -> None:
        nonlocal draft
        draft = draft.add(Layer.PRESET, values)

    stored_model.check_backbone(draft.options.model_variant, weights.checkpoint)
    each = max(math.ceil(BATCH_SIZE / config.num_clones), SMALLEST_SOUND_BATCH)
    take({"train_batch_size": each * config.num_clones} | presets.held_back(draft, setting))
    take(deeplab_model.clone_batch(draft, setting))
    source = setting.source(draft.options)
    take(presets.precision(config, draft.options))
    take(_images(draft, setting, source))
    model = deeplab_model.build(draft.options, source.num_classes or 0, is_training=False)
    take(_restoring(draft.options, model, source, weights))
    step_seconds = _step_seconds(draft.options, model, setting)
    take(_basics(draft.options, setting, source, step_seconds))
    steps = setting.replicas.step_limit(draft.options, source.num_examples) or 0
    take(_rates(draft, setting) | _pace(draft.options, setting, steps))
    take(defaults(draft.options))
    presets.announce(draft.options)
    # Each validation first recalibrates batch norm, and a forward pass is a third of a step.
    more = VALIDATIONS * recalibration.EXAMPLES / 3 / setting.replicas.global_batch(draft.options)
    log.info("This should take %s.", presets.duration((steps + more) * step_seconds))
    return draft.since(given)


def _images(
    draft: Draft[SegmentationTraining], setting: Setting, source: datasets.Source
) -> dict[str, Any]:
    """The sides of a crop are a multiple of 32 plus one, which suits every output stride."""
    is_fast = setting.replicas.config.is_tpu or tf.config.get_visible_devices("GPU")
    most = CROP_ELSEWHERE if is_fast else CROP_ON_A_CPU
    options, size = draft.options, np.median(large_images.sizes(source), 0)
    values: dict[str, Any] = {
        "min_scale_factor": min(0.75, options.max_scale_factor),
        "max_scale_factor": max(1.25, options.min_scale_factor),
        "scale_factor_step_size": 0.0,
        "color_jitter": 0.3,
    }
    if options.min_resize_value or options.max_resize_value:
        return values | {"crop_size": most}
    longest = MOST_CROPS * (max(options.crop_size) if "crop_size" in draft else CROP_ELSEWHERE)
    if size.max() > longest:
        values["max_resize_value"] = longest // 2
        size *= longest // 2 / size.max()
    return values | {"crop_size": [min(max(round(side / 32), 1) * 32 + 1, most) for side in size]}


def _restoring(
    options: SegmentationTraining, model: keras.Model, source: datasets.Source, weights: Weights
) -> dict[str, Any]:
    """Starts the logits afresh if they alone do not suit, and else all after the backbone."""
    variant, stored = options.model_variant, weights.checkpoint.shapes
    logits, head = (last_layer_scopes(logits_only, variant) for logits_only in (True, False))
    unfit = warm_start.unfitting(head, model, stored)
    theirs, ours = weights.run.class_names if weights.run else None, source.class_names
    # Logits of the right size are as useless as any others if they were for other classes.
    if not unfit and not (theirs and ours and theirs != list(ours)):
        return {}
    logits_only = set(unfit) <= set(logits) and not options.decoder_output_is_logits
    return {"initialize_last_layer": False, "last_layers_contain_logits_only": logits_only}


def _step_seconds(options: SegmentationTraining, model: keras.Model, setting: Setting) -> float:
    replicas = setting.replicas
    work = WORK_OVER_ARITHMETIC * cost.multiply_adds(model, (*options.crop_size, 3))
    seconds = cost.seconds(work, replicas.global_batch(options), True, replicas.total_clones)
    # Workers may have other cores, and must agree.
    return replicas.config.exchange(math.ceil(seconds * 1000))[0] / 1000


def _basics(
    options: SegmentationTraining, setting: Setting, source: datasets.Source, step_seconds: float
) -> dict[str, Any]:
    count, replicas = source.num_examples, setting.replicas
    wanted = EXPOSURE * math.sqrt(count) / replicas.global_batch(options)
    seconds = min(max(SECONDS_FOR_AN_IMAGE * count, FEWEST_SECONDS), MOST_SECONDS)
    is_small = replicas.normalized_together(options) < SMALLEST_SOUND_BATCH
    learns = options.fine_tune_batch_norm and options.use_batch_norm
    return {
        "max_number_of_steps": max(
            int(presets.rounded(min(wanted, seconds / step_seconds))), FEWEST_STEPS
        ),
        "optimizer": "adamw",
        "learning_policy": "cosine",
        "dice_weight": 1.0,
        "freeze_batch_norm": is_small and learns and not options.sync_batch_norm,
    }


def _rates(draft: Draft[SegmentationTraining], setting: Setting) -> dict[str, Any]:
    assert setting.weights
    options = draft.options
    values: dict[str, Any] = {}
    learns = options.fine_tune_batch_norm and options.use_batch_norm
    batch = setting.replicas.global_batch(options)
    share = presets.share_of_the_rate(options, batch, learns and not options.freeze_batch_norm)
    # DeepLab's rate for a backbone that was trained to classify.
    rate = 0.007
    if options.optimizer in presets.ADAPTIVE:
        rate = presets.adaptive_rate(options, setting.weights.checkpoint)
        values["opt_epsilon"] = options.adam_epsilon
        values["adam_follows_policy"] = (
            options.optimizer == "adam" and "adam_learning_rate" not in draft
        )
    # A rate that the user chose is meant for the head too.
    is_chosen = "learning_rate" in draft or "last_layer_gradient_multiplier" in draft
    if not options.initialize_last_layer and not is_chosen:
        values["head_rate_multiplier"] = presets.rounded(HEAD_RATE_MULTIPLIER / share)
    return values | {"learning_rate": presets.rounded(share * rate)}


def _pace(options: SegmentationTraining, setting: Setting, steps: int) -> dict[str, Any]:
    values: dict[str, Any] = {
        "slow_start_step": int(WARMUP_SHARE * steps),
        "slow_start_learning_rate": 0.0,
        "slow_start_burnin_type": "linear",
    }
    if splits.can_validate(setting.dataset, options):
        values["eval_every_n_steps"] = max(math.ceil(steps / VALIDATIONS), 1)
    return values
