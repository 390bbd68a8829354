"""From the rows of each split of a table to their tags or their measurements."""

import dataclasses
import os
from collections.abc import Mapping

import numpy as np

from slimtrain.datasets import image_tables, label_file, label_vectors, split_names
from slimtrain.datasets.image_tables import ImageTable
from slimtrain.datasets.label_columns import Column, Kind, Labels
from slimtrain.datasets.label_vectors import Vectors
from slimtrain.datasets.layouts import found, table_labels
from slimtrain.datasets.layouts.found import Found, Hints, LooseFiles, Split
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.source import Source
from slimtrain.errors import UserError


def choose(table: ImageTable, hints: Hints) -> Labels | None:
    """Returns the columns of a table that hold the kind of labels that is sought."""
    table = _with_all_tags(image_tables.without_split(table), hints)
    return label_vectors.choose(table.columns, table.path, hints.kind, hints.label_column)


def read(parts: Mapping[str | None, ImageTable], root: Folder, hints: Hints) -> Found:
    """Returns the splits that have these rows. The training split's columns show the others'."""
    first = split_names.of_role(split_names.TRAIN, parts) or next(iter(parts))
    if not (lead := choose(parts[first], hints)):
        raise UserError(
            f"{parts[first].path} has no column with {hints.kind.value} for an image. Add one, or "
            "name it in --label_column."
        )
    chosen = {first: lead}
    for name, part in parts.items():
        own = name != first and label_vectors.like(lead, _with_all_tags(part, hints).columns)
        if own and not _are_withheld(part, own, root):
            chosen[name] = own
    for name, own in chosen.items():
        _check_width(parts[name], own)
    folders = [*root.lineage, root.at(os.path.dirname(parts[first].path))]
    vectors = label_vectors.read(
        chosen,
        lambda name, row: parts[name].table.at(parts[name].rows[row]),
        label_file.find(folders, but={part.path for part in parts.values()}),
        hints.numbers_are_names,
    )
    splits: dict[str | None, Split] = {}
    missing: list[str] = []
    for name, part in parts.items():
        if name in chosen:
            paths, rows = _by_image(part, vectors.rows[name], hints.kind)
            is_whole = ~np.isnan(rows).any(1)
            missing += paths[~is_whole].tolist()
            files = LooseFiles(
                f"the images {part.description}, {chosen[name]}",
                paths[is_whole].tolist(),
                fault=part.absence(root),
            )
            splits[name] = _split(name, files, rows[is_whole], vectors, hints.kind)
        else:
            lack = f"{part.path} has no labels in {lead}. Add them, or name another split."
            files = LooseFiles(f"the images {part.description}", part.images, fault=lack)
            splits |= found.of_files({name: files}, None)
    notes = [note for part in parts.values() for note in table_labels.absences(part, root)]
    used = found.COLUMN_HINTS if hints.kind is Kind.TAGS else ["label_column"]
    return Found(splits, {"with a missing value": missing}, notes, used)


def _with_all_tags(table: ImageTable, hints: Hints) -> ImageTable:
    """Tags that are not in quotes run on past the last column, into cells of their own."""
    widths = {len(row.cells) for row in table.rows}
    if hints.kind is not Kind.TAGS or (len(widths) == 1 and not table.header):
        return table
    if len(table.columns) > 1 and all(column.is_yes_or_no for column in table.columns):
        return table
    start = table.width - 1 if table.header else table.file_at + 1
    last = next((column for column in table.columns if column.number == start + 1), None)
    if last is None or max(widths) <= start + 1:
        return table
    separator = table.table.separator.replace("\t", "|")
    cells = [separator.join(row.cells[start:]) for row in table.rows]
    columns = [column for column in table.columns if column.number <= start]
    return dataclasses.replace(table, columns=[*columns, Column(start + 1, last.heading, cells)])


def _are_withheld(table: ImageTable, labels: Labels, root: Folder) -> bool:
    values = {value for column in labels.columns for value in column.values}
    is_test = split_names.role(table.split) == split_names.TEST
    return not values or (is_test and (values == {"-1"} or bool(table.absence(root))))


def _check_width(table: ImageTable, labels: Labels) -> None:
    """Refuses a row with more cells than the others, unless those are further tags."""
    (column, *others), width = labels.columns, max(len(table.columns) + 1, table.width)
    for row, cell in zip(table.rows, column.cells, strict=True):
        if len(row.cells) > width and (others or cell == row.cell(column.number - 1)):
            raise UserError(
                f"{table.table.at(row)}, which has more cells than the table has columns. Put a "
                "cell with a separator in it in quotes."
            )


def _by_image(table: ImageTable, rows: np.ndarray, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image once, with its row. An image may have a line for each of its tags."""
    numbers: dict[str, int] = {}
    owners = [numbers.setdefault(path, len(numbers)) for path in table.images]
    paths = np.array(list(numbers), object)
    if len(paths) == len(rows):
        return paths, rows
    merged = np.full((len(paths), rows.shape[1]), np.nan, rows.dtype)
    np.fmax.at(merged, owners, rows)
    for row in (
        np.flatnonzero((rows < merged[owners]).any(1)).tolist() if kind is Kind.VALUES else ()
    ):
        raise UserError(
            f"{table.table.at(table.rows[row])}, and another line gives its image another value. "
            "Keep one of the lines, or write their mean."
        )
    return paths, merged


def _split(
    name: str | None, files: LooseFiles, rows: np.ndarray, vectors: Vectors, kind: Kind
) -> Split:
    def read() -> Source:
        if files.fault:
            raise UserError(files.fault)
        reader = ImageReader(FileStore({"image": files.paths}))
        return found.of_vectors(reader, files.description, name, rows, vectors, kind)

    return Split(files.description, read, files=files.paths)
