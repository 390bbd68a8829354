"""The flags of WS-DAN."""

import dataclasses

from slimtrain import limits
from slimtrain.flags import flag, redefault
from slimtrain.flags.recipes import Backbone, RecipeFlags


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags(Backbone, RecipeFlags):
    """Trains or evaluates a classifier with attention pooling, cropping and dropping."""

    model_name: str = redefault(Backbone, "model_name", "inception_v3")
    image_size: tuple[int, int] = flag(
        (448, 448), "Height,width; or one for both.", at_least=2, at_most=limits.IMAGE_SIDE
    )
    feature_maps: str | None = flag(
        None, "The end point to pool. Unset, Mixed_6e of inception_v3, or a net's last map."
    )
    num_parts: int = flag(32, "The number of attention maps.", at_least=1, at_most=limits.WIDTH)
    center_loss_weight: float = flag(1.0, "The weight of the centre loss.", at_least=0)

    batch_size: int = redefault(RecipeFlags, "batch_size", 16)
    optimizer: str = redefault(RecipeFlags, "optimizer", "momentum")
    weight_decay: float = redefault(RecipeFlags, "weight_decay", 1e-5)
    learning_rate: float = redefault(RecipeFlags, "learning_rate", 0.001)
    learning_rate_decay_factor: float = redefault(RecipeFlags, "learning_rate_decay_factor", 0.9)
