"""DistributionNet's flags."""

import dataclasses

from slimtrain import limits
from slimtrain.flags import flag, redefault
from slimtrain.flags.recipes import Reidentification


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags(Reidentification):
    """Trains or scores DistributionNet, which re-identifies people despite noisy labels."""

    image_size: tuple[int, int] = redefault(Reidentification, "image_size", (256, 128))
    learning_rate: float = redefault(Reidentification, "learning_rate", 5e-5)
    save_interval_steps: int | None = redefault(Reidentification, "save_interval_steps", 5000)
    sample_number: int = flag(
        1, "The samples drawn from each image's Gaussian.", at_least=0, at_most=limits.REPEATS
    )
    sampled_ce_loss_weight: float = flag(0.1, "The weight of each sample's loss.", at_least=0)
    entropy_loss: bool = flag(False, "Adds the uncertainty loss, which keeps sigma from falling.")
    label_smoothing: float = flag(0.1, "The share spread over all classes.", at_least=0, at_most=1)
