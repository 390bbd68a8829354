"""A store: where the encoded images of a split lie, and their masks."""

import abc
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import tensorflow as tf

from slimtrain.datasets.source import Example

if TYPE_CHECKING:
    from slimtrain.datasets.readers.blocks import BlockStore


class Store(abc.ABC):
    """Gives the bytes of an example's parts.

    Attributes:
        parts: "image", and perhaps "label" and "weight", which are a mask and a weight map.
        upright: Whether the images are to be turned as their EXIF data says.
    """

    parts: Collection[str] = ("image",)
    upright = True

    @property
    def in_blocks(self) -> "BlockStore | None":
        """What holds the blocks, if the examples are read a block at a time."""
        return None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def name_of(self, index: int, part: str = "image") -> str:
        """Tells the user where a part lies."""

    @abc.abstractmethod
    def stems(self) -> Sequence[str]:
        """Returns each image's name without its extension, or "" if it has none."""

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

    def unpack(self, stored: Example, parts: Collection[str]) -> Example:
        """Returns the bytes of these parts of what `fetch` gave."""
        return stored

    @abc.abstractmethod
    def fetch_slowly(self, index: int, part: str = "image") -> bytes:
        """Reads in Python, or raises `UnreadableError`."""
