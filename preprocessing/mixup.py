"""Mixup (Zhang et al. 2018) and CutMix (Yun et al. 2019), on a batch."""

import tensorflow as tf

from slimtrain.preprocessing import ops


def draw(seed: tf.Tensor, mixup_alpha: float = 0.0, cutmix_alpha: float = 0.0) -> tf.Tensor:
    """Draws the mixing weight, the method (1 for CutMix, 0 for Mixup) and the box's centre.

    The share is from `Beta(alpha, alpha)`. With both alphas above 0, each method has even odds.
    """
    method_seed, share_seed, box_seed = ops.split_seed(seed, 3)
    methods = [
        lambda alpha=alpha, is_cutmix=is_cutmix: tf.stack([_beta(alpha, share_seed), is_cutmix])
        for alpha, is_cutmix in ((mixup_alpha, 0.0), (cutmix_alpha, 1.0))
        if alpha
    ]
    centre = tf.random.stateless_uniform([2], box_seed)
    return tf.concat([ops.one_of(methods, method_seed), centre], 0)


def mix(images: tf.Tensor, targets: tf.Tensor, drawn: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Mixes each image with the one before it, and their targets in the same proportion.

    Args:
        images: Floats of [batch, height, width, channels].
        targets: Distributions over the classes, [batch, classes].
        drawn: What `draw` gave, once for the batch.
    """
    share, is_cutmix, centre = drawn[0], drawn[1], drawn[2:]
    kept = tf.where(is_cutmix > 0, _outside_box(tf.shape(images)[1:3], share, centre), share)
    # The image's edge may clip the box, so the share is measured and is not the one drawn.
    return _with_neighbour(images, kept[..., None]), _with_neighbour(targets, tf.reduce_mean(kept))


def _with_neighbour(values: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(kept * values + (1 - kept) * tf.roll(values, 1, axis=0), values.shape)


def _beta(alpha: float, seed: tf.Tensor) -> tf.Tensor:
    # With a small alpha, both draws would often be 0 in float32.
    draws = tf.random.stateless_gamma([2], seed, tf.constant(alpha, tf.float64), dtype=tf.float64)
    return tf.cast(draws[0] / tf.reduce_sum(draws), tf.float32)


def _outside_box(size: tf.Tensor, share: tf.Tensor, centre: tf.Tensor) -> tf.Tensor:
    """Returns ones, and zeros in a box of the area `1 - share` around a point."""

    def is_near(axis: int) -> tf.Tensor:
        places = (tf.range(size[axis], dtype=tf.float32) + 0.5) / tf.cast(size[axis], tf.float32)
        return tf.abs(places - centre[axis]) < tf.sqrt(1 - share) / 2

    return 1 - tf.cast(is_near(0)[:, None] & is_near(1), tf.float32)
