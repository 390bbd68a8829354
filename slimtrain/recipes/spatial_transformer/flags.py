"""The flags of the spatial transformer."""

import dataclasses

from slimtrain import limits
from slimtrain.flags import flag, redefault
from slimtrain.flags.recipes import Backbone, RecipeFlags


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags(Backbone, RecipeFlags):
    """Trains or evaluates a classifier that learns where to crop."""

    model_name: str = redefault(Backbone, "model_name", "inception_v2")
    feature_maps: str | None = flag(None, "The end point at which towers end. Unset, the last map.")
    num_transformers: int = flag(
        2, "The crops of each image, each with a tower.", at_least=1, at_most=limits.REPEATS
    )
    crop_size: tuple[int, int] | None = flag(
        None, "Unset, --image_size.", at_least=2, at_most=limits.IMAGE_SIDE
    )
    dropout_keep_prob: float = flag(0.8, "Before the logits.", at_least=0, at_most=1)
    label_smoothing: float = flag(0.0, "The share spread over all classes.", at_least=0, at_most=1)
    localization_learning_rate: float = flag(
        1e-5, "The rate of stn/localization. --learning_rate is that of the rest.", at_least=0
    )
    localization_learning_rate_decay_factor: float | None = flag(
        None, "Unset, --learning_rate_decay_factor.", at_least=0
    )
    localization_num_epochs_per_decay: float | None = flag(
        None, "Unset, --num_epochs_per_decay.", at_least=0
    )
