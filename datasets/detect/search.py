"""Tries each format on a folder, and on the folder that it merely wraps."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from slimtrain import errors
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect import (
    class_folders,
    known_formats,
    mask_folders,
    shards,
    table_search,
    tables,
)
from slimtrain.datasets.detect.query import MisfitError, NoDataError, Query
from slimtrain.datasets.formats import all_formats
from slimtrain.datasets.formats.split import Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    CLASSES,
    FOLDER,
    MASKS,
    NO_LABELS,
    TAGS,
    VALUES,
    DataSpec,
)
from slimtrain.errors import UserError


class Detector(NamedTuple):
    """What proposes a spec, the targets that it is tried for, and whether it takes one file."""

    propose: Callable[[Catalog, Query], DataSpec | None]
    targets: Collection[str]
    takes_a_file: bool = False


_LABELS = (CLASSES, TAGS, VALUES, NO_LABELS)
# The first that finds labels wins. Shards come late, since people leave them beside the files that
# they were made from.
DETECTORS = (
    Detector(shards.published_records, (CLASSES, MASKS, NO_LABELS)),
    Detector(known_formats.cityscapes, (MASKS,)),
    Detector(known_formats.coco, (MASKS,)),
    Detector(mask_folders.detect, (MASKS,)),
    Detector(known_formats.yolo, (MASKS,), takes_a_file=True),
    Detector(known_formats.labelme_files, (MASKS,)),
    Detector(known_formats.run_length_tables, (MASKS,)),
    Detector(tables.detect, _LABELS, takes_a_file=True),
    Detector(known_formats.market, (CLASSES, NO_LABELS)),
    Detector(class_folders.detect, (CLASSES,)),
    Detector(shards.records, (CLASSES, MASKS, NO_LABELS), takes_a_file=True),
    Detector(shards.parquet, (*_LABELS, MASKS), takes_a_file=True),
    Detector(shards.webdataset, (*_LABELS, MASKS), takes_a_file=True),
    Detector(known_formats.loose_images, (MASKS, NO_LABELS), takes_a_file=True),
)


class Detected(NamedTuple):
    """A spec, the listing of its root, and the splits that reading it gave."""

    spec: DataSpec
    root: Folder
    splits: Splits


def detect(top: Folder, *queries: Query) -> Detected:
    """Returns the first reading of a folder that has labels, or else one that has none.

    Raises:
        UserError: No format fits, or the data could be read in two ways.
    """
    catalogs = list(_levels(top, queries[0].file))
    misfits: list[MisfitError] = []
    unlabelled: list[Detected] = []
    for query in queries:
        for catalog, detector in itertools.product(catalogs, DETECTORS):
            if query.targets not in detector.targets or (query.file and not detector.takes_a_file):
                continue
            try:
                if not (spec := detector.propose(catalog, query)):
                    continue
            except MisfitError as error:
                misfits.append(error)
                continue
            found = _read(spec, top, catalog, query)
            if query.targets == NO_LABELS or any(x.is_labelled for x in found.splits.values()):
                return found
            # Among several kinds of targets, images alone do not show that masks were meant.
            if query is queries[-1] or spec.format != "images":
                unlabelled.append(found)
    if misfits:
        raise misfits[0]
    if spec := class_folders.detect(catalogs[0], query, fewest_classes=1):
        return _read(spec, top, catalogs[0], query)
    if unlabelled:
        return min(unlabelled, key=lambda found: found.spec.targets == MASKS)
    raise (
        not_a_dataset(query.file, "is a file of no known layout")
        if query.file
        else _no_data(top, query)
    )


def _read(spec: DataSpec, top: Folder, catalog: Catalog, query: Query) -> Detected:
    has_names = query.numbers_are_names and spec.label_column not in ((), (FOLDER,))
    spec = dataclasses.replace(
        spec, root=top.relative(catalog.root.path), numbers_are_names=has_names
    )
    return Detected(spec, catalog.root, all_formats.read(spec, catalog))


def _levels(folder: Folder, file: str | None) -> Iterator[Catalog]:
    if file:
        # A table among the annotations names the images beside their folder.
        is_aside = table_search.is_named_as_one(file) and table_search.is_of_tables(folder.name)
        yield Catalog(folder.open("..") if is_aside and not folder.has_images else folder)
        return
    yield Catalog(folder)
    inner = list(folder.image_folders.values())
    if wrapped := inner[0] if len(inner) == 1 else folder.child("images"):
        yield from _levels(wrapped, None)


def not_a_dataset(path: str, fault: str) -> UserError:
    return UserError(
        f"{path} {fault}. Set --dataset_dir to the dataset's folder, to a zip or tar archive of "
        "it, or to a table with lines such as photos/1.jpg,daisy"
    )


def _no_data(root: Folder, query: Query) -> NoDataError:
    if query.targets in (TAGS, VALUES):
        return NoDataError(
            f"{root.path} holds no table with {query.targets} for each image. Add one such as "
            "train.csv, with a column of the files, or give Parquet files."
        )
    expected = (
        "images/ and masks/, or with the annotations of COCO, YOLO or LabelMe"
        if query.targets == MASKS
        else "a folder of images for each class, or a table of file,label such as train.csv"
    )
    content = f"It holds:\n{errors.listing(root.names)}" if root.names else "It is empty."
    return NoDataError(
        f"{root.path} holds no dataset. Set --dataset_dir to a folder with {expected}, or with "
        f"TFRecord, Parquet or WebDataset files. {content}"
    )
