"""Images and labels that a Python call gives, in arrays or in lists."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from slimtrain import errors
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.readers import in_memory
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import CLASSES, MASKS, NO_LABELS, TAGS, VALUES, DataSpec, SplitSpec
from slimtrain.datasets.vector_sources import TagSource, ValueSource
from slimtrain.errors import UserError

FORMAT = "arrays"
_PREFIXES = {None: "", "train": "", "validation": "validation_"}
_WANTED = {
    CLASSES: "Give a whole number or a name for each image. For measurements add targets='values', "
    "and for several labels each, targets='tags'.",
    TAGS: "Give a matrix of 0 and 1 with a column for each tag, or a list of tags for each image.",
    VALUES: "Give a finite number, or a row of them, for each image.",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Arrays:
    """The arguments of `tasks.train` that take the place of `dataset_dir`."""

    images: Any
    labels: Any = None
    class_names: Iterable[str] | None = None
    validation_images: Any = None
    validation_labels: Any = None

    def read(self, targets: str, numbers_are_names: bool) -> tuple[DataSpec, Splits]:
        """Returns a spec for the log and the run's record, and the splits."""
        given: dict[str | None, tuple[Any, Any]] = {None: (self.images, self.labels)}
        if self.validation_images is not None or self.validation_labels is not None:
            held = self.validation_images, self.validation_labels
            given = {"train": given[None], "validation": held}
        given = {name: _listed(*pair, targets, _PREFIXES[name]) for name, pair in given.items()}
        labels = {name: own for name, (_, own) in given.items()}
        names, make = self._names(targets), None
        if targets in (CLASSES, TAGS, VALUES):
            labels, make = _encoded(labels, targets, names, numbers_are_names)

        def split(name: str | None) -> Split:
            images, prefix = given[name][0], _PREFIXES[name]
            words = f"the given {prefix.replace('_', ' ')}images"
            store = in_memory.open_store(images, labels[name] if targets == MASKS else None, prefix)
            if targets == MASKS:
                return Split(words, lambda: MaskFiles(store, None, dict(enumerate(names or ()))))
            own = functools.partial(make, labels=labels[name]) if make else Source
            return Split(words, lambda: own(ImageReader(store), words, name), bool(make))

        places = {name: SplitSpec((f"{_PREFIXES[name]}images",)) for name in given}
        column = () if targets == NO_LABELS else ("labels",)
        return DataSpec(FORMAT, places, targets, label_column=column), {x: split(x) for x in given}

    def _names(self, targets: str) -> list[str] | None:
        """Returns `class_names`, or else the headings of a data frame."""
        given, headings = self.class_names, list(getattr(self.labels, "columns", ()))
        if headings != list(getattr(self.validation_labels, "columns", headings)):
            raise UserError("validation_labels has other columns than labels. Give it the same.")
        if given is None and len(headings) > (1 if targets == CLASSES else 0):
            given = headings
        names = None if given is None else [str(name) for name in given]
        if isinstance(given, str | Mapping | set) or (names and len({*names}) < len(names)):
            raise UserError("class_names must be a list, in the labels' order, with no name twice.")
        return names


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    raise UserError("only a Python call can give arrays. Pass them as images= and labels=.")


def _listed(images: Any, labels: Any, targets: str, prefix: str) -> tuple[list[Any], Any]:
    """Returns both as lists of one length."""
    if not (images := _rows(images)):
        raise UserError(
            f"{prefix}images holds no images. Give a list of them, or an array of shape [count, "
            "height, width, channels]. A folder goes in dataset_dir."
        )
    if targets == NO_LABELS:
        if labels is not None:
            raise UserError(f"this task takes no labels. Leave {prefix}labels out.")
        return images, None
    if len(labels := _rows(labels)) != len(images):
        raise UserError(
            f"there are {errors.counted(len(images), 'image')} and "
            f"{errors.counted(len(labels), 'label')}. Give {prefix}labels one for each image."
        )
    return images, labels


def _rows(values: Any) -> list[Any]:
    if hasattr(values, "shape") and hasattr(values, "__array__"):
        return list(np.atleast_1d(values))
    return [] if in_memory.is_one(values) or isinstance(values, set) else list(values)


def _encoded(
    labels: Mapping[str | None, list[Any]], targets: str, names: list[str] | None, are_names: bool
) -> tuple[dict[str | None, np.ndarray], Callable[..., Source]]:
    """Numbers the labels of all the splits alike. Returns them, and what makes a source of them."""
    rows = [row for own in labels.values() for row in own]
    kind: Callable[..., Source]
    if targets == CLASSES:
        values, names, count = _classes(rows, names, are_names)
        kind = functools.partial(Source, num_classes=count)
    elif targets == TAGS and not _is_ticks(values := _matrix(rows)):
        (values, names), kind = _tags(rows, names, are_names), TagSource
    elif targets == TAGS:
        kind = functools.partial(TagSource, has_columns=True)
    elif (values := _matrix(rows)).size and np.isfinite(values).all():
        kind = ValueSource
    else:
        raise UserError(f"some labels are no numbers, or are missing. {_WANTED[VALUES]}")
    parts = np.split(values, np.cumsum([len(own) for own in labels.values()])[:-1])
    return dict(zip(labels, parts, strict=True)), functools.partial(kind, class_names=names)


def _matrix(rows: Sequence[Any]) -> np.ndarray:
    """Returns numbers in the shape [examples, columns], or nothing if the rows are not such."""
    try:
        matrix = np.array([_plain(row) for row in rows])
    except ValueError:  # They differ in length.
        return np.empty(0)
    fits = matrix.dtype.kind in "biuf" and matrix.ndim <= 2
    return matrix.reshape(len(rows), -1) if fits else np.empty(0)


def _plain(row: Any) -> Any:
    """Returns NumPy's numbers and any tensor as Python's numbers and lists."""
    return np.asarray(row).tolist() if hasattr(row, "__array__") else row


def _is_ticks(matrix: np.ndarray) -> bool:
    return bool(matrix.size and np.isin(matrix, (0, 1)).all())


def _classes(
    rows: Sequence[Any], names: list[str] | None, are_names: bool
) -> tuple[np.ndarray, list[str] | None, int]:
    if (matrix := _matrix(rows)).size and matrix.shape[1] == 1:
        rows = matrix[:, 0].tolist()
    elif _is_ticks(matrix) and (matrix.sum(1) == 1).all():
        return matrix.argmax(1), names, len(names or matrix[0])
    numbers, names = _numbered(rows, names, are_names, CLASSES)
    return np.array(numbers), names, len(names or ()) or max(numbers) + 1


def _tags(
    rows: Sequence[Any], names: list[str] | None, are_names: bool
) -> tuple[np.ndarray, list[str] | None]:
    rows = [_plain(row) for row in rows]
    for row in (row for row in rows if not isinstance(row, list | tuple | set | frozenset)):
        raise UserError(f"one of the labels is {row!r:.60}. {_WANTED[TAGS]}")
    tags = [tag for row in rows for tag in row]
    # Without a list of names, numbers are names too, since a split may lack the last of them.
    numbers, names = _numbered(tags, names, are_names or not names, TAGS)
    is_matrix = {0, 1} <= {*tags} and any(len({*row}) < len(row) for row in rows)
    if is_matrix or not names or max(numbers, default=0) >= len(names):
        raise UserError(f"the labels are neither 0 and 1 nor lists of known tags. {_WANTED[TAGS]}")
    matrix = np.zeros((len(rows), len(names)), np.float32)
    matrix[np.repeat(range(len(rows)), [len(row) for row in rows]), np.array(numbers, int)] = 1
    return matrix, names


def _numbered(
    labels: Sequence[Any], names: list[str] | None, are_names: bool, targets: str
) -> tuple[list[int], list[str] | None]:
    """Returns the number of each label, and the names. Unless they are given, they are sorted."""
    labels = [_plain(label) for label in labels]
    has_names = any(isinstance(label, str) for label in labels)
    for label in labels:
        is_whole = isinstance(label, int | float) and 0 <= label < 2**63 and not label % 1
        if not (isinstance(label, str) and label if has_names else is_whole):
            among = ", among names" if has_names else ""
            raise UserError(f"one of the labels is {label!r:.60}{among}. {_WANTED[targets]}")
    labels = labels if has_names else [int(label) for label in labels]
    if not (has_names or are_names):
        return labels, names
    names = names or [str(label) for label in sorted({*labels})]
    numbers = {name: number for number, name in enumerate(names)}
    for name in sorted({*map(str, labels)} - numbers.keys()):
        raise UserError(f"the label {name!r} is not in class_names. Add it, or correct it.")
    return [numbers[str(label)] for label in labels], names
