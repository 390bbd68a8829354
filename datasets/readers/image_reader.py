"""The reader of any store's images."""

import copy
from collections.abc import Collection
from typing import Self

import numpy as np
import tensorflow as tf

from slimtrain.datasets import fingerprints, images, scan_cache
from slimtrain.datasets.pixel_rules import USUAL, PixelRules
from slimtrain.datasets.readers.store import Store
from slimtrain.datasets.source import Example


class ImageReader:
    """Decodes the `parts` of a store's examples: here, only the image."""

    parts: Collection[str] = ("image",)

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
            self._fingerprints = scan_cache.cached("fingerprints", key, scan)
        return self._fingerprints

    def encoded(self, index: int) -> bytes:
        return self.store.fetch_slowly(index)

    def plain_bytes(self, index: int) -> bytes | None:
        """Returns a readable image's bytes if a record can hold them as they are."""
        return images.if_plain(self.encoded(index), upright=self.store.upright, rules=self.rules)

    def read(self, index: tf.Tensor) -> Example:
        return self.from_stored(self.store.fetch(index, self.parts))

    def from_stored(self, stored: Example) -> Example:
        """Turns what the store fetched into an example, in a graph."""
        return self.decode(self.store.unpack(stored, self.parts))

    def decode(self, data: Example) -> Example:
        """Turns the bytes of each part into its array, in a graph."""
        upright, rules = self.store.upright, self.rules
        return {"image": images.decode(data["image"], self.channels, upright=upright, rules=rules)}

    def read_slowly(self, index: int, least_side: int | None = None) -> dict[str, np.ndarray]:
        return {"image": self.pixels(index, least_side)}

    def pixels(self, index: int, least_side: int | None = None) -> np.ndarray:
        """Decodes the image alone. A JPEG may be scaled down as far as `least_side`."""
        return images.decode_slowly(
            self.encoded(index),
            self.channels,
            upright=self.store.upright,
            rules=self.rules,
            least_side=least_side,
        )
