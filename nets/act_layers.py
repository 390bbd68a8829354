"""The layers of adaptive computation time: one counts flops, and one skips a unit."""

from typing import Any

import keras
import tensorflow as tf

from slimtrain.layers import BatchNormalization, Tensor, find_layers, serializable


@serializable
class Flops(keras.Layer):
    """Counts each example's flops: `cost` for each position, or for each `active` one."""

    def __init__(self, cost: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.cost = cost

    def call(self, x: Tensor, active: Tensor = None) -> Tensor:
        positions = tf.ones(tf.shape(x)[:3], tf.int64)
        if active is not None:
            positions *= tf.cast(active[..., 0], tf.int64)
        return self.cost * tf.reduce_sum(positions, (1, 2))

    def compute_output_spec(self, x: Tensor, active: Tensor = None) -> Tensor:
        return keras.KerasTensor(x.shape[:1], "int64")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"cost": self.cost}


@serializable
class Skippable(keras.Layer):
    """Runs `unit([x, running])` unless no example is running, and else gives zeros."""

    def __init__(self, unit: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.unit = unit
        self.built = True

    def call(self, x: Tensor, running: Tensor, training: bool | None = False) -> Any:
        def run() -> list[Tensor]:
            return list(self.unit([x, running], training=training))

        def skip() -> list[Tensor]:
            _, score, flops = self.unit.outputs
            no_flops = tf.zeros(tf.shape(x)[:1], flops.dtype)
            return [tf.zeros_like(x), tf.zeros_like(running, score.dtype), no_flops]

        # Replicas that normalise together would wait for one that skipped.
        if training and any(n.synchronized for n in find_layers(self.unit, BatchNormalization)):
            return run()
        return tf.cond(tf.reduce_any(running > 0), run, skip)

    def compute_output_spec(self, x: Tensor, running: Tensor, training: bool | None = False) -> Any:
        return [keras.KerasTensor(output.shape, output.dtype) for output in self.unit.outputs]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"unit": keras.saving.serialize_keras_object(self.unit)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Skippable":
        return cls(**config | {"unit": keras.saving.deserialize_keras_object(config["unit"])})
