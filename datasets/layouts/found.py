"""What a layout is told, and what it finds."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from slimtrain.datasets.class_numbers import Numbering
from slimtrain.datasets.label_columns import Kind
from slimtrain.datasets.label_vectors import Vectors
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.store import Store
from slimtrain.datasets.segmentation.label_map import LabelMap
from slimtrain.datasets.source import Source
from slimtrain.datasets.vector_sources import TagSource, ValueSource
from slimtrain.errors import UserError


@dataclasses.dataclass(frozen=True)
class Hints:
    """What the user said of the data. Most are arguments of `open_dataset`.

    Attributes:
        of_masks: Whether masks are sought, or else a label for each image.
        kind: What that label is.
        file: The file that was named in place of a folder.
    """

    of_masks: bool = False
    needs_labels: bool = True
    dataset_name: str | None = None
    named_splits: Sequence[str] = ()
    label_column: str | None = None
    numbers_are_names: bool = False
    kind: Kind = Kind.CLASSES
    group_by: str | None = None
    file: str | None = None


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Images with their masks, which are not checked yet.

    Attributes:
        dataset: The published dataset that the layout gives away.
        label_map: The layout's own table, which the user's replaces.
        class_names: The names of the labels that this table gives.
        ignore_label: The one that the data itself states.
        ignored_value: A value in the masks that stands for the label to ignore, whichever that is.
        no_masks: Why the store has no masks, if there is more to say than that.
    """

    store: Store
    dataset: str | None = None
    label_map: LabelMap | None = None
    class_names: Mapping[int, str] | None = None
    ignore_label: int | None = None
    ignored_value: int | None = None
    no_masks: str | None = None


@dataclasses.dataclass(frozen=True)
class Split:
    """One split that was found.

    Attributes:
        description: Says which files and columns it is read from.
        open: Reads it: as `Pairs` if masks are sought. That may take long, or raise `UserError`.
        is_labelled: Whether it has labels or masks.
        files: The loose images and masks that it uses.
    """

    description: str
    open: Callable[[], Source | Pairs]
    is_labelled: bool = True
    files: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Found:
    """A dataset in some layout.

    Attributes:
        splits: By name. Data that has no splits is under None.
        left_out: Loose images that no split uses, by the reason, as in "in no class folder".
        notes: What else the user should know of how it is read.
        used_hints: The hints about labels that this layout heeds.
        is_doubtful: Whether any other layout that fits is likelier.
        folders: Where a file that names the masks' classes may lie.
        may_start_at_one: Whether masks that have no 0 count their classes from 1.
        layout: What to call the layout, if not by the name of its row.
    """

    splits: Mapping[str | None, Split]
    left_out: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()
    used_hints: Collection[str] = ()
    is_doubtful: bool = False
    folders: Sequence[Folder] = ()
    may_start_at_one: bool = False
    layout: str | None = None

    @property
    def has_labels(self) -> bool:
        return any(split.is_labelled for split in self.splits.values())


COLUMN_HINTS = ("label_column", "numbers_are_names")


@dataclasses.dataclass(frozen=True)
class LooseFiles:
    """The image files of a split, with their labels as they are written, if they have any.

    Attributes:
        fault: Why they cannot be read as they were meant to be.
    """

    description: str
    paths: Sequence[str]
    labels: Sequence[str] | None = None
    fault: str | None = None


def of_files(
    splits: Mapping[str | None, LooseFiles], numbering: Numbering | None
) -> dict[str | None, Split]:
    """Returns the splits that have these files."""

    def split(name: str | None, files: LooseFiles) -> Split:
        def read() -> Source:
            if files.fault:
                raise UserError(files.fault)
            store = FileStore({"image": files.paths})
            return source_of(store, files.description, name, files.labels, numbering)

        return Split(files.description, read, files.labels is not None, files.paths)

    return {name: split(name, files) for name, files in splits.items()}


def source_of(
    store: Store,
    description: str,
    split: str | None,
    labels: Sequence[str] | None = None,
    numbering: Numbering | None = None,
) -> Source:
    """Returns a store's images, with the numbers of the labels that are written for them."""
    if labels is None or numbering is None:
        return Source(ImageReader(store), description, split)
    classes = numbering.of(labels), numbering.count, numbering.names
    return Source(ImageReader(store), description, split, *classes)


def of_vectors(
    reader: ImageReader,
    description: str,
    split: str | None,
    rows: np.ndarray,
    vectors: Vectors,
    kind: Kind,
) -> Source:
    """Returns a reader's images, each with its row of tags or of measurements."""
    if not len(rows):
        raise UserError(f"each of {description} has a missing value. Check --label_column.")
    fields: dict[str, Any] = {"labels": rows, "class_names": vectors.names}
    if kind is Kind.TAGS:
        return TagSource(reader, description, split, has_columns=vectors.are_columns, **fields)
    return ValueSource(reader, description, split, **fields)


def written(splits: Mapping[str | None, LooseFiles]) -> dict[str | None, list[str]]:
    """Returns the different labels of each split that has any."""
    return {name: list(dict.fromkeys(one.labels)) for name, one in splits.items() if one.labels}
