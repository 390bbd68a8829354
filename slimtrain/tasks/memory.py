"""Refuses a batch that cannot fit in memory, and names its size if memory runs out all the same.

A system that has none left ends a process without a word, so the first must come before the start.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.flags.net_choice import NetChoice
from slimtrain.tasks.task import Task

# One batch is being made while the last is in use.
_BATCHES = 2
# Tracing a net takes seconds, so it is done only if this many times its input would not fit.
_MOST_KEPT = 300
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")


def check(task: Task[Any], batch_size: int, *, is_built: bool = True) -> None:
    """Raises `UserError` if the least that a batch needs is more than this machine has.

    Until the model `is_built`, only the images count.
    """
    if not (size := _image_size(task)):
        return
    each, total = 4 * task.options.channels * math.prod(size), psutil.virtual_memory().total
    needed = _BATCHES * each * batch_size
    is_on_cpu = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
    if is_built and is_on_cpu and needed < total < _MOST_KEPT * each * batch_size:
        maps = _feature_maps(task, size)
        keeps_all = task.is_training and not task.options.trainable_scopes
        needed += batch_size * (sum(maps) if keeps_all else max(maps, default=0))
    if needed > total:
        raise UserError(
            f"{_described(task, batch_size)} needs at least {needed / 2**30:,.0f} GiB of memory, "
            f"and this machine has {total / 2**30:,.0f}. {_cure(task)}"
        )


@contextlib.contextmanager
def explaining_exhaustion(task: Task[Any], batch_size: int) -> Iterator[None]:
    """Turns running out of memory into a `UserError` that names the batch and the image size."""
    exhaustion = tf.errors.ResourceExhaustedError, MemoryError
    try:
        yield
    except (UserError, *exhaustion) as error:
        # TensorFlow has the same error for a full disk, and for too many open files.
        cause = error.__cause__ if isinstance(error, UserError) else error
        if not isinstance(cause, exhaustion) or re.search("space|quota|open files", str(cause)):
            raise
        raise UserError(
            f"{_described(task, batch_size)} ran out of memory. {_cure(task)}"
        ) from error


def _image_size(task: Task[Any]) -> tuple[int, int] | None:
    stated = task.options.view(NetChoice)
    if not (size := stated.image_size or stated.crop_size):
        return None
    height, width = np.broadcast_to(size, 2).tolist()
    return height, stated.image_width or width


def _feature_maps(task: Task[Any], size: tuple[int, int]) -> list[int]:
    """Returns the bytes that each convolution gives for one image."""
    inputs = list(getattr(task.model, "inputs", None) or ())
    if len(inputs) != 1 or len(inputs[0].shape) != 4:
        return []
    own = inputs[0].shape[1:]
    spec = tf.TensorSpec([1, own[0] or size[0], own[1] or size[1], own[2]], inputs[0].dtype)
    graph = tf.function(task.model, autograph=False).get_concrete_function(spec).graph
    maps = (op.outputs[0] for op in graph.get_operations() if op.type in _CONVOLUTIONS)
    return [(one.shape.num_elements() or 0) * one.dtype.size for one in maps]


def _described(task: Task[Any], batch_size: int) -> str:
    size = _image_size(task)
    return f"a batch of {batch_size:,} images" + (
        " of {} x {} pixels".format(*size) if size else ""
    )


def _cure(task: Task[Any]) -> str:
    more = (
        " --gradient_accumulation_steps makes up for a smaller batch." if task.is_training else ""
    )
    return f"Lower the batch size or the image size.{more}"
