"""Reads every mask once, to check it against its image and to learn which values occur."""

import collections
import dataclasses
import functools

import numpy as np

from slimtrain import errors
from slimtrain.datasets import scans
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.store import Store, UnreadableError
from slimtrain.datasets.segmentation import masks
from slimtrain.errors import UserError

_CACHE_VERSION = 2
_MOST_VALUES = 1 << 16
_NOUNS = {"label": "mask", "weight": "weight map"}


class _FaultError(Exception):
    """The message names the file."""


@dataclasses.dataclass(frozen=True)
class Survey:
    """For each value in the masks, in order: the first example that has it, and all its pixels."""

    first: dict[int, int]
    pixels: dict[int, int]


@dataclasses.dataclass(frozen=True)
class _Seen:
    pixels: dict[int, int]
    fault: str | None = None


def survey(store: Store, *, may_be_lossy: bool = False) -> Survey:
    """Raises `UserError` for a mask that cannot be used, as a JPEG unless it `may_be_lossy`."""
    key = (_CACHE_VERSION, store.version(), may_be_lossy)
    values, first, pixels = scans.cached(
        "masks", key, lambda: _survey(store, may_be_lossy)
    ).T.tolist()
    return Survey(dict(zip(values, first, strict=True)), dict(zip(values, pixels, strict=True)))


def _survey(store: Store, may_be_lossy: bool) -> np.ndarray:
    first: dict[int, int] = {}
    pixels: collections.Counter[int] = collections.Counter()
    faults = []
    look = functools.partial(_look, store, may_be_lossy)
    for index, seen in enumerate(scans.in_order(look, range(len(store)), "Checking masks")):
        faults += [seen.fault] if seen.fault else []
        first |= {value: index for value in seen.pixels if value not in first}
        pixels.update(seen.pixels)
        if len(first) > _MOST_VALUES:
            raise UserError(
                f"the masks up to {store.name_of(index, 'label')} have over {_MOST_VALUES:,} "
                "colours, as photos do. Give masks with one value for each class."
            )
    if faults:
        raise UserError(
            f"the masks of {errors.counted(len(faults), 'image')} cannot be used. Give each "
            f"image a PNG mask of its own size, or take it out of the split.\n"
            + errors.listing(faults)
        )
    return np.array([(v, first[v], pixels[v]) for v in sorted(first)], np.int64).reshape(-1, 3)


def _look(store: Store, may_be_lossy: bool, index: int) -> _Seen:
    try:
        size = decoding.size_of(store.fetch_slowly(index, "image"), upright=store.upright)
    except UnreadableError:
        size = None  # The pipeline names such an image, and goes on without it.
    try:
        mask = _read(store, index, "label", size, may_be_lossy)
        if mask.dtype.kind == "f" or mask.size == 0:
            raise _FaultError(f"{store.name_of(index, 'label')}: the mask holds floats")
        if "weight" in store.parts:
            weights = _read(store, index, "weight", size, False)
            if not 0 <= weights.min() <= weights.max() < masks.COLOUR:
                name = store.name_of(index, "weight")
                raise _FaultError(f"{name}: the weights are colours, negative or not finite")
    except _FaultError as fault:
        return _Seen({}, str(fault))
    # Masks are mostly runs of one value, and only the first of each run needs sorting.
    flat = mask.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    values, kinds = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(kinds, np.diff(starts, append=len(flat))).astype(int)
    return _Seen(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _read(
    store: Store, index: int, part: str, size: tuple[int, int] | None, may_be_lossy: bool
) -> np.ndarray:
    try:
        if (data := store.fetch_slowly(index, part)).startswith(b"\xff\xd8") and not may_be_lossy:
            cure = "; if it is black and white, add --mask_threshold=128" if part == "label" else ""
            raise UnreadableError(f"it is a JPEG, a format that alters values{cure}")
        values = masks.decode_slowly(data)
    except UnreadableError as error:
        fault = f"cannot be read: {error}"
    else:
        if size in (None, values.shape):
            return values
        height, width = values.shape
        assert size is not None
        fault = f"is {width} x {height} and its image {size[1]} x {size[0]}"
        if store.upright and size == (width, height):
            fault += ", once that is turned as its EXIF data says"
    raise _FaultError(f"{store.name_of(index, part)}: the {_NOUNS[part]} {fault}")
