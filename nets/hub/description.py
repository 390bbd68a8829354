"""Reads a hub model's architecture and preprocessing from its config files."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

from slimtrain.errors import UserError
from slimtrain.nets.hub import families
from slimtrain.nets.hub.repository import CONFIG, PROCESSOR, Repository

_LEFT_OUT = ("id2label", "label2id", "label_names", "label_descriptions")
_PILLOW_METHODS = {0: "nearest", 1: "lanczos3", 2: "bilinear", 3: "bicubic"}


@dataclasses.dataclass(frozen=True)
class Description:
    """A hub model's architecture and preprocessing. A run stores it, so as to work offline.

    Attributes:
        revision: The commit of its repository, unless it came from a folder.
        config: Its `config.json`, without the classes.
        image_size: The side of its images.
        kept_share: The share of a resized image's side that is kept, around the middle.
        keeps_shape: Whether resizing goes by the shorter side, and not to a square.
        method: How an image is resized.
        mean: What is subtracted from each channel, whose pixels run from 0 to 1.
        std: What each is then divided by.
    """

    revision: str | None
    config: dict[str, Any]
    image_size: int
    kept_share: float
    keeps_shape: bool
    method: str
    mean: list[float]
    std: list[float]

    @classmethod
    def read(cls, repository: Repository) -> Self:
        config = repository.read(CONFIG)
        families.find(config, repository.name)
        try:
            own = (
                _timm_preprocessing(config)
                if "model_type" not in config
                else _transformers_preprocessing(repository.read(PROCESSOR))
            )
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{repository.name} does not say how to prepare its images ({error}). Take another."
            ) from error
        kept = {key: x for key, x in config.items() if key not in _LEFT_OUT and key[0] != "_"}
        return cls(repository.revision, kept, *own)


def class_names(config: Mapping[str, Any]) -> list[str] | None:
    """Returns the names that a `config.json` has for the classes, if any."""
    named = config.get("id2label") or config.get("label_names")
    if isinstance(named, dict):
        named = [named[label] for label in sorted(named, key=int)]
    return [str(name) for name in named] if named else None


def _timm_preprocessing(config: Mapping[str, Any]) -> tuple[Any, ...]:
    stated = config["pretrained_cfg"]
    size = stated["input_size"][-1]
    share = size / math.floor(size / stated.get("crop_pct", 0.875))
    if (mode := stated.get("crop_mode", "center")) not in ("center", "squash"):
        raise KeyError(f"crop_mode is {mode}")
    return size, share, mode == "center", stated["interpolation"], stated["mean"], stated["std"]


def _transformers_preprocessing(stated: Mapping[str, Any]) -> tuple[Any, ...]:
    def side(size: Any) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    resized = side(stated["size"])
    is_cropped = stated.get("do_center_crop", "crop_size" in stated)
    size = side(stated["crop_size"]) if is_cropped else resized
    keeps_shape = isinstance(stated["size"], dict) and "shortest_edge" in stated["size"]
    # ConvNeXt's processor, which ResNet shares, squashes large images and crops small ones.
    if (
        "convnext"
        in str(stated.get("image_processor_type") or stated.get("feature_extractor_type")).lower()
    ):
        keeps_shape = size < 384
        resized = int(size / (stated.get("crop_pct") or 0.875)) if keeps_shape else size
    mean, std = [0.0] * 3, [1.0] * 3
    if stated.get("do_normalize", True):
        mean, std = stated["image_mean"], stated["image_std"]
    method = _PILLOW_METHODS[stated.get("resample", 3 if is_cropped else 2)]
    return size, size / resized, keeps_shape, method, mean, std
