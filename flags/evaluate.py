"""The flags that every evaluation has."""

import dataclasses

from slimtrain import limits
from slimtrain.errors import UserError
from slimtrain.flags.command_line import Program
from slimtrain.flags.data import Data
from slimtrain.flags.declaring import Options, flag, redefault
from slimtrain.flags.devices import Compilation, Devices


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trained(Program):
    """Weights"""

    checkpoint: str | None = flag(
        None, "A checkpoint, or a folder for its newest.", name="checkpoint_path"
    )
    moving_average_decay: float | None = flag(
        None,
        "Above 0 picks the moving averages of the weights, and 0 the plain ones. Unset, those are "
        "used unless the averages won best/.",
        at_least=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Following(Options):
    """Following a run"""

    follow: bool | None = flag(
        False,
        "Scores each new checkpoint of the folder until its run is complete. It is the default in "
        "the evaluator task of TF_CONFIG.",
        automatic=True,
    )
    eval_interval_secs: int | None = flag(
        None, "While a job writes to the folder, takes its newest again every so many seconds."
    )
    follow_timeout_secs: float = flag(
        3600.0, "Stops when no new checkpoint has come for so long.", at_least=0
    )
    max_number_of_evaluations: int = flag(0, "If above 0, the most checkpoints to take.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Data, Following, Devices, Compilation, Trained):
    """Scores a checkpoint on each example of a split, once."""

    eval_dir: str | None = flag(None, "Where the results are written.")
    dataset_split_name: str | None = redefault(
        Data,
        "dataset_split_name",
        "validation",
        help="The split to score. If it is not given and absent, another held-out one.",
    )
    batch_size: int = flag(
        32, "The examples in one clone's batch.", at_least=1, at_most=limits.BATCH_SIZE
    )
    validation_fraction: float | None = flag(
        0.0,
        "Scores this share of data that has no validation split. If it is not given, the images "
        "that the run did not train on.",
        at_least=0,
        at_most=1,
        automatic=True,
    )
    trained_images: str | None = flag(
        None,
        "What to do with images that the run trained on. Unset, up to a tenth of a split are "
        "scored, beside a figure without them, and more are refused.",
        choices=("score", "leave_out"),
    )
    labels_file: str | None = flag(
        None, "The names of the model's classes in its order, as the data has them."
    )
    max_eval_examples: int | None = flag(None, "Scores only the first so many.", at_least=1)

    @property
    def most_examples(self) -> int | None:
        return self.max_eval_examples

    def check(self) -> None:
        super().check()
        if not self.eval_dir:
            flag = self.spelling("eval_dir")
            raise UserError(f"there is nowhere to write to. Name a folder in {flag}.")
