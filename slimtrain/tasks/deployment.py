"""From flags to devices, a cluster and a precision."""

import contextlib
from collections.abc import Iterator

import keras

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.deployment import Deployment, Devices
from slimtrain.model_deploy import DeploymentConfig, cluster
from slimtrain.model_deploy.config import check_counts
from slimtrain.tasks.optimization import warn_of_unused


def on_this_machine(options: Devices) -> DeploymentConfig:
    _check_master(options)
    return DeploymentConfig(
        options.num_clones, options.clone_on_cpu, tpu=options.tpu, standalone=True
    )


def on_cluster(options: Deployment) -> DeploymentConfig:
    _check_master(options)
    return DeploymentConfig(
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
    )


def rehearsed(options: Deployment) -> tuple[DeploymentConfig, int]:
    """Returns this machine's devices, and the workers that would share a step. Contacts no one."""
    _check_master(options)
    job, task, servers = options.job_name, options.task, options.num_ps_tasks
    found = cluster.find(options.worker_hosts or (), options.ps_hosts or (), job, task, servers)
    check_counts(found, job, task, options.worker_replicas, 0 if options.sync_replicas else servers)
    together = found and (options.sync_replicas or not found.tasks("ps"))
    if options.tpu:
        log.warning("a dry run does not reach the TPU, so this plan is for one of its cores.")
    config = DeploymentConfig(options.num_clones, options.clone_on_cpu, standalone=True)
    return config, len(found.trainers) if found and together else 1


def replicas_to_aggregate(options: Deployment, workers: int) -> int:
    """Returns the number of workers' gradients in a step under `--sync_replicas`, and else 1."""
    if not options.sync_replicas:
        warn_of_unused(options, ["replicas_to_aggregate"], (), "without --sync_replicas")
        return 1
    count = options.stated("replicas_to_aggregate") or workers
    if count % workers:
        raise UserError(
            f"--replicas_to_aggregate={count} with {errors.counted(workers, 'worker')}: every "
            "worker takes part in every step, and none is a backup. Leave the flag out, or start "
            f"{errors.counted(count, 'worker')}."
        )
    return count


@contextlib.contextmanager
def precision(name: str) -> Iterator[None]:
    """Layers that are made in here compute in this precision."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _check_master(options: Devices) -> None:
    if options.master not in ("", "local"):
        raise UserError(
            f"--master={options.master} names a session's server, and there are no sessions. Name "
            "a cluster with TF_CONFIG or with --worker_hosts and --task, and a TPU with --tpu."
        )
