"""ResNets with adaptive computation time (Figurnov et al. 2017).

Each unit gives a halting score. A block stops where the scores add up to 0.99: for a whole image
under ACT, and for each position under SACT. Its output is the mean of its units' outputs, weighted
by their scores.

The names are those of `resnet_v2_*`, but here a block's stride sits in its first unit.
"""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from slimtrain import limits
from slimtrain.errors import UserError
from slimtrain.layers import (
    BatchNorm,
    Scope,
    Tensor,
    constant,
    conv_same,
    max_pool,
    normalize,
    softmax,
    spatial_mean,
    variance_scaling,
)
from slimtrain.nets import heads
from slimtrain.nets.act_layers import Flops, Skippable
from slimtrain.nets.options import check_choice, positive_ints
from slimtrain.nets.registry import register
from slimtrain.nets.resnet import UNITS

__all__ = ["BLOCKS", "units_of"]

MODEL_TYPES = ("vanilla", "act", "act_early_stopping", "sact")
BLOCKS = ("block1", "block2", "block3", "block4")
THRESHOLD = 0.99
# A score of 0.05: a new net runs about 20 units of a block.
HALTING_BIAS = -3.0


def units_of(model: Any) -> tuple[int, ...]:
    """The units in each block, from a depth such as 101 or from counts such as `3_4_23_3`."""
    counts = tuple(int(n) for n in re.findall(r"-?\d+", str(model)))
    if len(counts) == 1:
        counts = UNITS.get(counts[0], counts)
    if len(counts) != len(BLOCKS) or min(counts) < 1 or re.search(r"[^\d_,()\[\] ]", str(model)):
        raise UserError(
            f"model is {model!r}. Give 50, 101, 152, 200, or the units of four blocks, as in "
            "'3_4_23_3' (in YAML and --model_options, with the quotes)."
        )
    if max(counts) > limits.REPEATS:
        raise UserError(f"model is {model!r}. Give each block at most {limits.REPEATS} units.")
    return counts


class Meter:
    """Adds up the flops of the convolutions that are made through it."""

    def __init__(self) -> None:
        self.terms: list[Tensor] = []

    def conv(
        self, s: Scope, x: Tensor, depth: int, size: int, stride: int = 1, active: Tensor = None
    ) -> Tensor:
        y = conv_same(s, x, depth, size, stride)
        self.terms.append(Flops(2 * size**2 * x.shape[-1] * depth)(y, active))
        return y

    def total(self) -> Tensor:
        return _sum(self.terms)


def bottleneck(
    s: Scope, x: Tensor, inner: int, stride: int, running: Tensor, meter: Meter
) -> tuple[Tensor, Tensor]:
    """Returns the shortcut and the residual."""
    bare = s.using(normalizer=None, activation=None)
    preact = normalize(s / "preact", x)
    if stride > 1 or x.shape[-1] != 4 * inner:
        x = meter.conv(bare / "shortcut", preact, 4 * inner, 1, stride)
    # The 3x3 convolution reads the neighbours of a running position too.
    needed = None if running is None else max_pool(s / "dilation", running, 3, 1)
    y = meter.conv(s / "conv1", preact, inner, 1, active=needed)
    y = meter.conv(s / "conv2", y, inner, 3, stride, active=running)
    return x, meter.conv(bare / "conv3", y, 4 * inner, 1, active=running)


def halting_score(s: Scope, x: Tensor, spatial: bool, running: Tensor, meter: Meter) -> Tensor:
    s = s.using(activation=None)
    biased = s.using(normalizer=None, biases_initializer=constant(HALTING_BIAS))
    logits = []
    if spatial:
        local = normalize(s / "local_bn", x)
        logits.append(meter.conv(biased / "local_conv", local, 1, 3, active=running))
        biased, running = biased.using(biases_initializer=None), None
    pooled = normalize(s / "global_bn", spatial_mean(x))
    logits.append(meter.conv(biased / "global_conv", pooled, 1, 1, active=running))
    # The map comes last: before 3.16, Keras takes a [batch, 1, 1, 1] on the right for a bias of the
    # rows, if there are as many of those.
    return ops.sigmoid(ops.cast(_sum(logits[::-1]), "float32"))


def unit(
    s: Scope, inner: int, stride: int, spatial: bool, is_last: bool, x: Tensor, running: Tensor
) -> list[Tensor]:
    """Returns the output, the halting score and the flops. `running` is None in a first unit."""
    meter = Meter()
    x, residual = bottleneck(s / "bottleneck_v2", x, inner, stride, running, meter)
    if spatial and running is not None:
        residual *= ops.cast(running, residual.dtype)
    x += residual
    if is_last:
        score = ops.ones_like((x if spatial else spatial_mean(x))[..., :1], "float32")
    else:
        score = halting_score(s / "halting_proba", x, spatial, running, meter)
    return [x, score, meter.total()]


def adaptive_block(
    s: Scope, x: Tensor, inner: int, stride: int, count: int, model_type: str
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the block's output and its figures.

    With N the unit at which the scores h reach the threshold, the remainder is
    `R = 1 - sum(h[:N-1])`, the units weigh `h[1], ..., h[N-1], R`, and the ponder cost is `N + R`.
    """
    spatial = model_type == "sact"
    outputs, weights, flops, ran, remainders = [], [], [], [], []
    running: Tensor = None
    for i in range(1, count + 1):
        run: Callable[..., list[Tensor]] = functools.partial(
            unit, s / f"unit_{i}", inner, stride if i == 1 else 1, spatial, i == count
        )
        if i > 1 and model_type == "act_early_stopping":
            inputs = [keras.Input(t.shape[1:], dtype=t.dtype) for t in (x, running)]
            run = Skippable(keras.Model(inputs, run(*inputs)))
        x, score, cost = run(x, running)
        if running is None:
            running, total = ops.ones_like(score), ops.zeros_like(score)
        continues = running * ops.cast(total + score < THRESHOLD, "float32")
        remainders.append((running - continues) * (1 - total))
        weights.append(continues * score + remainders[-1])
        outputs.append(x * ops.cast(weights[-1], x.dtype))
        flops.append(cost)
        ran.append(running)
        running, total = continues, total + score

    units, distribution = _sum(ran), ops.concatenate(weights, -1)
    unit_axes = -1 if spatial else (1, 2, 3)
    return _sum(outputs), {
        "ponder_cost": ops.squeeze(units + _sum(remainders), unit_axes),
        "num_units": ops.cast(ops.squeeze(units, unit_axes), "int32"),
        "halting_distribution": distribution if spatial else ops.squeeze(distribution, (1, 2)),
        "flops": _sum(flops),
    }


def plain_block(
    s: Scope, x: Tensor, inner: int, stride: int, count: int
) -> tuple[Tensor, dict[str, Tensor]]:
    meter = Meter()
    for i in range(1, count + 1):
        within = s / f"unit_{i}" / "bottleneck_v2"
        x = _sum(bottleneck(within, x, inner, stride if i == 1 else 1, None, meter))
    return x, {"flops": meter.total()}


def resnet_act(
    s: Scope,
    x: Tensor,
    num_classes: int,
    *,
    model: str = "101",
    model_type: str = "vanilla",
    base_channels: int = 64,
    batch_norm_decay: float = 0.997,
) -> Tensor:
    check_choice("model_type", model_type, MODEL_TYPES)
    units, (base,) = units_of(model), positive_ints("base_channels", base_channels)
    s = s.using(
        normalizer=BatchNorm(batch_norm_decay, 1e-5, scale=True, fused=False),
        weights_initializer=variance_scaling(),
    )
    bare, meter = s.using(normalizer=None, activation=None), Meter()
    x = max_pool(s / "pool1", s.end_point(meter.conv(bare / "conv1", x, 64, 7, 2), "conv1"), 3)
    for i, (name, count) in enumerate(zip(BLOCKS, units, strict=True)):
        row = (s / name, x, base * 2**i, 2 if i else 1, count)
        x, figures = (
            plain_block(*row) if model_type == "vanilla" else adaptive_block(*row, model_type)
        )
        for figure, value in figures.items():
            s.end_point(value, f"{name}/{figure}")
        s.end_point(x, name)
        meter.terms.append(figures["flops"])
    x = s.end_point(spatial_mean(normalize(s / "postnorm", x)), "global_pool")
    if num_classes:
        x = heads.squeeze(s, meter.conv(bare / "logits", x, num_classes, 1))
        s.end_point(softmax(x), "predictions")
    s.end_point(meter.total(), "flops")
    return x


def _sum(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


register("resnet_act", resnet_act, scope="resnet_v2", image_size=224)
