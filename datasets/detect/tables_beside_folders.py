"""Tables beside class folders: they must agree with those, and may add splits."""

import collections
import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence

from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect import columns, table_search
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.formats import class_folders
from slimtrain.datasets.labels import class_numbers
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    FOLDER,
    DataSpec,
    Names,
    SplitSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files
from slimtrain.datasets.tables.columns import (
    Column,
    ticked,
)
from slimtrain.datasets.tables.image_table import ImageTable
from slimtrain.errors import UserError


def add_splits(
    spec: DataSpec,
    tables: Sequence[ImageTable],
    lists: Mapping[str | None, ImageTable],
    catalog: Catalog,
    query: Query,
) -> DataSpec | None:
    """Returns the spec of the class folders, with the splits that some tables add.

    It returns None if the tables give labels that have nothing to do with the folders.

    Args:
        spec: That of the folders.
        tables: All that name their images.
        lists: Of those, the one for each split that the folders lack.
        catalog: The dataset's.
        query: What the user said.
    """
    root, splits = catalog.root, dict(spec.splits)
    whole = {name: class_folders.sort(root, split.path) for name, split in splits.items()}
    by_path = {
        k: x for one in whole.values() for k, x in class_folders.classes_by_path(one).items()
    }

    def folders_of(table: ImageTable) -> list[str | None]:
        return [by_path.get(os.path.normpath(path)) for path in table.images]

    for table in () if query.label_column else tables:
        check_agreement(table, folders_of(table), query)
    labelled = tuple(path for name, one in whole.items() if one.paths for path in splits[name].path)
    roles = {split_names.role(name) for name, one in whole.items() if name and one.paths}
    parts: dict[str | None, tuple[ImageTable, Mapping[str, Names]]] = {
        n: (x, {}) for n, x in lists.items()
    }
    for table in (x for x in tables if split_names.role(x.split) in (None, split_names.TRAIN)):
        parts |= {name: (table, where) for name, where in table_search.divide(table).items()}
    for name, (table, where) in parts.items():
        rows, name = table.where(where), split_names.as_spelled_in(splits, name)
        split = SplitSpec(labelled, listed_in=(root.relative(table.path),), where=where)
        # A list of every image divides nothing.
        if split_names.role(name) in roles or (count := sum(map(bool, folders_of(rows)))) >= len(
            by_path
        ):
            continue
        if count:
            splits[name] = split
        elif column := _column_of_folders(rows, set(by_path.values())):
            splits[name] = dataclasses.replace(
                split, label_column=(column.name_among(rows.columns),)
            )
        elif is_plain_list(rows, root) and any(set(c.values) - {"-1"} for c in rows.columns):
            return None
    if splits != spec.splits:
        splits |= {
            n: dataclasses.replace(x, rest=True) for n, x in splits.items() if not x.listed_in
        }
        if (rest := splits.pop(None, None)) and not split_names.find_by_role(
            split_names.TRAIN, splits
        ):
            splits = {"train": rest, **splits}
    return dataclasses.replace(spec, splits=splits, label_column=(FOLDER,))


def is_plain_list(table: ImageTable, root: Folder) -> bool:
    """Whether a table is a list as slim and Caffe have them: one file, on top, of paths."""
    is_on_top = root.relative(os.path.dirname(table.path)) == "."
    return is_on_top and not table.joined and table.home is not None


def check_agreement(table: ImageTable, folders: Sequence[str | None], query: Query) -> None:
    """Refuses a table with a column that could hold other labels than the images' folders give."""
    if not (rows := [row for row, name in enumerate(folders) if name]):
        return
    rivals = {column.number for column in columns.without_splits(table.columns, table.path)}
    table, names = table.take(rows), list(filter(None, folders))
    likely = columns.candidates([c for c in table.columns if c.number in rivals], query)
    readings: list[Sequence[str]] = [column.cells for column in likely]
    if len(ticks := [column for column in likely if column.is_yes_or_no]) > 1:
        readings.append(list(map(str, ticked(ticks))))
    if any(_stray_row(cells, names) is None for cells in readings):
        return
    for column in likely:
        is_named = columns.label_headings([column.heading]) or not set(names).isdisjoint(
            column.values
        )
        repeats = 1 < len(column.values) <= len(rows) / 2 and not column.has_fractions
        # Such as a patient's id, of which there are more than classes.
        is_of_groups = columns.is_id(column.heading) and len(column.values) > len({*names})
        if is_named or (repeats and not is_of_groups and (column.heading or len(likely) == 1)):
            row = _stray_row(column.cells, names) or 0
            raise UserError(
                f"{table.locate(row)}, which disagrees with the folder of {table.images[row]}. "
                "Correct one of them, or say which has the labels: "
                f"--label_column={column.name_among(table.columns)} or --label_column={FOLDER}"
            )


def _column_of_folders(table: ImageTable, classes: Collection[str]) -> Column | None:
    """Returns the column whose every cell is the name of a class folder."""
    for column in table.columns:
        is_likely = not column.is_numeric or columns.label_headings([column.heading])
        if (is_likely or len(table.columns) == 1) and class_folders.as_folder_names(
            column, classes
        ):
            return column
    return None


def _stray_row(labels: Sequence[str], folders: Sequence[str]) -> int | None:
    """Returns the first row that keeps the labels from being the folders under other names."""
    pairs = collections.Counter(zip(labels, folders, strict=True))
    own = {class_numbers.likeness(name): name for name in set(folders)}
    meant = {x: own[alike] for x in set(labels) if (alike := class_numbers.likeness(x)) in own}
    # Labels from 0 may go with folders from 1.
    if len(meant) < len(set(labels)) and all(map(table_files.is_number, meant)):
        meant = {}
    taken = set(meant.values())
    for (label, folder), _ in pairs.most_common():
        if label not in meant and folder not in taken:
            taken.add(meant.setdefault(label, folder))
    return next((row for row, label in enumerate(labels) if meant.get(label) != folders[row]), None)
