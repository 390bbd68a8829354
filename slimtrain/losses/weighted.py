"""The losses of `slim.losses`: a term for each example or value, and their weighted mean."""

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from slimtrain.errors import UserError

Weights: TypeAlias = float | Sequence[float] | tf.Tensor


def compute_weighted_loss(losses: tf.Tensor, weights: Weights = 1.0) -> tf.Tensor:
    """Returns the weighted sum of `losses`, divided by the number whose weight is not 0.

    Args:
        losses: Of any shape.
        weights: A number, or a tensor whose axes are the first ones of `losses`, so that a vector
            has a weight for each example. An axis of length 1 is repeated.
    """
    losses = _floats(losses)
    weights = tf.broadcast_to(_align_weights(weights, losses), tf.shape(losses))
    count = tf.reduce_sum(tf.cast(weights != 0, tf.float32))
    return tf.math.divide_no_nan(tf.reduce_sum(losses * weights), count)


def softmax_cross_entropy(
    labels: tf.Tensor,
    logits: tf.Tensor,
    label_smoothing: float = 0.0,
    class_weights: Sequence[float] | None = None,
    *,
    weights: Weights | None = None,
) -> tf.Tensor:
    """Returns the mean cross-entropy of a batch, as a float32 scalar.

    Args:
        labels: Class numbers, or distributions of the shape of `logits`. A number out of range
            gives NaN, which stops training, where slim's one-hot encoding gave a loss of 0.
        logits: `[batch, classes]`.
        label_smoothing: With this as `s`, the targets are `onehot * (1 - s) + s / classes`.
        class_weights: A factor on the loss of each class's examples. An example that is a mixture
            counts as its parts do. The mean stays one over the examples, not over the weights.
        weights: A factor on each example, as in `compute_weighted_loss`.
    """
    logits, labels = tf.cast(logits, tf.float32), tf.convert_to_tensor(labels)
    classes = logits.shape[-1]
    if labels.dtype.is_integer and labels.shape.rank != logits.shape.rank:
        labels = tf.one_hot(labels, classes)
        labels /= tf.reduce_sum(labels, axis=-1, keepdims=True)
    labels, factors = tf.cast(labels, tf.float32), None
    if class_weights is not None:
        # The kernel's gradient is right only for targets that sum to 1.
        labels *= tf.constant(class_weights, tf.float32)
        factors = tf.reduce_sum(labels, axis=-1)
        labels = tf.math.divide_no_nan(labels, factors[..., None])
    targets = labels * (1 - label_smoothing) + label_smoothing / classes
    targets = tf.ensure_shape(targets, logits.shape)
    losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
    losses = losses if factors is None else factors * losses
    return tf.reduce_mean(losses) if weights is None else compute_weighted_loss(losses, weights)


def sparse_softmax_cross_entropy(
    labels: tf.Tensor, logits: tf.Tensor, weights: Weights = 1.0
) -> tf.Tensor:
    """Returns `softmax_cross_entropy` for class numbers, which may have a last axis of length 1."""
    labels, logits = tf.convert_to_tensor(labels), _floats(logits)
    if not labels.dtype.is_integer:
        raise UserError("the labels are no integers. Give the labels first, and then the logits.")
    if labels.shape.rank == logits.shape.rank:
        labels = tf.squeeze(labels, -1)
    return softmax_cross_entropy(labels, logits, weights=weights)


def sigmoid_cross_entropy(
    labels: tf.Tensor, logits: tf.Tensor, weights: Weights = 1.0, label_smoothing: float = 0.0
) -> tf.Tensor:
    """Returns the mean cross-entropy of independent labels from 0 to 1, one for each logit.

    With `label_smoothing` as `s`, the targets are `labels * (1 - s) + s / 2`.
    """
    labels, logits = _pair(labels, logits)
    targets = labels + label_smoothing * (0.5 - labels)
    return compute_weighted_loss(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), weights)


def log_loss(
    labels: tf.Tensor, predictions: tf.Tensor, weights: Weights = 1.0, epsilon: float = 1e-7
) -> tf.Tensor:
    """Returns `sigmoid_cross_entropy` for probabilities. `epsilon` is added within each log."""
    labels, probabilities = _pair(labels, predictions)
    yes, no = tf.math.log(probabilities + epsilon), tf.math.log(1 - probabilities + epsilon)
    return compute_weighted_loss(-labels * yes - (1 - labels) * no, weights)


def hinge_loss(labels: tf.Tensor, logits: tf.Tensor, weights: Weights = 1.0) -> tf.Tensor:
    """Returns the mean of `max(0, 1 - sign * logits)`, where labels of 0 and 1 give the sign.

    That is `tf.losses.hinge_loss`. Slim's left the mean to its caller.
    """
    labels, logits = _pair(labels, logits)
    return compute_weighted_loss(tf.nn.relu(1 - (2 * labels - 1) * logits), weights)


def absolute_difference(
    labels: tf.Tensor, predictions: tf.Tensor, weights: Weights = 1.0
) -> tf.Tensor:
    """Returns the mean of `abs(predictions - labels)`."""
    return compute_weighted_loss(tf.abs(_residuals(labels, predictions)), weights)


def mean_squared_error(
    labels: tf.Tensor, predictions: tf.Tensor, weights: Weights = 1.0
) -> tf.Tensor:
    """Returns the mean of `(predictions - labels) ** 2`."""
    return compute_weighted_loss(tf.square(_residuals(labels, predictions)), weights)


def huber_loss(
    labels: tf.Tensor, predictions: tf.Tensor, weights: Weights = 1.0, delta: float = 1.0
) -> tf.Tensor:
    """Returns the mean of half the squared error, which goes on as a line beyond `delta`."""
    size = tf.abs(_residuals(labels, predictions))
    losses = tf.where(size <= delta, size**2 / 2, delta * (size - delta / 2))
    return compute_weighted_loss(losses, weights)


def mean_pairwise_squared_error(
    labels: tf.Tensor, predictions: tf.Tensor, weights: Weights = 1.0
) -> tf.Tensor:
    """Returns the squared error of the differences within an example, summed over the batch.

    For an example of `n` values it is the mean over all `n * n` pairs, as in slim. `tf.losses` left
    out the pairs of a value with itself, and so gave `n / (n - 1)` times as much. `weights` is a
    number, or one for each example.
    """
    residuals = _residuals(labels, predictions)
    each = 2 * tf.math.reduce_variance(tf.reshape(residuals, [tf.shape(residuals)[0], -1]), 1)
    return tf.reduce_sum(each * _align_weights(weights, each))


def cosine_distance(
    labels: tf.Tensor, predictions: tf.Tensor, axis: int, weights: Weights = 1.0
) -> tf.Tensor:
    """Returns the mean of 1 less the dot product along `axis`, for vectors of length 1."""
    labels, predictions = _pair(labels, predictions)
    return compute_weighted_loss(1 - tf.reduce_sum(labels * predictions, axis), weights)


def _floats(values: Weights) -> tf.Tensor:
    return tf.cast(tf.convert_to_tensor(values), tf.float32)


def _pair(labels: tf.Tensor, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Casts both to float32, and refuses different shapes, which would silently broadcast."""
    labels, outputs = _floats(labels), _floats(outputs)
    if not labels.shape.is_compatible_with(outputs.shape):
        raise UserError(
            f"the labels have the shape {labels.shape} and the model's outputs {outputs.shape}. "
            "Reshape one to the other."
        )
    return labels, outputs


def _residuals(labels: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
    labels, predictions = _pair(labels, predictions)
    return predictions - labels


def _align_weights(weights: Weights, losses: tf.Tensor) -> tf.Tensor:
    """Returns the weights at the rank of the losses."""
    weights, rank = _floats(weights), losses.shape.rank
    if weights.shape.rank == rank + 1 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    sides = zip(weights.shape, losses.shape, strict=False)
    if weights.shape.rank > rank or any(b and a not in (None, 1, b) for a, b in sides):
        raise UserError(
            f"weights of the shape {weights.shape} do not fit losses of {losses.shape}. Give a "
            "number, or a tensor with the first axes of the losses."
        )
    return weights[(..., *[None] * (rank - weights.shape.rank))]
