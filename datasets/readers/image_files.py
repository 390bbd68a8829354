"""Loose image files as examples."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
import tensorflow as tf

from slimtrain import errors, limits
from slimtrain.datasets import listing
from slimtrain.datasets.readers import decoding, tiff_pages
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.pixel_rules import USUAL, PixelRules
from slimtrain.datasets.readers.store import Example, GraphArray, Store, UnreadableError
from slimtrain.datasets.source import Source
from slimtrain.errors import UserError
from slimtrain.storage import files

# A larger file is read only once its first bytes have shown an image.
_UNSEEN_BYTES = 32 << 20
# Most of the time goes into waiting for a disk or a network.
_THREADS, _AT_ONCE = 16, 256


class FileStore(Store):
    """A file for each part of each example.

    Args:
        paths: For each part, the file of each example.
        stems: By default those of the images' names.
        upright: Turns the images as their EXIF data says.
        pages: Each example's page in its TIFF stacks, or -1 for a file of one image.
        columns: Gives the examples' cells under a heading, if they come from a table with one.
    """

    def __init__(
        self,
        paths: Mapping[str, Sequence[str]],
        stems: Sequence[str] | None = None,
        *,
        upright: bool = True,
        pages: np.ndarray | None = None,
        columns: Callable[[str], Sequence[str] | None] = lambda name: None,
    ) -> None:
        self.parts, self.paths, self.upright = tuple(paths), paths, upright
        self._stems, self._pages, self._cells = stems, pages, columns

    def __len__(self) -> int:
        return len(self.paths["image"])

    def name_of(self, index: int, part: str = "image") -> str:
        page = self._page(index)
        return self.paths[part][index] + (f", page {page + 1}" if page >= 0 else "")

    def stems(self) -> Sequence[str]:
        stems = self._stems or [listing.stem(p.rpartition("/")[2]) for p in self.paths["image"]]
        pages = map(self._page, range(len(self)))
        return [f"{x}_{n + 1}" if n >= 0 else x for x, n in zip(stems, pages, strict=True)]

    def files(self) -> Sequence[str]:
        return self.paths["image"]

    def column(self, name: str) -> Sequence[str] | None:
        return self._cells(name)

    def version(self) -> object:
        digest = hashlib.sha256(os.fsencode(os.getcwd()))
        for part, paths in self.paths.items():
            digest.update("\0".join(paths).encode(errors="surrogateescape"))
            digest.update((self._image_stats if part == "image" else _stats(paths)).data)
        digest.update(b"" if self._pages is None else self._pages.tobytes())
        return self.upright, digest.hexdigest()

    def subset(self, indices: np.ndarray) -> Self:
        chosen = indices.tolist()
        paths = {part: [paths[n] for n in chosen] for part, paths in self.paths.items()}
        stems = self._stems and [self._stems[n] for n in chosen]
        part = type(self)(
            paths,
            stems,
            upright=self.upright,
            pages=None if self._pages is None else self._pages[indices],
            columns=lambda name: (cells := self._cells(name)) and [cells[n] for n in chosen],
        )
        if "_image_stats" in vars(self):
            part._image_stats = self._image_stats[indices]
        return part

    def by_page(self) -> tuple[Self, np.ndarray] | None:
        """Returns a store with an example for each page, and the example that each is from.

        It returns None if no image is a stack.

        Raises:
            UserError: A mask or a weight map has another number of pages than its image.
        """
        counts = {part: tiff_pages.count(paths, _stats) for part, paths in self.paths.items()}
        for part, own in counts.items():
            for index in np.flatnonzero(own != counts["image"]).tolist():
                raise UserError(
                    f"{self.paths[part][index]} has {errors.counted(own[index], 'page')}, and "
                    f"its image {counts['image'][index]}. Give each page of the image its own."
                )
        if not (counts["image"] > 1).any():
            return None
        owners = np.repeat(np.arange(len(self)), counts["image"])
        store, pages = self.subset(owners), np.arange(len(owners)) - owners.searchsorted(owners)
        store._pages = np.where(counts["image"][owners] > 1, pages, -1)
        return store, owners

    def fetch(self, index: tf.Tensor, parts: Collection[str]) -> Example:
        return {part: tf.io.read_file(self._columns[part][index]) for part in parts}

    def fetch_slowly(self, index: int, part: str = "image") -> bytes:
        path, page = self.paths[part][index], self._page(index)
        return tiff_pages.read(path, page) if page >= 0 else read_file(path)

    def _page(self, index: int) -> int:
        return -1 if self._pages is None else int(self._pages[index])

    @functools.cached_property
    def _image_stats(self) -> np.ndarray:
        return _stats(self.paths["image"])

    @functools.cached_property
    def _worth_reading(self) -> list[str]:
        """The images' paths, with none in place of a stack or of a huge file that is no image."""
        paths = ["" if self._page(n) >= 0 else x for n, x in enumerate(self.paths["image"])]
        if paths and files.is_local(self.paths["image"][0]):
            sizes = self._image_stats[:, 0]
            for index in np.flatnonzero(sizes > _UNSEEN_BYTES):
                paths[index] = "" if _fault(paths[index], sizes[index]) else paths[index]
        return paths

    @functools.cached_property
    def _columns(self) -> dict[str, GraphArray]:
        return {
            part: GraphArray([path.encode(errors="surrogateescape") for path in paths], tf.string)
            for part, paths in {**self.paths, "image": self._worth_reading}.items()
        }


class ImageFiles(ImageReader):
    """Reads one image from each file, and with `upright` turns it as its EXIF data says."""

    def __init__(
        self, paths: Sequence[files.Path], channels: int = 3, *, upright: bool = True
    ) -> None:
        store = FileStore({"image": [files.normalize(path) for path in paths]}, upright=upright)
        super().__init__(store, channels)


def read_file(path: str) -> bytes:
    """Returns an image file's bytes, or raises `UnreadableError`."""
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            if (size := file.size()) > _UNSEEN_BYTES and (fault := _fault(path, size)):
                raise UnreadableError(fault)
            return file.read()
    except tf.errors.OpError as error:
        raise UnreadableError(error.message.rpartition("; ")[2]) from error


def _stats(paths: Sequence[str]) -> np.ndarray:
    """Returns each file's size and time, or zeros where it is absent."""
    stats = np.zeros((len(paths), 2), np.int64)

    def fill(start: int) -> None:
        for index, path in enumerate(paths[start : start + _AT_ONCE], start):
            with contextlib.suppress(OSError, tf.errors.OpError):
                stats[index] = files.size_and_time(path)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(fill, range(0, len(paths), _AT_ONCE)))
    return stats


def _fault(path: str, size: int) -> str | None:
    if size > limits.IMAGE_BYTES:
        return f"it has more than the limit of {limits.IMAGE_BYTES >> 20} MiB"
    return None if listing.holds_an_image(path) else decoding.NO_IMAGE


def open_files(
    paths: Sequence[files.Path], *, channels: int = 3, rules: PixelRules = USUAL
) -> Source:
    """Returns image files as a source without labels. Any number of them may be unreadable."""
    if not len(paths):
        raise UserError("no image file was given. Name at least one.")
    reader = ImageFiles(paths, channels)
    reader.rules = rules
    description = errors.counted(len(paths), "image file")
    return with_pages(Source(reader, description, channels=channels, limit_unreadable=False))


def with_pages(source: Source) -> Source:
    """Returns the source with an example for each page of a TIFF stack, under the stack's label."""
    reader = source.reader
    if not (isinstance(reader, ImageReader) and isinstance(reader.store, FileStore)):
        return source
    if not (found := reader.store.by_page()):
        return source
    return source.subset(found[1], reader=ImageReader(found[0], reader.channels, reader.rules))
