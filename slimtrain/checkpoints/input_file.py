"""Reads and writes `input.yaml`, which records the shape of a model's input."""

import os
from collections.abc import Sequence

import keras
import tensorflow as tf

from slimtrain.storage import yaml_files

NAME = "input.yaml"


def write(directory: str, models: Sequence[keras.Model]) -> None:
    """Records the shape, without the batch axis, if there is one model with one fixed input."""
    inputs = [x for model in models for x in getattr(model, "inputs", None) or [None]]
    if len(inputs) == 1 and inputs[0] is not None and all(shape := list(inputs[0].shape[1:])):
        yaml_files.write(os.path.join(directory, NAME), {"shape": shape})


def image_size(checkpoint_path: str) -> int | None:
    """Returns the side of the square images that a checkpoint's run took, if it recorded that."""
    directory, name = os.path.split(checkpoint_path)
    if "model.ckpt-" not in name or not tf.io.gfile.exists(path := os.path.join(directory, NAME)):
        return None
    match yaml_files.read(path).get("shape"):
        case [*_, int(height), int(width), _] if height == width:
            return height
    return None
