"""Orders of training examples other than a plain shuffle: by blocks, and P classes by K."""

import numpy as np
import tensorflow as tf

from slimtrain import errors
from slimtrain.datasets.reader import Reader
from slimtrain.datasets.readers.store import BlockLayout, GraphArray
from slimtrain.datasets.source import Source
from slimtrain.errors import UserError


class BlockOrder:
    """Shuffles examples that are read in blocks.

    The blocks are shuffled and laid in a ring. Each example then moves ahead by a random distance
    of up to a window. So any stretch of the result draws on one window of blocks, and on all of
    them. The ring's seam is read twice. Remote blocks therefore lie in a row, at whose ends the
    examples turn back, so that an epoch fetches each block once.

    Attributes:
        windows: How many windows the blocks fill.
    """

    def __init__(self, layout: BlockLayout) -> None:
        counts, self._count = np.bincount(layout.of_example), len(layout.sizes)
        # A block is read whole, even if only a few of its examples are wanted.
        weights = layout.sizes[layout.of_example] / counts[layout.of_example]
        self.windows = weights.sum() / layout.window_bytes
        self._examples, self._is_ring = len(layout.of_example), not layout.is_remote
        self._blocks = GraphArray(layout.of_example, tf.int32)
        self._weights = GraphArray(weights / layout.window_bytes, tf.float64)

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


def find_block_order(reader: Reader) -> BlockOrder | None:
    """Returns the order for a reader, or None if it can be read in any."""
    order = (layout := reader.block_layout) and BlockOrder(layout)
    return order if order and order.windows > 1 else None


class ClassGroups:
    """Draws `classes` different classes, and `per_class` examples of each.

    The examples differ too, unless their class has too few. Then they take turns.
    """

    def __init__(self, source: Source, classes: int, per_class: int) -> None:
        if source.labels is None or source.labels.ndim > 1:
            raise UserError(f"{source.description} has no labels to draw classes from. Add them.")
        counts = np.unique(source.labels, return_counts=True)[1]
        if len(counts) < classes:
            raise UserError(
                f"a batch is to hold {classes} classes of {per_class} images, and "
                f"{source.description} has {errors.counted(len(counts), 'class', 'classes')}. "
                f"Lower the batch size to {len(counts) * per_class}, or take more images of each."
            )
        self._classes, self._per_class = classes, per_class
        self._present, self._longest = len(counts), int(counts.max())
        self._by_class = GraphArray(np.argsort(source.labels, kind="stable"), tf.int64)
        self._starts = GraphArray(np.cumsum(counts) - counts, tf.int32)
        self._counts = GraphArray(counts, tf.int32)

    def draw(self, seed: tf.Tensor) -> tf.Tensor:
        """Returns the indices of a group, class by class."""
        class_seed, example_seed = tf.unstack(tf.random.split(seed))
        order = tf.random.experimental.stateless_shuffle(tf.range(self._present), class_seed)
        chosen = order[: self._classes]
        counts = self._counts[chosen]
        draws = tf.random.stateless_uniform([self._classes, self._longest], example_seed)
        draws = tf.where(tf.sequence_mask(counts, self._longest), draws, -1.0)
        winners = tf.math.top_k(draws, min(self._per_class, self._longest)).indices
        members = tf.gather(winners, tf.range(self._per_class) % counts[:, None], batch_dims=1)
        return self._by_class[tf.reshape(self._starts[chosen][:, None] + members, [-1])]
