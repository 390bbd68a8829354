"""The small net of TensorFlow's CIFAR-10 tutorial, after Krizhevsky's cuda-convnet."""

from typing import Any

import tensorflow as tf

from slimtrain.layers import (
    Scope,
    ScopedLayer,
    Tensor,
    constant,
    conv,
    dense,
    dropout,
    flatten,
    max_pool,
    serializable,
    truncated_normal,
)
from slimtrain.layers.kernels import Shape
from slimtrain.nets import heads
from slimtrain.nets.registry import register


@serializable
class LocalResponseNorm(ScopedLayer):
    """Local response normalisation (Krizhevsky et al. 2012).

    It computes `x / (1 + alpha * sum(x ** 2)) ** beta`, summing over `radius` channels either way.
    """

    def __init__(self, scope: str, radius: int, alpha: float, beta: float, **kwargs: Any) -> None:
        # The CPU has no bfloat16 kernel.
        super().__init__(scope, **{"dtype": "float32", **kwargs})
        self.radius = radius
        self.alpha = alpha
        self.beta = beta

    def call(self, x: Tensor) -> Tensor:
        return tf.nn.local_response_normalization(x, self.radius, 1.0, self.alpha, self.beta)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("radius", "alpha", "beta")
        return super().get_config() | {name: getattr(self, name) for name in names}


def local_norm(s: Scope, x: Tensor) -> Tensor:
    return LocalResponseNorm(s.path, radius=4, alpha=0.001 / 9, beta=0.75)(x)


def cifarnet(s: Scope, x: Tensor, num_classes: int, *, dropout_keep_prob: float = 0.5) -> Tensor:
    hidden = s.using(weights_initializer=truncated_normal(0.04), biases_initializer=constant(0.1))
    s = s.using(weights_initializer=truncated_normal(0.05), weight_decay=0.0)
    x = s.end_point(conv(s / "conv1", x, 64, 5), "conv1")
    x = s.end_point(max_pool(s / "pool1", x, 2, padding="VALID"), "pool1")
    x = local_norm(s / "norm1", x)
    x = s.end_point(conv(s / "conv2", x, 64, 5), "conv2")
    x = local_norm(s / "norm2", x)
    x = s.end_point(max_pool(s / "pool2", x, 2, padding="VALID"), "pool2")
    x = s.end_point(flatten(x), "Flatten")
    x = s.end_point(dense(hidden / "fc3", x, 384), "fc3")
    x = dropout(s / "dropout3", x, dropout_keep_prob)
    x = s.end_point(dense(hidden / "fc4", x, 192), "fc4")
    if not num_classes:
        return x
    s = s.using(activation=None, weights_initializer=truncated_normal(1 / 192))
    return heads.predict(s, dense(s / "logits", x, num_classes))


register("cifarnet", cifarnet, scope="CifarNet", image_size=32, preprocessing="cifarnet")
