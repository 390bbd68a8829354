"""Finds the formats that are known by the names of their files or folders."""

import contextlib
import json
import os
import re

import tensorflow as tf

from slimtrain.datasets import listing, naming
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect import columns, table_search
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.formats import labelme, run_lengths
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    MASKS,
    DataSpec,
    SplitSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError
from slimtrain.storage import files, yaml_files

_COCO_SPLIT = re.compile(
    r"(?:instances_|_?annotations_)?(([A-Za-z]+)\d*)(?:_annotations|_coco)?\.json"
)
_COCO_WHOLE = re.compile(r"(_?annotations|instances|coco|result|labels).*\.json")
# Kaggle's run lengths go down the columns under these headings. Under others, some go along rows.
_RUN_LENGTHS = ("encodedpixels", "rlemask", "rle", "encoding")

SplitSpecs = dict[str | None, SplitSpec]


def market(catalog: Catalog, query: Query) -> DataSpec | None:
    folders = {"train": ["bounding_box_train"], "test": ["query", "bounding_box_test"]}
    splits: SplitSpecs = {
        split: SplitSpec(tuple(name for name in names if name in catalog.root.folders))
        for split, names in folders.items()
        if names[-1] in catalog.root.folders
    }
    return DataSpec("market1501", splits, query.targets) if splits else None


def cityscapes(catalog: Catalog, query: Query) -> DataSpec | None:
    root, splits = catalog.root, SplitSpecs()
    if not (images := root.child("leftImg8bit")):
        return None
    kinds = {kind: own for kind in ("fine", "coarse") if (own := root.child(f"gt{kind}"))}
    for name, folder in images.folders.items():
        for kind in (
            kind for kind in kinds or ["fine"] if name != "train_extra" or kind == "coarse"
        ):
            own = kinds[kind].child(name) if kinds else None
            masks = (root.relative(own.path),) if own else ()
            splits[f"{name}_{kind}"] = SplitSpec((root.relative(folder.path),), masks=masks)
    return DataSpec(
        "cityscapes", splits, MASKS, class_files=catalog.class_files(), dataset="cityscapes"
    )


def coco(catalog: Catalog, query: Query) -> DataSpec | None:
    """Finds a JSON file for each split, in a folder of each split, or for all the data."""
    root, splits = catalog.root, SplitSpecs()
    if any(name.lower().startswith(("masks", "segmentationclass")) for name in root.folders):
        return None

    def whole(*folders: Folder | None) -> str | None:
        paths = _json_files(*folders)
        return next((x for x in paths if _COCO_WHOLE.fullmatch(os.path.basename(x))), None)

    def split(path: str, *places: str) -> SplitSpec:
        """The images lie in the first place that has the first of them."""
        found = re.search(
            r'"file_name"\s*:\s*("(?:[^"\\]|\\.)*")',
            files.read_bytes(path).replace(b"\0", b"").decode(errors="replace"),
        )
        name = json.loads(found[1]).replace("\\", "/") if found else ""
        fitting = (x for x in places if not root.absent([os.path.join(root.locate(x), name)]))
        present = (x for x in places if tf.io.gfile.isdir(root.locate(x) or "."))
        return SplitSpec((root.relative(path),), images=next(fitting, None) or next(present, "."))

    for path in _json_files(root, root.child("annotations")):
        match = _COCO_SPLIT.fullmatch(os.path.basename(path))
        if match and split_names.is_usual(match[2]):
            own = match[1], f"images/{match[1]}", f"{match[1]}/images", f"{match[1]}_images"
            # Beside train2014, train2017 keeps its year.
            splits[match[1] if match[2] in splits else match[2]] = split(path, *own, "images", ".")
    for name in filter(split_names.is_usual, root.folders):
        if name not in splits and (file := whole(root.folders[name])):
            splits[name] = split(file, name, f"{name}/images", f"{name}/data")
    if not splits and (file := whole(root, root.child("annotations"))):
        splits[None] = split(file, "images", ".", "images/default", "data")
    return DataSpec("coco", splits, MASKS, class_files=catalog.class_files()) if splits else None


def _json_files(*folders: Folder | None) -> list[str]:
    paths = (path for folder in folders if folder for path in folder.other_files)
    return [path for path in paths if path.endswith(".json")]


def labelme_files(catalog: Catalog, query: Query) -> DataSpec | None:
    root = catalog.root
    if not any(any(map(labelme.is_annotation, _json_files(one)[:8])) for one in root.walk()):
        return None
    folders = split_names.folders_in(root, query.named_splits)
    splits = {name: SplitSpec((root.relative(folder.path),)) for name, folder in folders.items()}
    return DataSpec("labelme", splits, MASKS, class_files=catalog.class_files())


def yolo(catalog: Catalog, query: Query) -> DataSpec | None:
    """The paths in `data.yaml` may be another machine's, so any end of one that is here counts."""
    root = catalog.root
    for path in [query.file] if query.file else root.other_files:
        content = {}
        with contextlib.suppress(UserError):
            content = yaml_files.read(path, typed=False) if path.endswith((".yaml", ".yml")) else {}
        if not ("names" in content and "train" in content):
            continue
        splits: SplitSpecs = {}
        for name in ("train", "val", "test"):
            stated = content.get(name) or []
            places = (
                _within(str(x), root) for x in (stated if isinstance(stated, list) else [stated])
            )
            if found := tuple(filter(None, places)):
                splits[name] = SplitSpec(found)
        if not splits:
            raise UserError(f"{path} names no folder of images in {root.path}. Mend its `train`.")
        return DataSpec("yolo", splits, MASKS, class_files=(root.relative(path),))
    return None


def _within(path: str, root: Folder) -> str | None:
    parts = [part for part in path.replace("\\", "/").split("/") if part.strip(".")]
    ends = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((end for end in ends if tf.io.gfile.exists(root.locate(end))), None)


def run_length_tables(catalog: Catalog, query: Query) -> DataSpec | None:
    root, splits, header = catalog.root, SplitSpecs(), list[str]()
    for path, split in table_search.candidates(root, query.named_splits):
        first = (
            table_files.lines_of(path, 1 << 20) if path.lower().endswith((".csv", ".tsv")) else {}
        )
        if not any(
            name in naming.folded(line) for line in [*first.values()][:5] for name in _RUN_LENGTHS
        ):
            continue
        if table := run_lengths.read_table(path, lambda cell: naming.folded(cell) in _RUN_LENGTHS):
            if split in splits:
                raise UserError(
                    f"{path} and {splits[split].path[0]} both hold run lengths. Move one away."
                )
            splits[split], header = SplitSpec((root.relative(path),)), header or table.rows[0].cells
    if not splits:
        return None
    mask = next(cell for cell in header if naming.folded(cell) in _RUN_LENGTHS)
    others = [cell for cell in header if cell and cell != mask]
    image = min(others, key=lambda cell: bool(columns.label_headings([cell])))
    labels = columns.label_headings(cell for cell in others if cell != image)
    return DataSpec(
        "run_lengths",
        splits,
        MASKS,
        file_column=image,
        label_column=tuple(labels[:1]),
        mask_column=mask,
    )


def loose_images(catalog: Catalog, query: Query) -> DataSpec | None:
    root = catalog.root
    folders = (
        {}
        if query.file or not root.has_images
        else split_names.folders_in(root, query.named_splits)
    )
    paths = {name: folder.path for name, folder in folders.items()}
    if query.file and listing.is_image_name(query.file):
        paths = {None: query.file}
    splits = {name: SplitSpec((root.relative(path),)) for name, path in paths.items()}
    return DataSpec("images", splits, query.targets) if splits else None
