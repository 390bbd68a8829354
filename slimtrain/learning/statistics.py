"""Batch norm's moving statistics across replicas."""

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from slimtrain.layers.batch_norms import AnyNorm
from slimtrain.learning.state import assign, assign_add


@contextlib.contextmanager
def moved_by_every_worker(
    norms: Sequence[AnyNorm], clones: int, passes: int
) -> Iterator[list[tf.Tensor]]:
    """Wraps a replica's forward pass, so that the first clones of all workers move them in turn.

    That is what `sync_replicas` did. If worker i of n would move a statistic by `delta[i]` alone,
    then in turn they move it by the sum of `decay ** (n - 1 - i) * delta[i]`. With several
    forward `passes` in a step, `decay` is that of them all.

    The statistics stay as they were. The yielded list gets what `move` takes, once it has been
    averaged over the replicas.
    """
    statistics = [(norm.decay**passes, value) for norm in norms for value in norm.statistics]
    before = [tf.identity(value) for _, value in statistics]
    moves: list[tf.Tensor] = []
    yield moves
    if not statistics:
        return
    context = tf.distribute.get_replica_context()
    replica, count = context.replica_id_in_sync_group, context.num_replicas_in_sync
    later = tf.cast((count - 1 - replica) // clones, tf.float32)
    weight = tf.cast(replica % clones == 0, tf.float32) * count
    for (decay, value), old in zip(statistics, before, strict=True):
        moves.append((value - old) * decay**later * weight)
        assign(value, old)


def move(norms: Sequence[AnyNorm], moves: Sequence[tf.Tensor]) -> None:
    for value, delta in zip((x for norm in norms for x in norm.statistics), moves, strict=True):
        assign_add(value, delta)
