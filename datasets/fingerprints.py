"""Knows an image by its pixels, wherever it lies, whatever it is called and however it is saved.

A fingerprint is a digest of the pixels, which copies share, and their coarse pattern of light and
dark, in which near-duplicates hardly differ. `duplicates.py` compares them.
"""

import contextlib
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from slimtrain.datasets import parallel
from slimtrain.datasets.source import Subset, UnreadableError

# An image that cannot be read has the digest 0, and one without contrast has a pattern of zeros.
FINGERPRINT = np.dtype([("digest", "<u8"), ("pattern", "i1", (8, 8))])
VERSION = 1
# The length of a pattern. With whole numbers, distances are the same on every machine.
LENGTH = 127
# A JPEG is decoded only so large, which is several times as quick.
DECODED_SIDE = 64

_SIDE = 16
# Less than a shade of contrast is no pattern.
_FLAT = _SIDE / 2
# The eight lowest frequencies of the cosine transform.
_COSINES = np.cos(np.pi / _SIDE * np.outer(range(8), np.arange(_SIDE) + 0.5)) * (2 / _SIDE) ** 0.5
_COSINES[0] /= 2**0.5
# Unweighted, any two pictures with a light sky above a dark ground would be alike.
_WEIGHTS = np.hypot(*np.indices((8, 8))) ** 0.5
_AT_ONCE = 32


def read(reader: Any) -> np.ndarray:
    """Returns the `FINGERPRINT` of each example. A reader that keeps them has `fingerprints`."""
    if isinstance(reader, Subset):
        return read(reader.whole)[reader.indices]
    if hasattr(reader, "fingerprints"):
        return reader.fingerprints()
    return scan(lambda index: reader.read_slowly(index)["image"], len(reader))


def scan(decode: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """Returns the fingerprints of so many images, which `decode` gives by their numbers."""

    def take(start: int) -> np.ndarray:
        rows = np.zeros(min(_AT_ONCE, count - start), FINGERPRINT)
        thumbnails = np.zeros((len(rows), _SIDE, _SIDE))
        for row in range(len(rows)):
            with contextlib.suppress(UnreadableError):
                pixels = np.atleast_3d(decode(start + row))
                rows["digest"][row], thumbnails[row] = _digest(pixels), _thumbnail(pixels)
        rows["pattern"] = _patterns(thumbnails)
        return rows

    starts = range(0, count, _AT_ONCE)
    return np.concatenate(list(parallel.in_order(take, starts, "Fingerprints", "batch")))


def _digest(pixels: np.ndarray) -> int:
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(digest.digest()[:8])


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Returns the brightness. Every few pixels of a large image are enough for that."""
    rows, columns = (max(1, side // (4 * DECODED_SIDE)) for side in pixels.shape[:2])
    channels = pixels.shape[2]
    weights = np.array([0.299, 0.587, 0.114] if channels == 3 else [1] * channels, np.float32)
    grey = Image.fromarray(pixels[::rows, ::columns].astype(np.float32) @ weights)
    return np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def _patterns(thumbnails: np.ndarray) -> np.ndarray:
    terms = _COSINES @ np.nan_to_num(thumbnails) @ _COSINES.T * _WEIGHTS
    is_flat = np.linalg.norm(terms, axis=(1, 2), keepdims=True) <= _FLAT
    # Without the root, a few strong terms would make any two round flowers alike.
    terms = np.sign(terms) * np.sqrt(np.abs(terms))
    lengths = np.where(is_flat, np.inf, np.linalg.norm(terms, axis=(1, 2), keepdims=True))
    return np.rint(LENGTH * terms / lengths)
