"""Slim's `get_network_fn`, for code that was written against it."""

from typing import Any

import keras

from slimtrain.errors import UserError
from slimtrain.layers import Tensor
from slimtrain.nets import registry

__all__ = ["get_network_fn"]


class NetworkFn:
    """`network_fn(images, **options)` gives `(logits, end_points)`.

    The first call builds `model` for the shape of its images, and later calls share its variables.
    """

    def __init__(
        self, name: str, num_classes: int | None, weight_decay: float, is_training: bool
    ) -> None:
        self.default_image_size = registry.spec(name).image_size
        self.model: keras.Model | None = None
        self._arguments = {"name": name, "num_classes": num_classes, "weight_decay": weight_decay}
        if not is_training and "use_aux_head" in registry.spec(name).options:
            # NASNet's auxiliary head is for training alone, and a checkpoint may lack it.
            self._arguments["use_aux_head"] = False
        self._is_training = is_training
        self._options: dict[str, Any] = {}

    def __call__(self, images: Tensor, **options: Any) -> tuple[Tensor, dict[str, Tensor]]:
        if self.model is None:
            arguments: dict[str, Any] = self._arguments | options
            self.model = registry.build(input_shape=images.shape[1:], **arguments)
            self._options = options
        elif options != self._options:
            raise UserError(
                f"this net was built with the options {self._options}, and is now called with "
                f"{options}. Call get_network_fn again for another net."
            )
        return self.model(images, training=self._is_training)


def get_network_fn(
    name: str, num_classes: int | None, weight_decay: float = 0.0, is_training: bool = False
) -> NetworkFn:
    """Returns slim's `network_fn(images, **options)`, which gives `(logits, end_points)`.

    Its first call builds the net for the shape of the images, and later calls share the variables.
    It has the attributes `default_image_size` and, once it was called, `model`.

    Args:
        name: One of `nets.names()`.
        num_classes: The number of logits. With 0 or None the net gives its features instead.
        weight_decay: The scale of the L2 regulariser.
        is_training: Whether dropout and batch norm run as in training.
    """
    return NetworkFn(name, num_classes, weight_decay, is_training)
