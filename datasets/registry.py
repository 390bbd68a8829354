"""Opens a dataset, which is found by its name or by what its folder holds."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from slimtrain import errors, files
from slimtrain.console import log
from slimtrain.datasets import label_file, plausibility, split_names
from slimtrain.datasets.dataset import Dataset
from slimtrain.datasets.label_columns import Kind
from slimtrain.datasets.layout_dataset import LayoutDataset
from slimtrain.datasets.layouts import detection, slim_records
from slimtrain.datasets.layouts.found import COLUMN_HINTS, Hints
from slimtrain.datasets.location import TFDS, locate
from slimtrain.datasets.pixel_rules import PixelRules
from slimtrain.datasets.request import Request
from slimtrain.datasets.segmentation.mask_dataset import MaskDataset
from slimtrain.datasets.segmentation.masked_images import SegmentationSource
from slimtrain.datasets.source import Source
from slimtrain.datasets.targets import Classes, Masks, Tags, Targets, Values
from slimtrain.errors import UserError

Opener = Callable[[Request], Source]

_REGISTERED: dict[str, Opener] = {}


def register(name: str, opener: Opener) -> None:
    """Adds a kind of data, which `--dataset_name=<name>` then reads.

    Args:
        name: Any but those of slim's datasets. One of your own can be registered again.
        opener: Returns the `Source` of the split that its `Request` asks for. The labels are
            offset and checked afterwards.
    """
    if name in slim_records.DATASETS or name.startswith(TFDS):
        raise UserError(f"the dataset name {name!r} is taken. Choose another.")
    _REGISTERED[name] = opener


def names() -> list[str]:
    return sorted([*slim_records.DATASETS, *_REGISTERED])


class RegisteredDataset(Dataset):
    """A user's own kind of data, whose function tells of a split only by opening it."""

    def __init__(self, path: str | None, name: str, opener: Opener, group_by: str | None) -> None:
        super().__init__(path, name, group_by)
        self._opener = opener
        self.idle_flags |= {*COLUMN_HINTS, "value_range", "ignore_alpha", "exact_jpeg"}

    @property
    def splits(self) -> Sequence[str | None]:
        return [None]

    @functools.cached_property
    def held_out_split(self) -> str | None:
        try:
            split = self._once(Request(self.path, None, "validation"), None).split
        except UserError:
            return None
        return split if split_names.role(split) in split_names.HELD_OUT else None

    def _read(self, request: Request, targets: Targets | None) -> Source:
        names = targets.shared_names if targets else None
        source = self._opener(dataclasses.replace(request, class_names=names))
        plausibility.check(source, None)
        return source


def open_dataset(
    dataset_dir: files.Path | None,
    kind: type[Targets] | None = Classes,
    *,
    dataset_name: str | None = None,
    named_splits: Sequence[str | None] = (),
    needs_labels: bool = True,
    label_column: str | int | None = None,
    numbers_are_names: bool = False,
    value_range: Sequence[float] | None = None,
    ignore_alpha: bool = False,
    exact_jpeg: bool = False,
    num_classes: int | None = None,
    ignore_label: int | None = None,
    label_map: str | None = None,
    mask_threshold: int | None = None,
    group_by: str | None = None,
) -> Dataset:
    """Finds the layout and the splits of some data, and logs how it reads them.

    Args:
        dataset_dir: A folder, an archive of one, a table or a shard. For TFDS, its `data_dir`.
        kind: What is to be learned: `Classes`, `Identities`, `Masks`, `Tags` or `Values`, or
            `Targets` for no labels. With None, that is masks if the data has any, and else classes.
        dataset_name: A published or registered dataset, `tfds:NAME`, or None to detect the layout.
        named_splits: Names that are splits here, besides the usual ones such as `train` and `val`.
        needs_labels: If False, labels that are absent or unusable are left out and not refused.
        label_column: Where several could hold the labels: a heading or a key, a number from 1, or
            "folder" for the name of each image's folder. Tags and values may have several, with
            commas between them.
        numbers_are_names: Makes a class of each different number, as for years or product codes.
        value_range: The values that are black and white in images of more than 8 bits. By default
            a sample of the training images tells them.
        ignore_alpha: Keeps the colours under transparent pixels, in place of a plain ground.
        exact_jpeg: Decodes JPEG as Pillow does, and not as TensorFlow does.
        num_classes: For masks. By default from `labels.txt`, else the dataset's, else the masks'.
        ignore_label: For masks. By default the dataset's, else 255.
        label_map: Turns the masks' values into labels: `0:0,255:1`, or a file of such pairs.
        mask_threshold: For masks with soft edges: the least value of class 1. The rest is class 0.
        group_by: Tells which images stay on one side when some are held back: "folder", a column,
            or a regular expression for their names. Near-duplicates do unless it is "nothing".

    Raises:
        UserError: The path is not there, holds no data of that kind, or could be read in two ways.
    """
    path = locate(dataset_dir, dataset_name)
    of_masks = kind is not None and issubclass(kind, Masks)
    if dataset_name in _REGISTERED and not of_masks:
        return RegisteredDataset(path, dataset_name, _REGISTERED[dataset_name], group_by)
    hints = Hints(
        of_masks,
        needs_labels and kind is not Targets,
        dataset_name,
        [name for name in named_splits if name],
        str(label_column) if label_column is not None else None,
        numbers_are_names,
        _label_kind(kind) if needs_labels and kind else Kind.CLASSES,
        group_by,
    )
    first = [dataclasses.replace(hints, of_masks=True)] if kind is None else []
    detected, rules = (
        detection.detect(path, *first, hints),
        PixelRules.of(value_range, ignore_alpha, exact_jpeg),
    )
    if not detected.hints.of_masks:
        return LayoutDataset(path, detected, rules)
    stated = Masks(num_classes or 0, None, ignore_label, label_map, dataset_name)
    return MaskDataset(path, detected, rules, stated, mask_threshold)


def _label_kind(kind: type[Targets]) -> Kind:
    if issubclass(kind, Tags):
        return Kind.TAGS
    return Kind.VALUES if issubclass(kind, Values) else Kind.CLASSES


def open_split(
    dataset_dir: files.Path | None,
    split: str | None,
    *,
    dataset_name: str | None = None,
    default_split: str = "train",
    labels_offset: int = 0,
    class_names: Sequence[str] | None = None,
    validation_fraction: float = 0.0,
) -> Source:
    """Returns one split of a classifier's data: short for `open_dataset(...).split(...)`.

    `class_names` are those of a trained model, by which the labels are then numbered.
    """
    return open_dataset(dataset_dir, dataset_name=dataset_name, named_splits=[split]).split(
        split,
        default=default_split,
        targets=Classes(len(class_names), class_names) if class_names else None,
        labels_offset=labels_offset,
        validation_fraction=validation_fraction,
    )


def open_splits(
    dataset_dir: files.Path | None,
    splits: Sequence[str] | None = None,
    *,
    dataset_name: str | None = None,
    validation_fraction: float = 0.0,
) -> list[Source]:
    """Returns the given splits of a classifier's data, or else all that have labels."""
    dataset = open_dataset(dataset_dir, dataset_name=dataset_name, named_splits=splits or ())
    return dataset.every_split(splits, validation_fraction)


def has_held_out_split(dataset_dir: files.Path | None, dataset_name: str | None = None) -> bool:
    """Returns whether a classifier's data has a split of its own to validate on."""
    return open_dataset(dataset_dir, dataset_name=dataset_name).held_out_split is not None


def open_segmentation(
    dataset_dir: files.Path | None,
    split: str | None,
    *,
    dataset: str | None = None,
    default_split: str = "train",
    num_classes: int | None = None,
    ignore_label: int | None = None,
    label_map: str | None = None,
    needs_labels: bool = True,
) -> SegmentationSource:
    """Returns one split of images with masks: short for `open_dataset(..., Masks).split(...)`."""
    found = open_dataset(
        dataset_dir,
        Masks,
        dataset_name=dataset,
        named_splits=[split, None if split_names.is_usual(default_split) else default_split],
        needs_labels=needs_labels,
        num_classes=num_classes,
        ignore_label=ignore_label,
        label_map=label_map,
    )
    source = found.split(split, default=default_split)
    assert isinstance(source, SegmentationSource)
    return source


def count_classes(dataset_dir: str, name: str | None, split: str | None) -> int:
    """Returns the number of classes. One of slim's datasets need not be at hand, and is not read.

    With neither a name nor any data, that is the number of ImageNet's, as in slim.
    """
    directory = files.normalize(dataset_dir)
    if name and name not in slim_records.DATASETS:
        if not directory and name not in names() and ":" not in name:
            raise errors.unknown("dataset", name, names())
        return open_split(directory, split, dataset_name=name).num_classes or 0
    if directory and not name:
        try:
            return open_split(directory, split).num_classes or 0
        except detection.NoDataError:
            # Slim's own commands name a folder for it to keep ImageNet's labels.txt in.
            log.info("%s holds no dataset: taking the classes of imagenet.", directory)
    elif directory and (listed := label_file.read_class_names(directory)):
        return len(listed)
    return slim_records.DATASETS[name or "imagenet"].num_classes or 0
