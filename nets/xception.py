"""Xception (Chollet 2017) as DeepLab changed it (Chen et al. 2018).

Strided separable convolutions stand in for pooling, and each depthwise convolution is normalised.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from slimtrain.layers import (
    BatchNorm,
    GroupNorm,
    Scope,
    Tensor,
    activate,
    conv,
    conv_same,
    depthwise_conv,
    dropout,
    fixed_padding,
    recorded,
    softmax,
    spatial_mean,
    truncated_normal,
)
from slimtrain.layers.functions import clip6
from slimtrain.nets import heads
from slimtrain.nets.options import Atrous, check_choice, grid_rates
from slimtrain.nets.registry import register


class Block(NamedTuple):
    """A run of modules. `skip` is "conv", "sum" or None."""

    scope: str
    depths: tuple[int, int, int]
    stride: int = 1
    skip: str | None = "conv"
    units: int = 1


def _blocks(entry: Sequence[tuple[int, int]], middle_units: int) -> list[Block]:
    """`entry` has the depth and the stride of each block of the entry flow."""
    return [
        *(
            Block(f"entry_flow/block{i}", (depth, depth, depth), stride)
            for i, (depth, stride) in enumerate(entry, start=1)
        ),
        Block("middle_flow/block1", (728, 728, 728), skip="sum", units=middle_units),
        Block("exit_flow/block1", (728, 1024, 1024), stride=2),
        Block("exit_flow/block2", (1536, 1536, 2048), skip=None),
    ]


TABLES = {
    41: _blocks([(128, 2), (256, 2), (728, 2)], middle_units=8),
    65: _blocks([(128, 2), (256, 2), (728, 2)], middle_units=16),
    71: _blocks([(128, 2), (256, 1), (256, 2), (728, 1), (728, 2)], middle_units=16),
}


def module(
    s: Scope, x: Tensor, block: Block, stride: int, rates: Sequence[int], bounded: bool
) -> Tensor:
    """Three separable convolutions. With a skip, the activation comes before each, not within."""
    s = s / "xception_module"
    linear = s.using(activation=clip6 if bounded else None)
    y = x
    for i, (depth, step, rate) in enumerate(zip(block.depths, (1, 1, stride), rates, strict=True)):
        inner, y = (linear, activate(s, y)) if block.skip else (s, y)
        padding = "VALID" if step > 1 and not bounded else "SAME"
        y = fixed_padding(y, 3, rate) if padding == "VALID" else y
        name = f"separable_conv{i + 1}"
        window = {"size": 3, "stride": step, "rate": rate, "padding": padding}
        y = recorded(depthwise_conv, inner / f"{name}_depthwise", y, **window, weight_decay=0.0)
        y = recorded(conv, inner / f"{name}_pointwise", y, depth, 1)
    if block.skip:
        if block.skip == "conv":
            x = recorded(conv, linear / "shortcut", x, block.depths[-1], 1, stride)
        y = activate(s, y + x) if bounded else y + x
    return s.end_point(y)


def body(
    s: Scope,
    x: Tensor,
    table: Sequence[Block],
    output_stride: int | None = None,
    multi_grid: Sequence[int] | None = None,
    use_bounded_activation: bool = False,
) -> Tensor:
    """The stem and the blocks. `multi_grid` has a factor on each dilation of the last module."""
    check_choice("output_stride", output_stride, (None, 2, 4, 8, 16, 32))
    last_factors = grid_rates(multi_grid, 3)
    activation = "relu6" if use_bounded_activation else "relu"
    s = s.using(activation=activation, weights_initializer=truncated_normal(0.09))
    x = recorded(conv_same, s / "entry_flow/conv1_1", x, 32, 3, 2)
    x = recorded(conv_same, s / "entry_flow/conv1_2", x, 64, 3)
    atrous = Atrous(output_stride, stride=2)
    for block in table:
        within = s / block.scope
        for i in range(1, block.units + 1):
            stride, rate = atrous.advance(block.stride)
            rates = [rate * factor for factor in (last_factors if block is table[-1] else [1] * 3)]
            x = module(within / f"unit_{i}", x, block, stride, rates, use_bounded_activation)
        within.end_point(x)
    return x


def xception(
    table: Sequence[Block],
    s: Scope,
    x: Tensor,
    num_classes: int,
    *,
    group_norm_groups: int = 0,
    output_stride: int | None = None,
    multi_grid: Sequence[int] | None = None,
    use_bounded_activation: bool = False,
    global_pool: bool = True,
    keep_prob: float = 0.5,
    batch_norm_decay: float = 0.9997,
    batch_norm_epsilon: float = 0.001,
) -> Tensor:
    if group_norm_groups:
        s = s.using(normalizer=GroupNorm(group_norm_groups))
    else:
        s = s.using(normalizer=BatchNorm(batch_norm_decay, batch_norm_epsilon, scale=True))
    x = body(s, x, table, output_stride, multi_grid, use_bounded_activation)
    if global_pool:
        x = s.end_point(spatial_mean(x), "global_pool")
    if not num_classes:
        return x
    x = dropout(s / "prelogits_dropout", x, keep_prob)
    s = s.using(weights_initializer=truncated_normal(0.09))
    x = recorded(heads.conv_logits, s / "logits", x, num_classes)
    s.end_point(softmax(x), "predictions")
    return heads.squeeze(s, x, spatial_squeeze=global_pool)


for layers, table in TABLES.items():
    name = f"xception_{layers}"
    register(name, partial(xception, table), scope=name, image_size=299)
