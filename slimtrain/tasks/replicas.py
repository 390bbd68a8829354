"""From flags to the devices and the workers that compute, and to the size of their steps."""

import dataclasses
import math
from typing import Self

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.devices import Deployment, Devices
from slimtrain.flags.optimizer import Schedule
from slimtrain.flags.train import Training
from slimtrain.model_deploy import DeploymentConfig, cluster
from slimtrain.model_deploy.config import check_counts


def on_this_machine(options: Devices) -> DeploymentConfig:
    config = DeploymentConfig(
        options.num_clones, options.clone_on_cpu, tpu=options.tpu, standalone=True
    )
    log.info("%s", config.hardware)
    return config


@dataclasses.dataclass(frozen=True)
class Replicas:
    """The clones and the workers that take each step of a run.

    Attributes:
        config: This process's devices, and its cluster.
        workers: Those that take each step together. A dry run's `config` does not know of them.
        aggregated: The workers' gradients in a step under `--sync_replicas`, and else 1.
    """

    config: DeploymentConfig
    workers: int
    aggregated: int

    @classmethod
    def join(cls, options: Deployment) -> Self:
        """Takes this machine's devices, and waits for the rest of the cluster."""
        config = DeploymentConfig(
            options.num_clones,
            options.clone_on_cpu,
            options.task,
            options.worker_replicas,
            options.num_ps_tasks,
            worker_hosts=options.worker_hosts or (),
            ps_hosts=options.ps_hosts or (),
            job_name=options.job_name,
            sync_replicas=options.sync_replicas,
            tpu=options.tpu,
            cluster_timeout_secs=options.cluster_timeout_secs,
            expose_cluster_ports=options.expose_cluster_ports,
        )
        return cls(config, config.num_workers, _aggregated(options, config.num_workers))

    @classmethod
    def rehearse(cls, options: Deployment) -> Self:
        """Takes this machine's devices, and counts the other workers. Contacts no one."""
        job, task, servers = options.job_name, options.task, options.num_ps_tasks
        found = cluster.find(options.worker_hosts or (), options.ps_hosts or (), job, task, servers)
        used = 0 if options.sync_replicas else servers
        check_counts(found, job, task, options.worker_replicas, used)
        together = found and (options.sync_replicas or not found.tasks("ps"))
        if options.tpu:
            log.warning("a dry run does not reach the TPU, so this plan is for one of its cores.")
        config = DeploymentConfig(options.num_clones, options.clone_on_cpu, standalone=True)
        workers = len(found.trainers) if found and together else 1
        return cls(config, workers, _aggregated(options, workers))

    @property
    def total_clones(self) -> int:
        return self.config.num_clones * self.workers

    def parts(self, options: Training) -> int:
        """Returns the batches that each clone works through in one step."""
        return options.gradient_accumulation_steps * max(self.aggregated // self.workers, 1)

    def global_batch(self, options: Training) -> int:
        """Returns the examples in one step."""
        return options.batch_size * self.parts(options) * self.total_clones

    def normalized_together(self, options: Training) -> int:
        """Returns the examples that batch norm sees at a time."""
        return options.batch_size * (self.total_clones if options.sync_batch_norm else 1)

    def step_limit(self, options: Training, examples: int) -> int | None:
        """Returns the step at which a run ends, whether its length is in steps or in epochs."""
        if options.num_epochs is None:
            return options.max_number_of_steps
        return math.ceil(round(options.num_epochs * examples / self.global_batch(options), 6))

    def schedule_epoch(self, options: Training, examples: int) -> float:
        """Returns the steps in an epoch of the schedule. Clones do not shorten that of slim's."""
        if isinstance(options, Schedule) and options.learning_rate_decay_type == "cosine":
            return examples / self.global_batch(options)
        return examples / options.batch_size / self.aggregated / options.gradient_accumulation_steps


def _aggregated(options: Deployment, workers: int) -> int:
    if not options.sync_replicas:
        return 1
    count = options.replicas_to_aggregate or workers
    if count % workers:
        raise UserError(
            f"--replicas_to_aggregate={count} with {errors.counted(workers, 'worker')}: every "
            "worker takes part in every step, and none is a backup. Leave the flag out, or start "
            f"{errors.counted(count, 'worker')}."
        )
    return count
