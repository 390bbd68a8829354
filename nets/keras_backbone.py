"""Any Keras model as a backbone."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras

from slimtrain import layers, variables
from slimtrain.layers.scope import join
from slimtrain.nets.backbone import Backbone


@dataclasses.dataclass(frozen=True, kw_only=True)
class KerasBackbone(Backbone):
    """A Keras model from images to a map or a vector, with a dense layer `logits` as its head.

    Attributes:
        body: Takes the symbolic batch of images, and returns a functional model with that input.
            For one of `keras.applications`, pass it on as `input_tensor`.
    """

    body: Callable[[layers.Tensor], keras.Model]

    def apply(
        self, s: layers.Scope, images: layers.Tensor, num_classes: int, **options: Any
    ) -> layers.Tensor:
        # A segmenter has layers before the body, which are not the body's own.
        is_first = keras.utils.get_source_inputs(images)[0] is images
        body = self.body(images if is_first else keras.Input(images.shape[1:]))
        adopt(body, s)
        outputs = body.outputs if is_first else keras.tree.flatten(body(images))
        x = s.end_point(outputs[0], "body")
        if len(x.shape) == 4:
            x = s.end_point(layers.spatial_mean(x, keepdims=False), "global_pool")
        if not num_classes:
            return x
        return s.end_point(layers.dense(s / "logits", x, num_classes, activation=None), "logits")

    def head_scopes(self, model: keras.Model, **options: Any) -> Sequence[str]:
        return [join(self.scope, "logits")]


def adopt(body: keras.Model, s: layers.Scope) -> None:
    """Puts a model's variables under the scope, and gives the kernels its weight decay."""
    for weight, path in stable_paths(body):
        variables.with_name(weight, join(s.path, path))
        if s.weight_decay and weight.trainable and len(weight.shape) > 1:
            weight.regularizer = layers.l2_regularizer(s.weight_decay)


def stable_paths(model: keras.Model) -> list[tuple[keras.Variable, str]]:
    """Returns each variable that has no name of ours, with the path it has in a fresh process.

    Keras numbers unnamed layers across the whole process, so their paths differ at each build.
    """
    numbered: dict[str, dict[str, int]] = {}
    for layer in layers.find_layers(model, keras.Layer):
        match = re.fullmatch(r"(.+?)(?:_(\d+))?", layer.name)
        if match and match[1].replace("_", "") == type(layer).__name__.lower():
            numbered.setdefault(match[1], {})[layer.name] = int(match[2] or 0)
    fresh = {
        name: f"{kind}_{number - min(own.values())}".removesuffix("_0")
        for kind, own in numbered.items()
        for name, number in own.items()
    }
    return [
        (weight, "/".join(fresh.get(part, part) for part in weight.path.split("/")))
        for weight in model.weights
        if not hasattr(weight, "checkpoint_name")
    ]
