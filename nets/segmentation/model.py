"""Builds a segmentation model from its variant and options."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from slimtrain import layers
from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor, resize_like
from slimtrain.layers.base import layer_name
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.layers.dropout_layers import ChannelDropout
from slimtrain.layers.scope import join
from slimtrain.nets.options import listed, positive_ints
from slimtrain.nets.segmentation import checks, context, decoder, scales
from slimtrain.nets.segmentation.jitnet import jitnet
from slimtrain.nets.segmentation.model_options import ModelOptions
from slimtrain.nets.segmentation.table import Variant, variant

BACKBONE, MERGED = "backbone", "merged_logits"
# A classifier has many channels for a few masks to fit.
_CHANNELS_KEEP_PROB = 0.7
_SINGLE_SCALE_LOGITS = re.compile(r"logits_\d+\.\d\d")
_HEAD_SCOPES = ("image_pooling", "aspp", "concat_projection", "decoder", "meta_architecture")


def build(
    model_variant: str,
    num_classes: int,
    *,
    crop_size: int | Sequence[int | None] | None,
    weight_decay: float = 0.0,
    **options: Any,
) -> keras.Model:
    """Returns a model for which `model(images, training=...)` gives `(logits, end_points)`.

    Pixels run from 0 to 255. The logits are at the decoder's stride, or else at `output_stride`.

    Args:
        model_variant: One of `variants()`, or any classifier that `nets.build` takes by name.
        num_classes: The number of logits of a pixel.
        crop_size: The images' height and width, or one number for both. None stands for any.
        weight_decay: The scale of the L2 regulariser.
        **options: The fields of `ModelOptions`.
    """
    row, settings = variant(model_variant), ModelOptions.of(options)
    checks.check(model_variant, num_classes, settings)
    settings = dataclasses.replace(settings, output_stride=row.stride or settings.output_stride)
    s = Scope(weight_decay=weight_decay)
    images = keras.Input((*_sides(crop_size), 3), name="images")
    pyramid = settings.image_pyramid or (1.0,)
    if pyramid == (1.0,):
        raw = [_logits(s, images, row, num_classes, settings)]
    else:
        any_size = keras.Input((None, None, 3))
        one = _logits(s.using(end_points={}), any_size, row, num_classes, settings)
        graph = keras.Function(any_size, one)
        raw = [scales.replay(graph, resize_like(images, images, k, "float32"), k) for k in pyramid]
    stride = min(settings.decoder_output_stride or [settings.output_stride]) if row.backbone else 1
    logits = [resize_like(x, images, max(1.0, *pyramid) / stride, "float32") for x in raw]
    if len(pyramid) > 1:
        s.end_points.update({f"logits_{k:.2f}": x for k, x in zip(pyramid, logits, strict=True)})
    upsampled = settings.prediction_with_upsampled_logits
    merge = scales.MergedLogits(settings.merge_method, pyramid, stride, upsampled, name=MERGED)
    merged = s.end_point(merge(logits), MERGED)
    model = layers.Net(images, (merged, s.end_points), layer_name(model_variant))
    # A classifier's own code knows nothing of these options.
    for norm in batch_norms(model) if row.is_classifier else ():
        norm.decay = min(norm.decay, settings.batch_norm_decay)
        if not settings.fine_tune_batch_norm:
            norm.freeze_statistics()
    return model


def _sides(crop_size: Any) -> tuple[int | None, ...]:
    sides = listed(crop_size) if isinstance(crop_size, list | tuple) else (crop_size,) * 2
    if len(sides) != 2:
        raise UserError(f"crop_size is {crop_size!r}. Give a height and a width.")
    known = iter(positive_ints("crop_size", [side for side in sides if side is not None]))
    return tuple(side and next(known) for side in sides)


def _logits(
    s: Scope, images: Tensor, row: Variant, num_classes: int, options: ModelOptions
) -> Tensor:
    """Builds the net for one scale of the image, and returns its logits."""
    if row.backbone is None:
        return jitnet(s / row.scope, images, num_classes, options)
    factor, offset = np.divide(1, row.deviation), -np.divide(row.mean, row.deviation)
    scaled = keras.layers.Rescaling(factor.tolist(), offset.tolist(), dtype="float32")(images)
    x = s.end_point(row.backbone(s / row.scope, scaled, options), BACKBONE)
    if row.is_classifier:
        x = features = ChannelDropout("backbone_dropout", _CHANNELS_KEEP_PROB)(x)
    if options.dense_prediction_cell_json:
        x = context.dense_prediction_cell(s, x, options)
    elif options.aspp_with_batch_norm:
        x = context.aspp(s, x, options)
    s.end_point(x, "aspp")
    if options.decoder_output_stride:
        skips = skip_maps(s.end_points, row)
        if not skips.keys() >= set(options.decoder_output_stride):
            skips = decoder.pixel_maps(s, scaled, options) | skips
        x = s.end_point(decoder.decoder(s, x, images, skips, options), "decoder")
    x = x if options.decoder_output_is_logits else decoder.logits(s, x, num_classes, options)
    if not row.is_classifier:
        return x
    # A linear layer on the features finds even rare classes in a few steps. The rest corrects it.
    return x + resize_like(decoder.logits(s / "logits/linear", features, num_classes, options), x)


def skip_maps(end_points: Mapping[str, Tensor], row: Variant) -> dict[int, Tensor]:
    """Returns the backbone's feature maps that the decoder reads, by stride."""
    return {
        stride: end_points[name if name in end_points else join(row.scope, name)]
        for stride, name in row.decoder_end_points.items()
    }


def logits_by_scale(logits: Tensor, end_points: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the logits that training takes a loss on, by name, from a model's two outputs.

    They are `merged_logits` and, under an `image_pyramid`, those of each scale: `logits_0.50`.
    """
    return {k: x for k, x in end_points.items() if _SINGLE_SCALE_LOGITS.fullmatch(k)} | {
        MERGED: logits
    }


def last_layer_scopes(logits_only: bool, model_variant: str | None = None) -> list[str]:
    """Returns the starts of the names of the variables that come after the backbone.

    With `logits_only`, that is the last layer alone. JITNet, if it is the `model_variant`, has no
    backbone, and always gives that layer.
    """
    if model_variant and not (row := variant(model_variant)).backbone:
        return [join(row.scope, "logits")]
    return ["logits"] if logits_only else ["logits", *_HEAD_SCOPES]
