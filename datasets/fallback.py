"""Reads examples in the graph, and falls back to Python for the few that fail there."""

import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from slimtrain.datasets.readers.store import Example
from slimtrain.datasets.source import Source

Dataset: TypeAlias = tf.data.Dataset
# An index, and its example if that can be read.
Found: TypeAlias = tuple[np.int64, dict[str, np.ndarray] | None]

# AutoGraph would rewrite the inner functions too, which run outside the graph.
_plain_python = tf.autograph.experimental.do_not_convert


def try_reading(source: Source, indices: Dataset, num_readers: int) -> Dataset:
    """Returns (was read, example) for each index. One that fails to be read is left blank.

    A graph cannot catch an error, and `ignore_errors` drops the element without a trace. So a blank
    follows every attempt, and the result is whatever precedes each blank: the example, or else the
    blank before.
    """
    finish = _plain_python(lambda read, index: (True, source.read_with(read, index)))
    attempts = source.reader.read_each(indices, finish, num_readers)
    blank = (False, {key: _blank(spec) for key, spec in attempts.element_spec[1].items()})
    blanks = Dataset.from_tensors(blank).repeat()
    alternating = Dataset.choose_from_datasets([attempts, blanks], Dataset.range(2).repeat())
    pairs = alternating.ignore_errors().scan(blank, _with_previous)
    return pairs.filter(lambda _, is_blank: is_blank).map(lambda previous, _: previous)


def _blank(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.zeros([size or 0 for size in spec.shape], spec.dtype)


def _with_previous(previous: tuple, current: tuple) -> tuple:
    return current, (previous, ~current[0])


@_plain_python
def or_read_slowly(
    source: Source, index: tf.Tensor, attempt: tuple[tf.Tensor, Example]
) -> tuple[tf.Tensor, Example]:
    """Returns the attempt if it worked, else Python's, which is (False, blank) if it fails too."""
    return _or_else(source, attempt, lambda index: (index, source.read_slowly(int(index))), index)


@_plain_python
def or_substitute(
    source: Source, index: tf.Tensor, attempt: tuple[tf.Tensor, Example], seed: tf.Tensor
) -> Example:
    """Like `or_read_slowly`, but `seed` chooses another example in place of an unreadable one."""

    def first_readable(index: np.int64, seed: np.ndarray) -> Found:
        generator = np.random.default_rng(seed.astype(np.uint64))
        draws = (generator.integers(source.num_examples) for _ in itertools.count())
        for candidate in itertools.chain([index], draws):
            if (example := source.read_slowly(int(candidate))) is not None:
                return candidate, example
            if len(source.unreadable) == source.num_examples:
                break
        raise source.unreadable_error()

    return _or_else(source, attempt, first_readable, index, seed)[1]


def _or_else(
    source: Source,
    attempt: tuple[tf.Tensor, Example],
    read: Callable[..., Found],
    *arguments: tf.Tensor,
) -> tuple[tf.Tensor, Example]:
    was_read, example = attempt
    dtypes = {key: value.dtype.as_numpy_dtype for key, value in example.items()}
    blank = {key: np.zeros([size or 0 for size in value.shape]) for key, value in example.items()}

    def read_flat(*values: np.ndarray) -> list:
        index, found = read(*values)
        arrays = [np.asarray((found or blank)[key], dtype) for key, dtype in dtypes.items()]
        return [np.int64(index), found is not None, *arrays]

    def in_python() -> tuple[tf.Tensor, Example]:
        index, found, *values = tf.numpy_function(
            read_flat, arguments, [tf.int64, tf.bool, *dtypes.values()], stateful=False
        )
        parts = {
            key: tf.ensure_shape(value, example[key].shape)
            for key, value in zip(dtypes, values, strict=True)
        }
        tf.cond(found, lambda: source.keep(tf.ensure_shape(index, []), parts), lambda: None)
        return tf.ensure_shape(found, []), parts

    return tf.cond(was_read, lambda: attempt, in_python)
