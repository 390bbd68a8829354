"""Fingerprints, which identify an image by its pixels, whatever its name and its file format.

A fingerprint is a digest of the pixels, which copies share, their coarse pattern of light and
dark, in which near-duplicates hardly differ, and their mean colour. `duplicates.py` compares them.
"""

import contextlib
import hashlib
import time
from collections.abc import Callable

import numpy as np
from PIL import Image

from slimtrain.console import log
from slimtrain.datasets import scans
from slimtrain.datasets.readers.store import UnreadableError

# An image that cannot be read has the digest 0, and one without contrast has a pattern of zeros.
FINGERPRINT = np.dtype([("digest", "<u8"), ("pattern", "i1", (8, 8)), ("colour", "u1", 3)])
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
_BRIGHTNESS = np.array([0.299, 0.587, 0.114], np.float32)
_AT_ONCE = 32
# An image that takes fewer seconds is mostly work for Python, and threads only get in the way.
_WORTH_THREADS = 4e-4
_WORTH_A_WORD = 10_000


def scan(decode: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """Returns the fingerprints of so many images, which `decode` gives by their numbers."""

    def take(start: int) -> np.ndarray:
        rows = np.zeros(min(_AT_ONCE, count - start), FINGERPRINT)
        thumbnails = np.zeros((len(rows), _SIDE, _SIDE))
        for row in range(len(rows)):
            with contextlib.suppress(UnreadableError):
                pixels = np.atleast_3d(decode(start + row))
                thumbnails[row], colour = _shrunk(pixels)
                rows[row] = _digest(pixels), 0, colour
        rows["pattern"] = _patterns(np.nan_to_num(thumbnails))
        return rows

    if count > _WORTH_A_WORD:
        log.info("Taking the fingerprints of %s images, once.", f"{count:,}")
    starts, found, seconds = range(0, count, _AT_ONCE), [], 0.0
    # The first batch also loads the decoders, so the second is timed.
    for start in starts[:2]:
        began = time.perf_counter()
        found.append(take(start))
        seconds = (time.perf_counter() - began) / _AT_ONCE
    threads = None if seconds > _WORTH_THREADS else 1
    found += scans.in_order(take, starts[2:], "Fingerprints", "batch", threads)
    return np.concatenate(found)


def _digest(pixels: np.ndarray) -> int:
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(digest.digest()[:8])


def _shrunk(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a thumbnail of the brightness, and the mean colour."""
    # Every few pixels of a large image are enough.
    rows, columns = (max(1, side // (4 * DECODED_SIDE)) for side in pixels.shape[:2])
    values = pixels[::rows, ::columns].astype(np.float32)
    if values.shape[2] != 3:
        values = values.mean(2, keepdims=True).repeat(3, 2)
    grey = Image.fromarray(values @ _BRIGHTNESS).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(grey), (values.sum(0).sum(0) * (3 / values.size)).clip(0, 255)


def _patterns(brightness: np.ndarray) -> np.ndarray:
    terms = _COSINES @ brightness @ _COSINES.T * _WEIGHTS
    is_flat = np.linalg.norm(terms, axis=(1, 2), keepdims=True) <= _FLAT
    # Without the root, a few strong terms would make any two round flowers alike.
    terms = np.sign(terms) * np.sqrt(np.abs(terms))
    lengths = np.where(is_flat, np.inf, np.linalg.norm(terms, axis=(1, 2), keepdims=True))
    return np.rint(LENGTH * terms / lengths)
