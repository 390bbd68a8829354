"""A folder of made-up photos, of the size and about the weight of ImageNet's."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 1000
VALIDATION_IMAGES = 96
_DISTINCT = 32
_SIZE = (500, 375)


def write(folder: Path) -> None:
    """Writes one photo for each class under `train`, and a few under `validation`."""
    folder.mkdir()
    random = np.random.default_rng(0)
    originals = [folder / f"{number}.jpg" for number in range(_DISTINCT)]
    for path in originals:
        _photo(random).save(path, quality=90)
    for split, count in (("train", CLASSES), ("validation", VALIDATION_IMAGES)):
        for label in range(count):
            (within := folder / split / f"{label:04}").mkdir(parents=True)
            os.link(originals[label % _DISTINCT], within / "photo.jpg")
    for path in originals:
        path.unlink()


def _photo(random: np.random.Generator) -> Image.Image:
    """Noise at several scales, since the time to decode a JPEG depends on its detail."""
    layers = [
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize(_SIZE)
        for side in (4, 16, 64, 400)
    ]
    return Image.fromarray(np.array(layers).mean(axis=0).astype(np.uint8))
