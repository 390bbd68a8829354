"""The flags of Deep SORT's encoder."""

import dataclasses

from slimtrain import limits
from slimtrain.flags import flag, redefault
from slimtrain.flags.recipes import Reidentification

MARS, COSINE = "mars-small128", "cosine-small128"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags(Reidentification):
    """Trains, scores or exports the appearance encoder of the Deep SORT tracker."""

    model_name: str = flag(
        COSINE, f"{MARS}, the tracker's own; {COSINE}, its later variant; or a net as a backbone."
    )
    image_size: tuple[int, int] = redefault(Reidentification, "image_size", (128, 64))
    batch_size: int = redefault(Reidentification, "batch_size", 128)
    learning_rate: float = redefault(Reidentification, "learning_rate", 1e-3)
    learning_rate_decay_type: str = redefault(Reidentification, "learning_rate_decay_type", "fixed")
    weight_decay: float = redefault(Reidentification, "weight_decay", 1e-8)
    loss_mode: str = flag(
        "cosine-softmax", "The loss.", choices=("cosine-softmax", "triplet", "magnet")
    )
    images_per_identity: int = flag(
        4, "K: a batch has --batch_size / K identities.", at_least=1, at_most=limits.BATCH_SIZE
    )
