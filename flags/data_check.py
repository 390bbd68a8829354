"""The flags of `check_data`."""

import dataclasses

from slimtrain import limits
from slimtrain.flags import classification, segmentation
from slimtrain.flags.command_line import Program
from slimtrain.flags.data import AnyMasks, Groups, Labels, Pixels
from slimtrain.flags.declaring import Options, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Samples(classification.Augmentation):
    """The sheet of a classifier's samples"""

    model_name: str = flag("inception_v3", "The net whose preprocessing and size are shown.")
    preprocessing_name: str | None = flag(None, "Unset, the net's own.")
    image_size: int | None = flag(
        None,
        "Unset, the net's own.",
        at_least=1,
        name="train_image_size",
        at_most=limits.IMAGE_SIDE,
    )
    use_grayscale: bool = flag(False, "Turns the images grey.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongLabels(Options):
    """Wrong labels"""

    pretrained: bool = flag(
        False, "Ranks the likely wrong labels, by the features of the published --model_name."
    )
    checkpoint_path: str | None = flag(
        None, "The same with other weights, which should not have learned from these labels."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataCheck(
    WrongLabels, Samples, segmentation.Augmentation, Labels, Groups, Pixels, AnyMasks, Program
):
    """Reads every image in --dataset_dir. Reports class counts, sizes, unreadable files and
    duplicates, and draws samples as training sees them. Exits with 1 if something needs mending."""

    dataset_dir: str | None = flag(None, "Any data that a trainer reads.")
    dataset_name: str | None = flag(None, "As for the classifier. Unset, the kind is detected.")
    targets: str | None = flag(
        None,
        "What the labels are: one class for each image, any number of tags, or measured values.",
        choices=("classes", "tags", "values"),
    )
    splits: tuple[str, ...] | None = flag(None, "The splits to check. Unset, all of them.")
    validation_fraction: float = flag(
        0.0, "Checks the two parts that training would make.", at_least=0, at_most=1
    )
    output_dir: str = flag("data_check", "Where the sheet, the tables and the page go.")
    seed: int = flag(0, "Chooses the samples.", at_least=0)
