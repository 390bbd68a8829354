"""A net's last layer, and the features that it takes. With those at hand, it trains in seconds."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from slimtrain import layers, nets
from slimtrain.layers.dropout_layers import Dropout

# The weight of the squared kernel, against the loss summed over the examples, for features whose
# mean square is 1.
PENALTY = 5.0
_MOST_ITERATIONS = 300

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Head:
    """The linear layer that gives a model's logits.

    Attributes:
        model: The whole.
        weights: A kernel, whose last two axes are the features and the logits, and a bias.
        input: The tensor that it gets, before any dropout.
        is_apart: Whether it is a layer of its own, so that `top` runs without the body.
    """

    model: keras.Model
    weights: Sequence[keras.Variable]
    input: layers.Tensor
    is_apart: bool = True

    @classmethod
    def find(cls, model: keras.Model, backbone: nets.Backbone | None = None) -> Self | None:
        """Returns the head of a functional model, or None if its last layer is no such one."""
        if inner := backbone and backbone.inner_head(model):
            features, weights = inner
            return cls(model, weights, features, is_apart=False) if _are_plain(weights) else None
        chain = _upstream(model, model.output[0])
        layer = next((layer for layer in chain if layer.weights), None)
        if not layer or not _are_plain(layer.weights):
            return None
        features = layer.input
        for before in chain:
            if not isinstance(before, Dropout):
                break
            features = before.input
        return cls(model, layer.weights, features)

    @functools.cached_property
    def body(self) -> keras.Model:
        """From images to the pair of the logits and `input`."""
        return keras.Model(self.model.input, (self.model.output[0], self.input))

    @functools.cached_property
    def top(self) -> keras.Model:
        """From `input` to the logits."""
        return keras.Model(self.input, self.model.output[0])

    def fit(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        loss: Loss,
        kept: int = 0,
        folds: np.ndarray | None = None,
    ) -> None:
        """Gives the layer the weights with the least loss, under a penalty on their size.

        Args:
            inputs: What the layer gets for each example.
            labels: What `loss` takes for each.
            loss: From the labels and the logits to their mean loss.
            kept: So many of the first logits keep their weights.
            folds: A number for each example, or -1. The biases are then fitted to the logits that
                each fold gets from a head that has not seen it.
        """
        kernel, bias = self.weights
        is_free = np.arange(bias.shape[0]) >= kept
        start = np.vstack([kernel.numpy().reshape(-1, len(is_free)), bias.numpy()]) * ~is_free
        features = pooled(inputs).numpy()
        # Centred and scaled, the features suit one penalty and converge sooner.
        mean = features.mean(0)
        scale = float(np.sqrt(features.var(0).mean())) or 1.0
        fixed, features = features @ start[:-1] + start[-1], (features - mean) / scale
        solve = _solver(loss, is_free)
        found = solve(features, labels, fixed)
        if folds is not None:
            unseen = fixed + features @ found[:-1] + found[-1]
            for held in (folds == fold for fold in range(folds.max() + 1)):
                other = solve(features[~held], labels[~held], fixed[~held])
                unseen[held] = fixed[held] + features[held] @ other[:-1] + other[-1]
            found[-1] += solve(features[:, :0], labels, unseen)[-1]
        rows = found[:-1] / scale
        self.assign(start[:-1] + rows, start[-1] + found[-1] - mean @ rows)

    def assign(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        """Takes a kernel of [features, logits]."""
        for weight, values in zip(self.weights, (kernel, bias), strict=True):
            weight.assign(np.reshape(values, weight.shape))


def _are_plain(weights: Sequence[keras.Variable]) -> bool:
    shapes = [tuple(weight.shape) for weight in weights]
    return len(shapes) == 2 and set(shapes[0][:-2]) <= {1} and shapes[0][-1:] == shapes[1]


def _solver(loss: Loss, is_free: np.ndarray) -> Callable[..., np.ndarray]:
    """Returns `solve(features, labels, logits)`: the kernel, and as its last row the bias, whose
    output is best added to those logits."""
    from scipy import optimize  # It takes a second to load.

    @tf.function(autograph=False, reduce_retracing=True)
    def loss_and_gradient(weights: tf.Tensor, x: tf.Tensor, y: tf.Tensor, z: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            free = weights * is_free.astype(np.float32)
            penalty = PENALTY * tf.nn.l2_loss(free[:-1]) / tf.cast(tf.shape(x)[0], tf.float32)
            total = loss(y, z + x @ free[:-1] + free[-1]) + penalty
        return total, tape.gradient(total, weights)

    def solve(features: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
        data = tf.constant(features), tf.constant(labels), tf.constant(logits, tf.float32)
        shape = features.shape[1] + 1, len(is_free)

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            total, gradient = loss_and_gradient(tf.constant(flat, tf.float32, shape), *data)
            return float(total), gradient.numpy().ravel().astype(float)

        start, options = np.zeros(shape).ravel(), {"maxiter": _MOST_ITERATIONS}
        found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(shape)

    return solve


def pooled(inputs: Any) -> tf.Tensor:
    """Returns a row of features for each example. A head on a map gives the mean of its logits."""
    return tf.reduce_mean(tf.cast(inputs, tf.float32), list(range(1, len(inputs.shape) - 1)))


def _upstream(model: keras.Model, tensor: layers.Tensor) -> Iterator[keras.Layer]:
    """Yields the operations before a tensor, the nearest first, while each has one input."""
    makers = {id(op.output): op for op in model.operations if _has_one_of_each(op)}
    while (operation := makers.get(id(tensor))) is not None:
        if isinstance(operation, keras.Layer):
            yield operation
        tensor = operation.input


def _has_one_of_each(operation: Any) -> bool:
    if isinstance(operation, keras.layers.InputLayer):
        return False
    return all(isinstance(x, keras.KerasTensor) for x in (operation.input, operation.output))
