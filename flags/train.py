"""The flags that every trainer has."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from slimtrain import limits
from slimtrain.errors import UserError
from slimtrain.flags.command_line import Program
from slimtrain.flags.data import Data
from slimtrain.flags.declaring import Options, flag
from slimtrain.flags.devices import Acceleration, Deployment
from slimtrain.flags.effects import without
from slimtrain.flags.optimizer import Optimizer, Schedule

WITHOUT_WEIGHTS = without("checkpoint_path", "pretrained")
_UNITS_OF_LENGTH = ("max_number_of_steps", "num_epochs")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WarmStart(Options):
    """Fine-tuning"""

    checkpoint_path: str | None = flag(
        None, "The weights to start from, unless --train_dir has a checkpoint.", is_path=True
    )
    checkpoint_exclude_scopes: tuple[str, ...] | None = flag(
        None,
        "Prefixes of the variables not to take from it, with commas between them.",
        idle=WITHOUT_WEIGHTS,
    )
    ignore_missing_vars: bool = flag(
        False, "Starts afresh the variables that it lacks.", idle=WITHOUT_WEIGHTS
    )
    trainable_scopes: tuple[str, ...] | None = flag(
        None, "Trains only the variables whose names begin with one of these regular expressions."
    )
    freeze_batch_norm: bool = flag(
        False, "Batch norm uses and keeps the checkpoint's statistics. Its gamma and beta train."
    )
    head_rate_multiplier: float = flag(
        1.0, "A factor on the rate of the layers that start afresh.", at_least=0
    )
    first_layers_rate: float = flag(
        1.0,
        "A factor on the rate of the first layers, from which it rises with depth to 1.",
        at_least=0,
        at_most=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Validation(Options):
    """Validation"""

    eval_every_n_steps: int | None = flag(
        None, "Validates every so many steps, and keeps the best in <train_dir>/best.", at_least=1
    )
    validation_split_name: str | None = flag(
        None, "The split that --eval_every_n_steps scores.", refused=without("eval_every_n_steps")
    )
    validation_fraction: float = flag(
        0.0,
        "For data with no validation split, the share to hold back. If it is not given and the run "
        "validates, 0.15 or 5,000 images.",
        at_least=0,
        at_most=1,
    )
    folds: int | None = flag(
        None,
        "Cross-validates: trains so many runs in <train_dir>/fold_1 and so on, each of which "
        "validates on another part of the training split, and gives their mean and spread.",
        at_least=2,
        at_most=limits.FOLDS,
    )
    fold: int | None = flag(
        None, "Trains only this one of them, from 1, in --train_dir itself.", at_least=1
    )
    best_metric: str | None = flag(
        None,
        "The score that chooses best/ and stops a run early, such as mean_recall, macro_f1, auc or "
        "loss. Unset, the task's first: accuracy or miou.",
        refused=without("eval_every_n_steps"),
    )
    early_stopping_patience: int | None = flag(
        None, "Stops once so many validations in a row have not beaten the best.", at_least=1
    )

    def check(self) -> None:
        super().check()
        if self.fold and not self.folds:
            raise UserError("--fold is one of several. Give --folds too.")
        if self.folds:
            self.refuse(["validation_split_name"], "with --folds")
        if self.early_stopping_patience and not self.eval_every_n_steps:
            raise UserError(
                "--early_stopping_patience counts validations. Add --eval_every_n_steps."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run(Options):
    """The run"""

    train_dir: str = flag("/tmp/tfmodel/", "Where the run is written, and resumed from.")
    batch_size: int = flag(
        32, "The examples in one clone's batch.", at_least=1, at_most=limits.BATCH_SIZE
    )
    max_number_of_steps: int | None = flag(None, "The global step at which to stop.", at_least=0)
    num_epochs: float | None = flag(
        None, "Stops after so many passes over the data, in place of a step limit.", at_least=0
    )
    num_examples: int | None = flag(
        None, "The size of an epoch, in place of the count or of slim's constant.", at_least=1
    )
    seed: int | None = flag(
        None, "Decides all that is random. Unset, one is drawn.", at_least=0, at_most=2**31 - 1
    )
    log_every_n_steps: int = flag(10, "Steps between lines of the log.", at_least=0)
    save_interval_secs: int = flag(600, "Seconds between checkpoints; 0 for none.", at_least=0)
    save_interval_steps: int | None = flag(None, "Also saves every so many steps.", at_least=1)
    max_to_keep: int = flag(5, "The recent checkpoints that stay; 0 for all.", at_least=0)
    save_summaries_secs: int = flag(600, "Seconds between histograms; 0 for none.", at_least=0)
    recalibrate_batch_norm: bool = flag(
        True, "Estimates batch norm's statistics anew for each checkpoint, while they lag."
    )
    image_cache_mib: int | None = flag(
        None,
        "The memory for decoded training images, and as much for validation; 0 for none. Unset, up "
        "to half of what is free.",
        at_least=0,
        automatic=True,
    )
    profile_logdir: str | None = flag(None, "Where to write a profile of the first steps.")
    dry_run: bool = flag(
        False,
        "Checks the flags, the data and the checkpoint, prints the plan and stops.",
        from_files=False,
    )

    @classmethod
    def admissible(cls, stated: Mapping[str, Any], offered: dict[str, Any]) -> dict[str, Any]:
        """The first layer that gives a length, in steps or in epochs, decides it."""
        if any(stated.get(unit) is not None for unit in _UNITS_OF_LENGTH):
            offered = {name: x for name, x in offered.items() if name not in _UNITS_OF_LENGTH}
        elif all(offered.get(unit) is not None for unit in _UNITS_OF_LENGTH):
            steps = cls.spelling("max_number_of_steps")
            raise UserError(f"--num_epochs and {steps} both say when to stop. Drop one.")
        return super().admissible(stated, offered)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training(Data, WarmStart, Optimizer, Run, Validation, Deployment, Acceleration, Program):
    """What the trainer of any task takes.

    Attributes:
        channels: Those of the model's input.
        schedule_examples: The size of an epoch of the schedule, where it is not the data's.
        num_logits: The classes that a checkpoint shows, where no run tells them.
    """

    channels: int = 3
    schedule_examples: int | None = None
    num_logits: int | None = None

    @property
    def simulates_int8(self) -> bool:
        """Whether the run trains with fake quantisation."""
        return False

    def check(self) -> None:
        super().check()
        if self.freeze_batch_norm and self.sync_batch_norm:
            raise UserError("--freeze_batch_norm leaves --sync_batch_norm nothing to do. Drop one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskFlags(Schedule, Training):
    """Trains a model. Run it again to resume."""
