"""The losses of a class for each pixel."""

import math
from collections.abc import Sequence

import tensorflow as tf

from slimtrain import layers
from slimtrain.layers.resize import spatial_size

# The pixels that are added to both sides of Dice's fraction.
_SMOOTHING = 1.0


def pixel_cross_entropy(
    labels: tf.Tensor,
    logits: tf.Tensor,
    ignore_label: int,
    *,
    upsample_logits: bool = True,
    label_weights: Sequence[float] | None = None,
    pixel_weights: tf.Tensor | None = None,
    hardest_share: float | tf.Tensor | None = None,
    focal_gamma: float = 0.0,
) -> tf.Tensor:
    """DeepLab's loss: the weighted sum over a batch's pixels, divided by the number that count.

    Args:
        labels: `[batch, height, width]`. One out of range gives NaN, which stops training.
        logits: `[batch, rows, columns, classes]`, of any size.
        ignore_label: Marks the pixels that do not count.
        upsample_logits: Resizes the logits to the labels, and not the labels to the logits.
        label_weights: A factor for each class.
        pixel_weights: A factor for each pixel. One with 0 does not count.
        hardest_share: Counts only this share of all pixels, those with the highest loss above 0.
        focal_gamma: Makes it the focal loss: a pixel whose class has the probability `p` counts
            `(1 - p) ** focal_gamma` times.
    """
    labels, rows, weights = _as_rows(labels, logits, ignore_label, upsample_logits, pixel_weights)
    count = _count_nonzero(weights)
    if label_weights:
        weights *= tf.gather(tf.constant(label_weights, tf.float32), labels)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, rows)
    if focal_gamma:
        # Where `1 - p` is 0, a power below 1 has no gradient.
        losses *= tf.maximum(-tf.math.expm1(-losses), 1e-12) ** focal_gamma
    losses *= weights
    if hardest_share is not None:
        losses = _highest(losses, hardest_share)
        count = _count_nonzero(losses)
    return tf.reduce_sum(losses) / tf.maximum(count, 1.0)


def pixel_dice(
    labels: tf.Tensor,
    logits: tf.Tensor,
    ignore_label: int,
    *,
    upsample_logits: bool = True,
    label_weights: Sequence[float] | None = None,
    pixel_weights: tf.Tensor | None = None,
) -> tf.Tensor:
    """Returns the soft Dice loss, in which a small class counts as much as a large one.

    A class has `1 - (2 * sum(p * y) + 1) / (sum(p) + sum(y) + 1)`, where `p` is its probability,
    `y` is 1 on its pixels, and the sums are over the batch. The result is the mean over the classes
    that the labels hold, weighted by `label_weights`. The arguments are `pixel_cross_entropy`'s.
    """
    labels, rows, weights = _as_rows(labels, logits, ignore_label, upsample_logits, pixel_weights)
    probabilities, truth = (
        tf.nn.softmax(rows),
        tf.one_hot(labels, rows.shape[-1]) * weights[:, None],
    )
    overlap, true = tf.reduce_sum(probabilities * truth, 0), tf.reduce_sum(truth, 0)
    both = tf.reduce_sum(probabilities * weights[:, None], 0) + true
    each = 1 - (2 * overlap + _SMOOTHING) / (both + _SMOOTHING)
    shares = tf.cast(true != 0, tf.float32) * tf.constant(label_weights or 1.0, tf.float32)
    return tf.math.divide_no_nan(tf.reduce_sum(each * shares), tf.reduce_sum(shares))


def mining_share(final_share: float, ramp_steps: int, step: tf.Tensor) -> float | tf.Tensor:
    """Returns `pixel_cross_entropy`'s `hardest_share` at a global step.

    It falls in a line from 1 at step 0 to `final_share` at `ramp_steps`, and stays there.
    """
    if not ramp_steps:
        return final_share
    done = tf.minimum(tf.cast(step, tf.float32) / ramp_steps, 1.0)
    return done * final_share + (1.0 - done)


def _as_rows(
    labels: tf.Tensor,
    logits: tf.Tensor,
    ignore_label: int,
    upsample_logits: bool,
    pixel_weights: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns a label in range, the logits and a weight for each pixel."""
    logits, classes = tf.cast(logits, tf.float32), logits.shape[-1]
    if upsample_logits:
        logits = layers.resize_bilinear(logits, spatial_size(labels[..., None]))

    def flat(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        # A GPU resizes only floats, and leaves int32 to the host.
        if size is not None:
            values = layers.resize_nearest(tf.cast(values, tf.float32)[..., None], size)
        return tf.reshape(tf.cast(values, dtype), [-1])

    size = None if upsample_logits else spatial_size(logits)
    labels = flat(labels, tf.int64)
    valid = tf.clip_by_value(labels, 0, classes - 1)
    weights = tf.where(labels == ignore_label, 0.0, tf.where(labels == valid, 1.0, math.nan))
    if pixel_weights is not None:
        weights *= flat(pixel_weights, tf.float32)
    return valid, tf.reshape(logits, [-1, classes]), weights


def _highest(losses: tf.Tensor, share: float | tf.Tensor) -> tf.Tensor:
    """Sorts the losses and zeroes all but the highest share, keeping the shape fixed for XLA."""
    total = tf.size(losses)
    kept = tf.range(total, dtype=tf.int64) < tf.cast(share * tf.cast(total, tf.float32), tf.int64)
    # The gradient of `top_k` itself computes on its int32 indices, and so on the host.
    order = tf.cast(tf.math.top_k(tf.stop_gradient(losses), total).indices, tf.int64)
    return tf.gather(losses, order) * tf.cast(kept, tf.float32)


def _count_nonzero(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.math.count_nonzero(values), tf.float32)
