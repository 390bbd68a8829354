"""A function of the model over batches, on one device or several."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from slimtrain.acceleration import accelerated
from slimtrain.model_deploy import DeploymentConfig


class Inference:
    """`inference(batches)` yields `function(batch)` as NumPy arrays, once for each and in order.

    The clones of `config` share the batches. Without one, the first device takes them all. With
    `any_size`, batches are of images, whose height and width may change at no cost.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        config: DeploymentConfig | None = None,
        *,
        any_size: bool = False,
    ) -> None:
        self._free_axes = 3 if any_size else 1
        self._config = config or DeploymentConfig(standalone=True)
        self._run = accelerated(functools.partial(self._config.on_clones, function))
        self._traced: dict[str, Any] = {}

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        clones, iterator = self._config.num_clones, iter(batches)
        while group := list(itertools.islice(iterator, clones)):
            # A clone that is left without a batch repeats another's, and is not heard.
            results = self._call(group + group[-1:] * (clones - len(group)))
            yield from tf.nest.map_structure(lambda x: x.numpy(), results[: len(group)])

    def _call(self, group: list[Any]) -> Any:
        """Traces for any batch size at once, so that a short last batch costs no second trace."""
        specs = tf.nest.map_structure(self._spec, group)
        if (key := repr(specs)) not in self._traced:
            # AutoGraph would bury a `UserError` in an error of its own.
            self._traced[key] = tf.function(self._run, autograph=False).get_concrete_function(specs)
        return self._traced[key](group)

    def _spec(self, x: tf.Tensor) -> tf.TensorSpec:
        shape = [*[None] * self._free_axes, *x.shape[self._free_axes :]]
        # A convolution must know of a batch of one as it is traced: see `layers.detours`.
        return tf.TensorSpec([1, *shape[1:]] if x.shape[0] == 1 else shape, x.dtype)
