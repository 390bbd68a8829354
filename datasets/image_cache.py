"""Keeps decoded examples in memory, where a pipeline finds them without Python or a copy."""

import threading
from collections.abc import Callable, Mapping, Sized
from typing import Any

import tensorflow as tf

from slimtrain.process.free_memory import free_bytes

Example = dict[str, tf.Tensor]

# The memory is looked at again after each such amount.
_AT_A_TIME = 32 << 20
_SPARED = 2 << 30
# TensorFlow's pool for the host ends at 64 GiB, and the step needs it too.
_MOST = 32 << 30
_FOR_AN_ENTRY = 512
_ENOUGH_TO_TELL = 100


class ImageCache:
    """Keeps the first examples that a reader gives. Among random draws, no choice is better.

    Args:
        reader: Whose examples they are.
        most_bytes: With None, it takes up to half of the memory that is free beyond 2 GiB, as the
            run goes. It stops early if less than half of the examples would fit: the system's
            cache of the files, which are smaller, then makes better use of that memory.
    """

    def __init__(self, reader: Sized, most_bytes: int | None = None) -> None:
        self.reader, self._most = reader, most_bytes
        self._granted, self._lock = 0, threading.Lock()
        with tf.device("CPU:0"):
            self._table = tf.raw_ops.AnonymousMutableHashTable(
                key_dtype=tf.int64, value_dtype=tf.variant
            )
            self._room = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._is_open = tf.Variable(True, trainable=False)

    def __len__(self) -> int:
        return int(tf.raw_ops.LookupTableSizeV2(table_handle=self._table))

    @tf.autograph.experimental.do_not_convert
    def get(self, index: tf.Tensor, read: Callable[[], Example]) -> Example:
        """Returns an example from memory, or else what `read` gives. Works in a graph."""
        index = tf.cast(index, tf.int64)
        specs: Example = {}
        found = tf.raw_ops.LookupTableFindV2(
            table_handle=self._table, keys=index, default_value=tf.raw_ops.OptionalNone()
        )

        def fresh() -> Example:
            example = read()
            specs.update(sorted(example.items()))
            self.put(index, example)
            return example

        def kept() -> Example:
            parts = tf.raw_ops.OptionalGetValue(
                optional=found,
                output_types=[x.dtype for x in specs.values()],
                output_shapes=[x.shape for x in specs.values()],
            )
            return dict(zip(specs, parts, strict=True))

        # The first branch is traced first, and tells the second what it is to give.
        return tf.cond(~tf.raw_ops.OptionalHasValue(optional=found), fresh, kept)

    def put(self, index: Any, example: Mapping[str, Any]) -> None:
        """Keeps an example if there is room. Its types must be those that `get` reads."""

        def keep() -> None:
            parts = [tf.convert_to_tensor(x) for _, x in sorted(example.items())]
            size = sum((tf.size(x, tf.int64) * x.dtype.size for x in parts), _FOR_AN_ENTRY)
            fits = tf.cond(
                self._room.assign_sub(size) >= 0,
                lambda: tf.constant(True),
                lambda: tf.ensure_shape(tf.numpy_function(self._widen, [], tf.bool), []),
            )
            tf.cond(fits, lambda: insert(parts), lambda: None)

        def insert(parts: list[tf.Tensor]) -> None:
            value = tf.raw_ops.OptionalFromValue(components=parts)
            key = tf.cast(index, tf.int64)
            tf.raw_ops.LookupTableInsertV2(table_handle=self._table, keys=key, values=value)

        with tf.device("CPU:0"):
            tf.cond(self._is_open, keep, lambda: None)

    def close(self) -> None:
        """Frees the memory. TensorFlow holds on to all that a pipeline was traced with."""
        with self._lock, tf.device("CPU:0"):
            self._most = 0
            self._is_open.assign(False)
            self._room.assign(-1)
            keys = tf.range(len(self.reader), dtype=tf.int64)
            tf.raw_ops.LookupTableRemoveV2(table_handle=self._table, keys=keys)

    def _widen(self) -> bool:
        """Returns whether there is room for all that has been asked for, or else closes."""
        with self._lock, tf.device("CPU:0"):
            while self._room < 0 and (more := min(_AT_A_TIME, self._limit() - self._granted)) > 0:
                self._room.assign_add(more)
                self._granted += more
            return bool(self._is_open.assign(self._room >= 0))

    def _limit(self) -> int:
        if self._most is not None:
            return self._most
        most = min((free_bytes() + self._granted - _SPARED) // 2, _MOST)
        needed = self._granted * len(self.reader) / max(len(self), 1)
        return most if needed <= 2 * most or len(self) < _ENOUGH_TO_TELL else 0
