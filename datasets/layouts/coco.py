"""COCO's JSON. Its polygons and run lengths are drawn once, as masks in the cache."""

import collections
import dataclasses
import functools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as run_lengths

from slimtrain import archives, errors, files
from slimtrain.console import log
from slimtrain.datasets import parallel, split_names, vocabulary
from slimtrain.datasets.layouts.found import Found, Hints, Pairs, Split
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.segmentation import masks
from slimtrain.datasets.segmentation.label_map import LabelMap
from slimtrain.errors import UserError

_CACHE_VERSION = 2
_OF_A_SPLIT = re.compile(
    r"(?:instances_|_?annotations_)?(([A-Za-z]+)\d*)(?:_annotations|_coco)?\.json"
)
_OF_ALL = re.compile(r"(_?annotations|instances|coco|result|labels).*\.json")
# The value of the pixels where an object lies whose outline is not known.
_NO_OUTLINE = 65535
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError)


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
    except (*_MALFORMED, RecursionError) as error:
        raise _malformed(path, error) from error
    return pictures, categories, parents


def _parents(categories: Sequence[Mapping[str, Any]]) -> set[int]:
    tops = [one for one in categories if one.get("supercategory") in (None, "", "none")]
    names = {one.get("supercategory") for one in categories if one not in tops}
    return {int(one["id"]) for one in tops if one["name"] in names}


def _picture(entry: Mapping[str, Any], objects: Sequence[Mapping[str, Any]]) -> Picture:
    height, width = int(entry["height"]), int(entry["width"])
    if min(height, width) < 1 or height * width > (Image.MAX_IMAGE_PIXELS or np.inf):
        raise ValueError(f"{entry['file_name']} is said to be {width} x {height}")
    return Picture(entry["id"], entry["file_name"].replace("\\", "/"), height, width, objects)


def _malformed(where: str, error: Exception) -> UserError:
    reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return UserError(f"{where} is not in COCO's format: {reason}. Export the annotations again.")


def find(root: Folder, hints: Hints) -> Found | None:
    """Finds a JSON file for each split, in a folder of each split, or for all the data."""
    if any(name.lower().startswith(("masks", "segmentationclass")) for name in root.folders):
        return None
    paths = _files(root) + _files(root.child("annotations"))
    found: dict[str | None, tuple[str, list[str]]] = {}
    for path in paths:
        match = _OF_A_SPLIT.fullmatch(os.path.basename(path))
        if match and split_names.is_usual(match[2]):
            # Beside train2014, train2017 keeps its year.
            split = match[1] if match[2] in found else match[2]
            own = [match[1], f"images/{match[1]}", f"{match[1]}/images", f"{match[1]}_images"]
            found[split] = path, [*own, "images", ""]
    for name in filter(split_names.is_usual, root.folders):
        if whole := _whole(_files(root.folders[name])):
            found.setdefault(name, (whole, [name, f"{name}/images", f"{name}/data"]))
    if not found and (whole := _whole(paths)):
        found[None] = whole, ["images", "", "images/default", "data"]
    splits = {name: _split(path, places, root) for name, (path, places) in found.items()}
    return Found(splits, folders=root.lineage) if splits else None


def _files(folder: Folder | None) -> list[str]:
    return [path for path in folder.other_files if path.endswith(".json")] if folder else []


def _whole(paths: Sequence[str]) -> str | None:
    return next((path for path in paths if _OF_ALL.fullmatch(os.path.basename(path))), None)


def _split(path: str, places: Sequence[str], root: Folder) -> Split:
    # To parse the file of a split that is not asked for could take a minute.
    has_outlines = re.search(
        rb'"segmentation"\s*:\s*(\[\s*\[|\{)', files.read_bytes(path).replace(b"\0", b"")
    )
    read = functools.partial(_open, path, [os.path.join(root.path, one) for one in places], root)
    return Split(f"the images of {path}", read, bool(has_outlines))


def _open(path: str, places: Sequence[str], root: Folder) -> Pairs:
    pictures, categories, parents = read_annotations(path)
    # A mask's value is the category's id, but 0 is the background's.
    shift = 1 if 0 in categories else 0
    categories = {id: name for id, name in categories.items() if id not in parents}
    if not all(0 <= id + shift < _NO_OUTLINE for id in categories):
        raise UserError(f"{path} has a category id outside 0 to 65534. Number them from 1.")
    names = {id + shift: categories[id] for id in sorted(categories)}
    grounds = [value for value, name in names.items() if vocabulary.is_background(name)]
    classes = {0: "background"} | {value: x for value, x in names.items() if value not in grounds}
    labels = {value: label for label, value in enumerate(classes)} | dict.fromkeys(grounds, 0)
    paths = {"image": _image_paths(path, pictures, places, root)}
    objects = [one for picture in pictures for one in picture.objects]
    boxes = sum(not one.get("segmentation") for one in objects)
    if boxes < len(objects):
        paths["label"] = _drawn(path, pictures, shift)
    if 0 < boxes < len(objects):
        log.info(
            "%s has %s with no outline: ignoring each one's box.",
            path,
            errors.counted(boxes, "object"),
        )
    return Pairs(
        FileStore(paths, upright=False),
        label_map=LabelMap(labels),
        class_names=dict(enumerate(classes.values())),
        ignored_value=_NO_OUTLINE,
        no_masks=f"no object in {path} has a segmentation. Export polygons or masks, not boxes.",
    )


def _image_paths(
    path: str, pictures: Sequence[Picture], places: Sequence[str], root: Folder
) -> list[str]:
    def under(place: str, count: int | None = None) -> list[str]:
        return [os.path.join(place, picture.file_name) for picture in pictures[:count]]

    archives.check_inside(path, under(root.path))
    place = min(places, key=lambda place: len(root.absent(under(place, 20))))
    if absent := root.absent(paths := under(place)):
        raise UserError(
            f"{path} lists {errors.counted(len(absent), 'image that is', 'images that are')} not "
            f"in {place}. Put each there, or take it out of the file.\n{errors.listing(absent)}"
        )
    if others := sorted(set(root.at(place).images) - set(paths)):
        log.info(
            "Left out: %s that %s lacks, such as %s.",
            errors.counted(len(others), "image"),
            path,
            others[0],
        )
    return paths


def _drawn(path: str, pictures: Sequence[Picture], shift: int) -> list[str]:
    folder = files.cache_path("coco", (_CACHE_VERSION, files.version(path)))
    files.make_directory(folder)
    stems = (re.sub(r"[^\w.-]", "_", os.path.basename(one.file_name))[-60:] for one in pictures)
    names = [f"{number}_{stem}.png" for number, stem in enumerate(stems)]

    def draw(number: int) -> None:
        try:
            mask = _mask(pictures[number], shift)
        except Exception as error:  # pycocotools raises a bare Exception for some input.
            raise _malformed(
                f"an object of {pictures[number].file_name} in {path}", error
            ) from None
        files.write(os.path.join(folder, names[number]), masks.encode(mask))

    present = set(Folder(folder).names)
    absent = [number for number, name in enumerate(names) if name not in present]
    list(parallel.in_order(draw, absent, "Drawing masks"))
    return [os.path.join(folder, name) for name in names]


def _mask(picture: Picture, shift: int) -> np.ndarray:
    """Draws the largest object first, so that the cup stays on the table."""
    mask = np.zeros((picture.height, picture.width), np.int32)
    shapes = []
    for one in picture.objects:
        if shape := _shape(one.get("segmentation"), picture.height, picture.width):
            shapes.append((shape, one["category_id"] + shift))
        elif not one.get("segmentation") or one.get("bbox"):
            # Such an object is somewhere in its box, and without one, anywhere.
            left, top, width, height = one.get("bbox") or (0, 0, picture.width, picture.height)
            rows = slice(max(0, math.floor(top)), max(0, math.ceil(top + height)))
            mask[rows, max(0, math.floor(left)) : max(0, math.ceil(left + width))] = _NO_OUTLINE
    for shape, value in sorted(shapes, key=lambda pair: -int(run_lengths.area(pair[0]))):
        mask[run_lengths.decode(shape) > 0] = value
    return mask


def _shape(outline: Any, height: int, width: int) -> Any:
    if isinstance(outline, dict):
        if list(outline["size"]) != [height, width]:
            raise ValueError(f"its size is {outline['size']} and the image's {[height, width]}")
        if isinstance(outline["counts"], str):
            return outline
        if sum(outline["counts"]) != height * width:
            raise ValueError("its run lengths do not add up to the image")
        return run_lengths.frPyObjects(outline, height, width)
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    polygons = [polygon for polygon in outline or () if len(polygon) >= 6]
    if not all(np.abs(polygon).max() < 100 * max(height, width) for polygon in polygons):
        raise ValueError("its outline lies far outside the image")
    return polygons and run_lengths.merge(run_lengths.frPyObjects(polygons, height, width))
