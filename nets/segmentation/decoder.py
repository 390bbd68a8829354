"""DeepLab's decoder and its logits layer."""

import functools
import operator
from collections.abc import Mapping

from slimtrain.layers import Scope, Tensor, concat, conv, conv_same, resize_like, truncated_normal
from slimtrain.nets.segmentation.any_backbone import OnGrid
from slimtrain.nets.segmentation.model_options import ModelOptions
from slimtrain.nets.segmentation.separable import split_separable_conv

# Where a backbone has no map at one of these strides, the decoder makes one of so many channels.
PIXEL_STRIDES = {2: 16, 4: 32}


def pixel_maps(s: Scope, x: Tensor, options: ModelOptions) -> dict[int, Tensor]:
    """Returns maps of the pixels themselves, by stride, for the edges that a backbone has lost."""
    s = s.using(normalizer=options.batch_norm(), activation=options.activation) / "decoder"
    x, maps = OnGrid(max(PIXEL_STRIDES))(x), {}
    for stride, depth in PIXEL_STRIDES.items():
        x = maps[stride] = conv_same(s / f"pixels{stride}", x, depth, 3, 2)
    return maps


def decoder(
    s: Scope, x: Tensor, images: Tensor, skips: Mapping[int, Tensor], options: ModelOptions
) -> Tensor:
    """Sharpens the features with the backbone's map at each `decoder_output_stride` in turn."""
    s = s.using(normalizer=options.batch_norm(), activation=options.activation) / "decoder"
    if options.decoder_output_is_logits:
        s = s.using(normalizer=None, activation=None)
    merge = _sum_merge if options.decoder_use_sum_merge else _concat_merge
    projected = options.decoder_filters if options.decoder_use_sum_merge else 48
    for stage, stride in enumerate(options.decoder_output_stride):
        suffix = f"_{stage}" if stage else ""
        skip = conv(s / f"feature_projection0{suffix}", skips[stride], projected, 1)
        x, skip = (resize_like(y, images, 1 / stride) for y in (x, skip))
        x = merge(s, suffix, x, skip, options)
    return x


def _sum_merge(s: Scope, suffix: str, x: Tensor, skip: Tensor, options: ModelOptions) -> Tensor:
    depth = options.decoder_filters
    if _is_separable(options):
        return split_separable_conv(s / f"decoder_split_sep_conv0{suffix}", x, depth) + skip
    size = 1 if options.decoder_output_is_logits else 3
    return conv(s / f"decoder_conv0{suffix}", x, depth, size) + skip


def _concat_merge(s: Scope, suffix: str, x: Tensor, skip: Tensor, options: ModelOptions) -> Tensor:
    x, depth = concat([x, skip]), options.decoder_filters
    for i in range(2):
        if _is_separable(options):
            x = split_separable_conv(s / f"decoder_conv{i}{suffix}", x, depth)
        else:
            name = f"decoder_conv0{suffix}"
            x = conv(s / name / f"{name}_{i + 1}", x, depth, 3)
    return x


def _is_separable(options: ModelOptions) -> bool:
    return options.decoder_use_separable_conv and not options.decoder_output_is_logits


def logits(s: Scope, x: Tensor, num_classes: int, options: ModelOptions) -> Tensor:
    """One convolution, or without ASPP the sum of one at each atrous rate (DeepLab v2)."""
    s = s.using(activation=None, weights_initializer=truncated_normal(0.01)) / "logits"
    rates = (1,) if options.aspp_with_batch_norm else options.atrous_rates or (1,)
    size = options.logits_kernel_size
    terms = [
        conv(s / (f"semantic_{i}" if i else "semantic"), x, num_classes, size, rate=rate)
        for i, rate in enumerate(rates)
    ]
    return functools.reduce(operator.add, terms)
