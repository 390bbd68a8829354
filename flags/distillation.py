"""The flags of a run that learns from a trained model."""

import dataclasses

from slimtrain.flags.declaring import Options, flag
from slimtrain.flags.effects import without

WITHOUT_TEACHER = without("teacher")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distillation(Options):
    """Distillation"""

    teacher: str | None = flag(
        None, "A run, a checkpoint or an export whose answers are learned too.", is_path=True
    )
    unlabeled_dir: str | None = flag(
        None,
        "A folder of more images, which only the teacher labels.",
        is_path=True,
        refused=WITHOUT_TEACHER,
    )
    teacher_weight: float = flag(
        0.5,
        "How much its answer counts on an image that has a label. The label gets the rest.",
        at_least=0,
        at_most=1,
        refused=WITHOUT_TEACHER,
    )
