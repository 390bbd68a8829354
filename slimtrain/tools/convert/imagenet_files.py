"""The text files that come with ImageNet: validation labels, boxes and the synsets' words."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import listing
from slimtrain.errors import UserError
from slimtrain.storage import files

SYNSET = r"n\d+"

_LABELS = ("LOC_val_solution.csv", "imagenet_2012_validation_synset_labels.txt", "val.txt")
_BOXES = ("LOC_train_solution.csv", "LOC_val_solution.csv", "imagenet_2012_bounding_boxes.csv")
_TEXTS = ("LOC_synset_mapping.txt", "imagenet_metadata.txt", "synset_words.txt")


class Box(NamedTuple):
    """`corners` are left, top, right and bottom."""

    corners: tuple[float, ...]
    in_pixels: bool

    def shares(self, height: int, width: int) -> tuple[float, ...]:
        """Returns the corners from 0 to 1. Some published boxes are inside out, or overhang."""
        sides = (width, height) * 2 if self.in_pixels else (1,) * 4
        x1, y1, x2, y2 = (min(max(c / s, 0), 1) for c, s in zip(self.corners, sides, strict=True))
        return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def image_id(path: str) -> str:
    return listing.stem(os.path.basename(path))


def found_in(directory: str, names: Sequence[str]) -> list[str]:
    paths = (os.path.join(directory, name) for name in names)
    return [path for path in paths if tf.io.gfile.exists(path)]


def labels(
    top: str, given: str | None, images: Sequence[str], synsets: Sequence[str]
) -> dict[str, str]:
    """Returns the synset of each image. `images` and `synsets` are in name order."""
    if not (paths := [given] if given else found_in(top, _LABELS)):
        raise UserError(
            "the validation images are in no class folders. Name their labels with "
            f"--validation_labels, such as {_LABELS[0]}, or add --splits=train."
        )
    rows = list(_rows(path := paths[0]))
    if all(len(words) == 1 for _, words in rows):
        if len(rows) != len(images):
            raise UserError(
                f"{path} has {errors.counted(len(rows), 'label')} for "
                f"{errors.counted(len(images), 'image')}. Give a line for each, in name order."
            )
        # The development kit's bare numbers are in an order of its own.
        return {image: _synset(*row, ()) for image, row in zip(images, rows, strict=True)}
    by_id = {image_id(words[0]): _synset(where, words[1:], synsets) for where, words in rows}
    if missing := [image for image in images if image_id(image) not in by_id]:
        raise UserError(
            f"{path} has no label for these images. Add theirs, or remove them.\n"
            + errors.listing(missing)
        )
    # A subset of the classes may go with the whole list.
    present, known = set(map(image_id, images)), set(synsets)
    if absent := [name for name in by_id if name not in present and by_id[name] in known]:
        raise UserError(
            f"{path} lists images that are not there. Copy them, or remove their lines.\n"
            + errors.listing(absent)
        )
    return {image: by_id[image_id(image)] for image in images}


def _synset(where: str, words: Sequence[str], numbered: Sequence[str]) -> str:
    word = words[0] if words else ""
    if re.fullmatch(SYNSET, word):
        return word
    if word.isdecimal() and int(word) < len(numbered):
        return numbered[int(word)]
    raise UserError(
        f"{where} has the label {word!r}. Give a synset such as n01440764, or a file's name and "
        "its synset's place in name order, from 0."
    )


def boxes(top: str, given: Sequence[str] | None) -> dict[str, list[Box]]:
    """Reads Kaggle's lines of synsets and pixels, or slim's of a file and four shares."""
    found: dict[str, list[Box]] = {}
    for path in given or found_in(top, _BOXES):
        for where, (name, *words) in _rows(path):
            numbers = [word for word in words if not re.fullmatch(SYNSET, word)]
            if len(numbers) % 4 or not all(re.fullmatch(r"-?\d+(\.\d*)?", n) for n in numbers):
                raise UserError(f"{where} is no box. Write file,xmin,ymin,xmax,ymax.")
            for at in range(0, len(numbers), 4):
                box = Box(tuple(map(float, numbers[at : at + 4])), len(numbers) < len(words))
                if box not in (known := found.setdefault(image_id(name), [])):
                    known.append(box)
    return found


def texts(top: str, given: str | None) -> dict[str, str]:
    """Returns the words for each synset."""
    if not (paths := [given] if given else found_in(top, _TEXTS)):
        return {}
    log.info("Reading %s", paths[0])
    text = files.read_text(files.normalize(paths[0]))
    if not (found := dict(re.findall(rf"^({SYNSET})[ \t]+(.*\S)", text, re.MULTILINE))):
        raise UserError(f"{paths[0]} names no synset. Write lines such as: n01440764 tench")
    return found


def _rows(path: str) -> Iterator[tuple[str, list[str]]]:
    """Yields where each line is, and its words."""
    log.info("Reading %s", path)
    for number, line in enumerate(files.read_text(files.normalize(path)).split("\n"), start=1):
        if (words := re.findall(r'[^\s,;"]+', line)) and words[0] != "ImageId":
            yield f"line {number} of {path}", words
