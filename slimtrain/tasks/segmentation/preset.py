"""`--preset=finetune`: settings that follow from the data, the weights and the hardware."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from slimtrain import datasets, nets
from slimtrain.console import log
from slimtrain.evaluation import cost
from slimtrain.flags import Draft, Layer
from slimtrain.flags.draft import Values
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.learning import recalibration
from slimtrain.nets.segmentation.any_backbone import on_grid
from slimtrain.nets.segmentation.model import BACKBONE, last_layer_scopes
from slimtrain.tasks import presets, splits, warm_start
from slimtrain.tasks.option_sources import Setting
from slimtrain.tasks.segmentation import features, large_images, stored_model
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
# DeepLab's head, made light, for a backbone that is none of DeepLab's.
LIGHT_HEAD = {
    "aspp_convs_filters": 64,
    "add_image_level_feature": False,
    "aspp_with_concat_projection": False,
    "decoder_filters": 32,
}
# A transformer's time grows with the square of its patches. It gets about so many, at a stride
# within these bounds.
PATCHES_ON_A_CPU, PATCHES_ELSEWHERE, LEAST_STRIDE, MOST_STRIDE = 1200, 4000, 8, 16
# A few far larger images among the rest would exhaust the memory.
MOST_OVER_MEDIAN = 1.5
# For a head that trains on cached features. On a transformer, a crop is so many strides long.
CACHED_RATE, CACHED_DECAY, CACHED_EXPOSURE, CACHED_CELLS = 0.01, 0.05, 900, 12
TEACHER_WEIGHT = 0.25
NOT_WITH_CACHED_FEATURES = (
    *("cache_features", "trainable_scopes", "image_pyramid", "quantize_delay_step", "teacher"),
    *("min_scale_factor", "max_scale_factor", "scale_factor_step_size", "color_jitter"),
)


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
    size = np.median(sizes := large_images.sizes(source), 0)
    take(_net(draft.options, setting, size))
    model = deeplab_model.build(draft.options, source.num_classes or 0, is_training=False)
    take(_restoring(draft.options, model, source, weights))
    take(_caching(draft, setting, model, size))
    take(_resizing(draft, setting, size, sizes.max()))
    size = large_images.resized(draft.options, size)
    take(_crops(draft.options, setting, size))
    step_seconds = _step_seconds(draft.options, model, setting)
    take(_basics(draft.options, setting, step_seconds))
    steps = setting.replicas.step_limit(draft.options, setting.epoch_size(draft.options)) or 0
    take(_rates(draft, setting) | _pace(draft.options, setting, steps))
    take({"teacher_weight": TEACHER_WEIGHT} if draft.options.teacher else {})
    take(defaults(draft.options))
    presets.announce(draft.options)
    if draft.options.cache_features:
        # Validation is taken to be a third as large.
        work = cost.multiply_adds(model, (*size, 3))
        more = cost.seconds(work, source.num_examples * 4 / 3, is_training=False)
    else:
        # Each validation first recalibrates batch norm, and a forward pass is a third of a step.
        examples = VALIDATIONS * recalibration.EXAMPLES / 3
        more = examples / setting.replicas.global_batch(draft.options) * step_seconds
    log.info("This should take %s.", presets.duration(steps * step_seconds + more))
    return draft.since(given)


def _net(options: SegmentationTraining, setting: Setting, size: np.ndarray) -> dict[str, Any]:
    row = nets.segmentation.variant(options.model_variant)
    values = LIGHT_HEAD | {"decoder_output_stride": sorted({*row.decoder_end_points, 4})[::-1]}
    if not row.is_transformer:
        return values if row.is_classifier else {}
    stride = round(math.sqrt(large_images.resized(options, size).prod() / _patches(setting)))
    return values | {"output_stride": min(max(stride, LEAST_STRIDE), MOST_STRIDE)}


def _patches(setting: Setting) -> int:
    return PATCHES_ELSEWHERE if setting.replicas.config.has_accelerator else PATCHES_ON_A_CPU


def _scale(setting: Setting, size: np.ndarray) -> float:
    """Returns the scale, up to 1, at which a transformer's images have not too many patches."""
    return min((MOST_STRIDE + 0.5) * math.sqrt(_patches(setting) / size.prod()), 1)


def _caching(
    draft: Draft[SegmentationTraining], setting: Setting, model: keras.Model, size: np.ndarray
) -> dict[str, Any]:
    """On a CPU, a transformer takes too long to train, and few images teach any body little."""
    options, config = draft.options, setting.replicas.config
    if not options.cache_features:
        row = nets.segmentation.variant(options.model_variant)
        count = setting.source(options).num_examples
        is_better = row.is_transformer or (row.is_classifier and count <= features.FEW_IMAGES)
        is_ruled_out = any(field in draft for field in NOT_WITH_CACHED_FEATURES)
        if config.has_accelerator or is_ruled_out or not is_better:
            return {}
        size = size * _scale(setting, size) if row.is_transformer else size
        if not all(config.exchange(features.Features(model, options).fit(count, size))):
            return {}
    # The loss at the logits' own stride is far quicker, and so short a run needs a short memory.
    return {"cache_features": True, "upsample_logits": False, "batch_norm_decay": 0.9}


def _resizing(
    draft: Draft[SegmentationTraining], setting: Setting, size: np.ndarray, longest: int
) -> dict[str, Any]:
    options = draft.options
    if options.min_resize_value or options.max_resize_value:
        return {}
    if nets.segmentation.variant(options.model_variant).is_transformer:
        # Cached features are of images as validation sees them, which averages as it shrinks.
        field = "largest_side" if options.cache_features else "max_resize_value"
        scale = _scale(setting, size)
        side = int(size.max() * (scale if scale < 1 else MOST_OVER_MEDIAN))
        return {field: side} if longest > side else {}
    most = MOST_CROPS * (max(options.crop_size) if "crop_size" in draft else CROP_ELSEWHERE)
    return {"max_resize_value": most // 2} if size.max() > most else {}


def _crops(options: SegmentationTraining, setting: Setting, size: np.ndarray) -> dict[str, Any]:
    """A side is a multiple of the stride plus one. One of 32 suits all of DeepLab's strides."""
    stride, most = 32, CROP_ELSEWHERE if setting.replicas.config.has_accelerator else CROP_ON_A_CPU
    if nets.segmentation.variant(options.model_variant).is_transformer:
        stride = options.output_stride
        most = CACHED_CELLS * stride if options.cache_features else most
    crop = {"crop_size": [on_grid(min(side, most) + 1, stride) for side in size.tolist()]}
    if options.cache_features:
        return crop
    return crop | {
        "min_scale_factor": min(0.75, options.max_scale_factor),
        "max_scale_factor": max(1.25, options.min_scale_factor),
        "scale_factor_step_size": 0.0,
        "color_jitter": 0.3,
    }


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
    shape = (*options.crop_size, 3)
    work = cost.multiply_adds(model, shape)
    if options.cache_features:
        work -= cost.multiply_adds(keras.Model(model.input, [model.output[1][BACKBONE]] * 2), shape)
    work *= WORK_OVER_ARITHMETIC
    seconds = cost.seconds(work, replicas.global_batch(options), True, replicas.total_clones)
    # Workers may have other cores, and must agree.
    return replicas.config.exchange(math.ceil(seconds * 1000))[0] / 1000


def _basics(options: SegmentationTraining, setting: Setting, step_seconds: float) -> dict[str, Any]:
    count, replicas = setting.epoch_size(options), setting.replicas
    exposure = CACHED_EXPOSURE if options.cache_features else EXPOSURE
    wanted = exposure * math.sqrt(count) / replicas.global_batch(options)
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
    row = nets.segmentation.variant(options.model_variant)
    learns &= not (options.freeze_batch_norm or row.is_transformer)
    share = presets.share_of_the_rate(options, setting.replicas.global_batch(options), learns)
    # DeepLab's rate for a backbone that was trained to classify.
    rate = 0.007
    if options.optimizer in presets.ADAPTIVE:
        rate = presets.adaptive_rate(options, setting.weights.checkpoint)
        values["opt_epsilon"] = options.adam_epsilon
        values["adam_follows_policy"] = (
            options.optimizer == "adam" and "adam_learning_rate" not in draft
        )
    if options.cache_features:
        decay = {"weight_decay": CACHED_DECAY} if options.optimizer == "adamw" else {}
        return values | decay | {"learning_rate": CACHED_RATE}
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
        # Beside steps on cached features, a pass through the backbone is slow.
        count = 1 if options.cache_features else VALIDATIONS
        values["eval_every_n_steps"] = max(math.ceil(steps / count), 1)
    return values
