"""Nets of inverted bottlenecks: MobileNet V2 to V4, and EfficientNet with its Lite and V2."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from slimtrain import layers
from slimtrain.layers import Scope, Tensor, conv, dense, depthwise_conv
from slimtrain.nets.hub import parts

PLAIN, SEPARABLE, INVERTED, FUSED, UNIVERSAL = [
    "plain",
    "separable",
    "inverted",
    "fused",
    "universal",
]


class Units(NamedTuple):
    """A line of a paper's table. The stride is that of the first unit.

    `start` is the size of a universal unit's first depthwise kernel, which comes before the
    expansion. A kernel of size 0 is left out.
    """

    kind: str
    repeats: int
    size: int
    stride: int
    expansion: float
    depth: int
    excites: bool = False
    activation: str | None = None
    start: int = 0


@dataclasses.dataclass(frozen=True)
class Net:
    """A variant.

    Attributes:
        stem: The channels of the first convolution.
        stages: The paper's table.
        top: The channels of the last convolution.
        activation: That of all lines which name none.
        width: Multiplies the channels of the table.
        height: Multiplies its repeats.
        keeps_ends: Whether the first and the last stage keep their repeats.
        least: The share of a line's channels that rounding to a multiple of 8 has to keep.
        version: For MobileNet V3 and V4, which pool before the last convolution, 3 or 4.
        is_ported: Whether it has TensorFlow's padding and epsilon.
    """

    stem: int
    stages: Sequence[Sequence[Units]]
    top: int
    activation: str
    width: float = 1.0
    height: float = 1.0
    keeps_ends: bool = False
    least: float = 0.9
    version: int | None = None
    is_ported: bool = False

    def __call__(self, s: Scope, x: Tensor) -> Tensor:
        s = parts.with_batch_norm(s, 1e-3 if self.is_ported else 1e-5, activation=self.activation)
        x, stride = self._conv(s / "stem", x, self.stem, 3, 2), 2
        for i, stage in enumerate(self.stages):
            height = 1 if self.keeps_ends and i in (0, len(self.stages) - 1) else self.height
            lines = [line for line in stage for _ in range(math.ceil(line.repeats * height))]
            if stage[0].stride > 1:
                parts.at_stride(s, x, stride)
                stride *= 2
            for j, line in enumerate(lines):
                unit = s.using(activation=line.activation or self.activation)
                x = self._unit(unit / f"stage{i}/{line.kind}{j}", x, line, 1 if j else line.stride)
        parts.at_stride(s, x, stride)
        if self.version == 3:
            return dense(s / "neck", parts.pooled(s, x), self.top, normalizer=None)
        if self.version == 4:
            return layers.flatten(conv(s / "neck", parts.pooled(s, x, keepdims=True), self.top, 1))
        return parts.pooled(s, conv(s / "top", x, self.top, 1))

    def _unit(self, s: Scope, x: Tensor, line: Units, stride: int) -> Tensor:
        depth = _rounded(line.depth * self.width, self.least)
        inner, y = _rounded(x.shape[-1] * line.expansion), x
        if line.kind == PLAIN:
            y = self._conv(s / "conv", y, depth, line.size, stride)
        else:
            if line.start:
                y = depthwise_conv(s / "start", y, line.start, activation=None)
            if line.kind == FUSED:
                y = self._conv(s / "expand", y, inner, line.size, stride)
            elif line.kind != SEPARABLE:
                y = conv(s / "expand", y, inner, 1)
            if line.size and line.kind != FUSED:
                y = self._conv(s / "depthwise", y, None, line.size, stride)
            if line.excites:
                y = self._excite(s / "excite", y, x.shape[-1])
            y = conv(s / "project", y, depth, 1, activation=None)
        # MobileNets have no shortcut around a plain convolution.
        may_skip = line.kind != PLAIN or not self.version
        return x + y if may_skip and stride == 1 and x.shape[-1] == depth else y

    def _excite(self, s: Scope, x: Tensor, entering: int) -> Tensor:
        """Squeeze and excitation (Hu et al. 2018)."""
        s, depth, y = s.using(normalizer=None), x.shape[-1], layers.spatial_mean(x)
        if self.version == 3:
            y = conv(s / "reduce", y, _rounded(depth / 4), 1, activation="relu")
            return x * conv(s / "restore", y, depth, 1, activation="hard_sigmoid")
        y = conv(s / "reduce", y, round(entering / 4), 1)
        return x * conv(s / "restore", y, depth, 1, activation="sigmoid")

    def _conv(self, s: Scope, x: Tensor, depth: int | None, size: int, stride: int) -> Tensor:
        """Without a depth it is depthwise."""
        if stride > 1 and not self.is_ported:
            s, x = s.using(padding="VALID"), layers.fixed_padding(x, size)
        return conv(s, x, depth, size, stride) if depth else depthwise_conv(s, x, size, stride)


def _rounded(channels: float, least: float = 0.9) -> int:
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < least * channels else nearest


def _stages(*lines: Units) -> list[list[Units]]:
    return [[line] for line in lines]


def _inverted(*lines: tuple) -> list[Units]:
    return [Units(INVERTED, *line) for line in lines]


def _universal(depth: int, *lines: tuple[int, int, int, int]) -> list[Units]:
    """A stage that halves the map. The columns: repeats, both kernel sizes and the expansion."""
    return [
        Units(UNIVERSAL, repeats, size, 2, expansion, depth, start=start)
        for repeats, start, size, expansion in lines
    ]


def _minimal(stages: Sequence[Sequence[Units]]) -> list[list[Units]]:
    return [[x._replace(size=min(x.size, 3), excites=False) for x in stage] for stage in stages]


# fmt: off
# The columns: repeats, kernel size, stride, expansion, depth, excitation, activation.
_V2 = _stages(Units(SEPARABLE, 1, 3, 1, 1, 16), *_inverted(
    (2, 3, 2, 6, 24), (3, 3, 2, 6, 32), (4, 3, 2, 6, 64), (3, 3, 1, 6, 96), (3, 3, 2, 6, 160),
    (1, 3, 1, 6, 320),
))
_LITE = _stages(Units(SEPARABLE, 1, 3, 1, 1, 16), *_inverted(
    (2, 3, 2, 6, 24), (2, 5, 2, 6, 40), (3, 3, 2, 6, 80), (3, 5, 1, 6, 112), (4, 5, 2, 6, 192),
    (1, 3, 1, 6, 320),
))
_B0 = _stages(*(line._replace(excites=True) for (line,) in _LITE))
_V3 = {
    "small": (1024, [
        [Units(SEPARABLE, 1, 3, 2, 1, 16, True, "relu")],
        _inverted((1, 3, 2, 4.5, 24, False, "relu"), (1, 3, 1, 3.67, 24, False, "relu")),
        _inverted((1, 5, 2, 4, 40, True), (2, 5, 1, 6, 40, True)),
        _inverted((2, 5, 1, 3, 48, True)),
        _inverted((3, 5, 2, 6, 96, True)),
        [Units(PLAIN, 1, 1, 1, 1, 576)],
    ]),
    "large": (1280, [
        [Units(SEPARABLE, 1, 3, 1, 1, 16, False, "relu")],
        _inverted((1, 3, 2, 4, 24, False, "relu"), (1, 3, 1, 3, 24, False, "relu")),
        _inverted((3, 5, 2, 3, 40, True, "relu")),
        _inverted((1, 3, 2, 6, 80), (1, 3, 1, 2.5, 80), (2, 3, 1, 2.3, 80)),
        _inverted((2, 3, 1, 6, 112, True)),
        _inverted((3, 5, 2, 6, 160, True)),
        [Units(PLAIN, 1, 1, 1, 1, 960)],
    ]),
}
_V4 = {
    "small": (32, [
        [Units(PLAIN, 1, 3, 2, 1, 32), Units(PLAIN, 1, 1, 1, 1, 32)],
        [Units(PLAIN, 1, 3, 2, 1, 96), Units(PLAIN, 1, 1, 1, 1, 64)],
        _universal(96, (1, 5, 5, 3), (4, 0, 3, 2), (1, 3, 0, 4)),
        _universal(128, (1, 3, 3, 6), (1, 5, 5, 4), (1, 0, 5, 4), (1, 0, 5, 3), (2, 0, 3, 4)),
    ]),
    "medium": (32, [
        [Units(FUSED, 1, 3, 2, 4, 48)],
        _universal(80, (1, 3, 5, 4), (1, 3, 3, 2)),
        _universal(160, (1, 3, 5, 6), (2, 3, 3, 4), (1, 3, 5, 4), (1, 3, 3, 4), (1, 3, 0, 4),
                   (1, 0, 0, 2), (1, 3, 0, 4)),
        _universal(256, (1, 5, 5, 6), (1, 5, 5, 4), (2, 3, 5, 4), (1, 0, 0, 4), (1, 3, 0, 4),
                   (1, 3, 5, 2), (1, 5, 5, 4), (2, 0, 0, 4), (1, 5, 0, 2)),
    ]),
    "large": (24, [
        [Units(FUSED, 1, 3, 2, 4, 48)],
        _universal(96, (1, 3, 5, 4), (1, 3, 3, 4)),
        _universal(192, (1, 3, 5, 4), (3, 3, 3, 4), (1, 3, 5, 4), (5, 5, 3, 4), (1, 3, 0, 4)),
        _universal(512, (4, 5, 5, 4), (1, 5, 0, 4), (1, 5, 3, 4), (2, 5, 0, 4), (1, 5, 3, 4),
                   (1, 5, 5, 4), (3, 5, 0, 4)),
    ]),
}
# EfficientNet V2's stem, and the repeats and the depth of each stage.
_FUSED = {
    "b": (32, (1, 2, 2, 3, 5, 8), (16, 32, 48, 96, 112, 192)),
    "s": (24, (2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256)),
    "m": (24, (3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512)),
    "l": (32, (4, 7, 7, 10, 19, 25, 7), (32, 64, 96, 192, 224, 384, 640)),
    "xl": (32, (4, 8, 8, 16, 24, 32, 8), (32, 64, 96, 192, 256, 512, 640)),
}
# The kind, the stride and the expansion of those stages.
_FUSED_STAGES = (
    (PLAIN, 1, 1), (FUSED, 2, 4), (FUSED, 2, 4),
    (INVERTED, 2, 4), (INVERTED, 1, 6), (INVERTED, 2, 6), (INVERTED, 1, 6),
)
# The width and the height of B0 to B8.
_SCALES = (
    (1.0, 1.0), (1.0, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2), (1.8, 2.6), (2.0, 3.1),
    (2.2, 3.6),
)
# fmt: on


def _efficientnet_v2(size: str, width: float = 1.0, height: float = 1.0) -> Net:
    (stem, *columns), least = _FUSED[size], 0.0 if size == "b" else 0.9
    lines = [
        Units(kind, repeats, 3, stride, expansion, depth, excites=kind == INVERTED)
        for (kind, stride, expansion), repeats, depth in zip(_FUSED_STAGES, *columns, strict=False)
    ]
    stem, top = _rounded(stem * width, least), _rounded(1280 * width, least)
    return Net(stem, _stages(*lines), top, "silu", width, height, least=least)


def _rows() -> dict[str, Net]:
    rows = {f"efficientnetv2_{size}": _efficientnet_v2(size) for size in ("s", "m", "l", "xl")}
    rows["efficientnetv2_rw_t"] = _efficientnet_v2("s", 0.8, 0.9)
    for i, (width, height) in enumerate(_SCALES):
        stem, top = _rounded(32 * width), _rounded(1280 * width)
        rows[f"efficientnet_b{i}"] = Net(stem, _B0, top, "silu", width, height)
        rows[f"efficientnet_lite{i}"] = Net(32, _LITE, 1280, "relu6", width, height, True)
        rows[f"efficientnetv2_b{i}"] = _efficientnet_v2("b", width, height)
    for width in (0.35, 0.5, 0.75, 1.0, 1.4):
        share, top = f"{round(100 * width):03}", max(1280, _rounded(1280 * width))
        rows[f"mobilenetv2_{share}"] = Net(_rounded(32 * width), _V2, top, "relu6", width)
        for size, (top, stages) in _V3.items():
            row = Net(16, stages, top, "hard_swish", width, version=3)
            rows[f"mobilenetv3_{size}_{share}"] = row
            minimal = dataclasses.replace(row, stages=_minimal(stages), activation="relu")
            rows[f"mobilenetv3_{size}_minimal_{share}"] = minimal
        for size, (stem, stages) in _V4.items():
            row = Net(
                stem, [*stages, [Units(PLAIN, 1, 1, 1, 1, 960)]], 1280, "relu", width, version=4
            )
            rows[f"mobilenetv4_conv_{size}_{share}".removesuffix("_100")] = row
    rows["mobilenetv2_110d"] = Net(32, _V2, 1280, "relu6", 1.1, 1.2, True)
    rows["mobilenetv2_120d"] = Net(32, _V2, 1280, "relu6", 1.2, 1.4, True)
    return rows | {f"tf_{name}": dataclasses.replace(x, is_ported=True) for name, x in rows.items()}


ROWS = _rows()
TIMM_NAMES = (
    (r"(universal\d+)/start", r"\1/dw_start"),
    (r"(universal\d+)/expand", r"\1/pw_exp"),
    (r"(universal\d+)/depthwise/", r"\1/dw_mid/"),
    (r"(universal\d+)/project", r"\1/pw_proj"),
    (r"(universal\d+/\w+)/(\w*weights)", r"\1/conv/\2"),
    (r"(universal\d+/\w+)/BatchNorm", r"\1/bn"),
    (r"(inverted\d+)/project/BatchNorm", r"\1/bn3"),
    (r"(inverted\d+/)depthwise/BatchNorm|(project|top)/BatchNorm", r"\1bn2"),
    (r"neck/BatchNorm", "norm_head"),
    (r"\w+/BatchNorm", "bn1"),
    (r"(inverted\d+/)expand|(separable\d+/)project", r"\1\2conv_pw"),
    (r"expand", "conv_exp"),
    (r"depthwise/", "conv_dw/"),
    (r"project", "conv_pwl"),
    (r"excite/reduce", "se/conv_reduce"),
    (r"excite/restore", "se/conv_expand"),
    (r"stage(\d)/[a-z]+", r"blocks/\1/"),
    (r"^stem", "conv_stem"),
    (r"^(top|neck)", "conv_head"),
    (r"logits", "classifier"),
)
