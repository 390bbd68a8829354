"""A workaround for a slow convolution kernel in TensorFlow's oneDNN path.

For a batch of one image, TensorFlow 2.22 hands `Conv2D` to oneDNN in a layout for which, on AVX2,
there is only a reference kernel: hundreds of times slower. `Conv3D` on one frame is not affected.
"""

import contextlib
import contextvars
import os
from collections.abc import Iterator, Sequence

import tensorflow as tf

from slimtrain.layers.scope import Tensor

_allowed = contextvars.ContextVar("detours_allowed", default=True)


@contextlib.contextmanager
def without_workaround() -> Iterator[None]:
    """Turns the workaround off in the block, so that exported graphs hold plain `Conv2D`."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


def is_on(variable: str, default: str = "0") -> bool:
    """Reads a switch from the environment."""
    return os.environ.get(variable, default).lower() in ("1", "true")


def uses_onednn() -> bool:
    return is_on("TF_ENABLE_ONEDNN_OPTS")


def is_one_image_on_onednn(x: Tensor) -> bool:
    if x.shape.rank != 4 or x.shape[0] != 1 or x.dtype != tf.float32 or not _allowed.get():
        return False
    return uses_onednn() and not tf.config.get_visible_devices("GPU")


def conv_as_one_frame(x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str) -> Tensor:
    frames = tf.nn.conv3d(
        tf.expand_dims(x, 1), tf.expand_dims(kernel, 0), (1, 1, *strides, 1), padding, "NDHWC"
    )
    return tf.squeeze(frames, 1)
