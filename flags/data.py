"""The flags that say where the data is and how to read it."""

import dataclasses

from slimtrain import limits
from slimtrain.flags.declaring import Options, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pixels(Options):
    """Decoding"""

    value_range: tuple[float, ...] | None = flag(
        None,
        "Black and white in images of more than 8 bits, as in 0,4095. Unset, as in the run, or "
        "from a sample of the training images.",
    )
    ignore_alpha: bool = flag(
        False, "Keeps the colours under transparent pixels, in place of a plain ground."
    )
    exact_jpeg: bool = flag(
        False,
        "Decodes JPEG as Pillow does, and not in TensorFlow's quicker way. If it is not given, as "
        "in the run, and on for a hub's model.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Labels(Options):
    """Labels in tables and shards"""

    label_column: str | None = flag(
        None,
        "The column or key that holds the labels, where several could: its name, its number from "
        "1, or `folder` for the name of each image's folder. Tags and values may have several, "
        "with commas between them.",
    )
    numbers_are_names: bool = flag(
        False, "Makes a class of each different number, as for years or product codes."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Groups(Options):
    """Images that belong together"""

    group_by: str | None = flag(
        None,
        "Keeps a patient's or a clip's images on one side when some are held back: `folder`, a "
        "column, or a regular expression for their names. Near-duplicates stay together too, and "
        "count as trained on, unless it is `nothing`.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data(Labels, Groups, Pixels):
    """Data"""

    dataset_dir: str | None = flag(
        None, "Class folders, tables of file,label, records, Parquet or WebDataset.", is_path=True
    )
    dataset_name: str | None = flag(
        "imagenet",
        "flowers, cifar10, mnist, imagenet, visualwakewords or tfds:NAME. If it is not given, the "
        "kind of data is detected.",
        automatic=True,
    )
    dataset_split_name: str | None = flag("train", "The split to read.", automatic=True)
    num_preprocessing_threads: int | None = flag(
        4,
        "Images that are prepared at once. If it is not given, one for each core.",
        at_least=1,
        at_most=limits.THREADS,
        automatic=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LargePhotos(Options):
    """Large photos"""

    shrink_images_to: int | None = flag(
        None,
        "Scales larger images down to this shorter side as they are read. Unset, as in the run.",
        at_least=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskLabels(Options):
    """Masks"""

    num_classes: int | None = flag(
        None,
        "With the background. Unset: from labels.txt, --dataset or the masks.",
        at_least=1,
        at_most=limits.CLASSES,
    )
    ignore_label: int | None = flag(
        None, "The label of pixels that do not count. Unset: that of --dataset, or 255."
    )
    label_map: str | None = flag(
        None,
        "Turns the masks' values into labels: 0:0,255:1, or colours as in #804080:3, or a file of "
        "such lines. Other values stay as they are, unless *:255 gives them a label.",
        pairs=":",
    )
    mask_threshold: int | None = flag(
        None,
        "For black and white masks with soft edges, or in JPEG: the least value of class 1.",
        at_least=1,
    )


MASK_DATASETS = (
    "pascal_voc_seg, cityscapes, ade20k, tfds:NAME, or a name for your own data. If it is not "
    "given, the kind of data is detected."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnyMasks(MaskLabels):
    """Segmentation data"""

    dataset: str | None = flag("pascal_voc_seg", MASK_DATASETS, automatic=True)
