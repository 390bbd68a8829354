"""The reader of any store's images."""

import copy
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from slimtrain.datasets import scans
from slimtrain.datasets.reader import Finish, Reader
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.pixel_rules import USUAL, PixelRules
from slimtrain.datasets.readers.store import BlockLayout, Example, Store
from slimtrain.datasets.splits import fingerprints


class ImageReader(Reader):
    """Decodes the `parts` of a store's examples: here, only the image."""

    parts: Collection[str] = ("image",)
    may_be_cached = True

    def __init__(self, store: Store, channels: int = 3, rules: PixelRules = USUAL) -> None:
        self.store, self.channels, self.rules = store, channels, rules
        self._fingerprints: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.store)

    def name_of(self, index: int) -> str:
        return self.store.name_of(index)

    def subset(self, indices: np.ndarray) -> Self:
        part = copy.copy(self)
        part.store = self.store.subset(indices)
        if self._fingerprints is not None:
            part._fingerprints = self._fingerprints[indices]
        return part

    def fingerprints(self) -> np.ndarray:
        """Returns that of each image. They stay in the cache until a file changes."""

        def scan() -> np.ndarray:
            # The store's own memory is for the blocks that training reads.
            own, side = self.subset(np.arange(len(self))), fingerprints.DECODED_SIDE
            return fingerprints.scan(lambda index: own.pixels(index, side), len(self))

        if self._fingerprints is None:
            decoding = type(self).pixels.__qualname__, self.channels, self.rules
            key = fingerprints.VERSION, self.store.version(), decoding
            self._fingerprints = scans.cached("fingerprints", key, scan)
        return self._fingerprints

    @property
    def block_layout(self) -> BlockLayout | None:
        return self.store.block_layout

    def files(self) -> Sequence[str] | None:
        return self.store.files()

    def image_names(self) -> Sequence[str]:
        return self.store.files() or self.store.stems()

    def column(self, name: str) -> Sequence[str] | None:
        return self.store.column(name)

    def encoded(self, index: int) -> bytes:
        return self.store.fetch_slowly(index)

    def plain_bytes(self, index: int) -> bytes | None:
        return decoding.if_plain(self.encoded(index), upright=self.store.upright, rules=self.rules)

    def read(self, index: tf.Tensor) -> Example:
        return self.from_stored(self.store.fetch(index, self.parts))

    @tf.autograph.experimental.do_not_convert
    def read_each(self, indices: tf.data.Dataset, finish: Finish, threads: int) -> tf.data.Dataset:
        if self.block_layout is None:
            return super().read_each(indices, finish, threads)
        fetched = self.store.fetch_each(indices, self.parts)
        return fetched.map(lambda i, stored: finish(lambda: self.from_stored(stored), i), threads)

    def from_stored(self, stored: Example) -> Example:
        """Turns what the store fetched into an example, in a graph."""
        return self.decode(self.store.unpack(stored, self.parts))

    def decode(self, data: Example) -> Example:
        """Turns the bytes of each part into its array, in a graph."""
        upright, rules = self.store.upright, self.rules
        return {
            "image": decoding.decode(data["image"], self.channels, upright=upright, rules=rules)
        }

    def read_slowly(self, index: int) -> dict[str, np.ndarray]:
        return {"image": self.pixels(index)}

    def read_reduced(self, index: int, side: int) -> np.ndarray:
        return self.pixels(index, side)

    def pixels(self, index: int, least_side: int | None = None) -> np.ndarray:
        """Decodes the image alone. A JPEG may be scaled down as far as `least_side`."""
        return decoding.decode_slowly(
            self.encoded(index),
            self.channels,
            upright=self.store.upright,
            rules=self.rules,
            least_side=least_side,
        )
