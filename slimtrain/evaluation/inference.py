"""Runs a model's forward pass over batches, on one device or several."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from slimtrain.acceleration import Compiler, Mode, program
from slimtrain.console import log
from slimtrain.model_deploy import DeploymentConfig, devices

_MANY_SHAPES, _MOST_COMPILED = 10, 3


class Inference:
    """`inference(batches)` yields `function(batch)` as NumPy arrays, once for each and in order.

    The clones of `config` share the batches. Without one, the first device takes them all. With
    `any_size`, batches are of images, whose height and width may change at no cost. Only a TPU
    compiles the function for each shape. With `jit_compile`, XLA compiles it for the first few.
    With `deterministic`, a GPU gives the same bits in each run, where its ops allow it.

    Float32 is computed in full: no device rounds it to TF32 or bfloat16.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        config: DeploymentConfig | None = None,
        *,
        any_size: bool = False,
        jit_compile: bool = False,
        deterministic: bool = True,
    ) -> None:
        self._config = config or DeploymentConfig(standalone=True)
        self._free_axes = 0 if self._config.is_tpu else 3 if any_size else 1
        self._function = program(function)
        self._by_xla = Compiler("inference", self._config, jit_compile, deterministic)
        self._plainly = Compiler("inference", self._config, False, deterministic)
        self._compiled: dict[str, Any] = {}
        self._traced: dict[str, Any] = {}

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        clones = self._config.num_clones
        # A TPU's cores all run one program, so they take only batches of one shape together.
        kind = self._specs if self._config.is_tpu else lambda batch: None
        for _, alike in itertools.groupby(batches, kind):
            while group := list(itertools.islice(alike, clones)):
                # A clone without a batch repeats the last one, and its result is dropped.
                results = self._call(group + group[-1:] * (clones - len(group)))
                yield from tf.nest.map_structure(lambda x: x.numpy(), results[: len(group)])

    def _call(self, group: list[Any]) -> Any:
        with devices.full_float32():
            return (self._compiled_for(group) or self._traced_for(group))(group)

    def _compiled_for(self, group: list[Any]) -> Any:
        if not self._by_xla.mode.xla:
            return None
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), group)
        if (key := repr(specs)) not in self._compiled and len(self._compiled) < _MOST_COMPILED:
            self._compiled[key] = self._by_xla.function(self._on_clones, [specs])
        return self._compiled.get(key)

    def _traced_for(self, group: list[Any]) -> Any:
        """Traces for any batch size at once, so that a short last batch costs no second trace."""
        # The weights stay variables. Freezing them gains at most 7%, and adds seconds to the start.
        specs = self._specs(group)
        if (key := repr(specs)) not in self._traced:
            self._traced[key] = self._plainly.function(self._on_clones, [specs])
            if self._config.is_tpu and len(self._traced) == _MANY_SHAPES:
                log.warning(
                    "the TPU compiles anew for each size of image, which is slow. A crop size that "
                    "holds the largest image gives them all one size."
                )
        return self._traced[key]

    def _on_clones(self, mode: Mode, group: list[Any]) -> list[Any]:
        return self._config.on_clones(functools.partial(self._function, mode), group)

    def _specs(self, batches: Any) -> Any:
        return tf.nest.map_structure(self._spec, batches)

    def _spec(self, x: tf.Tensor) -> tf.TensorSpec:
        shape = [*[None] * self._free_axes, *x.shape[self._free_axes :]]
        # A convolution must know of a batch of one as it is traced: see `layers.onednn_workaround`.
        return tf.TensorSpec([1, *shape[1:]] if x.shape[0] == 1 else shape, x.dtype)
