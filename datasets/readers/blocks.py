"""Examples that are read a block at a time, as are Parquet's, WebDataset's and remote records.

Any example can still be asked for by its number. That is quick as long as those of a block are
asked for close together, which `sampling.py` sees to.
"""

import abc
import dataclasses
import functools
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from slimtrain.datasets.readers.store import BlockLayout, Example, Store, UnreadableError

# Training mixes the examples of so many bytes of blocks at a time.
WINDOW_BYTES = 256 << 20
# TensorFlow's client for gs:// fetches 64 MiB, however little it is asked for. A remote block is as
# much of that as is safe from a second fetch, given that `GFile` reads a little ahead.
REMOTE_BLOCK_BYTES = 62 << 20
_IN_A_REMOTE_WINDOW = 16
# Going into Python takes longer than reading a small file, so one call fetches several examples.
_AT_ONCE = 32
# The most examples between their fetching and their decoding, apart from those that are read ahead.
_IN_THE_PIPELINE = 8 * _AT_ONCE


class Blocks(abc.ABC):
    """Some files as a row of blocks. The examples are numbered through all of them.

    Attributes:
        parts: What each example has.
        lengths: The examples in each block.
        sizes: The bytes in each block.
        is_remote: Whether the files are in an object store, and so cut by `remote_blocks`.
    """

    parts: Collection[str]
    lengths: np.ndarray
    sizes: np.ndarray
    is_remote: bool

    @abc.abstractmethod
    def load(self, block: int) -> Mapping[str, Sequence[bytes]]:
        """Returns each part of each example in a block, or raises `UnreadableError`."""

    @abc.abstractmethod
    def name_of(self, example: int) -> str: ...

    @abc.abstractmethod
    def stems(self) -> Sequence[str]: ...

    @abc.abstractmethod
    def column(self, name: str) -> Sequence[str] | None: ...

    @abc.abstractmethod
    def version(self) -> object: ...

    @property
    def window_bytes(self) -> int:
        return _IN_A_REMOTE_WINDOW * REMOTE_BLOCK_BYTES if self.is_remote else WINDOW_BYTES

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The first example of each block."""
        return np.cumsum(self.lengths) - self.lengths

    def block_of(self, examples: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.starts, examples, side="right") - 1


def remote_blocks(files: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns the block of each of some spans of bytes, which lie in the order of their files."""
    # The files are laid so far apart that no block has spans of two.
    places = files.astype(np.int64) * (int(ends.max()) + REMOTE_BLOCK_BYTES + 1)
    starts, ends = places + starts, places + ends
    is_first, first = np.zeros(len(files), bool), 0
    while first < len(files):
        is_first[first] = True
        first = max(first + 1, int(ends.searchsorted(starts[first] + REMOTE_BLOCK_BYTES, "right")))
    return np.cumsum(is_first) - 1


@dataclasses.dataclass
class _Held:
    data: Mapping[str, Sequence[bytes]]
    size: int
    reads_to_come: int


class BlockStore(Store):
    """Some or all of the examples of some blocks.

    A block stays in memory until it has given as many images as it has, or until newer ones need
    its room.

    Attributes:
        of_example: The block of each example.
    """

    def __init__(self, blocks: Blocks, examples: np.ndarray | None = None) -> None:
        self.blocks, self.parts = blocks, blocks.parts
        self._examples = np.arange(blocks.lengths.sum()) if examples is None else examples
        self.of_example = blocks.block_of(self._examples)
        self._counts = np.bincount(self.of_example, minlength=len(blocks.lengths))
        self._rows = self._examples - blocks.starts[self.of_example]
        self._held: dict[int, _Held] = {}
        self._held_bytes = 0
        # Training goes on with so many examples while a remote block is on its way.
        self._ahead = 2 * int(self._counts.max(initial=0)) if blocks.is_remote else 0
        # Python asks again for those that the graph cannot decode, when their block may be gone.
        self._recent: OrderedDict[int, Mapping[str, bytes]] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._examples)

    @property
    def block_layout(self) -> BlockLayout:
        blocks = self.blocks
        return BlockLayout(self.of_example, blocks.sizes, blocks.window_bytes, blocks.is_remote)

    def name_of(self, index: int, part: str = "image") -> str:
        return self.blocks.name_of(int(self._examples[index]))

    def stems(self) -> Sequence[str]:
        stems = self.blocks.stems()
        return [stems[example] for example in self._examples]

    def column(self, name: str) -> Sequence[str] | None:
        cells = self.blocks.column(name)
        return cells and [cells[example] for example in self._examples]

    def version(self) -> object:
        return self.blocks.version(), hashlib.sha256(self._examples.tobytes()).hexdigest()

    def subset(self, indices: np.ndarray) -> Self:
        return type(self)(self.blocks, self._examples[indices])

    def fetch(self, index: tf.Tensor, parts: Collection[str]) -> Example:
        indices = tf.reshape(tf.cast(index, tf.int64), [1])
        return {part: data[0] for part, data in self._fetch_several(indices, parts).items()}

    def fetch_each(self, indices: tf.data.Dataset, parts: Collection[str]) -> tf.data.Dataset:
        """Reads ahead."""
        several = indices.batch(_AT_ONCE).map(lambda x: (x, self._fetch_several(x, parts)))
        return several.prefetch(2 + self._ahead // _AT_ONCE).unbatch()

    def fetch_slowly(self, index: int, part: str = "image") -> bytes:
        return self.take(index, part, part == "image")

    def take(self, index: int, part: str, takes_an_image: bool) -> bytes:
        """Reads in Python. Only the reading of an image counts towards using its block up."""
        with self._lock:
            return (self._recent.get(index) or self._visit(index, takes_an_image))[part]

    @tf.autograph.experimental.do_not_convert
    def _fetch_several(self, indices: tf.Tensor, parts: Collection[str]) -> Example:
        # A record holds all its parts in one.
        parts = [part for part in parts if part in self.parts] or self.parts

        def in_python(indices: np.ndarray) -> list[np.ndarray]:
            columns: dict[str, list[bytes]] = {part: [] for part in parts}
            with self._lock:
                for index in indices.tolist():
                    try:
                        example = self._visit(index)
                    except UnreadableError:
                        example = {}
                    for part, column in columns.items():
                        column.append(example.get(part, b""))
            return [np.array(column, object) for column in columns.values()]

        data = tf.numpy_function(in_python, [indices], [tf.string] * len(parts), stateful=False)
        pairs = zip(parts, tf.nest.flatten(data), strict=True)
        return {part: tf.ensure_shape(column, [None]) for part, column in pairs}

    def _visit(self, index: int, takes_an_image: bool = True) -> Mapping[str, bytes]:
        block, row = int(self.of_example[index]), int(self._rows[index])
        held = self._held.get(block) or self._load(block)
        held.reads_to_come -= takes_an_image
        if not held.reads_to_come:
            self._drop(block)
        example = {part: column[row] for part, column in held.data.items()}
        if takes_an_image and self._ahead:
            self._recent[index] = example
            self._recent.move_to_end(index)
            if len(self._recent) > self._ahead + _IN_THE_PIPELINE:
                self._recent.popitem(last=False)
        return example

    def _load(self, block: int) -> _Held:
        data = self.blocks.load(block)
        size = sum(sum(map(len, part)) for part in data.values())
        self._held_bytes += size
        # A block enters the window only with its first example, and so not quite in its turn.
        while self._held and self._held_bytes > self.blocks.window_bytes * 5 // 4:
            self._drop(next(iter(self._held)))
        self._held[block] = _Held(data, size, int(self._counts[block]))
        return self._held[block]

    def _drop(self, block: int) -> None:
        self._held_bytes -= self._held.pop(block).size
