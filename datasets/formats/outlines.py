"""Draws polygons and run lengths as masks, once, into the cache."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as run_lengths

from slimtrain import errors
from slimtrain.datasets import naming, scans
from slimtrain.datasets.formats.split import MaskFiles
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.image_files import FileStore, read_file
from slimtrain.datasets.readers.store import UnreadableError
from slimtrain.datasets.segmentation import masks
from slimtrain.datasets.segmentation.label_map import LabelMap
from slimtrain.errors import UserError
from slimtrain.storage import archives, files

_CACHE_VERSION = 3
# The value of the pixels where an object lies whose outline is not known.
NO_OUTLINE = 65535
# What shows an image upright, for each of EXIF's orientations.
_TURNS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    5: np.transpose,
    6: lambda mask: np.rot90(mask, -1),
    7: lambda mask: np.rot90(mask, 2).T,
    8: np.rot90,
}


class Outline(NamedTuple):
    """An object: its value in the mask, its polygons or run lengths in COCO's form, and its box."""

    value: int
    segmentation: Any
    box: Sequence[float] | None = None


class Annotated(NamedTuple):
    """An image with its objects.

    Attributes:
        path: The image.
        outlines: Gives the objects, for the image's height and width.
        size: The height and the width that the annotations state, if they do.
    """

    path: str
    outlines: Callable[[int, int], Iterable[Outline]]
    size: tuple[int, int] | None = None


def draw(
    images: Sequence[Annotated], names: Mapping[int, str], sources: Sequence[str], where: str
) -> MaskFiles:
    """Returns the images with their masks.

    Args:
        images: The annotations.
        names: The class of each value, from 1. One that is called background is class 0.
        sources: The files of annotations. If one changes, the masks are drawn again.
        where: What an error calls those.
    """
    paths = [image.path for image in images]
    key = (
        _CACHE_VERSION,
        names,
        [*map(files.version, sources)],
        FileStore({"image": paths}).version(),
    )
    files.make_directory(folder := files.cache_path("outlines", key))
    stems = (re.sub(r"[^\w.-]", "_", os.path.basename(path))[-60:] for path in paths)
    drawn = [os.path.join(folder, f"{number}_{stem}.png") for number, stem in enumerate(stems)]

    def write(number: int) -> None:
        try:
            mask = _upright_mask(images[number])
        except UserError:
            raise
        except Exception as error:  # pycocotools raises a bare Exception for some input.
            raise malformed(
                f"an object of {os.path.basename(paths[number])} in {where}", error
            ) from None
        files.write(drawn[number], masks.encode(mask))

    present = set(Folder(folder).images)
    list(
        scans.in_order(write, [n for n, x in enumerate(drawn) if x not in present], "Drawing masks")
    )
    grounds = [value for value, name in names.items() if naming.is_background(name)]
    classes = {0: "background"} | {value: x for value, x in names.items() if value not in grounds}
    labels = {value: label for label, value in enumerate(classes)} | dict.fromkeys(grounds, 0)
    return MaskFiles(
        FileStore({"image": paths, "label": drawn}),
        LabelMap(labels),
        class_names=dict(enumerate(classes.values())),
        ignored_value=NO_OUTLINE,
    )


def only_boxes(paths: Sequence[str], where: str) -> MaskFiles:
    fault = f"no object in {where} has an outline. Export polygons or masks, not boxes."
    return MaskFiles(FileStore({"image": paths}), no_masks=fault)


def check_present(paths: Sequence[str], where: str, root: Folder) -> None:
    """Refuses annotations that name an image which is absent, or lies outside their archive."""
    archives.check_inside(where, paths)
    if absent := root.absent(paths):
        raise UserError(
            f"{where} lists {errors.counted(len(absent), 'image that is', 'images that are')} not "
            f"there. Add each, or take it out of the annotations.\n{errors.listing(absent)}"
        )


def malformed(where: str, error: Exception) -> UserError:
    reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return UserError(f"{where} is malformed: {reason}. Export the annotations again.")


def _upright_mask(image: Annotated) -> np.ndarray:
    """The outlines are taken to be on the upright image, unless their size is the stored one's."""
    try:
        with decoding.opened(read_file(image.path)) as stored:
            size, turn = (stored.height, stored.width), _TURNS.get(decoding.orientation(stored))
    except UnreadableError:  # The pipeline names such an image, and goes on without it.
        return np.zeros((1, 1), np.int32)
    upright = (size[1], size[0]) if turn else size
    height, width = stated = image.size or upright
    if min(stated) < 1 or height * width > (Image.MAX_IMAGE_PIXELS or np.inf):
        raise ValueError(f"the image is said to be {width} x {height}")
    mask = _mask(image.outlines(height, width), height, width)
    return turn(mask) if turn and stated == size != upright else mask


def _mask(outlines: Iterable[Outline], height: int, width: int) -> np.ndarray:
    """Draws the largest object first, so that the cup stays on the table."""
    mask, shapes = np.zeros((height, width), np.int32), []
    for one in outlines:
        if shape := _shape(one.segmentation, height, width):
            shapes.append((shape, one.value))
        elif not one.segmentation or one.box:
            # Such an object is somewhere in its box, and without one, anywhere.
            left, top, wide, high = one.box or (0, 0, width, height)
            rows = slice(max(0, math.floor(top)), max(0, math.ceil(top + high)))
            mask[rows, max(0, math.floor(left)) : max(0, math.ceil(left + wide))] = NO_OUTLINE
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
