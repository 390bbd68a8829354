"""The families of hub model that KerasHub converts correctly, and where their heads are."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from slimtrain.errors import UserError

Config = Mapping[str, Any]

_USUAL = {"hidden_act": "gelu", "global_pool": "avg", "in_chans": 3}


@dataclasses.dataclass(frozen=True)
class Family:
    """What is needed to build a family of models, beyond KerasHub's converter.

    Attributes:
        pattern: Matches timm's `architecture`, or the `model_type` of transformers.
        arguments: From the model's config and the side of its images to those of the backbone.
        tokens: For a transformer, how many tokens come before those of the patches.
        neck: The key of a 1x1 convolution with hard swish, between the pooling and the head.
    """

    pattern: str
    arguments: Callable[[Config, tuple[int, int]], dict[str, Any]] = lambda config, sides: {}
    tokens: Callable[[Config], int] | None = None
    neck: str | None = None


def _vit(config: Config, sides: tuple[int, int]) -> dict[str, Any]:
    return {"image_shape": (*sides, 3), "layer_norm_epsilon": config.get("layer_norm_eps", 1e-12)}


def _dinov2(config: Config, sides: tuple[int, int]) -> dict[str, Any]:
    return {"image_shape": (*sides, 3), "position_embedding_shape": sides, "use_mask_token": False}


# KerasHub also takes DenseNet and EfficientNet-EdgeTPU, and gives other logits than timm for them.
FAMILIES = {
    "timm's ResNet": Family(r"resnet(v2_)?\d+"),
    "timm's EfficientNet": Family(r"efficientnet_(b|lite)\d"),
    "timm's MobileNet V3": Family(r"mobilenetv3_(small|large)_\d+", neck="conv_head"),
    "timm's CSPNet and Darknet": Family(r"cspresnet50|(csp)?darknet53"),
    "ViT": Family("vit", _vit, lambda config: 1),
    "DeiT": Family("deit", _vit, lambda config: 2),
    "DINOv2": Family(
        "dinov2(_with_registers)?", _dinov2, lambda config: 1 + config.get("num_register_tokens", 0)
    ),
}


def find_family(config: Config, name: str) -> Family:
    """Returns the family of a model, or refuses one that would not be converted as it is."""
    kind = str(config.get("model_type") or config.get("architecture"))
    fitting = (
        family
        for family in FAMILIES.values()
        if re.fullmatch(family.pattern, kind) and ("model_type" in config) == bool(family.tokens)
    )
    if not (family := next(fitting, None)):
        raise UserError(
            f"there is no converter for {name}, a {kind}. Take one of: {', '.join(FAMILIES)}."
        )
    # Every argument of timm's but the number of classes changes the net.
    arguments = {k: x for k, x in (config.get("model_args") or {}).items() if k != "num_classes"}
    for key, value in ({key: config.get(key) for key in _USUAL} | arguments).items():
        if value not in (_USUAL.get(key), None):
            raise UserError(f"{name} has its own {key}, which is not converted. Take another.")
    return family
