"""The losses of `slim.losses.metric_learning`, which bring the embeddings of a class together."""

import tensorflow as tf

# Finite, since a gradient through an infinity is NaN.
_FAR = 1e30


def contrastive_loss(
    labels: tf.Tensor,
    embeddings_anchor: tf.Tensor,
    embeddings_positive: tf.Tensor,
    margin: float = 1.0,
) -> tf.Tensor:
    """Returns the mean of `d ** 2` for pairs with the label 1, and `max(0, margin - d) ** 2` for 0.

    `d` is the distance between a row of the first embeddings and that row of the second.
    """
    offsets = tf.cast(embeddings_anchor, tf.float32) - tf.cast(embeddings_positive, tf.float32)
    squares, is_alike = tf.reduce_sum(offsets**2, 1), tf.reshape(tf.cast(labels, tf.float32), [-1])
    too_near = tf.nn.relu(margin - _root(squares))
    return tf.reduce_mean(is_alike * squares + (1 - is_alike) * too_near**2)


def triplet_semihard_loss(
    labels: tf.Tensor, embeddings: tf.Tensor, margin: float = 1.0
) -> tf.Tensor:
    """Returns FaceNet's loss: the mean of `max(0, margin + positive - negative)`.

    `positive` is the squared distance from an example to another of its class. `negative` is that
    to the nearest of another class beyond it, or if none is beyond it, to the farthest. A batch
    with no such triplet gives 0, where slim gave NaN.
    """
    squares, (is_positive, is_negative) = _squared_distances(embeddings), _pair_masks(labels)
    # The axes are the anchor, the positive and the negative.
    others = squares[:, None, :]
    is_beyond = is_negative[:, None, :] & (others > squares[:, :, None])
    nearest = tf.reduce_min(tf.where(is_beyond, others, _FAR), 2)
    farthest = tf.reduce_max(tf.where(is_negative, squares, 0.0), 1, keepdims=True)
    negative = tf.where(tf.reduce_any(is_beyond, 2), nearest, farthest)
    return _mean(tf.nn.relu(margin + squares - negative), is_positive)


def lifted_struct_loss(labels: tf.Tensor, embeddings: tf.Tensor, margin: float = 1.0) -> tf.Tensor:
    """Returns the mean of `max(0, J) ** 2 / 2` over the pairs of one class.

    `J` is their distance plus `log(sum(exp(margin - d)))`, for the distances `d` from either to
    the examples of other classes. A batch with no such pair gives 0, where slim gave NaN.
    """
    distances = _root(_squared_distances(embeddings))
    is_positive, is_negative = _pair_masks(labels)
    negatives = tf.reduce_logsumexp(tf.where(is_negative, margin - distances, -_FAR), 1)
    ones = tf.ones_like(distances)
    pair_negatives = tf.reduce_logsumexp([negatives[:, None] * ones, negatives[None, :] * ones], 0)
    return _mean(tf.nn.relu(distances + pair_negatives) ** 2 / 2, is_positive)


def npairs_loss(
    labels: tf.Tensor,
    embeddings_anchor: tf.Tensor,
    embeddings_positive: tf.Tensor,
    reg_lambda: float = 0.002,
) -> tf.Tensor:
    """Returns the cross-entropy of finding each anchor's class among the positives, by dot product.

    It adds `reg_lambda / 4` times the mean squared length of each of the two embeddings.
    """
    anchors, positives = (tf.cast(x, tf.float32) for x in (embeddings_anchor, embeddings_positive))
    targets = tf.cast(~_pair_masks(labels)[1], tf.float32)
    targets /= tf.reduce_sum(targets, 1, keepdims=True)
    similarity = tf.matmul(anchors, positives, transpose_b=True)
    lengths = tf.reduce_sum(anchors**2 + positives**2, 1)
    cross_entropy = tf.nn.softmax_cross_entropy_with_logits(targets, similarity)
    return tf.reduce_mean(cross_entropy + reg_lambda / 4 * lengths)


def _pair_masks(labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns which pairs are two examples of one class, and which are of two classes."""
    labels = tf.reshape(labels, [-1])
    is_alike = labels[:, None] == labels[None, :]
    return is_alike & ~tf.eye(tf.size(labels), dtype=tf.bool), ~is_alike


def _squared_distances(embeddings: tf.Tensor) -> tf.Tensor:
    rows = tf.cast(embeddings, tf.float32)
    lengths, products = tf.reduce_sum(rows**2, 1), tf.matmul(rows, rows, transpose_b=True)
    return tf.nn.relu(lengths[:, None] + lengths[None, :] - 2 * products)


def _root(squares: tf.Tensor) -> tf.Tensor:
    """Returns a square root whose gradient is finite at 0."""
    return tf.sqrt(tf.maximum(squares, 1e-16))


def _mean(values: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    shares = tf.cast(counts, tf.float32)
    return tf.math.divide_no_nan(tf.reduce_sum(values * shares), tf.reduce_sum(shares))
