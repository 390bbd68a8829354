"""Predicts a label for each pixel, optionally at several scales and with flipping."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from slimtrain import layers
from slimtrain.errors import UserError
from slimtrain.layers import Tensor, resize_bilinear
from slimtrain.layers.resize import spatial_size
from slimtrain.nets.segmentation.model_options import positive_scales
from slimtrain.nets.segmentation.scales import MergedLogits, replay


def predict(
    model: keras.Model, images: Tensor, *, scales: Sequence[float] = (1.0,), flip: bool = False
) -> tuple[Tensor, Tensor]:
    """Returns the class of each pixel and the probability of each class, at the images' size.

    Args:
        model: From `nets.build_segmentation`.
        images: `[batch, height, width, 3]`, with pixels from 0 to 255.
        scales: Runs the model at each of these scales, and averages the probabilities.
        flip: Also averages over the mirror images.

    Returns:
        int32 labels `[batch, height, width]`, and probabilities `[batch, height, width, classes]`.
    """
    images, scales = tf.cast(images, tf.float32), positive_scales("scales", scales) or (1.0,)
    head, size = _head(model, scales), spatial_size(images)
    if scales == (1.0,) and not flip:
        return _single(model(images, training=False)[0], size, head.upsampled)
    total: Tensor = 0.0
    for scale in scales:
        for mirrored in (False, True) if flip else (False,):
            logits = _logits(model, _mirror(images, mirrored), scale, head.stride)
            total += tf.nn.softmax(resize_bilinear(_mirror(logits, mirrored), size))
    return _labels(total), total / (len(scales) * (2 if flip else 1))


def _head(model: keras.Model, scales: Sequence[float]) -> MergedLogits:
    heads = layers.find_layers(model, MergedLogits)
    if not heads:
        raise UserError("this is no segmentation model. Make one with nets.build_segmentation.")
    if tuple(scales) != (1.0,) and tuple(heads[0].image_pyramid) != (1.0,):
        raise UserError("the model has an image_pyramid, so it takes no scales. Leave one out.")
    return heads[0]


def _single(logits: Tensor, size: Sequence[Tensor], upsampled: bool) -> tuple[Tensor, Tensor]:
    if upsampled:
        logits = resize_bilinear(logits, size)
        return _labels(logits), tf.nn.softmax(logits)
    labels = tf.squeeze(layers.resize_nearest(_labels(logits)[..., None], size), -1)
    return labels, resize_bilinear(tf.nn.softmax(logits), size)


def _logits(model: keras.Model, images: Tensor, scale: float, stride: int) -> Tensor:
    if scale == 1:
        return model(images, training=False)[0]
    logits, _ = replay(model, resize_bilinear(images, spatial_size(images, scale)), scale)
    # DeepLab brings a smaller image's logits to the usual stride first, which shifts their values.
    return resize_bilinear(logits, spatial_size(images, 1 / stride)) if scale < 1 else logits


def _mirror(x: Tensor, mirrored: bool) -> Tensor:
    return tf.reverse(x, [2]) if mirrored else x


def _labels(scores: Tensor) -> Tensor:
    return tf.argmax(scores, -1, output_type=tf.int32)
