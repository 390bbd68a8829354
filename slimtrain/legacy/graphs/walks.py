"""Walks over a graph. None recurses, since a net can be thousands of ops deep."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TypeVar

import tensorflow as tf

T = TypeVar("T", bound=Hashable)


def post_order(
    roots: Iterable[T], neighbours: Callable[[T], Iterable[T]], skipped: Container[T] = ()
) -> Iterator[T]:
    """Yields each item that the roots lead to, once, and after all of its neighbours.

    `skipped` is looked at as the walk goes, so it may grow with what was yielded.
    """
    seen: set[T] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, is_ready = stack.pop()
        if item in skipped:
            continue
        if is_ready:
            yield item
        elif item not in seen:
            seen.add(item)
            stack += [(item, True), *((other, False) for other in reversed(list(neighbours(item))))]


def producers(op: tf.Operation) -> list[tf.Operation]:
    """Returns the ops that produce an op's inputs."""
    return [tensor.op for tensor in op.inputs]


def sources(op: tf.Operation) -> list[tf.Operation]:
    """Returns an op's control inputs, and the ops that produce its inputs."""
    return [*op.control_inputs, *producers(op)]


def consumers(op: tf.Operation) -> list[tf.Operation]:
    return [consumer for tensor in op.outputs for consumer in tensor.consumers()]


def ancestors(tensors: Iterable[tf.Tensor]) -> list[tf.Operation]:
    """Returns the ops that compute the tensors, in topological order."""
    return list(post_order([tensor.op for tensor in tensors], sources))
