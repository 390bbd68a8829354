"""The ranges of a quantised model's activations: from a checkpoint, or from data."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from slimtrain import checkpoints, layers
from slimtrain.errors import UserError
from slimtrain.layers import Tensor
from slimtrain.layers.fake_quant import RoundedActivations, observing, quantization_ranges
from slimtrain.quantization import quantized_copy
from slimtrain.storage import files

_NEARLY_EQUAL = 0.05


def restore_ranges(model: keras.Model, path: files.Path | checkpoints.Checkpoint) -> bool:
    """Loads the ranges of activations that quantised training found.

    Args:
        model: What `quantize` returned.
        path: Anything that `open_checkpoint` takes.

    Returns:
        Whether the checkpoint held a range for every activation. If not, use `calibrate`.
    """
    checkpoint, ranges = checkpoints.open_checkpoint(path), quantization_ranges(model)
    if not all(name in checkpoint for name in ranges):
        return False
    checkpoints.assign_from_checkpoint(checkpoint, ranges)
    # A checkpoint from before the first step holds zeros.
    if not all(layer.min.numpy() < layer.max.numpy() for layer in _roundings(model)):
        return False
    _equate_near_ranges(model)
    return True


def calibrate(model: keras.Model, batches: Iterable[Tensor]) -> None:
    """Sets the range of each activation to the extremes that it reaches on some inputs.

    Args:
        model: What `quantize` returned, with its weights restored.
        batches: Batches of images, preprocessed as the model takes them.
    """
    roundings = _roundings(model)

    @tf.function(reduce_retracing=True, autograph=False)
    def ranges_in(batch: Tensor) -> dict[str, list[Tensor]]:
        with observing(model) as ranges:
            model(batch, training=False)
        return ranges

    seen = [ranges_in(tf.convert_to_tensor(batch)) for batch in batches]
    if not seen:
        raise UserError("there is nothing to calibrate on. Give at least one batch of images.")
    for layer in roundings:
        bounds = np.array([ranges[layer.scope] for ranges in seen])
        if not np.isfinite(bounds).all():
            raise UserError(f"{layer.scope} is not finite. Use an earlier checkpoint.")
        layer.min.assign(bounds.min())
        layer.max.assign(bounds.max())
    _equate_near_ranges(model)


def rounding_error(model: keras.Model, images: Tensor) -> float:
    """Returns how far rounding the activations moves the main output, as a share of its length."""
    rounded = keras.tree.flatten(model(images, training=False))[0]
    with observing(model):
        exact = keras.tree.flatten(model(images, training=False))[0]
    return float(np.linalg.norm(rounded - exact) / (np.linalg.norm(exact) + 1e-6))


def _equate_near_ranges(model: keras.Model) -> None:
    """Merges two nearly equal ranges with no arithmetic between them, keeping the later.

    TFLite's converter drops the step between two such ranges, and then fails on their difference.
    """
    for later in reversed(_roundings(model)):
        low, high = later.min.numpy(), later.max.numpy()
        for earlier in quantized_copy.roundings_that_feed(later):
            if abs((earlier.max.numpy() - earlier.min.numpy()) / (high - low) - 1) < _NEARLY_EQUAL:
                earlier.min.assign(low)
                earlier.max.assign(high)


def _roundings(model: keras.Model) -> list[RoundedActivations]:
    if found := layers.find_layers(model, RoundedActivations):
        return found
    raise UserError(f"{model.name} is not quantised. Pass what `quantize` returned.")
