"""The features of a record."""

import io
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from PIL import Image

from slimtrain.tools.convert import metadata

# Bytes, text, an integer, a list of floats, or an array of integers.
Features: TypeAlias = dict[str, Any]


def image_features(pixels: np.ndarray, data: bytes | None = None, jpeg: str = "jpeg") -> Features:
    """Keeps the picture in `data`, a JPEG or a PNG. Without it, the pixels are stored as a PNG."""
    if data is None:
        buffer = io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(buffer, "PNG")
        data = buffer.getvalue()
    return {
        "image/encoded": metadata.stripped(data),
        "image/format": "png" if data.startswith(b"\x89PNG") else jpeg,
        "image/height": pixels.shape[0],
        "image/width": pixels.shape[1],
    }


def serialize(features: Features) -> bytes:
    example = tf.train.Example()
    for key, value in features.items():
        feature = example.features.feature[key]
        if isinstance(value, list):
            feature.float_list.SetInParent()  # An empty list too must say what it is a list of.
            feature.float_list.value.extend(value)
        elif isinstance(value, int | np.ndarray):
            feature.int64_list.SetInParent()
            feature.int64_list.value.extend(np.ravel(value).tolist())
        else:
            feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
    return example.SerializeToString(deterministic=True)
