"""Splits preprocessing into a host and a device stage, so that only uint8 is transferred."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from slimtrain import nets
from slimtrain.nets.pixel_scales import DENSENET_SCALE
from slimtrain.nets.registry import is_hub_model
from slimtrain.preprocessing import hub, inception, vgg


class Stages(NamedTuple):
    """Two functions that together do what a family's `preprocess_image` does to an RGB image.

    Attributes:
        on_host: Crops and resizes, with the arguments of `preprocess_image`. Returns pixels from 0
            to 255, and a vector of random values for `on_device`.
        on_device: Takes a batch of each, and does the rest.
    """

    on_host: Callable[..., tuple[tf.Tensor, tf.Tensor]]
    on_device: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

    @staticmethod
    def for_family(family: str) -> "Stages | None":
        """Returns a family's stages, or None for those of small images and for a user's own."""
        if not is_hub_model(family):
            return _STAGES.get(family)
        net: Any = nets.spec(family)
        steps = (functools.partial(f, net.description) for f in (hub.cropped, hub.normalized))
        return _without_random_values(*steps)


def rounded(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(pixels + 0.5, tf.uint8)


def _without_random_values(
    crop: Callable[..., tf.Tensor], normalize: Callable[[tf.Tensor], tf.Tensor]
) -> Stages:
    return Stages(
        lambda *arguments, **options: (crop(*arguments, **options), tf.zeros(1)),
        lambda pixels, _: normalize(pixels),
    )


_STAGES = {
    "densenet": _without_random_values(vgg.cropped, lambda x: vgg.centred(x) * DENSENET_SCALE),
    "inception": Stages(inception.on_host, inception.on_device),
    "vgg": _without_random_values(vgg.cropped, vgg.centred),
}
