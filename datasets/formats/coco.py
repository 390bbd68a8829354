"""COCO's JSON, with polygons or run lengths."""

import collections
import dataclasses
import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import outlines
from slimtrain.datasets.formats.outlines import Annotated, Outline
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    DataSpec,
    SplitSpec,
)
from slimtrain.errors import UserError
from slimtrain.storage import files


@dataclasses.dataclass(frozen=True)
class Picture:
    id: int | str
    file_name: str
    height: int
    width: int
    objects: Sequence[Mapping[str, Any]]


def read_annotations(path: str) -> tuple[list[Picture], dict[int, str], set[int]]:
    """Returns a file's pictures, the name of each category by its id, and the mere parents' ids."""
    text = files.read_text(path)
    try:
        content = json.loads(text)
        categories = {int(one["id"]): str(one["name"]) for one in content["categories"]}
        objects = collections.defaultdict(list)
        for one in content.get("annotations", ()):
            if one["category_id"] not in categories:
                raise ValueError(f"category {one['category_id']!r} is used and not listed")
            objects[one["image_id"]].append(one)
        used = {one["category_id"] for own in objects.values() for one in own}
        parents = _parents(content["categories"]) - used
        pictures = [_picture(one, objects.pop(one["id"], ())) for one in content["images"]]
        if objects:
            raise ValueError(f"image {next(iter(objects))!r} is annotated and not listed")
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise outlines.malformed(path, error) from error
    return pictures, categories, parents


def _parents(categories: Sequence[Mapping[str, Any]]) -> set[int]:
    tops = [one for one in categories if one.get("supercategory") in (None, "", "none")]
    names = {one.get("supercategory") for one in categories if one not in tops}
    return {int(one["id"]) for one in tops if one["name"] in names}


def _picture(entry: Mapping[str, Any], objects: Sequence[Mapping[str, Any]]) -> Picture:
    height, width = int(entry["height"]), int(entry["width"])
    return Picture(entry["id"], entry["file_name"].replace("\\", "/"), height, width, objects)


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    return {name: _split(split, catalog.root) for name, split in spec.splits.items()}


def _split(split: SplitSpec, root: Folder) -> Split:
    path = root.locate(split.path[0])
    # To parse the file of a split that is not asked for could take a minute.
    content = files.read_bytes(path).replace(b"\0", b"")
    has_outlines = re.search(rb'"segmentation"\s*:\s*(\[\s*\[|\{)', content)
    opened = functools.partial(_open, path, root.open(split.images or "."))
    return Split(f"the images of {path}", opened, bool(has_outlines))


def _open(path: str, folder: Folder) -> MaskFiles:
    pictures, categories, parents = read_annotations(path)
    # A mask's value is the category's id, but 0 is the background's.
    shift = 1 if 0 in categories else 0
    names = {id + shift: categories[id] for id in sorted(categories) if id not in parents}
    if not all(0 <= value < outlines.NO_OUTLINE for value in names):
        raise UserError(f"{path} has a category id outside 0 to 65534. Number them from 1.")
    paths = [os.path.join(folder.path, picture.file_name) for picture in pictures]
    outlines.check_present(paths, path, folder)
    if others := sorted(set(folder.images) - set(paths)):
        count = errors.counted(len(others), "image")
        log.info("Left out: %s that %s lacks, such as %s.", count, path, others[0])
    objects = [one for picture in pictures for one in picture.objects]
    if (boxes := sum(not one.get("segmentation") for one in objects)) == len(objects):
        return outlines.only_boxes(paths, path)
    if boxes:
        count = errors.counted(boxes, "object")
        log.info("%s has %s with no outline: ignoring each one's box.", path, count)

    def annotated(image: str, picture: Picture) -> Annotated:
        own = [
            Outline(one["category_id"] + shift, one.get("segmentation"), one.get("bbox"))
            for one in picture.objects
        ]
        return Annotated(image, lambda *size: own, (picture.height, picture.width))

    return outlines.draw(list(map(annotated, paths, pictures)), names, [path], path)
