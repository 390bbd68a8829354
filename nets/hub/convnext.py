"""ConvNeXt (Liu et al. 2022) and ConvNeXt V2 (Woo et al. 2023)."""

import dataclasses
from collections.abc import Sequence

from slimtrain import layers
from slimtrain.layers import Scope, Tensor, conv, dense, depthwise_conv
from slimtrain.layers.channels import ChannelNorm, LayerScale, ResponseNorm
from slimtrain.nets.hub import parts


@dataclasses.dataclass(frozen=True)
class ConvNeXt:
    """A variant.

    Attributes:
        units: How many each stage has.
        depths: The channels of each stage.
        is_v2: Whether response norm takes the place of layer scale.
        last_epsilon: That of the layer norm before the head.
    """

    units: Sequence[int]
    depths: Sequence[int]
    is_v2: bool = False
    last_epsilon: float = 1e-6

    def __call__(self, s: Scope, x: Tensor) -> Tensor:
        s = s.using(activation=None, weights_initializer=layers.truncated_normal(0.02))
        x = _norm(s / "stem", conv(s / "stem/conv", x, self.depths[0], 4, 4, padding="VALID"))
        for i, (count, depth) in enumerate(zip(self.units, self.depths, strict=True)):
            if i:
                down = s / f"stage{i}/down"
                x = conv(down / "conv", _norm(down, x), depth, 2, 2, padding="VALID")
            for j in range(count):
                x = self._unit(s / f"stage{i}/unit{j}", x)
            parts.at_stride(s, x, 4 << i)
        return ChannelNorm((s / "postnorm").path, self.last_epsilon)(parts.pooled(s, x))

    def _unit(self, s: Scope, x: Tensor) -> Tensor:
        y = _norm(s, depthwise_conv(s / "conv", x, 7))
        y = dense(s / "fc1", y, 4 * x.shape[-1], activation="gelu")
        if self.is_v2:
            return x + dense(s / "fc2", ResponseNorm((s / "grn").path)(y), x.shape[-1])
        return x + LayerScale((s / "scale").path, 1e-6)(dense(s / "fc2", y, x.shape[-1]))


def _norm(s: Scope, x: Tensor) -> Tensor:
    return ChannelNorm((s / "norm").path)(x)


# The units of each stage, and the channels of the first. Each stage doubles them.
_SIZES = {
    "atto": ((2, 2, 6, 2), 40),
    "femto": ((2, 2, 6, 2), 48),
    "pico": ((2, 2, 6, 2), 64),
    "nano": ((2, 2, 8, 2), 80),
    "tiny": ((3, 3, 9, 3), 96),
    "small": ((3, 3, 27, 3), 96),
    "base": ((3, 3, 27, 3), 128),
    "large": ((3, 3, 27, 3), 192),
    "xlarge": ((3, 3, 27, 3), 256),
    "huge": ((3, 3, 27, 3), 352),
}
ROWS = {
    f"convnext{version}_{size}": ConvNeXt(units, [depth << i for i in range(4)], bool(version))
    for size, (units, depth) in _SIZES.items()
    for version in ("", "v2")
}


def from_transformers(config: parts.Config) -> ConvNeXt:
    is_v2, epsilon = config["model_type"] == "convnextv2", config.get("layer_norm_eps", 1e-12)
    return ConvNeXt(config["depths"], config["hidden_sizes"], is_v2, epsilon)


TIMM_NAMES = (
    (r"stem/conv", "stem/0"),
    (r"stem/norm", "stem/1"),
    (r"down/norm", "downsample/0"),
    (r"down/conv", "downsample/1"),
    (r"stage(\d)", r"stages/\1"),
    (r"unit", "blocks/"),
    (r"/conv/", "/conv_dw/"),
    (r"(fc\d|grn)", r"mlp/\1"),
    (r"scale/factors", "gamma_"),
    (r"postnorm", "head/norm"),
    (r"logits", "head/fc"),
)
TRANSFORMERS_NAMES = (
    (r"stem/conv", "embeddings/patch_embeddings"),
    (r"stem/norm", "embeddings/norm"),
    (r"down/norm", "downsampling_layer/0"),
    (r"down/conv", "downsampling_layer/1"),
    (r"stage(\d)", r"encoder/stages/\1"),
    (r"unit", "layers/"),
    (r"/conv/", "/dwconv/"),
    (r"fc(\d)", r"pwconv\1"),
    (r"scale/factors", "layer_scale_parameter"),
    (r"(post)?norm", "layernorm"),
    (r"logits", "classifier"),
)
