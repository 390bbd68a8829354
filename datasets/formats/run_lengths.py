"""Kaggle's tables of run lengths: pairs of a start from 1 and a length, column after column."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from slimtrain import errors
from slimtrain.datasets import listing
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import outlines
from slimtrain.datasets.formats.outlines import Annotated, Outline
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.spec import (
    DataSpec,
)
from slimtrain.datasets.tables import table_files
from slimtrain.datasets.tables.columns import (
    Column,
    get_column,
)
from slimtrain.datasets.tables.table_files import Table
from slimtrain.errors import UserError

_FOREGROUND = "foreground"


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    """Without a column of classes, a name such as `1.jpg_fish` may give each row's."""
    tables = {name: _rows(spec, catalog.root.locate(x.path[0])) for name, x in spec.splits.items()}
    labels = {label for rows in tables.values() for _, label, _ in rows if label}
    are_numbers = all(map(str.isdecimal, labels))
    names = dict(enumerate(sorted(labels, key=int if are_numbers else str), start=1))
    return {name: _split(spec, name, rows, names, catalog) for name, rows in tables.items()}


def read_table(path: str, heading: Callable[[str], object]) -> Table | None:
    """Returns a table from its header on, if that has such a heading."""
    table = table_files.read(path, lambda cells, _: len(cells) > 1 and any(map(heading, cells)))
    if not table:
        return None
    first = next(n for n, row in enumerate(table.rows) if any(map(heading, row.cells)))
    return dataclasses.replace(table, rows=table.rows[first:])


def _rows(spec: DataSpec, path: str) -> list[tuple[str, str, str]]:
    """Returns the image, the class and the run lengths of each row."""
    if not (table := read_table(path, lambda cell: cell == spec.mask_column)):
        raise UserError(f"{path} has no column {spec.mask_column!r}. Check `mask_column`.")
    header, *rows = table.rows
    columns = [Column(n + 1, x, [row.cell(n) for row in rows]) for n, x in enumerate(header.cells)]
    wanted = spec.file_column or "1", spec.mask_column or "", *spec.label_column[:1]
    images, runs, *classes = (get_column(columns, name, path).cells for name in wanted)
    found = []
    for row, (image, cell) in enumerate(zip(images, runs, strict=True)):
        start, _, end = image.rpartition("_")
        is_joined = not classes and listing.is_image_name(start) and not listing.is_image_name(end)
        label = classes[0][row] if classes else end if is_joined else _FOREGROUND
        if (cell := "" if table_files.is_missing(cell) or cell == "-1" else cell) and not label:
            raise UserError(f"{table.at(rows[row])}: it has no class. Give it one, or remove it.")
        found.append((start if is_joined else image, label, cell))
    return found


def _split(
    spec: DataSpec,
    name: str | None,
    rows: Sequence[tuple[str, str, str]],
    names: Mapping[int, str],
    catalog: Catalog,
) -> Split:
    path, values = catalog.root.locate(spec.splits[name].path[0]), {x: n for n, x in names.items()}
    objects: dict[str, list[tuple[int, str]]] = {}
    for image, label, runs in rows:
        if len(found := catalog.finder.matches(image, name)) > 1:
            raise UserError(f"{image} in {path} fits several images.\n{errors.listing(found)}")
        own = objects.setdefault(found[0] if found else catalog.root.locate(image), [])
        own += [(values[label], runs)] if runs else []

    def open_split() -> MaskFiles:
        outlines.check_present(list(objects), path, catalog.root)
        images = [Annotated(x, functools.partial(_outlines, own)) for x, own in objects.items()]
        return outlines.draw(images, names, [path], path)

    description = f"the images in {path}, with the run lengths in {spec.mask_column}"
    return Split(description, open_split, any(objects.values()), list(objects))


def _outlines(objects: Sequence[tuple[int, str]], height: int, width: int) -> Iterator[Outline]:
    for value, runs in objects:
        starts, lengths = np.array(runs.split(), np.int64).reshape(-1, 2).T
        edges = np.stack([starts - 1, starts - 1 + lengths], 1).ravel()
        if ((counts := np.diff([0, *edges, height * width])) < 0).any():
            raise ValueError("its runs overlap, are out of order or leave the image")
        yield Outline(value, {"size": [height, width], "counts": counts.tolist()})
