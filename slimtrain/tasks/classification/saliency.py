"""Grad-CAM (Selvaraju et al. 2017): where in an image a net finds a class."""

import keras
import tensorflow as tf

from slimtrain import layers
from slimtrain.errors import UserError
from slimtrain.tasks.classification.head import Head

_HOT = (255.0, 60.0, 0.0)


class Saliency:
    """`saliency(images, labels)` gives prepared images in uint8, glowing where each label shows."""

    def __init__(self, model: keras.Model, feature_map: layers.Tensor) -> None:
        self._both = keras.Model(model.input, (feature_map, model.output[0]))
        self._head = Head.find(model)

    def __call__(self, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            maps, logits = self._both(images, training=False)
            # What all classes share says nothing of this one.
            lead = tf.gather(logits, labels, batch_dims=1) - tf.reduce_mean(logits, -1)
        if (slopes := tape.gradient(lead, maps)) is not None:
            weights = tf.reduce_mean(slopes, (1, 2))
        else:
            weights = self._rows_of_the_head(labels, maps.shape[-1])
        heat = tf.nn.relu(tf.einsum("bhwc,bc->bhw", maps, weights))[..., None]
        heat = _stretched(tf.image.resize(heat, images.shape[1:3]))
        picture = 255 * _stretched(images) * (0.35 + 0.65 * heat)
        return tf.saturate_cast(picture + 0.4 * heat**2 * (_HOT - picture), tf.uint8)

    def _rows_of_the_head(self, labels: tf.Tensor, depth: int) -> tf.Tensor:
        """A transformer's logits may come from its class token alone. Its patches are like it."""
        if not self._head or self._head.input.shape[-1] != depth:
            raise UserError("this net's logits do not come from a map that could be shown.")
        kernel = tf.reshape(self._head.weights[0], [depth, -1])
        return tf.gather(tf.transpose(kernel), labels) - tf.reduce_mean(kernel, 1)


def _stretched(x: tf.Tensor) -> tf.Tensor:
    x -= tf.reduce_min(x, (1, 2, 3), keepdims=True)
    return tf.math.divide_no_nan(x, tf.reduce_max(x, (1, 2, 3), keepdims=True))
