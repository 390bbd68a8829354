"""The order in which to train on examples that are read in blocks.

The blocks are shuffled and laid in a ring. Each example then moves ahead by a random distance of
up to a window. So any stretch of the result draws on one window of blocks, and on all of them.

The ring's seam is read twice. Remote blocks therefore lie in a row, at whose ends the examples turn
back, so that an epoch fetches each block once.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain.datasets.readers.blocks import BlockStore
from slimtrain.datasets.readers.store import Store
from slimtrain.datasets.source import Column, Reader


class BlockOrder:
    """Shuffles the examples of a store.

    Attributes:
        windows: How many windows the blocks fill.
    """

    def __init__(self, store: BlockStore) -> None:
        counts, self._count = np.bincount(store.of_example), len(store.blocks.sizes)
        # A block is read whole, even if only a few of its examples are in the store.
        weights = store.blocks.sizes[store.of_example] / counts[store.of_example]
        self.windows = weights.sum() / store.blocks.window_bytes
        self._examples, self._is_ring = len(store), not store.blocks.is_remote
        self._blocks = Column(store.of_example, tf.int32)
        self._weights = Column(weights / store.blocks.window_bytes, tf.float64)

    def by_block(self, seed: tf.Tensor) -> tf.Tensor:
        """Returns all the examples, block after block in a random order."""
        ranks = tf.random.experimental.stateless_shuffle(tf.range(self._count), seed)
        ranks = tf.gather(ranks, self._blocks[tf.range(self._examples)])
        return tf.cast(tf.argsort(ranks, stable=True), tf.int64)

    def mixed(self, examples: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Mixes some stretch of what `by_block` gave."""
        weights = self._weights[examples]
        total = tf.reduce_sum(weights)
        seed = tf.random.fold_in(seed, 1)
        moves = tf.random.stateless_uniform(tf.shape(examples), seed, dtype=tf.float64)
        if self._is_ring:
            places = (tf.cumsum(weights) + moves * tf.minimum(total, 1)) % total
        else:
            places = total - tf.abs(total - tf.abs(tf.cumsum(weights) + moves - 0.5))
        return tf.gather(examples, tf.argsort(places, stable=True))

    def shuffled(self, seed: tf.Tensor) -> tf.Tensor:
        return self.mixed(self.by_block(seed), seed)


def blocks_of(reader: Reader) -> BlockStore | None:
    """Returns what fetches the reader's bytes in blocks, or None if each is read by itself."""
    store = getattr(reader, "store", None)
    return store.in_blocks if isinstance(store, Store) else None


def of(reader: Any) -> BlockOrder | None:
    """Returns the order for a reader, or None if it can be read in any."""
    blocks = blocks_of(reader)
    order = None if blocks is None else BlockOrder(blocks)
    return order if order and order.windows > 1 else None
