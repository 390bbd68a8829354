"""Checkpoints of the zoo's nets, as other people would have written them."""

import numpy as np

from tests.checkpoints.support import save
from tests.reference import recipe
from tests.support import REFERENCE, reference

JOB = REFERENCE / "jobs" / "mobilenet_v1_025_rmsprop"


def shapes_of(name):
    """The variables that the original's net has, for 11 classes."""
    return {v["name"]: tuple(v["shape"]) for v in reference(f"nets/{name}.json")["variables"]}


def with_classes(shapes, count):
    return {name: tuple(count if d == 11 else d for d in shape) for name, shape in shapes.items()}


def under(scope, tensors):
    return {f"{scope}/{name}": value for name, value in tensors.items()}


def weights_of(shapes, seed=1):
    return {name: np.float32(recipe.weight(name, shape, seed)) for name, shape in shapes.items()}


def save_net(prefix, name, classes=11, scope=None):
    weights = weights_of(with_classes(shapes_of(name), classes))
    return save(prefix, under(scope, weights) if scope else weights)
