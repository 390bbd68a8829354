"""The context modules that follow the backbone: ASPP, and the dense prediction cell."""

import dataclasses
from collections.abc import Sequence

from slimtrain.layers import (
    Scope,
    Tensor,
    concat,
    conv,
    dropout,
    normalize,
    resize_like,
    spatial_mean,
)
from slimtrain.layers.dropout_layers import ChannelDropout
from slimtrain.nets.mobilenet.blocks import hard_sigmoid
from slimtrain.nets.segmentation.image_level import WindowMean
from slimtrain.nets.segmentation.model_options import ModelOptions
from slimtrain.nets.segmentation.separable import split_separable_conv

_CELL_DEPTH = 256
_TOKENS_KEEP_PROB = 0.7


def standardized(s: Scope, tokens: Tensor, options: ModelOptions) -> Tensor:
    """A transformer's channels differ widely in scale, and are many for a few masks."""
    norm = dataclasses.replace(options.batch_norm(), center=False, scale=False)
    x = normalize(s / "aspp_input", tokens, normalizer=norm, activation=None)
    return ChannelDropout((s / "aspp_input/dropout").path, _TOKENS_KEEP_PROB)(x)


def aspp(s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    """Atrous spatial pyramid pooling (Chen et al. 2017)."""
    s = s.using(normalizer=options.batch_norm(), activation=options.activation)
    depth = options.aspp_convs_filters
    pooled = [_image_feature(s, x, options)] if options.add_image_level_feature else []
    gates, branches = (pooled, []) if options.aspp_with_squeeze_and_excitation else ([], pooled)
    branches.append(conv(s / "aspp0", x, depth, 1))
    for i, rate in enumerate(options.atrous_rates, start=1):
        if options.aspp_with_separable_conv:
            branches.append(split_separable_conv(s / f"aspp{i}", x, depth, rates=(rate, rate)))
        else:
            branches.append(conv(s / f"aspp{i}", x, depth, 3, rate=rate))
    x = joined(branches)
    if options.aspp_with_concat_projection:
        x = conv(s / "concat_projection", x, depth, 1)
        x = dropout(s / "concat_projection_dropout", x, options.dropout_keep_prob)
    return x * gates[0] if gates else x


def _image_feature(s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    s, depth = s / "image_pooling", options.aspp_convs_filters
    y = _pooled(x, options, strides=options.image_pooling_stride)
    if not options.aspp_with_squeeze_and_excitation:
        y = conv(s, y, depth, 1, activation="relu")
    elif options.image_se_uses_qsigmoid:
        y = hard_sigmoid(conv(s, y, depth, 1, activation=None, normalizer=None))
    else:
        y = conv(s, y, depth, 1, activation="sigmoid", normalizer=None)
    return resize_like(y, x)


def dense_prediction_cell(s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    """A searched cell (Chen et al. 2018). Its rates are given for an output stride of 16."""
    s = s.using(normalizer=options.batch_norm()) / "meta_architecture"
    branches: list[Tensor] = []
    for i, branch in enumerate(options.dense_prediction_cell_json):
        within, y = s / f"branch{i}", x if branch["input"] < 0 else branches[branch["input"]]
        if branch["op"] == "pyramid_pooling":
            y = conv(within, _pooled(y, options, grid=branch["grid_size"]), _CELL_DEPTH, 1)
            y = resize_like(y, x)
        elif branch["kernel"] == [1, 1]:
            y = conv(within, y, _CELL_DEPTH, 1)
        else:
            rates = [rate * 16 // options.output_stride for rate in branch["rate"]]
            y = split_separable_conv(within, y, _CELL_DEPTH, branch["kernel"], rates)
        branches.append(y)
    x = dropout(s / "concat_projection_dropout", joined(branches), options.dropout_keep_prob)
    return conv(s / "concat_projection", x, _CELL_DEPTH, 1)


def _pooled(
    x: Tensor, options: ModelOptions, grid: Sequence[int] = (1, 1), strides: Sequence[int] = (1, 1)
) -> Tensor:
    if not options.image_pooling_crop_size and tuple(grid) == (1, 1):
        return spatial_mean(x)
    return WindowMean(options.image_pooling_crop_size, options.output_stride, grid, strides)(x)


def joined(branches: Sequence[Tensor]) -> Tensor:
    return concat(branches) if len(branches) > 1 else branches[0]
