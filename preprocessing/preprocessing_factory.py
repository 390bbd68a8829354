"""Finds a family of preprocessing by its own name or by a net's."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from slimtrain import errors, nets
from slimtrain.nets.pixel_scales import PIXEL_SCALES
from slimtrain.nets.registry import is_hub_model
from slimtrain.preprocessing import cifarnet, hub, inception, lenet, plain, vgg

__all__ = ["get_preprocessing"]

_FAMILIES: dict[str, Callable[..., tf.Tensor]] = {
    "cifarnet": cifarnet.preprocess_image,
    "densenet": vgg.preprocess_for_densenet,
    "inception": inception.preprocess_image,
    "lenet": lenet.preprocess_image,
    "raw": plain.preprocess_image,
    "unit": functools.partial(plain.preprocess_image, white=1.0),
    "vgg": vgg.preprocess_image,
}


def family(name: str) -> str:
    """Returns the name of a family, such as "vgg", for that name or for a net's.

    A hub model is a family of its own.
    """
    if name in _FAMILIES or is_hub_model(name):
        return name
    if name in nets.names():
        return nets.spec(name).preprocessing
    raise errors.unknown("preprocessing", name, {*_FAMILIES, *nets.names()})


def get_preprocessing(
    name: str, is_training: bool = False, use_grayscale: bool = False
) -> Callable[..., tf.Tensor]:
    """Returns a function that crops, resizes and scales one image for a net.

    It is `fn(image, output_height, output_width, *, seed=None, **kwargs)`. `image` is
    `[height, width, channels]`, and the result is float32. `seed` is a stateless seed of two
    integers; without it, each call draws one. `kwargs` go to the family's `preprocess_image`.

    Args:
        name: A family ("inception", "vgg", "densenet", "cifarnet", "lenet", "raw" or "unit"), or a
            net's name. The last two resize the whole image, to pixels up to 255 or up to 1.
        is_training: Whether to augment at random.
        use_grayscale: Whether to give one channel.
    """
    preprocess_image = _FAMILIES.get(family(name))
    if not preprocess_image:
        net: Any = nets.spec(name)
        preprocess_image = functools.partial(hub.preprocess_image, net.description)

    def preprocessing_fn(
        image: tf.Tensor,
        output_height: int,
        output_width: int,
        *,
        seed: tf.Tensor | None = None,
        **kwargs: Any,
    ) -> tf.Tensor:
        return preprocess_image(
            tf.convert_to_tensor(image),
            output_height,
            output_width,
            is_training=is_training,
            use_grayscale=use_grayscale,
            seed=seed,
            **kwargs,
        )

    return preprocessing_fn


def scale_pixels(name: str, images: tf.Tensor) -> tf.Tensor:
    """Returns float32 pixels on the scale that a net expects, without cropping or resizing them.

    Args:
        name: A family of preprocessing, such as "inception", or a net.
        images: An RGB image or a batch, with pixels from 0 to 255.
    """
    images, name = tf.cast(images, tf.float32), family(name)
    scale = nets.spec(name).pixel_scale if is_hub_model(name) else PIXEL_SCALES.get(name)
    if not scale:
        return tf.image.per_image_standardization(images)
    return (images - scale.mean) / scale.deviation
