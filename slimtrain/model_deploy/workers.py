"""Synchronous workers, on `MultiWorkerMirroredStrategy`."""

import itertools
import json
import os
import signal
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.model_deploy import loopback, nvidia, peers
from slimtrain.model_deploy.cluster import Cluster

# Gradients travel in packs: one ring for each small tensor would cost more than the bytes do.
_BYTES_PER_PACK = 16 * 2**20
# The strategy numbers its own groups of devices from 1.
_GROUP_OF_HOSTS = 2**20
# A value of so many bytes travels in one round, as the one that each step needs does.
_SHORT = 48


class Workers:
    """Joins this process to the synchronous workers. The constructor waits for the others.

    Attributes:
        uses_nccl: Whether gradients go from GPU to GPU, and not through the hosts.
    """

    def __init__(
        self, cluster: Cluster, gpus: Sequence[tf.config.PhysicalDevice], timeout: float
    ) -> None:
        self.others = [task for task in cluster.trainers if task != cluster.me]
        self._index = cluster.trainers.index(cluster.me)
        self._rounds = itertools.count(1)
        host = loopback.own_host(cluster)
        with peers.standing_in(cluster.me, host):
            peers.wait_for(self.others, timeout)
        jobs = {job: cluster.jobs.get(job, ()) for job in ("chief", "worker")}
        if host:
            # NCCL opens ports of its own.
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "=lo")
        options = tf.distribute.experimental.CommunicationOptions(_BYTES_PER_PACK)
        # A task that has started again may meet others that have yet to end.
        with peers.explaining_loss(self.others):
            with loopback.serving_on(host):
                self.strategy = tf.distribute.MultiWorkerMirroredStrategy(
                    cluster.resolver(jobs, cluster.job, len(gpus)), options
                )
            # The strategy's own handler would swallow a SIGTERM that comes before the loop begins.
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
            everyones = self.exchange([nvidia.identity(gpu) for gpu in gpus])
        self.uses_nccl = _suit_nccl(everyones)
        if self.uses_nccl:
            # Left to choose, TensorFlow never takes NCCL. It reads the options as it traces a step.
            options.implementation = tf.distribute.experimental.CommunicationImplementation.NCCL

    def exchange(self, value: Any) -> list[Any]:
        """Returns the value of each worker, in order. It must suit JSON."""
        text = json.dumps(value).encode()
        lengths, texts = self._gather(text, _SHORT)
        if max(lengths) > _SHORT:
            _, texts = self._gather(text, max(lengths))
        return [json.loads(text) for text in texts]

    def _gather(self, text: bytes, size: int) -> tuple[list[int], list[bytes]]:
        """Returns the length of each worker's text, and its first `size` bytes.

        This stays on the CPUs. The strategy's `gather` would wait for the step on the GPUs.
        """
        words = np.frombuffer(text[:size].ljust(size + -size % 8), np.int64)
        with tf.device("CPU:0"):
            rows = tf.raw_ops.CollectiveGatherV2(
                input=np.concatenate([[self._index, len(text)], words])[None],
                group_size=len(self.others) + 1,
                group_key=_GROUP_OF_HOSTS,
                instance_key=next(self._rounds),
                ordering_token=[],
            ).numpy()
        rows = rows[np.argsort(rows[:, 0])]
        return rows[:, 1].tolist(), [row[2:].tobytes() for row in rows]


def _suit_nccl(gpus_of_workers: Sequence[Sequence[str]]) -> bool:
    if len(set(map(len, gpus_of_workers))) > 1:
        counts = [errors.counted(len(gpus), "GPU") for gpus in gpus_of_workers]
        lines = [f"worker {i}: {count}" for i, count in enumerate(counts) if count != counts[0]]
        raise UserError(
            f"the chief computes on {counts[0]}, and other workers do not:\n"
            f"{errors.listing(lines)}\nRun `slimtrain doctor` on their machines."
        )
    gpus = list(itertools.chain(*gpus_of_workers))
    if len(set(gpus)) < len(gpus):
        log.info("Some workers share a GPU, which NCCL forbids. Gradients go through the hosts.")
        return False
    return bool(gpus)
