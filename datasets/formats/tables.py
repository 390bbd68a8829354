"""Tables with a row for each image: one for each split, or one that is divided among them."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence

from slimtrain import errors
from slimtrain.datasets import listing
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats.class_folders import below_initials
from slimtrain.datasets.formats.labelling import Rows, label_splits
from slimtrain.datasets.formats.split import Splits
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    CLASSES,
    FOLDER,
    TAGS,
    DataSpec,
    Names,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables.columns import (
    Column,
    agree,
    describe,
    find_column,
    get_column,
)
from slimtrain.datasets.tables.image_table import ImageTable
from slimtrain.errors import UserError

_SAMPLE = 1000


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    tables = {name: _select(spec, name, catalog) for name in spec.splits}
    for name in (name for name, split in spec.splits.items() if split.rest):
        taken = {path for other in tables.keys() - {name} for path in tables[other].images}
        if kept := [row for row, path in enumerate(tables[name].images) if path not in taken]:
            tables[name] = tables[name].take(kept)
        else:
            del tables[name]
    rows = {name: _rows(spec, name, table, catalog.root) for name, table in tables.items()}
    lead = rows[first := split_names.leading(rows)]
    # Any other split may lack the column, but here that is a mistake.
    for wanted in spec.label_columns(first) if not lead.columns else ():
        get_column(tables[first].columns, wanted, tables[first].path)
    listed = catalog.class_list(spec) or (_named_by_paths(rows) if spec.counts_from_one else None)
    by_folder = spec.targets == CLASSES and any(not column.number for column in lead.columns)
    return label_splits(spec, rows, listed, by_folder=by_folder)


def folder_column(table: ImageTable) -> Column:
    """Returns the name of each image's folder."""
    names = below_initials(map(table.name_in, table.rows))
    return Column(0, "by their folders", names or list(map(listing.folder_of, table.images)))


def path_labels(paths: Sequence[str]) -> list[list[str]]:
    """Returns the name of each image's folder, and its own name without the number at its end."""
    stems = (listing.stem(path.rpartition("/")[2]).rstrip("0123456789") for path in paths)
    starts = ["" if re.search(r"\d", stem) else stem.rstrip(" _-.") for stem in stems]
    return [list(map(listing.folder_of, paths)), starts]


def _select(spec: DataSpec, name: str | None, catalog: Catalog) -> ImageTable:
    split = spec.splits[name]
    table = catalog.table(split.path[0], name, split.images, split.file_column or spec.file_column)
    table = table.join(map(catalog.root.locate, spec.joined)) if spec.joined else table
    if not split.listed_in:
        return table.where(split.where)
    names = catalog.table(split.listed_in[0], name, split.images).where(split.where)
    wanted = set(map(os.path.normpath, names.images))
    rows = [row for row, path in enumerate(table.images) if os.path.normpath(path) in wanted]
    return (
        table.take(rows, f"that {names.path} names")
        if rows
        else dataclasses.replace(names, columns=[])
    )


def _rows(spec: DataSpec, name: str | None, table: ImageTable, root: Folder) -> Rows:
    table = table.with_tags_gathered() if spec.targets == TAGS else table
    notes, fault = table.check_present(root)
    if spec.targets == CLASSES and (repeats := len(table.rows) - len(set(table.images))):
        notes.append(f"{table.path} repeats {errors.counted(repeats, 'image')}: each row counts.")
    columns = _label_columns(table, spec.label_columns(name))
    values = {value for column in columns for value in column.values}
    # A competition leaves the labels of its test split empty, or writes -1.
    is_test = split_names.role(name) == split_names.TEST
    if (is_test and (values <= {"-1"} or fault)) or (spec.targets != CLASSES and not values):
        columns = []
    if not columns:
        return Rows.from_files(table.description, table.images, fault=fault, notes=notes)
    if spec.targets != CLASSES:
        _check_width(table, columns)
    description = f"{table.description}, {describe(columns)}"
    more = {"columns": columns, "locate": table.locate, "fault": fault, "notes": notes}
    return Rows.from_files(description, table.images, **more)


def _label_columns(table: ImageTable, names: Names) -> list[Column]:
    if names == (FOLDER,) and FOLDER not in table.header:
        return [folder_column(table)]
    found = [column for name in names if (column := find_column(table.columns, name))]
    return found if len(found) == len(names) else []


def _check_width(table: ImageTable, columns: Sequence[Column]) -> None:
    """Refuses a row with more cells than the others, unless those are further tags."""
    (column, *others), width = columns, max(len(table.columns) + 1, table.width)
    for row, cell in zip(table.rows, column.cells, strict=True):
        if len(row.cells) > width and (others or cell == row.cell(column.number - 1)):
            raise UserError(
                f"{table.table.at(row)}, which has more cells than the table has columns. Put a "
                "cell with a separator in it in quotes."
            )


def _named_by_paths(splits: Mapping[str | None, Rows]) -> ClassList | None:
    """Names numbered classes after the folders or the files, if those sort the images alike."""
    labelled = [rows for rows in splits.values() if len(rows.columns) == 1]
    labels = [label for rows in labelled for label in rows.columns[0].cells]
    paths = [path for rows in labelled for path in rows.files]
    if not all(label.isdecimal() for label in set(labels)):
        return None
    # A sample shows that most data has no such names.
    for step in (len(labels) // _SAMPLE + 1, 1):
        alike = (x for x in path_labels(paths[::step]) if all(x) and agree(labels[::step], x))
        if not (names := next(alike, None)):
            return None
    return ClassList("the images' paths", dict(zip(map(int, labels), names or (), strict=True)))
