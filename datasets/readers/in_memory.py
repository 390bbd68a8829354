"""Images that a caller holds: bytes, PIL images and arrays. Each becomes the bytes of a file, and
is then decoded as a file is."""

import contextlib
import copy
import hashlib
import io
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from slimtrain.datasets.readers import decoding, image_files, tiff_pages
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.store import Example, GraphArray, Store, UnreadableError
from slimtrain.datasets.segmentation import masks
from slimtrain.errors import UserError
from slimtrain.storage import files

_CHANNELS = (1, 3, 4)
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_ENCODED = bytes | bytearray | memoryview


class MemoryStore(Store):
    """Holds the bytes of each part of each example. `names` has what each part's list is called."""

    def __init__(self, data: Mapping[str, Sequence[bytes]], names: Mapping[str, str]) -> None:
        self.parts, self._data, self._names = tuple(data), data, names
        self._columns = {part: GraphArray(own, tf.string) for part, own in data.items()}
        self._choose(np.arange(len(data["image"])))

    def __len__(self) -> int:
        return len(self._rows)

    def name_of(self, index: int, part: str = "image") -> str:
        return f"{self._names[part]}[{self._rows[index]}]"

    def stems(self) -> Sequence[str]:
        return [str(row) for row in self._rows]

    def version(self) -> object:
        digest = hashlib.sha256()
        for part in self.parts:
            for row in self._rows:
                digest.update(hashlib.sha256(self._data[part][row]).digest())
        return digest.hexdigest()

    def subset(self, indices: np.ndarray) -> Self:
        part = copy.copy(self)
        part._choose(self._rows[indices])
        return part

    def fetch(self, index: tf.Tensor, parts: Collection[str]) -> Example:
        return {part: self._columns[part][self._rows_in_graph[index]] for part in parts}

    def fetch_slowly(self, index: int, part: str = "image") -> bytes:
        return self._data[part][self._rows[index]]

    def _choose(self, rows: np.ndarray) -> None:
        self._rows, self._rows_in_graph = rows, GraphArray(rows, tf.int64)


class Refillable(ImageReader):
    """Its graph asks Python for the bytes, and so goes on working when `store` is replaced."""

    def read(self, index: tf.Tensor) -> Example:
        data = tf.numpy_function(self._bytes_or_none, [index], tf.string)
        return self.decode({"image": tf.ensure_shape(data, [])})

    @tf.autograph.experimental.do_not_convert
    def _bytes_or_none(self, index: np.ndarray) -> bytes:
        with contextlib.suppress(UnreadableError):
            return self.encoded(int(index))
        return b""


def is_path(image: object) -> bool:
    return isinstance(image, str | os.PathLike)


def is_one(images: object) -> bool:
    """Whether it stands for one image or one path, and is no list and no batch."""
    if hasattr(images, "shape"):
        return len(images.shape) not in (1, 4)
    is_whole = isinstance(images, _ENCODED | Mapping | io.IOBase)
    return is_path(images) or is_whole or not isinstance(images, Iterable)


def open_store(images: Sequence[Any], labels: Sequence[Any] | None, prefix: str = "") -> Store:
    """Returns a store of images, and of any masks in `labels`. Mere paths are read when needed.

    Raises:
        UserError: One is no image, or could be read in two ways. Its list's name has `prefix`.
    """
    parts = {"image": images} | ({} if labels is None else {"label": labels})
    if all(is_path(one) for own in parts.values() for one in own):
        return image_files.FileStore({k: [*map(files.normalize, x)] for k, x in parts.items()})
    names = {"image": f"{prefix}images", "label": f"{prefix}labels"}
    data = {
        part: [_as_file(x, f"{names[part]}[{n}]", part == "label") for n, x in enumerate(own)]
        for part, own in parts.items()
    }
    return MemoryStore(data, names)


def _as_file(image: Any, name: str, is_mask: bool) -> bytes:
    if isinstance(image, Image.Image):
        try:
            return _unread_file(image) or _saved(ImageOps.exif_transpose(image))
        except Exception as error:  # Pillow raises errors of many types.
            raise UserError(
                f"Pillow cannot read {name} ({error!r}). Give its path, or an open RGB image."
            ) from error
    if is_path(image):
        try:
            image = image_files.read_file(path := files.normalize(image))
        except UnreadableError as error:
            raise UserError(f"{name}, {path}, cannot be read: {error}. Check the path.") from None
    if isinstance(image, _ENCODED):
        if tiff_pages.is_stack(data := bytes(image)):
            raise UserError(f"{name} is a TIFF stack. Give its pages, or only paths.")
        return data
    if not hasattr(image, "__array__"):
        raise UserError(
            f"{name} is of type {type(image).__name__}. Give a path, a file's bytes, a PIL image "
            "or a uint8 array."
        )
    array = np.asarray(image)
    if is_mask and not (array.ndim == 3 and array.shape[2] > 1):
        return _mask_file(array, name)
    return _saved(Image.fromarray(_pixels(array, name)))


def _unread_file(image: Any) -> bytes | None:
    """Returns the file of an image that Pillow has only opened, and so nobody has changed."""
    if not getattr(image, "tile", None) or image.tell():
        return None
    image.fp.seek(0)  # Pillow seeks again when it loads.
    data = image.fp.read()
    with contextlib.suppress(UnreadableError), decoding.opened(data) as stored:
        if (stored.size, stored.mode) == (image.size, image.mode):
            return None if tiff_pages.is_stack(data) else data
    return None


def _saved(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    if image.mode in _PNG_MODES:
        image.save(buffer, "PNG", compress_level=0, icc_profile=None)
    else:
        image.save(buffer, "TIFF", compression="raw")
    return buffer.getvalue()


def _pixels(array: np.ndarray, name: str) -> np.ndarray:
    """Returns the array as Pillow takes it."""
    shape = list(array.shape)
    if array.dtype != np.uint8:
        raise UserError(
            f"{name} is {array.dtype}, whose range is not known. Give uint8 from 0 to 255, with "
            "no normalisation. For values from 0 to 1: (x * 255).round().astype('uint8')"
        )
    if array.size and (array.ndim == 2 or (array.ndim == 3 and shape[2] in _CHANNELS)):
        return array[..., 0] if shape[2:] == [1] else array
    cure = "Give [height, width], or [height, width, channels] with 1, 3 or 4 channels."
    if array.ndim == 3 and shape[0] in _CHANNELS:
        cure += " If the channels come first, give np.moveaxis(x, -3, -1)."
    if array.ndim == 3:
        cure += " For a batch of grey images, give x[..., None]."
    raise UserError(f"{name} has the shape {shape}. {cure}")


def _mask_file(array: np.ndarray, name: str) -> bytes:
    if array.dtype.kind not in "biu" or array.ndim not in (2, 3) or not array.size:
        raise UserError(
            f"{name} is {array.dtype} of shape {list(array.shape)}. Give a mask of whole numbers, "
            "of shape [height, width]."
        )
    if not 0 <= int(array.min()) <= int(array.max()) < 1 << 16:
        raise UserError(
            f"{name} has labels from {array.min()} to {array.max()}. Number the classes from 0, "
            "and give 255 to the pixels that do not count."
        )
    return masks.encode(array.reshape(array.shape[:2]))
