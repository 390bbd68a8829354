"""The input pipeline: from a source to batches for training and for evaluation."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from slimtrain.datasets import fallback, sampling
from slimtrain.datasets.readers.store import Example
from slimtrain.datasets.sampling import BlockOrder, ClassGroups
from slimtrain.datasets.scans import cores
from slimtrain.datasets.source import Source
from slimtrain.errors import UserError
from slimtrain.model_deploy import InputContext

Dataset: TypeAlias = tf.data.Dataset
Transform = Callable[[Example, tf.Tensor], Example]
# From a round's seed, and whether an earlier worker or this one feeds each of its positions, to the
# indices of the examples at this worker's.
Draw = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]

_OF_THE_BATCH = 1
_MOST_THREADS = 256
_CORES_IN_A_LANE = 4


def training_input(
    source: Source,
    transform: Transform,
    *,
    batch_size: int,
    seed: int,
    num_threads: int | None = None,
    num_readers: int | None = None,
    class_groups: tuple[int, int] | None = None,
    batch_transform: Transform | None = None,
) -> Callable[[InputContext], Dataset]:
    """Returns a function that makes a worker's endless batches, from the context's first step.

    The job reads one sequence of examples, which is shuffled anew for each epoch. Example `i` of a
    replica's batch is at position `(step * replicas + replica) * batch_size + i` in it, and
    `transform(example, seed)` gets the stateless seed `[seed, position]`. Nothing else has a say.

    With `class_groups=(P, K)`, the sequence has no epochs. It is made of groups of P classes by K
    examples, each drawn from the seed and its position, and a batch holds whole groups.

    Large data that is read in blocks is shuffled within a moving window of them, and each worker
    takes blocks of its own. That sequence depends on the number of workers too.

    `batch_transform(batch, seed)` comes last. Its seed follows from the batch's first position.
    """
    _check_positive(batch_size=batch_size, num_threads=num_threads, num_readers=num_readers)
    groups = _class_groups(source, *class_groups, batch_size) if class_groups else None
    blocks = None if groups else sampling.find_block_order(source.reader)
    count = math.prod(class_groups) if class_groups else source.num_examples

    def finish(slot: tuple[tf.Tensor, tf.Tensor], attempt: tuple) -> Example:
        position, index = slot
        example_seed = _seed(seed, position)
        return transform(fallback.or_substitute(source, index, attempt, example_seed), example_seed)

    def finish_batch(position: tf.Tensor, batch: Example) -> Example:
        assert batch_transform
        # The first example has used the position's own seed.
        return batch_transform(batch, tf.random.fold_in(_seed(seed, position), _OF_THE_BATCH))

    def dataset_fn(context: InputContext) -> Dataset:
        if blocks:
            draw = _in_blocks(blocks, context.num_input_pipelines)
        else:
            draw = _for_all(groups or functools.partial(_shuffled, source.num_examples))
        slots = _training_slots(draw, count, batch_size, seed, context)
        examples = _read(source, slots, finish, num_readers, num_threads)
        batches = examples.batch(batch_size, drop_remainder=True)
        if batch_transform:
            firsts = slots.map(lambda position, _: position).shard(batch_size, 0)
            batches = Dataset.zip(firsts, batches).map(finish_batch)
        endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
        return _prefetched(batches.apply(endless), stays_here=bool(blocks))

    return dataset_fn


def evaluation_input(
    source: Source,
    transform: Transform,
    *,
    batch_size: int,
    num_threads: int | None = None,
    num_readers: int | None = None,
    shard: tuple[int, int] = (0, 1),
) -> Dataset:
    """Returns each readable example once, in order, with its "index". The last batch may be short.

    With `shard=(k, n)`, it returns only examples k, k + n, k + 2n and so on.
    """
    _check_positive(batch_size=batch_size, num_threads=num_threads, num_readers=num_readers)
    first, stride = shard
    if not 0 <= first < stride:
        raise UserError(f"there is no shard {first} of {stride}. Number the shards from 0.")

    def recover(slot: tuple, attempt: tuple) -> tuple[tf.Tensor, tf.Tensor, Example]:
        return slot[1], *fallback.or_read_slowly(source, slot[1], attempt)

    def finish(index: tf.Tensor, was_read: tf.Tensor, example: Example) -> Example:
        return {**transform(example, _seed(0, index)), "index": index}

    indices = Dataset.range(first, source.num_examples, stride)
    if source.is_refilled:
        indices = Dataset.range(1).flat_map(lambda _: Dataset.range(first, _count(source), stride))
    slots = indices.enumerate()
    examples = _read(source, slots, recover, num_readers, num_readers)
    readable = examples.filter(lambda index, was_read, example: was_read)
    return _prefetched(readable.map(finish, num_threads or tf.data.AUTOTUNE).batch(batch_size))


@tf.autograph.experimental.do_not_convert
def _count(source: Source) -> tf.Tensor:
    """Returns the number of examples at the time when the graph runs."""
    count = tf.numpy_function(lambda: np.int64(source.num_examples), [], tf.int64)
    return tf.ensure_shape(count, [])


def _read(
    source: Source,
    slots: Dataset,
    finish: Callable[[tuple, tuple], Any],
    num_readers: int | None,
    num_threads: int | None,
) -> Dataset:
    """Returns `finish(slot, attempt to read it)` for each (position, index), in their order.

    One thread sorts out the attempts that failed, and keeps up with only a few cores. So more cores
    form several lanes, which take the slots in turn. Blocks must be visited in one order.
    """
    counts = [count or cores() for count in (num_readers, num_threads)]
    is_in_blocks = source.reader.block_layout is not None
    lanes = 1 if is_in_blocks else min(math.ceil(cores() / _CORES_IN_A_LANE), *counts)

    def lane(slots: Dataset, readers: int, threads: int) -> Dataset:
        attempts = fallback.try_reading(source, slots.map(lambda _, index: index), readers)
        return Dataset.zip(slots, attempts).map(finish, threads)

    if lanes == 1:
        return lane(slots, num_readers or tf.data.AUTOTUNE, num_threads or tf.data.AUTOTUNE)
    shares = [math.ceil(count / lanes) for count in counts]
    return Dataset.range(lanes).interleave(lambda k: lane(slots.shard(lanes, k), *shares), lanes)


def _shuffled(count: int, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.experimental.stateless_shuffle(tf.range(count, dtype=tf.int64), seed)


def _for_all(sequence: Callable[[tf.Tensor], tf.Tensor]) -> Draw:
    """Every worker draws the whole of `sequence(seed)`, and takes what is at its positions."""
    return lambda seed, is_earlier, is_ours: sequence(seed)[is_ours]


def _in_blocks(order: BlockOrder, workers: int) -> Draw:
    def draw(seed: tf.Tensor, is_earlier: tf.Tensor, is_ours: tf.Tensor) -> tf.Tensor:
        start, count = tf.math.count_nonzero(is_earlier), tf.math.count_nonzero(is_ours)
        return order.mixed(order.by_block(seed)[start : start + count], seed)

    # A share of less than a window would be poorly mixed.
    return draw if order.windows >= workers else _for_all(order.shuffled)


def _class_groups(
    source: Source, classes: int, per_class: int, batch_size: int
) -> Callable[[tf.Tensor], tf.Tensor]:
    if min(classes, per_class) < 1 or batch_size % (classes * per_class):
        raise UserError(
            f"a batch of {batch_size} cannot be made of groups of {classes} by {per_class}. Give "
            "class_groups two counts whose product divides it."
        )
    return ClassGroups(source, classes, per_class).draw


def _training_slots(
    draw: Draw, count: int, batch_size: int, seed: int, context: InputContext
) -> Dataset:
    """Returns (position, index of the example there) for the positions that a worker feeds.

    The sequence is made of rounds, each of `count` positions.
    """
    per_step = batch_size * context.num_replicas_in_sync
    start = context.first_step * per_step
    replicas = context.replicas

    def slots_in_round(number: tf.Tensor) -> Dataset:
        positions = number * count + tf.range(count, dtype=tf.int64)
        replica = positions % per_step // batch_size
        is_earlier = replica < replicas.start
        is_ours = ~is_earlier & (replica < replicas.stop)
        # Negative numbers keep the rounds' seeds apart from those of the positions.
        positions, indices = positions[is_ours], draw(_seed(seed, -1 - number), is_earlier, is_ours)
        is_to_come = positions >= start
        return Dataset.from_tensor_slices((positions[is_to_come], indices[is_to_come]))

    return Dataset.range(start // count, tf.int64.max).flat_map(slots_in_round)


def _seed(seed: int, number: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.constant(seed, tf.int64), number])


def _prefetched(batches: Dataset, stays_here: bool = False) -> Dataset:
    options = tf.data.Options()
    if stays_here:
        # This process holds one window of blocks, and could not serve several workers' pipelines.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.FAIL
    options.deterministic = True
    # Closing an iterator can wait for the tuner's next turn, for about as long as it has been open.
    # Untuned, a parallel stage keeps the number of threads that it starts with: one for each core.
    options.autotune.enabled = False
    options.autotune.initial_parallelism = _MOST_THREADS
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return batches.prefetch(2).with_options(options)


def _check_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise UserError(f"{name} is {count}. Set it to 1 or more.")
