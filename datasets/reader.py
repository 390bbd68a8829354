"""`Reader`: gives any example of a split by its number."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain.datasets.readers.store import BlockLayout, Example, GraphArray
from slimtrain.datasets.splits import fingerprints

# From a function that reads an example in a graph, and its index, to an element of a dataset.
Finish = Callable[[Callable[[], Example], tf.Tensor], Any]


class Reader(abc.ABC):
    """Reads example number `index` as a dict of numeric arrays, such as {"image": uint8}.

    A reader of your own needs only the first four methods, and need not inherit from this class.

    Attributes:
        may_be_cached: Whether its examples never vary, and are worth keeping in memory.
    """

    may_be_cached = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def name_of(self, index: int) -> str:
        """Tells the user where the example lies."""

    @abc.abstractmethod
    def read(self, index: tf.Tensor) -> Example:
        """Reads with TensorFlow's ops. Where they fail, the pipeline calls `read_slowly`."""

    @abc.abstractmethod
    def read_slowly(self, index: int) -> dict[str, np.ndarray]:
        """Reads the same keys in Python, or raises `UnreadableError`."""

    @tf.autograph.experimental.do_not_convert
    def read_each(self, indices: tf.data.Dataset, finish: Finish, threads: int) -> tf.data.Dataset:
        """Returns `finish(read, index)` for each index, where `read()` gives its example."""
        return indices.map(lambda index: finish(lambda: self.read(index), index), threads)

    def read_reduced(self, index: int, side: int) -> np.ndarray:
        """Returns the image, which may be scaled down as far as a shorter side of `side`."""
        return self.read_slowly(index)["image"]

    def subset(self, indices: np.ndarray) -> "Reader":
        """Returns a reader of these examples alone."""
        return _Subset(self, indices)

    def fingerprints(self) -> np.ndarray:
        """Returns the fingerprint of each image, by which duplicates are found."""
        return fingerprints.scan(lambda index: self.read_slowly(index)["image"], len(self))

    @property
    def block_layout(self) -> BlockLayout | None:
        """The blocks that it reads at a time, or None if it reads each example by itself."""
        return None

    def encoded(self, index: int) -> bytes | None:
        """Returns the image as it is stored, if it is stored as a file's bytes."""
        return None

    def plain_bytes(self, index: int) -> bytes | None:
        """Returns those bytes if TensorFlow 1 would decode them to the same picture."""
        return None

    def files(self) -> Sequence[str] | None:
        """Returns the file of each example, if the images are loose files."""
        return None

    def image_names(self) -> Sequence[str]:
        """Returns what each image is called, for a pattern of `--group_by`."""
        return [self.name_of(index) for index in range(len(self))]

    def column(self, name: str) -> Sequence[str] | None:
        """Returns what each example has under a heading or a key, if the format has that one."""
        return None

    def checksums(self) -> np.ndarray | None:
        """Returns the CRC-32 of each image, if the examples have no lasting names."""
        return None


class _Subset(Reader):
    def __init__(self, whole: Reader, indices: np.ndarray) -> None:
        self._whole, self._indices = whole, indices
        self._in_graph = GraphArray(indices, tf.int64)

    def __len__(self) -> int:
        return len(self._indices)

    def name_of(self, index: int) -> str:
        return self._whole.name_of(int(self._indices[index]))

    def read(self, index: tf.Tensor) -> Example:
        return self._whole.read(self._in_graph[index])

    def read_slowly(self, index: int) -> dict[str, np.ndarray]:
        return self._whole.read_slowly(int(self._indices[index]))


def as_reader(reader: Any) -> Reader:
    """Gives an object with the four required methods the rest of a `Reader`'s."""
    return reader if isinstance(reader, Reader) else _Subset(reader, np.arange(len(reader)))


class ArrayList(Reader):
    """Examples in memory. Their arrays may differ in their first two axes."""

    def __init__(self, examples: Sequence[dict[str, np.ndarray]]) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def name_of(self, index: int) -> str:
        return f"example {index}"

    def read(self, index: tf.Tensor) -> Example:
        first = self._examples[0]
        fetch = tf.autograph.experimental.do_not_convert(lambda i: [*self._examples[i].values()])
        arrays = tf.numpy_function(fetch, [index], [x.dtype for x in first.values()], False)
        shapes = ([None, None, *x.shape[2:]] for x in first.values())
        return dict(zip(first, map(tf.ensure_shape, arrays, shapes), strict=True))

    def read_slowly(self, index: int) -> dict[str, np.ndarray]:
        return self._examples[index]
