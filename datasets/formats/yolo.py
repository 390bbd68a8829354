"""YOLO: `data.yaml` names the classes, and a text file in `labels/` has each image's polygons."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from slimtrain.datasets import listing
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import outlines
from slimtrain.datasets.formats.outlines import Annotated, Outline
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.spec import DataSpec, SplitSpec
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError
from slimtrain.storage import yaml_files


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    if not spec.class_files:
        raise UserError("YOLO's classes are named in data.yaml. Name that file in `class_files`.")
    names = _class_names(catalog.root.locate(spec.class_files[0]))
    return {name: _split(name, split, names, catalog) for name, split in spec.splits.items()}


def _class_names(path: str) -> dict[int, str]:
    """Returns them by their values in the masks, where 0 is the background."""
    names = yaml_files.read(path, typed=False).get("names")
    try:
        pairs = names.items() if isinstance(names, dict) else enumerate(list(names or ()))
        return dict(sorted((int(number) + 1, str(name)) for number, name in pairs))
    except ValueError as error:
        raise outlines.malformed(path, error) from error


def _split(name: str | None, split: SplitSpec, names: Mapping[int, str], catalog: Catalog) -> Split:
    root, where, images = catalog.root, catalog.root.locate(split.path[0]), list[str]()
    for place in split.path:
        is_list = place.endswith(".txt")
        images += catalog.table(place, name).images if is_list else root.open(place).all_images
    # As in YOLO, an image without such a file shows only background.
    labels = [
        "/labels/".join(f"/{listing.stem(x)}".rsplit("/images/", 1))[1:] + ".txt" for x in images
    ]
    absent = set(root.absent(labels))
    present = [path for path in labels if path not in absent]

    def open_split() -> MaskFiles:
        outlines.check_present(images, where, root)
        if not any(len(numbers) > 5 for path in present for numbers in _lines(path, names)):
            return outlines.only_boxes(images, f"the labels of {where}")
        shapes = (functools.partial(_outlines, None if x in absent else x, names) for x in labels)
        return outlines.draw(list(map(Annotated, images, shapes)), names, present, where)

    return Split(f"the images in {where}, with YOLO's polygons", open_split, bool(present), images)


def _lines(path: str, names: Mapping[int, str]) -> Iterator[list[float]]:
    for number, line in table_files.lines_of(path).items():
        try:
            numbers = list(map(float, line.split()))
        except ValueError:
            numbers = []
        if len(numbers) < 5 or len(numbers) % 2 == 0 or not all(-1 < x < 2 for x in numbers[1:]):
            raise UserError(
                f"line {number} of {path} is {line[:60]!r}. Write a class, and then the x and the "
                "y of each point, from 0 to 1."
            )
        if numbers[0] + 1 not in names:
            raise UserError(
                f"line {number} of {path} has a class that data.yaml lacks. Add it there."
            )
        yield numbers


def _outlines(
    path: str | None, names: Mapping[int, str], height: int, width: int
) -> Iterator[Outline]:
    for label, *numbers in _lines(path, names) if path else ():
        points = np.reshape(numbers, (-1, 2)) * (width, height)
        if len(points) == 2:  # The middle and the size of a box.
            yield Outline(int(label) + 1, None, [*(points[0] - points[1] / 2), *points[1]])
        else:
            yield Outline(int(label) + 1, [points.ravel().tolist()])
