"""Devices that TensorFlow's Python side believes in. What is placed on them runs on the CPU.

A program in another process gets `$PRETENDED_GPUS` of them with `--import_module`.
"""

import contextlib
import os
import types
from unittest import mock

import tensorflow as tf
from tensorflow.python.eager import context

DETAILS = {"device_name": "Pretended", "compute_capability": (9, 0)}


def add_gpus(count):
    runtime = context.context()
    runtime._initialize_physical_devices()
    gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{i}", "GPU") for i in range(count)]
    runtime._physical_devices += gpus
    runtime._visible_device_list += gpus
    runtime._memory_growth_map |= dict.fromkeys(gpus)
    runtime.get_device_details = lambda device: DETAILS


@contextlib.contextmanager
def unstarted_with_gpus(count):
    """TensorFlow as in a new process. Nothing may be run on it."""
    with mock.patch.object(context, "_context", context.Context()):
        add_gpus(count)
        yield


@contextlib.contextmanager
def tpu(cores):
    """`--tpu` gets TensorFlow's real `TPUStrategy`, on which a step can only be traced."""

    class Resolver(tf.distribute.cluster_resolver.TPUClusterResolver):
        def get_tpu_system_metadata(self):
            names = (f"/job:localhost/replica:0/task:0/device:TPU:{i}" for i in range(cores))
            devices = [types.SimpleNamespace(name=name) for name in names]
            return tf.tpu.experimental.TPUSystemMetadata(cores, 1, cores, None, devices)

    class Strategy(tf.distribute.TPUStrategy):
        def __init__(self, resolver):
            super().__init__(resolver)
            # Packing needs the variables to lie on devices of their own.
            self._enable_packed_variable_in_eager_mode = False

    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver", Resolver),
        mock.patch.object(tf.tpu.experimental, "initialize_tpu_system"),
        mock.patch.object(tf.config, "experimental_connect_to_cluster"),
        mock.patch.object(tf.distribute, "TPUStrategy", Strategy),
    ):
        yield


if gpus := int(os.environ.get("PRETENDED_GPUS", 0)):
    add_gpus(gpus)
