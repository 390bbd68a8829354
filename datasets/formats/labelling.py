"""From the label columns of any format to sources: of classes, of tags or of values."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from slimtrain import errors
from slimtrain.datasets.formats.split import Split, Splits
from slimtrain.datasets.labels import class_numbers, label_vectors
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import (
    CLASSES,
    NO_LABELS,
    TAGS,
    VALUES,
    DataSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables.columns import (
    Column,
    ticked,
)
from slimtrain.datasets.vector_sources import TagSource, ValueSource
from slimtrain.errors import UserError

# Shards write these for an example that has no label.
_NO_LABEL = ("", "-1")


@dataclasses.dataclass(frozen=True)
class Rows:
    """The examples of a split, with their labels as they are written.

    Attributes:
        description: Says where they lie.
        reader: Opens a reader of their images.
        columns: Those that hold the labels, if there are any.
        files: The image of each row, if those are loose files.
        locate: Tells where a row is, for an error. By default, the reader does.
        fault: Why they cannot be read, if so.
        notes: What else the user should know of them.
    """

    description: str
    reader: Callable[[], ImageReader]
    columns: Sequence[Column] = ()
    files: Sequence[str] = ()
    locate: Callable[[int], str] | None = None
    fault: str | None = None
    notes: Sequence[str] = ()

    @classmethod
    def from_files(cls, description: str, paths: Sequence[str], **more: Any) -> Self:
        reader = functools.partial(ImageReader, FileStore({"image": paths}))
        return cls(description, reader, files=paths, **more)

    def place(self, row: int) -> str:
        return self.locate(row) if self.locate else self.reader().name_of(row)


class _Labels(NamedTuple):
    """The rows that are kept, or None for all; their labels; and what makes a source of them."""

    kept: np.ndarray | None
    values: np.ndarray
    source: Callable[..., Source]
    missing: Sequence[int] = ()


def label_splits(
    spec: DataSpec,
    splits: Mapping[str | None, Rows],
    listed: ClassList | None,
    *,
    by_folder: bool = False,
    skips_unlabelled: bool = False,
) -> Splits:
    """Numbers the labels of all the splits alike.

    Args:
        spec: Tells their kind.
        splits: The rows of each.
        listed: The names of the classes, if the data lists them.
        by_folder: Whether the labels are the names of folders.
        skips_unlabelled: Leaves out a row without a class, in place of refusing it.
    """
    labelled = {name: rows for name, rows in splits.items() if rows.columns}
    labels: Mapping[str | None, _Labels] = {}
    if labelled and spec.targets == CLASSES:
        labels = _classes(spec, labelled, listed, by_folder, skips_unlabelled)
    elif labelled:
        labels = _vectors(spec, labelled, listed)
    return {name: _split(spec, name, rows, labels.get(name)) for name, rows in splits.items()}


def _split(spec: DataSpec, name: str | None, rows: Rows, labels: _Labels | None) -> Split:
    # The function keeps only arrays, since shards may hold many millions of cells.
    description, fault, open_reader = rows.description, rows.fault, rows.reader
    if not labels and spec.targets != NO_LABELS:
        fault = fault or f"{description} have no labels. Add them, or name another split."

    def read() -> Source:
        if fault:
            raise UserError(fault)
        reader = open_reader()
        if labels is None:
            return Source(reader, description, name, channels=reader.channels)
        if not len(labels.values):
            raise UserError(f"each of {description} has a missing value. Check --label_column.")
        reader = reader if labels.kept is None else reader.subset(labels.kept)
        return labels.source(
            reader, description, name, labels=labels.values, channels=reader.channels
        )

    notes = list(rows.notes)
    if labels and len(labels.missing):
        count, first = errors.counted(len(labels.missing), "image"), labels.missing[0]
        lack = "no label" if spec.targets == CLASSES else "a missing value"
        example = rows.files[first] if rows.files else f"number {first}"
        notes.append(f"Left out: {count} of {name or 'all'} with {lack}, such as {example}.")
    return Split(description, read, labels is not None, rows.files, notes=notes)


def _classes(
    spec: DataSpec,
    splits: Mapping[str | None, Rows],
    listed: ClassList | None,
    by_folder: bool,
    skips_unlabelled: bool,
) -> dict[str | None, _Labels]:
    cells = {name: _class_cells(rows, skips_unlabelled) for name, rows in splits.items()}
    skipped = _NO_LABEL if skips_unlabelled else ()
    written = {
        name: [x for x in dict.fromkeys(own) if x not in skipped] for name, own in cells.items()
    }
    if not (written := {name: own for name, own in written.items() if own}):
        return {}

    def locate(label: str) -> str:
        name = next(name for name in written if label in written[name])
        return splits[name].place(list(cells[name]).index(label))

    one_hot = (c for rows in splits.values() if len(rows.columns) > 1 for c in _named(rows.columns))
    if by_folder:
        numbering = class_numbers.number_folders(written, listed)
    else:
        numbering = class_numbers.number_labels(
            written,
            listed,
            locate,
            are_names=spec.numbers_are_names,
            order=list(one_hot),
            may_start_at_one=spec.counts_from_one,
        )
    source = functools.partial(Source, num_classes=numbering.count, class_names=numbering.names)
    found = {}
    for name in written:
        missing = (
            [row for row, cell in enumerate(cells[name]) if cell in skipped] if skipped else []
        )
        kept = np.delete(np.arange(len(cells[name])), missing) if missing else None
        own = [cells[name][row] for row in kept.tolist()] if kept is not None else cells[name]
        found[name] = _Labels(kept, numbering.encode(own), source, missing)
    return found


def _named(columns: Sequence[Column]) -> list[str]:
    return [column.heading or str(place) for place, column in enumerate(columns)]


def _class_cells(rows: Rows, may_be_empty: bool) -> Sequence[str]:
    """Returns each row's class, from its one column or from a column of 0 and 1 for each."""
    cells, names = rows.columns[0].cells, _named(rows.columns)
    if len(names) > 1:
        places = ticked(rows.columns)
        for row, own in enumerate(places):
            if len(own) > 1 or not (own or may_be_empty):
                raise UserError(
                    f"{rows.place(row)}: it has {'several labels' if own else 'no label'}. Give it "
                    "one, or remove it. If an image may have any number, add --targets=tags."
                )
        cells = [names[own[0]] if own else "" for own in places]
    first: dict[str, int] = {}
    for row, path in enumerate(rows.files if rows.locate else ()):
        if cells[first.setdefault(path, row)] != cells[row]:
            raise UserError(
                f"{rows.place(row)}, which gives its image a second label. A classifier learns "
                "one class for an image: keep one of the lines, or add --targets=tags."
            )
    return cells


def _vectors(
    spec: DataSpec, splits: Mapping[str | None, Rows], listed: ClassList | None
) -> dict[str | None, _Labels]:
    first = split_names.leading(splits)
    vectors = label_vectors.read(
        {name: splits[name].columns for name in dict.fromkeys([first, *splits])},
        lambda name, row: splits[name].place(row),
        listed,
        are_values=spec.targets == VALUES,
        are_names=spec.numbers_are_names,
    )
    source: Callable[..., Source] = functools.partial(ValueSource, class_names=vectors.names)
    if spec.targets == TAGS:
        source = functools.partial(
            TagSource, class_names=vectors.names, has_columns=vectors.are_columns
        )
    found = {}
    for name, rows in splits.items():
        kept, values = _by_image(rows, vectors.rows[name], spec.targets == VALUES)
        is_whole = ~np.isnan(values).any(1)
        found[name] = _Labels(kept[is_whole], values[is_whole], source, kept[~is_whole].tolist())
    return found


def _by_image(rows: Rows, values: np.ndarray, must_agree: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's first row, and its labels. It may have a line for each of its tags."""
    first: dict[str, int] = {}
    owners = [first.setdefault(path, row) for row, path in enumerate(rows.files)]
    if len(first) == len(owners):
        return np.arange(len(values)), values
    merged = np.full_like(values, np.nan)
    np.fmax.at(merged, owners, values)
    for row in np.flatnonzero((values < merged[owners]).any(1)).tolist() if must_agree else ():
        raise UserError(
            f"{rows.place(row)}, and another line gives its image another value. Keep one of the "
            "lines, or write their mean."
        )
    return (kept := np.array([*first.values()])), merged[kept]
