"""Exponential moving averages of the model's variables."""

import contextlib
import math
from collections.abc import Iterator

import tensorflow as tf

from slimtrain.checkpoints.selection import SHADOW_SUFFIX
from slimtrain.errors import UserError
from slimtrain.learning.state import State, assign_sub
from slimtrain.variables import Variable, backing


class MovingAverages:
    """`shadow -= (1 - d) * (shadow - value)`, with `d = min(decay, (1 + step) / (10 + step))`.

    Attributes:
        shadows: The average of each floating-point variable, by the name of the variable.
    """

    def __init__(self, decay: float, variables: dict[str, Variable], state: State) -> None:
        if not 0 < decay <= 1:
            raise UserError(f"moving_average_decay is {decay}. Give one in (0, 1], such as 0.999.")
        self._decay = decay
        self._variables = {
            name: backing(v) for name, v in variables.items() if backing(v).dtype.is_floating
        }
        self.shadows = {
            name: state.add(name + SHADOW_SUFFIX, variable.read_value(), beside=variable)
            for name, variable in self._variables.items()
        }

    def update(self, step: tf.Tensor) -> None:
        count = tf.cast(step, tf.float32)
        rate = 1 - tf.minimum(self._decay, (1 + count) / (10 + count))
        for name, shadow in self.shadows.items():
            assign_sub(shadow, (shadow - self._variables[name]) * tf.cast(rate, shadow.dtype))

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Wraps a restore. Each shadow that it does not set then starts from its variable."""
        for shadow in self.shadows.values():
            shadow.assign(tf.fill(shadow.shape, tf.cast(math.nan, shadow.dtype)))
        try:
            yield
        finally:
            for name, shadow in self.shadows.items():
                if tf.reduce_all(tf.math.is_nan(shadow)):
                    shadow.assign(self._variables[name].read_value())

    @contextlib.contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Swaps the averages into the model for a while. Changes to them stay in the shadows."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, shadow in self.shadows.items():
            value = self._variables[name].read_value()
            self._variables[name].assign(shadow.read_value())
            shadow.assign(value)
