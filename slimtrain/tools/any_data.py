"""For the programs that take all of a dataset, whether it has classes or masks."""

from collections.abc import Collection, Sequence

from slimtrain import datasets
from slimtrain.datasets.declared_dataset import DeclaredDataset
from slimtrain.datasets.detect.query import MisfitError
from slimtrain.datasets.segmentation.mask_dataset import MaskDataset
from slimtrain.flags.conversion import Conversion
from slimtrain.flags.data import AnyMasks, Labels, MaskLabels, Pixels
from slimtrain.flags.data_check import DataCheck

MASK_FLAGS = set(AnyMasks.declarations())
READING_FLAGS = {*Labels.declarations(), *Pixels.declarations(), "group_by"}
_KINDS = {"tags": datasets.Tags, "values": datasets.Values}


def open_splits(
    options: Conversion | DataCheck,
    dataset_name: str | None,
    of_masks: Collection[str] = (),
    of_classes: Collection[str] = (),
) -> Sequence[datasets.Source]:
    """Opens the splits that the options name, or else all. The arguments are `open_dataset`'s."""
    dataset = open_dataset(options, dataset_name, of_masks, of_classes)
    sources = dataset.every_split(options.splits, options.validation_fraction)
    options.refuse(sorted(dataset.idle_flags), "on this data")
    return sources


def open_dataset(
    options: Conversion | DataCheck,
    dataset_name: str | None,
    of_masks: Collection[str] = (),
    of_classes: Collection[str] = (),
) -> datasets.Dataset:
    """Opens `--dataset_dir`.

    The flags that the user gave tell whether masks are meant, or failing those, the data does.

    Args:
        options: The program's flags.
        dataset_name: The name under which a classifier's data is read, if any.
        of_masks: Those of the program's own flags that are only for masks.
        of_classes: Those that are only for a classifier's data.
    """
    of_masks, of_classes = [*MASK_FLAGS, *of_masks], ["dataset_name", *of_classes]
    targets = options.pick({"targets"} & options.declarations().keys())

    def open_as(kind: type[datasets.Targets] | None) -> datasets.Dataset:
        return datasets.open_dataset(
            options.dataset_dir,
            kind,
            dataset_name=options.dataset if kind is datasets.Masks else dataset_name,
            named_splits=options.splits or (),
            **options.pick([*READING_FLAGS, *MaskLabels.declarations()]),
        )

    meant: type[datasets.Targets] | None = None
    if _has_any(options, [*of_classes, *targets, *Labels.declarations()]):
        meant = _KINDS.get(targets.get("targets", ""), datasets.Classes)
    if _has_any(options, MASK_FLAGS if meant else of_masks):
        meant = datasets.Masks
    # If it is the flags that are of the wrong kind, the error is to name them.
    try:
        dataset = open_as(meant)
    except MisfitError:
        dataset = open_as(None)
    if meant and isinstance(dataset, DeclaredDataset) and not dataset.has_labels:
        other = open_as(None)
        dataset = other if isinstance(other, DeclaredDataset) and other.has_labels else dataset
    if isinstance(dataset, MaskDataset):
        options.refuse([*of_classes, *targets], "on segmentation data")
    else:
        options.refuse(of_masks, "on a classifier's data")
    return dataset


def _has_any(options: Conversion | DataCheck, fields: Collection[str]) -> bool:
    return any(options.is_users(field) for field in fields)
