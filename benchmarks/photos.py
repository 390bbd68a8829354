"""Folders of made-up photos."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

VALIDATION_IMAGES = 96
_DISTINCT = 8


def write(folder: Path, classes: int, size: tuple[int, int], each: int = 1) -> None:
    """Writes so many photos for `each` class under `train`, and a few under `validation`."""
    folder.mkdir()
    random = np.random.default_rng(0)
    originals = [folder / f"{number}.jpg" for number in range(_DISTINCT)]
    for path in originals:
        _photo(random, size).save(path, quality=90)
    for split, count in (("train", classes), ("validation", min(classes, VALIDATION_IMAGES))):
        for label in range(count):
            (within := folder / split / f"{label:04}").mkdir(parents=True)
            for number in range(each if split == "train" else 1):
                os.link(originals[(label + number) % _DISTINCT], within / f"{number}.jpg")
    for path in originals:
        path.unlink()


def _photo(random: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Noise at several scales, since the time to decode a JPEG depends on its detail."""
    layers = [
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize(size)
        for side in (4, 16, 64, size[1] // 2)
    ]
    return Image.fromarray(np.array(layers).mean(axis=0).astype(np.uint8))
