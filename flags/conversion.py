"""The flags of `download_and_convert_data`."""

import dataclasses

from slimtrain import limits
from slimtrain.flags.command_line import Program
from slimtrain.flags.data import AnyMasks, Groups, Labels, Pixels
from slimtrain.flags.declaring import Options, flag

_COCO = "http://images.cocodataset.org"
_FROM = "A URL or a path. The default is fetched over HTTPS, and checked."


@dataclasses.dataclass(frozen=True, kw_only=True)
class WakeWords(Options):
    """visualwakewords"""

    foreground_class_of_interest: str = flag("person", "The COCO category that is class 1.")
    small_object_area_threshold: float = flag(
        0.005, "An object counts if it covers more than this share.", at_least=0, at_most=1
    )
    coco_dirname: str = flag(
        "coco_dataset", "The folder in --dataset_dir where COCO 2014 is sought before a download."
    )
    coco_train_url: str = flag(f"{_COCO}/zips/train2014.zip", _FROM)
    coco_validation_url: str = flag(f"{_COCO}/zips/val2014.zip", _FROM)
    coco_annotations_url: str = flag(f"{_COCO}/annotations/annotations_trainval2014.zip", _FROM)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageNet(Options):
    """imagenet (unset, these files are sought in --dataset_dir under their usual names)"""

    validation_labels: str | None = flag(
        None, "For a flat validation folder: Kaggle's CSV, a synset a line, or file and label."
    )
    bounding_boxes: tuple[str, ...] | None = flag(None, "Kaggle's or slim's CSV files of boxes.")
    synset_names: str | None = flag(None, "A file of lines such as: n01440764 tench")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conversion(Labels, Groups, Pixels, AnyMasks, WakeWords, ImageNet, Program):
    """Writes records that slim and DeepLab read. With --output_dir, it converts the data in
    --dataset_dir. Without, it downloads --dataset_name and writes the records to --dataset_dir."""

    dataset_name: str | None = flag(
        None,
        "To download: flowers, cifar10, mnist or visualwakewords. With --output_dir: the name that "
        "a classifier's records get, imagenet, or tfds:NAME.",
    )
    dataset_dir: str | None = flag(None, "The data to convert, or where a download's records go.")
    output_dir: str | None = flag(None, "Where the records of the data in --dataset_dir go.")
    num_shards: int | None = flag(
        None,
        "The files of each split. Unset, as many as the original wrote.",
        at_least=1,
        at_most=limits.SHARDS,
    )
    splits: tuple[str, ...] | None = flag(None, "The splits to convert. Unset, all of them.")
    validation_fraction: float = flag(
        0.0, "The share of each class that becomes a validation split.", at_least=0, at_most=1
    )
    data_url: str | None = flag(
        None, "A mirror or a path: the archive of flowers or cifar10, or the folder of mnist."
    )
