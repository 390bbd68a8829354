"""Asynchronous workers, on `ParameterServerStrategy`.

The chief hands each step to a free worker. Workers and servers only serve.
Without a `chief` job, worker 0 is the chief and a worker too, as slim's task 0 was.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from slimtrain import internals
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.model_deploy import dead_links, loopback, peers, worker_input
from slimtrain.model_deploy.cluster import Cluster

# The chief waits for all workers to log, save and check the loss. Each takes so many steps between.
_STEPS_PER_WORKER = 5
_CHIEF_GONE_SECONDS = 10


class _ClusterCoordinator(tf.distribute.coordinator.ClusterCoordinator):
    def __del__(self) -> None:
        """Does nothing: TensorFlow's own waits for a lost worker, and would block the exit."""


class Coordinator:
    """The chief's side. Making it waits for every worker and server."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        if not cluster.tasks("worker"):
            raise UserError(f"{cluster.origin} names servers and no worker. Add at least one.")
        host = loopback.own_host(cluster)
        serving = [task for task in cluster.tasks("worker", "ps") if task != cluster.me]
        with peers.standing_in(cluster.me, host):
            peers.wait_for(serving, timeout)
        dead_links.watch(serving)
        self.others = cluster.tasks("ps")
        jobs = {job: cluster.jobs.get(job, ()) for job in ("chief", "worker", "ps")}
        _report_lost_workers()
        with loopback.serving_on(host):
            if cluster.job == "worker":
                self._server = _start_server(cluster)
                jobs["chief"] = [f"{cluster.me.address.rpartition(':')[0]}:{peers.free_port()}"]
            # The strategy asks the workers for their GPUs, so the chief needs none.
            self.strategy = tf.distribute.ParameterServerStrategy(
                cluster.resolver(jobs, "chief", 0)
            )
        if (count := self.strategy.num_replicas_in_sync) > 1:
            raise UserError(
                f"each worker offers {count} GPUs, and would apply every batch {count} times. "
                "Start the workers with the chief's command, which gives each of them one."
            )
        self.gpus = sum("/job:worker/" in x.name for x in tf.config.list_logical_devices("GPU"))
        self.num_workers = len(jobs["worker"])
        self.steps_at_once = _STEPS_PER_WORKER * self.num_workers
        self._coordinator = _ClusterCoordinator(self.strategy)

    def iterators(self, dataset_for: Callable[[int], tf.data.Dataset], element_spec: Any) -> Any:
        """Returns an argument for `run`, which each worker gets as an iterator of its dataset."""
        return worker_input.iterators(self._coordinator, dataset_for, element_spec)

    def run(self, function: Callable[[Any], Any], arguments: Sequence[Any]) -> Any:
        """Has the workers call `function` once on each argument, and returns the last result."""
        results = [self._coordinator.schedule(function, (argument,)) for argument in arguments]
        self._coordinator.join()
        return results[-1].fetch()


def serve(cluster: Cluster, timeout: float) -> NoReturn:
    """Serves the chief for as long as it lives, and then ends the process."""
    chief, host = cluster.trainers[0], loopback.own_host(cluster)
    with peers.standing_in(cluster.me, host):
        pass
    _report_lost_workers()
    with loopback.serving_on(host):
        _server = _start_server(cluster)
    log.info("Serving as %s. The chief, %s, writes the log.", cluster.me, chief)
    if cluster.job == "worker":
        dead_links.watch(cluster.tasks("ps"))
    peers.wait_for([chief], timeout)
    peers.wait_until_gone(chief, _CHIEF_GONE_SECONDS)
    log.info("The chief has ended.")
    raise SystemExit(0)


def _start_server(cluster: Cluster) -> tf.distribute.Server:
    jobs = {job: list(hosts) for job, hosts in cluster.jobs.items() if hosts and job != "evaluator"}
    # Without this config a server takes every GPU, and the strategy makes a replica of each.
    config = internals.runtime_config()
    return tf.distribute.Server(jobs, cluster.job, cluster.index, "grpc", config)


def _report_lost_workers() -> None:
    """Has gRPC fail a call to a lost worker, so that its step goes to another."""
    os.environ.setdefault("GRPC_FAIL_FAST", "use_caller")
