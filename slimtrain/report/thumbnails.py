"""Thumbnails that are embedded in the page as data URIs."""

import base64
import dataclasses
import io

import numpy as np
from PIL import Image

from slimtrain import datasets


@dataclasses.dataclass(frozen=True)
class Thumbnail:
    uri: str
    width: int
    height: int


def fitted(pixels: np.ndarray, side: int) -> Image.Image:
    """Returns uint8 pixels, grey or RGB, as an RGB image whose longer side is `side`."""
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    scale = side / max(image.size)
    # Pillow's own `thumbnail` can leave a thin image no pixel at all.
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    kind = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC
    return image.resize(size, kind, reducing_gap=2)


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    """Like `fitted`, but it enlarges nothing, and returns pixels."""
    return np.asarray(fitted(pixels, min(side, max(pixels.shape[:2]))))


def shrink_labels(labels: np.ndarray, height: int, width: int) -> np.ndarray:
    image = Image.fromarray(labels.astype(np.int32))
    return np.asarray(image.resize((width, height), Image.Resampling.NEAREST))


def encode(pixels: np.ndarray) -> Thumbnail:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=80, subsampling=0)
    uri = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return Thumbnail(uri, pixels.shape[1], pixels.shape[0])


def from_pixels(pixels: np.ndarray | None, side: int = 224) -> Thumbnail | None:
    return None if pixels is None else encode(shrink(pixels, side))


def from_example(source: datasets.Source, index: int) -> Thumbnail | None:
    return from_pixels(read_pixels(source, index))


def read_pixels(source: datasets.Source, index: int) -> np.ndarray | None:
    """Returns an example's image, or None if its file is gone or its reader gives no pixels."""
    try:
        image = np.asarray(source.reader.read_slowly(index)["image"])
    except datasets.UnreadableError:
        return None
    return image if image.dtype == np.uint8 and image.shape[2:] in ((1,), (3,)) else None
