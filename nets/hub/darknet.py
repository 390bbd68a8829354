"""Darknet-53 (Redmon and Farhadi 2018), and cross-stage partial nets (Wang et al. 2020)."""

from collections.abc import Callable

import keras

from slimtrain import layers
from slimtrain.layers import Scope, Tensor, activate, concat, conv, conv_same
from slimtrain.nets.hub import parts

Unit = Callable[[Scope, Tensor, int], Tensor]


def darknet53(s: Scope, x: Tensor, is_partial: bool = False) -> Tensor:
    s = parts.with_batch_norm(s, activation=layers.functions.leaky_relu)
    x = conv(s / "stem/conv1", x, 32, 3)
    for i, count in enumerate((1, 2, 8, 8, 4)):
        stage, depth = s / f"stage{i}", 64 << i
        x = conv_same(stage / "down", x, depth, 3, 2)
        if is_partial:
            x = conv(stage / "exp", x, depth if i else 2 * depth, 1)
            x = _partial(stage, x, _dark, count, depth // 2, depth)
        else:
            x = _units(stage, x, _dark, count, depth // 2)
        parts.at_stride(s, x, 2 << i)
    return parts.pooled(s, x)


def cspresnet50(s: Scope, x: Tensor) -> Tensor:
    s = parts.with_batch_norm(s, activation=layers.functions.leaky_relu)
    x = parts.at_stride(s, conv_same(s / "stem/conv1", x, 64, 7, 2), 2)
    x = parts.max_pool(s / "stem/pool", x)
    for i, count in enumerate((3, 3, 5, 2)):
        stage, depth = s / f"stage{i}", 128 << i
        if i:
            x = conv_same(stage / "down", x, x.shape[-1], 3, 2)
        x = conv(stage / "exp", x, 2 * depth, 1, activation=None)
        x = parts.at_stride(s, _partial(stage, x, _bottleneck, count, depth // 2, depth), 4 << i)
    return parts.pooled(s, x)


def _partial(s: Scope, x: Tensor, unit: Unit, count: int, inner: int, depth: int) -> Tensor:
    """Only the second half of the channels goes through the units."""
    passed, x = keras.ops.split(x, 2, axis=-1)
    x = conv(s / "transition_b", _units(s, x, unit, count, inner), x.shape[-1], 1)
    return conv(s / "transition", concat([passed, x]), depth, 1)


def _units(s: Scope, x: Tensor, unit: Unit, count: int, inner: int) -> Tensor:
    for j in range(count):
        x = unit(s / f"unit{j}", x, inner)
    return x


def _dark(s: Scope, x: Tensor, inner: int) -> Tensor:
    return x + conv(s / "conv2", conv(s / "conv1", x, inner, 1), x.shape[-1], 3)


def _bottleneck(s: Scope, x: Tensor, inner: int) -> Tensor:
    y = conv(s / "conv2", conv(s / "conv1", x, inner, 1), inner, 3)
    return activate(s, x + conv(s / "conv3", y, x.shape[-1], 1, activation=None))


ROWS = {
    "darknet53": darknet53,
    "cspdarknet53": lambda s, x: darknet53(s, x, is_partial=True),
    "cspresnet50": cspresnet50,
}
TIMM_NAMES = (
    (r"stage(\d)/(?!unit)", r"stages/\1/conv_"),
    (r"stage(\d)/unit", r"stages/\1/blocks/"),
    (r"(?<!logits)/weights", "/conv/weights"),
    (r"BatchNorm", "bn"),
    (r"logits", "head/fc"),
)
