"""A folder for each class. A table may take some of their images, or label a flat split."""

import dataclasses
import functools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import listing
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats.labelling import Rows, label_splits
from slimtrain.datasets.formats.split import Splits
from slimtrain.datasets.labels import class_numbers
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    FOLDER,
    NO_LABELS,
    DataSpec,
    Names,
)
from slimtrain.datasets.tables.columns import (
    Column,
    get_column,
)
from slimtrain.errors import UserError

_MASK_END = re.compile(r"_(mask|seg|segmentation)(_\d+)?\.\w+$")
_BY_LETTER = re.compile(r"/?([a-z])/(\1[a-z]\D*)", re.IGNORECASE)


class Sorted(NamedTuple):
    """The images in some class folders, the class of each, and the images that lie in none."""

    paths: list[str]
    labels: list[str]
    loose: list[str]


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    root, by_path = catalog.root, functools.cache(lambda path: sort(catalog.root, path))
    whole = {name: by_path(split.path) for name, split in spec.splits.items()}
    classes = {label for images in whole.values() for label in images.labels}
    rows = {
        name: _listed(spec, name, catalog, whole[name], classes)
        for name, split in spec.splits.items()
        if split.listed_in
    }
    taken = {os.path.normpath(path) for own in rows.values() for path in own.files}
    for name, split in spec.splits.items():
        if not split.listed_in:
            place = " and ".join(map(root.locate, split.path))
            rows[name] = _in_folders(place, whole[name], taken if split.rest else ())
    try:
        listed = catalog.class_list(spec)
    except UserError as error:
        log.info("Numbering the folders in name order: %s", error)
        listed = None
    rows = {name: rows[name] for name, x in spec.splits.items() if rows[name].files or not x.rest}
    if spec.targets == NO_LABELS:
        rows = {name: Rows.from_files(x.description, x.files) for name, x in rows.items()}
    return {
        name: dataclasses.replace(split, left_out={"in no class folder": whole[name].loose})
        for name, split in label_splits(spec, rows, listed, by_folder=True).items()
    }


def sort(root: Folder, patterns: Names) -> Sorted:
    """Returns the images of a split's folders. In `*/train`, the classes stand at the star."""
    found = Sorted([], [], [])
    classes: list[tuple[str, Folder]] = []
    for pattern in patterns:
        if (names := root.expand(pattern)) != [pattern]:
            place = pattern.partition("*")[0].count("/")
            classes += ((name.split("/")[place], root.open(name)) for name in names)
        else:
            folder = root.open(pattern)
            classes += (pair for pair in folder.folders.items() if pair[0] != "lost+found")
            found.loose.extend(folder.images)
    for name, folder in sorted(classes, key=lambda pair: pair[0]):
        found.paths.extend(images := _without_masks(folder))
        found.labels.extend([name] * len(images))
    start = len(os.path.join(root.locate(patterns[0]), ""))
    return found._replace(labels=below_initials(x[start:] for x in found.paths) or found.labels)


def classes_by_path(images: Sorted) -> dict[str, str]:
    return dict(zip(map(os.path.normpath, images.paths), images.labels, strict=True))


def as_folder_names(column: Column, classes: Collection[str]) -> list[str] | None:
    """Returns the class folder that each cell means, if all mean one: `00007` for the label 7."""
    spelled = {class_numbers.likeness(name.lstrip("0") or "0"): name for name in classes}
    names = {
        x: spelled.get(class_numbers.likeness(x.lstrip("0") or "0")) for x in set(column.cells)
    }
    return [names[cell] or "" for cell in column.cells] if all(names.values()) else None


def below_initials(paths: Iterable[str]) -> list[str] | None:
    """Returns the classes of `a/abbey/1.jpg` and `c/church/indoor/1.jpg`, if all are such paths."""
    names = []
    for path in paths:
        if not (match := _BY_LETTER.fullmatch(path.rpartition("/")[0])):
            return None
        names.append(match[2])
    return names


def _in_folders(place: str, images: Sorted, taken: Collection[str]) -> Rows:
    if not images.paths:
        fault = (
            f"{place} holds no images in class folders, so they have no labels. Make a folder for "
            "each class, or add a table of file,label."
        )
        return Rows.from_files(f"the images in {place}", images.loose, fault=fault)
    description, paths, labels = f"the class folders in {place}", images.paths, images.labels
    if taken:
        kept = [n for n, path in enumerate(paths) if os.path.normpath(path) not in taken]
        description += f", less {errors.counted(len(paths) - len(kept), 'image')} of other splits"
        paths, labels = [paths[n] for n in kept], [labels[n] for n in kept]
    return Rows.from_files(description, paths, columns=[Column(0, FOLDER, labels)])


def _listed(
    spec: DataSpec, name: str | None, catalog: Catalog, images: Sorted, classes: Collection[str]
) -> Rows:
    split = spec.splits[name]
    table = catalog.table(split.listed_in[0], name, split.images, split.file_column).where(
        split.where
    )
    notes, fault = table.check_present(catalog.root)
    if split.label_column:
        column = get_column(table.columns, split.label_column[0], table.path)
        cells, description = as_folder_names(column, classes), f"{table.description}, {column}"
        more = {"columns": [Column(0, FOLDER, cells or column.cells)], "locate": table.locate}
        return Rows.from_files(description, table.images, fault=fault, notes=notes, **more)
    by_path = classes_by_path(images)
    paths = [path for path in table.images if os.path.normpath(path) in by_path]
    column = Column(0, FOLDER, [by_path[os.path.normpath(path)] for path in paths])
    return Rows.from_files(table.description, paths, columns=[column], fault=fault, notes=notes)


def _without_masks(folder: Folder) -> Sequence[str]:
    """Medical sets keep each image's mask in its class folder."""
    if (images := folder.child("images")) and folder.child("masks"):
        return images.all_images
    masks = {
        path: path[: end.start()] for path in folder.all_images if (end := _MASK_END.search(path))
    }
    stems = set(map(listing.stem, folder.all_images)) if masks else ()
    return [path for path in folder.all_images if masks.get(path) not in stems]
