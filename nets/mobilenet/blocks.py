"""The rows that the tables of MobileNet V2 and V3 are made of, and the net that a table gives."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import keras

from slimtrain.layers import (
    BatchNorm,
    Scope,
    Tensor,
    avg_pool,
    conv,
    depthwise_conv,
    dropout,
    fixed_padding,
    spatial_mean,
    truncated_normal,
)
from slimtrain.nets import heads
from slimtrain.nets.options import Atrous, Depth, check_choice, check_positive

__all__ = ["body"]


def make_divisible(depth: float, divisor: int = 8, least: int = 8) -> int:
    """The nearest multiple of `divisor`, or the next if that would lose more than a tenth."""
    rounded = max(least, int(depth + divisor / 2) // divisor * divisor)
    return rounded + divisor if rounded < 0.9 * depth else rounded


def rounded_depth(depth_multiplier: float, min_depth: int = 8, divisible_by: int = 8) -> Depth:
    check_positive("depth_multiplier", depth_multiplier)
    check_positive("divisible_by", divisible_by)
    return lambda depth: make_divisible(depth * depth_multiplier, divisible_by, min_depth)


def padded(s: Scope, x: Tensor, size: int, rate: int) -> Tensor:
    """Pads explicitly if the scope's padding is VALID, and else returns `x` as it is."""
    return fixed_padding(x, size, rate) if s.padding == "VALID" else x


@dataclasses.dataclass(frozen=True)
class Conv:
    """A plain convolution. With `scaled=False` it keeps its depth under any multiplier."""

    depth: int
    size: int = 1
    stride: int = 1
    activation: str = "relu"
    normalized: bool = True
    scaled: bool = True
    scope: ClassVar = "Conv"

    def __call__(self, s: Scope, x: Tensor, depth: Depth, rate: int, name: str) -> Tensor:
        s = s.using(
            activation=self.activation, normalizer=s.normalizer if self.normalized else None
        )
        channels = depth(self.depth) if self.scaled else self.depth
        return conv(s, padded(s, x, self.size, rate), channels, self.size, self.stride, rate=rate)


@dataclasses.dataclass(frozen=True)
class Bottleneck:
    """An inverted residual: expand, filter each channel, project.

    A `fused` one filters as it expands. The expanded depth is a multiple of `divisible_by`.
    """

    expansion: float
    depth: int
    size: int = 3
    stride: int = 1
    activation: str = "relu"
    excite: bool = False
    fused: bool = False
    residual: bool = True
    divisible_by: int = 8
    scope: ClassVar = "expanded_conv"

    def __call__(self, s: Scope, x: Tensor, depth: Depth, rate: int, name: str) -> Tensor:
        s = s.using(activation=self.activation)
        inner = make_divisible(x.shape[-1] * self.expansion, self.divisible_by, self.divisible_by)
        y = x
        if inner > x.shape[-1]:
            size, stride = (self.size, self.stride) if self.fused else (1, 1)
            y = conv(s / "expand", padded(s, y, size, rate), inner, size, stride, rate=rate)
            s.end_point(y, f"{name}/expansion_output")
        if not self.fused:
            y = padded(s, y, self.size, rate)
            y = depthwise_conv(
                s / "depthwise", y, self.size, self.stride, rate=rate, weight_decay=0.0
            )
            s.end_point(y, f"{name}/depthwise_output")
        if self.excite:
            y = squeeze_excite(s / "squeeze_excite", y)
        y = conv(s / "project", y, depth(self.depth), 1, activation=None)
        if self.residual and self.stride == 1 and y.shape[-1] == x.shape[-1]:
            y += x
        return s.end_point(y, f"{name}/output")


@dataclasses.dataclass(frozen=True)
class Pool:
    """The average that MobileNet V3 takes before its last convolution."""

    stride: int = 1
    scope: ClassVar = "AvgPool2D"

    def __call__(self, s: Scope, x: Tensor, depth: Depth, rate: int, name: str) -> Tensor:
        height, width = x.shape[1:3]
        # Only a square map is averaged whole here. The head averages what is left of any other.
        window = height if height and height == width else heads.clipped_window(x, 7)
        return avg_pool(s, x, window, self.stride, padding="VALID")


Row = Conv | Bottleneck | Pool


def squeeze_excite(s: Scope, x: Tensor) -> Tensor:
    s = s.using(normalizer=None)
    channels = x.shape[-1]
    gate = conv(s / "Conv", spatial_mean(x), make_divisible(channels / 4), 1, activation="relu")
    gate = conv(s / "Conv_1", gate, channels, 1, activation=None)
    return x * hard_sigmoid(gate)


def hard_sigmoid(x: Tensor) -> Tensor:
    # The published weights were trained with this rounding of a sixth.
    return keras.ops.relu6(x + 3.0) * 0.16667


def defaults(s: Scope, batch_norm_decay: float, batch_norm_epsilon: float) -> Scope:
    normalizer = BatchNorm(batch_norm_decay, batch_norm_epsilon, scale=True)
    return s.using(normalizer=normalizer, weights_initializer=truncated_normal(0.09))


def body(
    s: Scope,
    x: Tensor,
    table: Sequence[Row],
    depth: Depth,
    output_stride: int | None = None,
    use_explicit_padding: bool = False,
) -> Tensor:
    """Returns the last feature map of a MobileNet V2 or V3, with no head after it.

    Args:
        s: The net's scope, with its normalizer. The rows' end points are `layer_1`, `layer_2` and
            so on.
        x: A batch of preprocessed images.
        table: The layers, such as `v2.TABLE`.
        depth: From a row's channels to those to build, such as `rounded_depth(0.5)`.
        output_stride: The image's size over the result's. Beyond it, strides become dilation.
        use_explicit_padding: Pads alike for any size of image, in place of SAME padding.
    """
    check_choice("output_stride", output_stride, (None, 1, 2, 4, 8, 16, 32))
    s = s.using(padding="VALID" if use_explicit_padding else "SAME")
    atrous = Atrous(output_stride)
    seen: collections.Counter[str] = collections.Counter()
    for i, row in enumerate(table, start=1):
        scope = f"{row.scope}_{seen[row.scope]}" if seen[row.scope] else row.scope
        seen[row.scope] += 1
        stride, rate = atrous.advance(row.stride)
        x = dataclasses.replace(row, stride=stride)(s / scope, x, depth, rate, f"layer_{i}")
        s.end_point(x, f"layer_{i}")
    return x


def head(s: Scope, x: Tensor, num_classes: int, dropout_keep_prob: float) -> Tensor:
    s = s / "Logits"
    x = s.end_point(spatial_mean(x), "global_pool")
    if not num_classes:
        return x
    x = dropout(s / "Dropout", x, dropout_keep_prob)
    return heads.predict(
        s, heads.squeeze(s, heads.conv_logits(s / "Conv2d_1c_1x1", x, num_classes))
    )


def with_unscaled_end(table: Sequence[Row]) -> list[Row]:
    """The table with a last convolution that keeps its depth under any multiplier."""
    *rows, last = table
    assert isinstance(last, Conv)
    return [*rows, dataclasses.replace(last, scaled=False)]
