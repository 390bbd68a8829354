"""The devices of one machine: which of them a process takes, and the strategies for them."""

import contextlib
import functools
from collections.abc import Iterator

import tensorflow as tf

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.model_deploy import nvidia

Gpus = list[tf.config.PhysicalDevice]

# The first NVIDIA GPUs with TF32 and bfloat16.
_AMPERE = (8, 0)


def usable_gpus(num_clones: int, clone_on_cpu: bool) -> Gpus:
    """Returns the GPUs that there are for the clones: at least one each, or none."""
    present = tf.config.get_visible_devices("GPU")
    if not (clone_on_cpu or tf.config.list_physical_devices("GPU")):
        _warn_of_an_idle_gpu()
    if clone_on_cpu or not present:
        # Once TensorFlow has started, the strategy alone keeps the work off the GPUs.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
        return []
    if num_clones > len(present):
        raise UserError(
            f"{num_clones} clones need a GPU each, and there "
            f"{'is' if len(present) == 1 else 'are'} {errors.counted(len(present), 'GPU')}. Lower "
            "--num_clones, or add --clone_on_cpu."
        )
    return present


def take_gpus(num_clones: int, clone_on_cpu: bool, place: int, tasks: int) -> Gpus:
    """Returns the GPUs of one among so many `tasks` on this machine, and hides the others.

    The tasks take them in turn. If they run out, either a scheduler has shown each task only its
    own, or some are shared. So no task among several takes more memory than it needs.
    """
    if not (present := usable_gpus(num_clones, clone_on_cpu)):
        return []
    own = [present[(place * num_clones + i) % len(present)] for i in range(num_clones)]
    tf.config.set_visible_devices(own, "GPU")
    for gpu in own if tasks > 1 else ():
        tf.config.experimental.set_memory_growth(gpu, True)
    return own


def name_of(gpus: Gpus) -> str:
    """Returns "2 GPUs (NVIDIA H100)", or "the CPU" for none."""
    details = map(tf.config.experimental.get_device_details, gpus)
    names = dict.fromkeys(each.get("device_name", "unnamed") for each in details)
    return f"{errors.counted(len(gpus), 'GPU')} ({', '.join(names)})" if gpus else "the CPU"


def are_recent(gpus: Gpus) -> list[bool]:
    """Returns for each GPU whether it supports TF32 and bfloat16."""
    details = map(tf.config.experimental.get_device_details, gpus)
    return [each.get("compute_capability", ()) >= _AMPERE for each in details]


@contextlib.contextmanager
def tensor_float_32(is_allowed: bool) -> Iterator[None]:
    """Sets, within the context, whether a GPU or TPU may round the inputs of float32 products."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(is_allowed)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """In this context, or a function that it decorates, float32 products are not rounded further.

    Outside it, recent GPUs round their factors to TF32 and a TPU to bfloat16, which is faster
    and leaves about three digits. For a `tf.function`, it counts where that is first called.
    """
    with tensor_float_32(False):
        yield


def local_strategy(num_clones: int, clone_on_cpu: bool, gpus: Gpus) -> tf.distribute.Strategy:
    if num_clones == 1:
        if gpus or not tf.config.get_visible_devices("GPU"):
            return tf.distribute.get_strategy()
        return tf.distribute.OneDeviceStrategy("CPU:0")
    if gpus:
        return tf.distribute.MirroredStrategy([f"GPU:{i}" for i in range(num_clones)])
    if not clone_on_cpu:
        log.info("There is no GPU, so the %d clones share the CPU.", num_clones)
    _split_cpu(num_clones)
    # The default, a ring of collective ops, clashes with that of any earlier strategy.
    return tf.distribute.MirroredStrategy(
        [f"CPU:{i}" for i in range(num_clones)], tf.distribute.ReductionToOneDevice()
    )


def tpu_strategy(name: str) -> tf.distribute.Strategy:
    """Connects to a TPU. Only this makes a resolver, which may ask Google Cloud for an address."""
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (ValueError, ImportError, RuntimeError, tf.errors.OpError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(
            f"cannot use the TPU {name!r}: {reason}\nOn a TPU VM, give --tpu=local, and install "
            "TensorFlow's TPU build over the usual one. In slimtrain's clone, run:\n"
            '  pip install ".[tpu]"\n'
            "  pip install --force-reinstall --no-deps tensorflow-tpu==2.20.0"
        ) from error


@functools.cache
def _warn_of_an_idle_gpu() -> None:
    if reason := nvidia.why_unusable():
        log.warning("this machine has a GPU, but only the CPU can be used: %s", reason)


def _split_cpu(count: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or ()) >= count:
        return
    try:
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * count
        )
    except RuntimeError as error:
        raise UserError(
            f"{count} clones on the CPU must be set up before TensorFlow runs anything. Make the "
            "DeploymentConfig first."
        ) from error
