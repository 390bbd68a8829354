"""LabelMe: a JSON file of shapes for each image."""

import base64
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from slimtrain.datasets import listing, naming, scans
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import outlines
from slimtrain.datasets.formats.outlines import Annotated, Outline
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.segmentation import masks
from slimtrain.datasets.spec import DataSpec, SplitSpec
from slimtrain.storage import files

_IGNORED = "__ignore__"
_AROUND = np.exp(2j * np.pi * np.arange(128) / 128)


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    root = catalog.root
    paths = {
        name: [path for folder in split.masks or split.path for path in files_in(root.open(folder))]
        for name, split in spec.splits.items()
    }

    @functools.cache
    def names() -> dict[int, str]:
        """The classes of all the splits: as a file lists them, and then in name order."""
        every = [path for own in paths.values() for path in own]
        used = scans.cached(
            "labelme", [*map(files.version, every)], lambda: _labels(every)
        ).tolist()
        listed = catalog.class_list(spec)
        ordered = dict.fromkeys([*(listed.in_order() if listed else ()), *used])
        return dict(enumerate((name for name in ordered if name != _IGNORED), start=1))

    def split(own: SplitSpec, annotations: Sequence[str]) -> Split:
        where = root.locate((own.masks or own.path)[0])
        folders = list(map(root.open, own.path))
        images = {listing.stem(x): x for folder in folders for x in folder.all_images}
        by_name = {os.path.basename(stem): path for stem, path in images.items()}
        stems = [path.rpartition(".")[0] for path in annotations]
        pictures = [images.get(x) or by_name.get(os.path.basename(x), f"{x}.jpg") for x in stems]

        def open_split() -> MaskFiles:
            if not annotations:
                return MaskFiles(FileStore({"image": list(images.values())}))
            outlines.check_present(pictures, where, root)
            values = {name: value for value, name in names().items()} | {
                _IGNORED: outlines.NO_OUTLINE
            }
            shapes = (functools.partial(_outlines, path, values) for path in annotations)
            return outlines.draw(
                list(map(Annotated, pictures, shapes)), names(), annotations, where
            )

        description = f"the images with LabelMe's files in {where}"
        unused = {"that have no JSON file": list(images.values())}
        return Split(description, open_split, bool(annotations), pictures, unused)

    return {name: split(own, paths[name]) for name, own in spec.splits.items()}


def files_in(folder: Folder) -> list[str]:
    """Returns the files that LabelMe has written in a folder, or below it."""
    paths = (path for one in folder.walk() for path in one.other_files if path.endswith(".json"))
    return [path for path in paths if is_annotation(path)]


def is_annotation(path: str) -> bool:
    return b'"shapes"' in files.peek(path, 0, 4096).replace(b"\0", b"")


def _content(path: str) -> dict[str, Any]:
    try:
        content = json.loads(files.read_text(path))
        return content | {"labels": [naming.composed(one["label"]) for one in content["shapes"]]}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise outlines.malformed(path, error) from error


def _labels(paths: Sequence[str]) -> np.ndarray:
    found = scans.in_order(lambda path: _content(path)["labels"], paths, "Reading", "file")
    return np.array(sorted({label for labels in found for label in labels}), str)


def _outlines(path: str, values: Mapping[str, int], height: int, width: int) -> Iterator[Outline]:
    """Points and lines have no area, and are not drawn."""
    content = _content(path)
    stated = content.get("imageHeight") or height, content.get("imageWidth") or width
    if stated != (height, width):
        raise ValueError(f"it is drawn on {stated[1]} x {stated[0]} pixels, of {width} x {height}")
    for label, shape in zip(content["labels"], content["shapes"], strict=True):
        points, kind = np.array(shape["points"], float), shape.get("shape_type") or "polygon"
        if kind == "mask":
            yield Outline(values[label], _pasted(shape["mask"], points[0], height, width))
            continue
        if kind == "rectangle" and len(points) == 2:
            points = np.stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]], 1)
        elif kind == "circle":
            ring = np.linalg.norm(points[1] - points[0]) * _AROUND
            points = points[0] + np.stack([ring.real, ring.imag], 1)
        if kind not in ("point", "points", "line", "linestrip"):
            yield Outline(values[label], [points.ravel().tolist()])


def _pasted(encoded: str, corner: np.ndarray, height: int, width: int) -> dict[str, Any]:
    """Returns the run lengths of a shape that is a small PNG."""
    patch, mask = (
        masks.decode_slowly(base64.b64decode(encoded)) > 0,
        np.zeros((height, width), "u1"),
    )
    left, top = corner.astype(int).clip(0)
    mask[top : top + len(patch), left : left + patch.shape[1]] = patch[
        : height - top, : width - left
    ]
    lengths = run_lengths.encode(np.asfortranarray(mask))
    return lengths | {"counts": lengths["counts"].decode()}
