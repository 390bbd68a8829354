"""Finds the tables that give images their labels or their splits, and their columns."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from slimtrain import errors
from slimtrain.datasets import listing, naming
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect import class_folders, columns, table_search, tables_beside_folders
from slimtrain.datasets.detect.query import MisfitError, Query
from slimtrain.datasets.detect.tables_beside_folders import is_plain_list
from slimtrain.datasets.formats.tables import folder_column, path_labels
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    CLASSES,
    FOLDER,
    NO_COLUMN,
    NO_LABELS,
    TAGS,
    VALUES,
    DataSpec,
    Names,
    SplitSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables.columns import (
    Column,
    agree,
    find_column,
)
from slimtrain.datasets.tables.image_table import ImageTable
from slimtrain.errors import UserError


class _Part(NamedTuple):
    """A split, and the table that has its labels."""

    spec: SplitSpec
    table: ImageTable


def detect(catalog: Catalog, query: Query) -> DataSpec | None:
    tables, faults = _tables(catalog, query)
    if not tables:
        if faults and query.targets != NO_LABELS and catalog.root.has_images:
            raise MisfitError(faults[0][1])
        return None
    if query.targets in (CLASSES, NO_LABELS) and (
        folders := _class_folders(tables, catalog, query)
    ):
        if query.targets == NO_LABELS:
            return None
        found = list(filter(_finds_its_images, tables))
        roles = {
            split_names.role(n) for n, x in folders.splits.items() if n and _is_sorted(x, catalog)
        }
        lists = _lists(
            [table for table in found if split_names.role(table.split) not in roles], query
        )
        if spec := tables_beside_folders.add_splits(folders, found, lists, catalog, query):
            return spec
    parts = _parts(tables, catalog.root, query)
    for split, fault in faults:
        if split and not split_names.find_by_role(split_names.role(split), parts):
            raise UserError(fault)
    return _with_columns(parts, catalog, query)


def _is_sorted(split: SplitSpec, catalog: Catalog) -> bool:
    return "*" in split.path[0] or bool(catalog.root.open(split.path[0]).image_folders)


def _tables(
    catalog: Catalog, query: Query
) -> tuple[list[ImageTable], list[tuple[str | None, str]]]:
    """Returns the tables of images, and the split and the fault of each that cannot be read."""
    if query.file:
        is_table = table_search.is_named_as_one(query.file)
        return list(filter(None, [catalog.find_table(query.file, None)] if is_table else ())), []
    found, faults = [], []
    paths = dict(table_search.candidates(catalog.root, query.named_splits))
    for path, split in paths.items():
        try:
            if table := catalog.find_table(path, split):
                beside = {x for x in paths if os.path.dirname(x) == os.path.dirname(path)}
                found.append(table.join(beside - {path}))
        except UserError as error:
            if split == listing.file_stem(path) and not path.endswith(".json"):
                raise
            # Any other file may be notes, which need not even be text.
            if path.lower().endswith((".csv", ".tsv", ".jsonl")):
                faults.append((split, str(error)))
    joined = {path for table in found for path in table.joined}
    return [table for table in found if table.path not in joined], faults


def _class_folders(tables: Sequence[ImageTable], catalog: Catalog, query: Query) -> DataSpec | None:
    """Returns the class folders, unless the user or a plain list for training gives the labels."""
    if query.label_column not in (None, FOLDER):
        return None
    for table in () if query.label_column else tables:
        is_list = table.stem == table.split and _is_for_training(table.split, query)
        if table.labels_folders or (
            is_list and is_plain_list(table, catalog.root) and _offers_labels(table, query)
        ):
            return None
    with contextlib.suppress(MisfitError):
        return class_folders.detect(catalog, dataclasses.replace(query, targets=CLASSES))
    return None


def _is_for_training(split: str | None, query: Query) -> bool:
    role = split_names.role(split)
    return role == split_names.TRAIN or (role is None and split in query.named_splits)


def _finds_its_images(table: ImageTable) -> bool:
    try:
        return bool(table.images)
    except UserError:
        return False


def _label_candidates(table: ImageTable, query: Query) -> list[Column]:
    table = table.with_tags_gathered() if query.targets == TAGS else table
    return columns.without_splits(table.columns, table.path)


def _offers_labels(table: ImageTable, query: Query) -> bool:
    wants_vectors = query.targets in (TAGS, VALUES)
    try:
        return bool(
            columns.choose(
                _label_candidates(table, query), table.path, query if wants_vectors else Query()
            )
        )
    except UserError:  # Several columns could hold them, or it lacks those that were named.
        return not (wants_vectors and query.label_column)


def _only(
    rivals: Sequence[ImageTable], rules: Iterable[Callable[[ImageTable], object]], fault: str
) -> ImageTable:
    """Narrows some tables by each rule that any of them meets, and refuses if several remain."""
    for rule in rules if len(rivals) > 1 else ():
        rivals = list(filter(rule, rivals)) or rivals
    top = min(table.path.count("/") for table in rivals)
    if len(rivals := [table for table in rivals if table.path.count("/") == top]) > 1:
        raise UserError(f"several tables {fault}\n{errors.listing([x.path for x in rivals])}")
    return rivals[0]


def _lists(tables: Sequence[ImageTable], query: Query) -> dict[str | None, ImageTable]:
    """Returns the table of each split that has one. If `train2` is named, `test2` goes with it."""

    def family(stem: str) -> list[str]:
        return [word for word in naming.words(stem) if not split_names.is_usual(word)]

    rules: list[Callable[[ImageTable], object]] = [
        lambda table: table.stem in query.named_splits,
        lambda table: family(table.stem) in map(family, query.named_splits),
        lambda table: _offers_labels(table, query),
        lambda table: table.stem == table.split,
        lambda table: columns.label_headings([table.stem]),
    ]
    rivals: dict[str, list[ImageTable]] = {}
    for table in sorted(tables, key=lambda table: not _is_for_training(table.split, query)):
        if table.split:
            rivals.setdefault((split_names.within(table.split) or table.split).lower(), []).append(
                table
            )
    cure = "Move all but one away, or give its name without the extension as the split."
    chosen = (_only(own, rules, f"list {name}. {cure}") for name, own in rivals.items())
    return {table.split: table for table in chosen}


def _whole(tables: Sequence[ImageTable], query: Query) -> ImageTable | None:
    """Returns the table that is of no one split, and has labels or splits."""
    rules: list[Callable[[ImageTable], object]] = [
        lambda table: _offers_labels(table, query),
        lambda table: columns.label_headings([table.stem, *table.header]),
    ]
    rivals = [table for table in tables if not table.split and table.columns]
    cure = "could hold the labels. Set --dataset_dir to the one that does."
    return _only(rivals, rules, cure) if rivals else None


def _parts(tables: Sequence[ImageTable], root: Folder, query: Query) -> dict[str | None, _Part]:
    """Returns the splits. A list of bare names takes its rows from the table of all."""
    lists = _lists(tables, query)
    is_listed = any(
        _is_for_training(n, query) and _offers_labels(x, query) for n, x in lists.items()
    )
    whole = None if is_listed else _whole(tables, query)
    # Beside lists of images in class folders, a table without a header is of something else.
    is_bare = whole and not whole.header and query.targets in (CLASSES, NO_LABELS)
    if is_bare and any(map(_is_by_folder, lists.values())):
        whole = None
    parts: dict[str | None, _Part] = {}
    for table in [*filter(None, [whole]), *lists.values()] or tables[:1]:
        path, labels = (root.relative(table.path),), table
        if whole and table is not whole and not _offers_labels(table, query):
            labels = whole
        for name, where in table_search.divide(table).items() or [(table.split, {})]:
            listed_in = () if labels is table else path
            split = SplitSpec((root.relative(labels.path),), listed_in=listed_in, where=where)
            part = _Part(split, labels.where(where) if labels is table else labels)
            parts.setdefault(split_names.as_spelled_in(parts, name), part)
    if (
        len(parts) > 1
        and (rest := parts.pop(None, None))
        and not split_names.find_by_role(split_names.TRAIN, parts)
    ):
        parts = {"train": rest._replace(spec=dataclasses.replace(rest.spec, rest=True)), **parts}
    return parts


def _is_by_folder(table: ImageTable) -> bool:
    """Whether a table's images lie in folders that could be their classes."""
    folders = set(map(listing.folder_of, table.images))
    return len(folders) > 1 and not class_folders.what_else(folders)


def _with_columns(parts: Mapping[str | None, _Part], catalog: Catalog, query: Query) -> DataSpec:
    """The training split's columns hold for every table that has them."""
    root, lead = catalog.root, parts[split_names.leading(parts)].table
    used = {root.relative(part.table.path) for part in parts.values()}
    spec = DataSpec(
        "table",
        {},
        query.targets,
        file_column=lead.file_column,
        joined=tuple(map(root.relative, lead.joined)),
        class_files=catalog.class_files([root.at(os.path.dirname(lead.path))], but=used),
        counts_from_one=query.targets == CLASSES and not is_plain_list(lead, root),
    )
    listed = catalog.class_list(spec) if query.targets != NO_LABELS else None
    classes = set(listed.names.values()) if listed and listed.is_binding else set()
    labels = () if query.targets == NO_LABELS else _label_columns(lead, query, classes)
    if not labels and query.targets in (TAGS, VALUES):
        kind = "any number of tags" if query.targets == TAGS else "a measurement"
        raise UserError(
            f"{lead.path} has no column with {kind} for an image. Add one, or name it in "
            "--label_column."
        )
    splits = {}
    for name, (split, table) in parts.items():
        own = (
            labels
            if table.path == lead.path or not labels
            else _like(table, lead, labels, query, classes)
        )
        splits[name] = dataclasses.replace(
            split,
            file_column=None if table.file_column == lead.file_column else table.file_column,
            label_column=() if own == labels else own or (NO_COLUMN,),
        )
    return dataclasses.replace(spec, splits=splits, label_column=labels)


def _label_columns(table: ImageTable, query: Query, classes: Collection[str]) -> Names:
    if query.label_column == FOLDER and FOLDER not in table.header:
        return (FOLDER,)
    rivals = _label_candidates(table, query)
    chosen = columns.choose(rivals, table.path, query, classes, lambda: path_labels(table.images))
    if query.targets == CLASSES and not chosen:
        return (FOLDER,) if _is_by_folder(table) else ()
    _check_classes(table, chosen, query, classes)
    return columns.spec_names(chosen, rivals)


def _like(
    table: ImageTable, lead: ImageTable, labels: Names, query: Query, classes: Collection[str]
) -> Names:
    """Returns the columns of another table that stand for the `labels` of the `lead`."""
    if labels == (FOLDER,) and FOLDER not in lead.header:
        return labels if set(folder_column(table).values) & set(folder_column(lead).values) else ()
    rivals, found = _label_candidates(table, query), []
    for known in filter(
        None, (find_column(_label_candidates(lead, query), name) for name in labels)
    ):
        is_headed = known.heading and table.header
        is_in_place = query.targets != CLASSES or (table.file_at, table.header) == (
            lead.file_at,
            lead.header,
        )
        if (is_headed or is_in_place) and (
            own := find_column(rivals, known.heading if is_headed else str(known.number))
        ):
            found.append(own)
    if len(found) == len(labels):
        _check_classes(table, found, query, classes)
        return columns.spec_names(found, rivals)
    has_others = not (table.header and set(table.header) <= set(lead.header) and len(labels) == 1)
    if query.targets == CLASSES and has_others and any(set(c.values) - {"-1"} for c in rivals):
        own_labels = _label_columns(table, query, classes)
        return () if own_labels == (FOLDER,) else own_labels
    return ()


def _check_classes(
    table: ImageTable, chosen: Sequence[Column], query: Query, classes: Collection[str]
) -> None:
    """Refuses a column that was not named, if its names may go on or contradict the folders'."""
    if query.label_column or query.targets != CLASSES or not chosen or chosen[-1].is_numeric:
        return
    column, width = chosen[-1], max(len(table.columns) + 1, table.width)
    if table.table.separator == " " and not table.header and column.number > table.file_at:
        is_told = all(agree(column.cells, other.cells) for other in table.columns)
        width = width if is_told or set(column.values) <= set(classes) else column.number
    for row, label in zip(table.rows, column.cells, strict=True):
        if len(row.cells) > max(width, len(table.header)):
            raise UserError(
                f"{table.table.at(row)}: the label may be {label!r} or more than that. Put it in "
                f"quotes. If the rest is no part of it, add --label_column={column.number}. If "
                "each is a tag, add --targets=tags."
            )
    folders, values = list(map(listing.folder_of, table.images)), set(column.values)
    if len(set(folders)) > 1 and not values.isdisjoint(folders):
        known = [
            x if x in values and cell in values else None
            for x, cell in zip(folders, column.cells, strict=True)
        ]
        tables_beside_folders.check_agreement(
            dataclasses.replace(table, columns=[column]), known, query
        )
