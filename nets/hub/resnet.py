"""ResNet (He et al. 2015), with pre-activation (2016) and with the bag of tricks (2018)."""

import dataclasses
from collections.abc import Sequence

from slimtrain.layers import Scope, Tensor, activate, avg_pool, conv, conv_same, normalize
from slimtrain.nets.hub import parts


@dataclasses.dataclass(frozen=True)
class ResNet:
    """A variant.

    Attributes:
        units: How many each stage has.
        squeeze: How many times narrower a bottleneck is within. 0 stands for the basic unit.
        depths: The channels that each stage gives.
        stem: The channels of one 7x7 convolution, or of three of 3x3.
        averages: Whether a shortcut averages the pixels that its stride would skip.
        preactivates: Whether a unit normalises its input, and not its sum.
    """

    units: Sequence[int]
    squeeze: int = 4
    depths: Sequence[int] = (256, 512, 1024, 2048)
    stem: Sequence[int] = (64,)
    averages: bool = False
    preactivates: bool = False

    def __call__(self, s: Scope, x: Tensor) -> Tensor:
        s = parts.with_batch_norm(s)
        for i, depth in enumerate(self.stem, 1):
            stem = _bare(s) if self.preactivates and i == len(self.stem) else s
            size = 7 if len(self.stem) == 1 else 3
            x = conv_same(stem / f"stem/conv{i}", x, depth, size, 2 if i == 1 else 1)
        x = parts.max_pool(stem / "stem/pool", parts.at_stride(s, x, 2))
        for i, (count, depth) in enumerate(zip(self.units, self.depths, strict=True)):
            for j in range(count):
                x = self._unit(s / f"stage{i}/unit{j}", x, depth, 2 if i and not j else 1)
            if self.preactivates and i == len(self.units) - 1:
                x = normalize(s / "postnorm", x)
            parts.at_stride(s, x, 4 << i)
        return parts.pooled(s, x)

    def _unit(self, s: Scope, x: Tensor, depth: int, stride: int) -> Tensor:
        shortcut, last = x, s.using(activation=None)
        if self.preactivates:
            x, last = normalize(s / "preact", x), _bare(s)
        if stride > 1 and self.averages:
            shortcut = conv(last / "shortcut", avg_pool(s / "pool", x, 2), depth, 1)
        elif stride > 1 or x.shape[-1] != depth:
            shortcut = conv(last / "shortcut", x, depth, 1, stride)
        if self.squeeze:
            x = conv(s / "conv1", x, depth // self.squeeze, 1)
            x = conv_same(s / "conv2", x, depth // self.squeeze, 3, stride)
            x = conv(last / "conv3", x, depth, 1)
        else:
            x = conv(last / "conv2", conv_same(s / "conv1", x, depth, 3, stride), depth, 3)
        return shortcut + x if self.preactivates else activate(s, shortcut + x)


def _bare(s: Scope) -> Scope:
    return s.using(normalizer=None, activation=None, biases_initializer=None)


_NARROW = (64, 128, 256, 512)
_PLAIN = {
    10: ResNet((1, 1, 1, 1), 0, _NARROW),
    14: ResNet((1, 1, 1, 1)),
    18: ResNet((2, 2, 2, 2), 0, _NARROW),
    26: ResNet((2, 2, 2, 2)),
    34: ResNet((3, 4, 6, 3), 0, _NARROW),
    50: ResNet((3, 4, 6, 3)),
    101: ResNet((3, 4, 23, 3)),
    152: ResNet((3, 8, 36, 3)),
    200: ResNet((3, 24, 36, 3)),
}
_STEMS = {"": (64,), "d": (32, 32, 64), "t": (24, 32, 64)}
V1, V2 = (
    {
        f"{prefix}{count}{letter}": dataclasses.replace(
            row, stem=stem, averages=bool(letter), preactivates=prefix != "resnet"
        )
        for count, row in _PLAIN.items()
        for letter, stem in _STEMS.items()
    }
    for prefix in ("resnet", "resnetv2_")
)
V1 |= {f"wide_resnet{count}_2": ResNet(_PLAIN[count].units, 2) for count in (50, 101)}


def from_transformers(config: parts.Config) -> ResNet:
    squeeze = 4 if config["layer_type"] == "bottleneck" else 0
    return ResNet(config["depths"], squeeze, config["hidden_sizes"], [config["embedding_size"]])


TIMM_NAMES = (
    (r"stem/conv(\d)/BatchNorm", r"stem/bn\1"),
    (r"stage(\d)/unit", r"layer<\1+1>/"),
    (r"conv(\d)/BatchNorm", r"bn\1"),
    (r"shortcut/BatchNorm", "downsample/1"),
    (r"shortcut", "downsample/0"),
    (r"stem/", ""),
    (r"logits", "fc"),
)
# The stem and the shortcuts of the bag of tricks are numbered lists there.
TIMM_NAMES_WITH_TRICKS = (
    (r"stem/conv1/BatchNorm", "conv1/1"),
    (r"stem/conv2/BatchNorm", "conv1/4"),
    (r"stem/conv3/BatchNorm", "bn1"),
    (r"stem/conv1", "conv1/0"),
    (r"stem/conv2", "conv1/3"),
    (r"stem/conv3", "conv1/6"),
    *TIMM_NAMES,
    (r"downsample/(\d)", r"downsample/<\1+1>"),
)
TIMM_V2_NAMES = (
    (r"stem/conv(\d)/BatchNorm", r"stem/norm\1"),
    (r"stage(\d)/unit", r"stages/\1/blocks/"),
    (r"conv(\d)/BatchNorm", r"norm<\1+1>"),
    (r"preact", "norm1"),
    (r"shortcut", "downsample/conv"),
    (r"postnorm", "norm"),
    (r"logits", "head/fc"),
)
TIMM_PLAIN_V2_NAMES = (*TIMM_V2_NAMES, (r"stem/conv1", "stem/conv"))
TRANSFORMERS_NAMES = (
    (r"stem/conv1", "embedder/embedder"),
    (r"stage(\d)/unit", r"encoder/stages/\1/layers/"),
    (r"conv(\d)", r"layer/<\1-1>"),
    (r"logits", "classifier/1"),
    (r"(?<!classifier/1)/weights", "/convolution/weights"),
    (r"BatchNorm", "normalization"),
)
