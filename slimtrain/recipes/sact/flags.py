"""The flags of the original's `imagenet_train` and `imagenet_eval`, and those of every recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from slimtrain import limits
from slimtrain.flags import always, flag, only_under, redefault
from slimtrain.flags.recipes import RecipeFlags

_OF_EVALUATION: dict[str, Any] = {"from_files": False, "idle": only_under("mode", "eval")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags(RecipeFlags):
    """Trains or evaluates a ResNet with adaptive computation time."""

    spellings: ClassVar[Mapping[str, str]] = {
        "train_dir": "train_log_dir",
        "checkpoint_path": "finetune_path",
        "dataset_split_name": "split_name",
        "num_ps_tasks": "ps_tasks",
    }

    of_evaluation = ("checkpoint_dir", "evaluate_once", "eval_interval_secs", "max_eval_examples")

    model: str = flag("101", "50, 101, 152, 200, or the units of each block, as in 3_4_23_3.")
    model_type: str = flag(
        "vanilla",
        "What halts: nothing, each image, or each position.",
        choices=("vanilla", "act", "act_early_stopping", "sact"),
    )
    base_channels: int = flag(
        64, "The inner width of the first block.", at_least=1, at_most=limits.WIDTH
    )
    image_size: int = flag(224, "The side of the images.", at_least=1, at_most=limits.IMAGE_SIDE)
    preprocessing_name: str = flag("inception", "inception, vgg, cifarnet or lenet.")
    tau: float = flag(
        1.0,
        "The weight of the ponder cost. The paper's is 0.005.",
        at_least=0,
        idle=only_under("model_type", "act", "act_early_stopping", "sact"),
    )
    label_smoothing: float = flag(0.1, "The share spread over all classes.", at_least=0, at_most=1)
    startup_delay_steps: int = flag(
        15,
        "Accepted; the workers start together.",
        at_least=0,
        idle=always("as workers start together"),
    )

    checkpoint_dir: str | None = flag(
        None, "The run to evaluate. Unset, --train_dir.", **_OF_EVALUATION
    )
    evaluate_once: bool = flag(
        False, "Scores one checkpoint, even while its job is running.", **_OF_EVALUATION
    )
    eval_interval_secs: int = flag(
        600, "Seconds between the evaluations of a running job.", at_least=0, **_OF_EVALUATION
    )
    max_eval_examples: int | None = flag(
        None,
        "Scores only the first so many, as --num_examples does under --mode=eval.",
        at_least=1,
        **_OF_EVALUATION,
    )

    train_dir: str = redefault(RecipeFlags, "train_dir", "/tmp/resnet/")
    optimizer: str = redefault(RecipeFlags, "optimizer", "momentum")
    weight_decay: float = redefault(RecipeFlags, "weight_decay", 1e-4)
    learning_rate: float = redefault(RecipeFlags, "learning_rate", 0.05)
    learning_rate_decay_factor: float = redefault(RecipeFlags, "learning_rate_decay_factor", 0.1)
    num_epochs_per_decay: float = redefault(RecipeFlags, "num_epochs_per_decay", 30.0)

    def for_evaluation(self) -> dict[str, Any]:
        """Like the original, it keeps up with a running job unless it is told not to."""
        is_once = self.evaluate_once or self.checkpoint_path
        values: dict[str, Any] = {
            "eval_interval_secs": None if is_once else self.eval_interval_secs,
            "max_eval_examples": self.max_eval_examples or self.num_examples,
        }
        if self.checkpoint_dir:
            values |= {"eval_dir": self.eval_dir or self.checkpoint_dir}
            values |= {} if self.checkpoint_path else {"checkpoint_path": self.checkpoint_dir}
        return values
