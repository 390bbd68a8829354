"""From a model's `config.json` to its net, and to the names that its weights have in PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

from slimtrain.checkpoints.renaming import Table
from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor
from slimtrain.nets.hub import convnext, darknet, efficientnet, resnet, vit
from slimtrain.nets.hub.parts import Config

_LISTED = (
    "timm's ResNet, ConvNeXt, EfficientNet, MobileNet V2 to V4, Darknet, ViT and DeiT; and ResNet, "
    "ConvNeXt, ViT, DeiT and DINOv2 of transformers"
)
# By `model_type`: what makes the net, its names, and the settings that it takes for granted.
_TRANSFORMERS: dict[str, tuple[Callable[[Config], Any], Table, Config]] = {
    "resnet": (
        resnet.from_transformers,
        resnet.TRANSFORMERS_NAMES,
        {
            "hidden_act": "relu",
            "downsample_in_first_stage": False,
            "downsample_in_bottleneck": False,
        },
    ),
    **dict.fromkeys(("vit", "deit"), (vit.from_transformers, vit.TRANSFORMERS_NAMES, {})),
    **dict.fromkeys(
        ("dinov2", "dinov2_with_registers"), (vit.from_transformers, vit.DINOV2_NAMES, {})
    ),
    **dict.fromkeys(
        ("convnext", "convnextv2"),
        (convnext.from_transformers, convnext.TRANSFORMERS_NAMES, {"patch_size": 4}),
    ),
}
_USUAL = {"hidden_act": "gelu", "global_pool": "avg", "in_chans": 3, "num_channels": 3}
# Arguments of timm's that leave the body's arithmetic in inference as it is.
_HARMLESS = ("num_classes", "drop_rate", "drop_path_rate", "dynamic_img_size")


class Architecture(NamedTuple):
    """A net.

    Attributes:
        body: From a scope and images to the vector that a head takes. It records the end points.
        names: From the names of its variables, below the root, to those in `model.safetensors`.
    """

    body: Callable[[Scope, Tensor], Tensor]
    names: Table


def find(config: Config, name: str) -> Architecture:
    """Returns the architecture of a model, or refuses one that we would not build as it is."""
    kind = str(config.get("model_type") or config.get("architecture"))
    try:
        found, usual = (
            _find_in_transformers(config) if "model_type" in config else _find_in_timm(config)
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{name} does not say what its net is ({error}). Take another.") from error
    if not found:
        raise UserError(f"there is no converter for {name}, a {kind}. Take one of: {_LISTED}.")
    usual = _USUAL | dict(usual)
    arguments = {k: x for k, x in (config.get("model_args") or {}).items() if k not in _HARMLESS}
    for key, value in ({key: config.get(key) for key in usual} | arguments).items():
        if value not in (usual.get(key), None):
            raise UserError(f"{name} has its own {key}, which is not converted. Take another.")
    return found


def _find_in_transformers(config: Config) -> tuple[Architecture | None, Config]:
    if config["model_type"] not in _TRANSFORMERS:
        return None, {}
    make, names, usual = _TRANSFORMERS[config["model_type"]]
    return Architecture(make(config), names), usual


def _find_in_timm(config: Config) -> tuple[Architecture | None, Config]:
    name = config["architecture"]
    if transformer := vit.from_timm(config):
        height, width = transformer.sides
        size = (config.get("model_args") or {}).get("img_size")
        usual = {
            "global_pool": "token",
            "img_size": size if size in (height, [height, width]) else None,
        }
        return Architecture(transformer, vit.TIMM_NAMES), usual
    tables: list[tuple[Config, Table]] = [
        (resnet.V1, resnet.TIMM_NAMES_WITH_TRICKS if name[-1] in "dt" else resnet.TIMM_NAMES),
        (resnet.V2, resnet.TIMM_V2_NAMES if name[-1] in "dt" else resnet.TIMM_PLAIN_V2_NAMES),
        (convnext.ROWS, convnext.TIMM_NAMES),
        (efficientnet.ROWS, efficientnet.TIMM_NAMES),
        (darknet.ROWS, darknet.TIMM_NAMES),
    ]
    return next(
        (Architecture(rows[name], names) for rows, names in tables if name in rows), None
    ), {}
