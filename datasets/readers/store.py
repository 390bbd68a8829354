"""A store: where the encoded images of a split lie, and their masks."""

import abc
import io
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

Example = dict[str, tf.Tensor]


class UnreadableError(Exception):
    """An example cannot be read. The message is the reason, without the example's name."""


class GraphArray:
    """An array that graphs look values up in. They capture it, and hold no copy as a constant."""

    def __init__(self, values: Any, dtype: tf.DType) -> None:
        self._values, self._dtype = values, dtype
        self._tensor: tf.Tensor | None = None

    def __getitem__(self, index: tf.Tensor) -> tf.Tensor:
        # Made at first use: a tensor fixes the devices, which a strategy may yet have to set up.
        if self._tensor is None:
            with tf.init_scope(), tf.device("CPU:0"):
                self._tensor = tf.constant(self._values, self._dtype)
        return tf.gather(self._tensor, index)


class SeekableFile(io.RawIOBase):
    """A `GFile` as pyarrow and Pillow want a file."""

    def __init__(self, file: tf.io.gfile.GFile) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return self._file.tell()


class BlockLayout(NamedTuple):
    """How examples lie in the blocks that they are read in.

    Attributes:
        of_example: The block of each example.
        sizes: The bytes in each block.
        window_bytes: Training mixes the examples of so many bytes of blocks at a time.
        is_remote: Whether they lie in an object store.
    """

    of_example: np.ndarray
    sizes: np.ndarray
    window_bytes: int
    is_remote: bool


class Store(abc.ABC):
    """Gives the bytes of an example's parts.

    Attributes:
        parts: "image", and perhaps "label" and "weight", which are a mask and a weight map.
        upright: Whether the images are to be turned as their EXIF data says.
    """

    parts: Collection[str] = ("image",)
    upright = True

    @property
    def block_layout(self) -> BlockLayout | None:
        """None if each example is read by itself."""
        return None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def name_of(self, index: int, part: str = "image") -> str:
        """Tells the user where a part lies."""

    @abc.abstractmethod
    def stems(self) -> Sequence[str]:
        """Returns each image's name without its extension, or "" if it has none."""

    def files(self) -> Sequence[str] | None:
        """Returns the file of each example, if the images are loose files."""
        return None

    def column(self, name: str) -> Sequence[str] | None:
        """Returns what each example has under a heading or a key, if the format has that one."""
        return None

    @abc.abstractmethod
    def version(self) -> object:
        """Returns something that changes whenever the examples do."""

    @abc.abstractmethod
    def subset(self, indices: np.ndarray) -> Self:
        """Returns a store of these examples alone."""

    @abc.abstractmethod
    def fetch(self, index: tf.Tensor, parts: Collection[str]) -> Example:
        """Reads an example as it is stored, in a graph. Where that fails, it may give no bytes."""

    def fetch_each(self, indices: tf.data.Dataset, parts: Collection[str]) -> tf.data.Dataset:
        """Returns (index, what `fetch` gives) for each index."""
        return indices.map(lambda index: (index, self.fetch(index, parts)))

    def unpack(self, stored: Example, parts: Collection[str]) -> Example:
        """Returns the bytes of these parts of what `fetch` gave."""
        return stored

    @abc.abstractmethod
    def fetch_slowly(self, index: int, part: str = "image") -> bytes:
        """Reads in Python, or raises `UnreadableError`."""
