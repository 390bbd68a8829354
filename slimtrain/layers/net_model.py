"""`Net`, the Keras model class of all nets."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from slimtrain.layers.base import serializable


def _taking_anything(init: Callable[..., None]) -> Callable[..., None]:
    """Hides an `__init__`'s argument names, or Keras before 3.15 would not save the graph."""
    return functools.wraps(init)(lambda *args, **kwargs: init(*args, **kwargs))


@serializable
class Net(keras.Model):
    """A functional Keras model whose output is `(logits, end_points)`.

    Under `Model.fit`, the compiled loss and metrics see the logits alone.

    Args:
        inputs: The `keras.Input` of the images.
        outputs: The logits, and a dict of further tensors by name, such as a scope's `end_points`.
        name: The model's name in Keras, which is no part of its variables' names.
    """

    @_taking_anything
    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs=inputs, outputs=outputs, name=name, **kwargs)

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        if isinstance(loss, list | tuple) and len(loss) == 2 and loss[1] is None:
            loss = loss[0]
        # Keras pairs losses with `output_names`, which here would be all the end points.
        names = self.output_names
        self.output_names: list[str] = ["logits"]
        try:
            super().compile(optimizer, loss, **kwargs)
        finally:
            self.output_names = names

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras declines to do this for a model with its own `compile`.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        return super().compute_loss(x, y, y_pred[0], sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, y, y_pred[0], sample_weight)
