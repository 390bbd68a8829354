"""The zoo's MobileNets, ResNets and Xceptions, truncated and configured as in DeepLab."""

import dataclasses
from collections.abc import Sequence

from slimtrain.layers import (
    Scope,
    Tensor,
    conv_same,
    max_pool,
    recorded,
    truncated_normal,
    variance_scaling,
)
from slimtrain.nets import resnet, xception
from slimtrain.nets.mobilenet import blocks, v2, v3
from slimtrain.nets.mobilenet.blocks import Bottleneck, Conv, Row
from slimtrain.nets.options import Depth, grid_rates
from slimtrain.nets.segmentation.model_options import ModelOptions

RESNET_UNITS = {18: (2, 2, 2, 2), 50: resnet.UNITS[50], 101: resnet.UNITS[101]}


def _with_halved_end(table: Sequence[Row], depth: int) -> list[Row]:
    """MobileNet V3 without its pooled head, and with half the channels in its last stage."""
    last = Bottleneck(6, depth, 5, 1, v3.HS, excite=True)
    first = dataclasses.replace(last, expansion=3, stride=2)
    return [*table[:-6], first, last, last, Conv(6 * depth, activation=v3.HS)]


V3_LARGE = _with_halved_end(v3.LARGE, 80)
V3_SMALL = _with_halved_end(v3.SMALL, 48)


def mobilenet_v2(s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    least = 8 if options.depth_multiplier == 1 else 1
    depth = blocks.rounded_depth(options.depth_multiplier, least, options.divisible_by or least)
    return _mobilenet(s, x, v2.TABLE[:-1], depth, options)


def mobilenet_v3(table: Sequence[Row], s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    return _mobilenet(s, x, table, blocks.rounded_depth(options.depth_multiplier), options)


def mobilenet_edgetpu(s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    return mobilenet_v3(v3.EDGETPU, s, x, options)


def _mobilenet(
    s: Scope, x: Tensor, table: Sequence[Row], depth: Depth, options: ModelOptions
) -> Tensor:
    s = s.using(
        normalizer=options.batch_norm(0.997, 1e-3), weights_initializer=truncated_normal(0.09)
    )
    return blocks.body(s, x, table, depth, options.output_stride)


def resnet_v1(layers: int, beta: bool, s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    """A `beta` net opens with three 3x3 convolutions in place of one of 7x7."""
    s = s.using(normalizer=options.batch_norm(0.95), weights_initializer=variance_scaling())
    *table, last = resnet.blocks(RESNET_UNITS[layers])
    table.append(last._replace(rates=grid_rates(options.multi_grid, len(last.rates))))
    unit, depth = (resnet.lite_bottleneck_v1, 16) if layers == 18 else (resnet.bottleneck_v1, 64)
    x = _deep_stem(s, x, depth) if beta else resnet.stem(s, x)
    return resnet.body(s, x, unit, table, options.output_stride)


def _deep_stem(s: Scope, x: Tensor, depth: int) -> Tensor:
    x = recorded(conv_same, s / "conv1_1", x, depth, 3, 2)
    x = recorded(conv_same, s / "conv1_2", x, depth, 3)
    x = recorded(conv_same, s / "conv1_3", x, 2 * depth, 3)
    return max_pool(s / "pool1", x, 3)


def aligned_xception(layers: int, s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    s = s.using(normalizer=options.batch_norm(epsilon=1e-3))
    settings = options.output_stride, options.multi_grid, options.use_bounded_activation
    return xception.body(s, x, xception.TABLES[layers], *settings)
