"""The ranges of a quantised model's activations: from a checkpoint, or from data."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

import keras
import numpy as np
import tensorflow as tf

from slimtrain import checkpoints, layers
from slimtrain.errors import UserError
from slimtrain.layers import Tensor
from slimtrain.layers.fake_quant import RoundedActivations, observing, quantization_ranges, range_of
from slimtrain.quantization import clipping, quantized_copy
from slimtrain.storage import files

_NEARLY_EQUAL = 0.05
_TRIAL_IMAGES = 8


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
    """Sets the range of each activation from some inputs.

    A range spans the values that it reaches, less the outliers whose clipping harms the model's
    first output less than coarser levels would.

    Args:
        model: What `quantize` returned, with its weights restored.
        batches: Batches of images, preprocessed as the model takes them.
    """
    roundings, batches = _roundings(model), map(tf.convert_to_tensor, batches)
    if (first := next(batches, None)) is None:
        raise UserError("there is nothing to calibrate on. Give at least one batch of images.")
    observe = tf.function(partial(_observe, model), reduce_retracing=True, autograph=False)
    # Gradients take much memory, so the images go one by one.
    images = chain(first, chain.from_iterable(batches))
    seen = [observe(image[None], tf.constant([0, n])) for n, image in enumerate(images)]
    whole, clipped = [], []
    for layer in roundings:
        bounds, histograms = map(np.array, zip(*(one[layer.scope] for one in seen), strict=True))
        if not np.isfinite(bounds).all():
            raise UserError(f"{layer.scope} is not finite. Use an earlier checkpoint.")
        whole.append((bounds.min(), bounds.max()))
        clipped.append(clipping.best_range(histograms.sum(axis=0), *whole[-1]))

    def error_with(ranges: Sequence[tuple[float, float]]) -> float:
        _assign(model, ranges)
        return rounding_error(model, first[:_TRIAL_IMAGES])

    # Gradients do not see the harm in clipping what a later gate saturates, so both are tried.
    _assign(model, min(whole, clipped, key=error_with))


def _assign(model: keras.Model, ranges: Sequence[tuple[float, float]]) -> None:
    for layer, (low, high) in zip(_roundings(model), ranges, strict=True):
        layer.min.assign(low)
        layer.max.assign(high)
    _equate_near_ranges(model)


def _observe(model: keras.Model, images: Tensor, seed: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
    """Returns each activation's extremes and its histogram."""
    seen: dict[str, list[Tensor]] = {}
    with observing(model, lambda scope, x: seen.setdefault(scope, []).append(x)):
        output = _main_output(model, images)
    # On average, the gradient in a random direction has the length of the whole Jacobian.
    direction = tf.random.stateless_normal(tf.shape(output), seed, dtype=output.dtype)
    gradients = tf.gradients(output, tf.nest.flatten(seen), direction, unconnected_gradients="zero")
    return {
        scope: (
            tf.stack([range_of(x) for x in seen[scope]]),
            tf.add_n(list(map(clipping.histogram, seen[scope], own))),
        )
        for scope, own in tf.nest.pack_sequence_as(seen, gradients).items()
    }


def rounding_error(model: keras.Model, images: Tensor) -> float:
    """Returns how far rounding the activations moves the main output, as a share of its length."""
    rounded = _main_output(model, images)
    with observing(model):
        exact = _main_output(model, images)
    return float(np.linalg.norm(rounded - exact) / (np.linalg.norm(exact) + 1e-6))


def _main_output(model: keras.Model, images: Tensor) -> Tensor:
    return keras.tree.flatten(model(images, training=False))[0]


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
