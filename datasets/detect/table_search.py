"""Finds the files that could be tables of a dataset's images, and the splits within one."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence

from slimtrain import errors
from slimtrain.datasets import listing, naming
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect import columns
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    SPLIT_IN_PATH,
    DataSpec,
    Names,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files
from slimtrain.datasets.tables.columns import (
    get_column,
)
from slimtrain.datasets.tables.image_table import ImageTable
from slimtrain.errors import UserError

# Tables are sought in the top folder, in those of the splits, and in folders of these names.
_OF_TABLES = {"meta", "metadata", "lists", "splits", "split", "sets", "data", "csv", "main"}
_OF_TABLES |= {"partitions"} | naming.MASK | naming.IMAGE
_DEPTH = 2
# A folder with more has a file for each image or class.
_MOST_TABLES = 64
_NO_TABLES = {"submission", "readme", "license", "licence", "copying", "credits", "attribution"}


def candidates(root: Folder, named: Collection[str]) -> Iterator[tuple[str, str | None]]:
    """Yields the files that could be tables of a dataset's images, each with its split, if any."""
    for folder in root.walk(_DEPTH):
        names = [one.name for one in folder.lineage[: -len(root.lineage)]]
        if not all(split_names.role(name) or name in named or is_of_tables(name) for name in names):
            continue
        above = next(filter(None, (split_in(name, named) for name in names)), None)
        found = [path for path in folder.other_files if is_named_as_one(path)]
        for path in found if len(found) <= _MOST_TABLES else _named_for_splits(found, named):
            if not naming.has(listing.file_stem(path), _NO_TABLES):
                yield path, split_in(listing.file_stem(path), named) or above


def split_in(name: str, named: Collection[str]) -> str | None:
    return name if name in named else split_names.within(name)


def is_of_tables(folder: str) -> bool:
    return naming.has(folder, _OF_TABLES)


def is_named_as_one(path: str) -> bool:
    return path.lower().endswith((*table_files.TEXT, *table_files.JSON))


def _named_for_splits(paths: Sequence[str], named: Collection[str]) -> list[str]:
    stems = {path: listing.file_stem(path) for path in paths}
    is_apart = {stem: not re.search(r"\d", stem) or stem in named for stem in stems.values()}
    found = [path for path in paths if is_apart[stems[path]]]
    return (
        found
        if len(found) <= _MOST_TABLES
        else [p for p in found if split_names.is_usual(stems[p])]
    )


def divide(table: ImageTable) -> dict[str, dict[str, Names]]:
    """Returns the `where` of each split that a column or else the paths name, if either does."""
    if (found := columns.find_splits(table.columns, table.path)) or table.split:
        return found
    names = list(dict.fromkeys(table.splits_in_paths()))
    roles = set(map(split_names.role, names))
    is_divided = all(names) and len(names) == len(roles) and roles > {split_names.TRAIN}
    return {name: {SPLIT_IN_PATH: (name,)} for name in names} if is_divided else {}


def column_for(
    paths: Sequence[str], wanted: str, spec: DataSpec, root: Folder, is_alone: bool
) -> list[str] | None:
    """Returns a column for some images: from the spec's tables, or unless `is_alone` from any."""
    tables = (
        {} if is_alone else {root.relative(x): (split, None) for x, split in candidates(root, ())}
    )
    declared: dict[str, tuple[str | None, str | None]] = {
        split.path[0]: (name, split.file_column or spec.file_column)
        for name, split in spec.splits.items()
        if spec.format == "table"
    }
    catalog, cells, where = Catalog(root), dict[str, str](), None
    for path, (split, file_column) in (tables | declared).items():
        with contextlib.suppress(UserError):
            table = catalog.table(path, split, file_column=file_column)
            divided = divide(table).items()
            for part in [dataclasses.replace(table, split=n).where(x) for n, x in divided] or [
                table
            ]:
                column = get_column(part.columns, wanted, path)
                cells |= zip(listing.placed(part.images), column.cells, strict=True)
                where = table.path
    if not where:
        return None
    places = dict(zip(paths, listing.placed(paths), strict=True))
    if absent := [path for path, place in places.items() if place not in cells]:
        raise UserError(
            f"{where} gives no {wanted} for {errors.counted(len(absent), 'image')}, such as "
            f"{absent[0]}. Add a line for each. An empty cell puts an image in no group."
        )
    return [cells[places[path]] for path in paths]
