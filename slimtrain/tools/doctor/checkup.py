"""Runs the checks, printing each result at once so that a hang shows where it happened."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Iterator

import keras
import tensorflow as tf

import slimtrain
from slimtrain import console, errors, nets
from slimtrain.errors import UserError
from slimtrain.flags.doctor import Doctor
from slimtrain.model_deploy import DeploymentConfig, cluster, nvidia
from slimtrain.tools.doctor import Finding, agreement, speed, storage

_ACCELERATOR_PACKAGES = ("nvidia-cudnn-cu12", "nvidia-nccl-cu12", "tensorflow-tpu", "libtpu")


def examine(options: Doctor) -> int:
    """Prints the report, and returns the exit status."""
    faults = 0
    for finding in _findings(options):
        console.show(finding)
        faults += finding.is_sound is False
    console.show(f"Found {errors.counted(faults, 'fault')}." if faults else "All is well.")
    return int(faults > 0)


def _findings(options: Doctor) -> Iterator[Finding]:
    if nets.spec(options.model_name).frames:
        raise UserError(f"{options.model_name} takes video. Time a net that takes images.")
    yield Finding("Versions", _versions())
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus and (reason := nvidia.why_unusable()):
        yield Finding("GPU", f"There is one, but {reason}", is_sound=False)
    config = _deploy(options, len(gpus))
    yield Finding("Devices", f"{config.hardware} {os.cpu_count()} CPU cores. Strategy: {config}.")
    with config.explaining_lost_tasks():
        yield from agreement.compare_with_cpu(config, options.jit_compile)
        if options.train_dir:
            yield from storage.check_folder(options.train_dir, config)
        yield from speed.time_step_and_input(options, config)


def _versions() -> str:
    versions = {
        "slimtrain": slimtrain.__version__,
        "Python": platform.python_version(),
        "TensorFlow": tf.__version__,
        "Keras": keras.__version__,
    }
    for package in _ACCELERATOR_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _deploy(options: Doctor, gpus: int) -> DeploymentConfig:
    hosts = options.worker_hosts or ()
    is_alone = not (hosts or options.join_cluster)
    if not is_alone:
        found = cluster.find(hosts, (), "worker", options.task, 0)
        if not found or found.tasks("ps"):
            raise UserError(
                "--join_cluster needs synchronous workers, and the environment names "
                f"{'servers' if found else 'none'}. Start one with srun or `slimtrain launch`."
            )
    return DeploymentConfig(
        options.num_clones or (max(gpus, 1) if is_alone and not options.tpu else 1),
        replica_id=options.task,
        worker_hosts=hosts,
        tpu=options.tpu,
        standalone=is_alone,
    )
