"""Detects that training has diverged, before its numbers overflow.

Weights of 1e30 are finite, and as lost as those that are not. The loss of a step is that of the
weights before it, so the last step's weights have to be tried out.
"""

import math

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.learning.probe import Probe
from slimtrain.learning.step import TrainStep
from slimtrain.variables import backing

# Growth since the start that is a blow-up by itself. Weights or the loss may grow much in a sound
# run, such as one that learns ever larger rewards, but not both, and not in one step.
_WEIGHT_GROWTH, _LOSS_GROWTH, _MUCH = 1e12, 1e6, 100
# Weights are worth a forward pass once some variable has grown so many times, beyond a small size.
_SUSPECT_GROWTH, _SMALL = 4, 0.1


class DivergedError(UserError):
    """The loss or the weights have blown up, or are no longer finite numbers."""


class Divergence:
    """Compares the weights and the loss with those at the start of the run.

    Attributes:
        first_loss: The total loss of the first step.
    """

    def __init__(self, step: TrainStep, probe: Probe) -> None:
        self.first_loss: float | None = None
        self._step, self._probe = step, probe
        self._first_sizes = self._sizes()

    def find(self, last_loss: float | None, try_out: bool) -> str | None:
        """Returns what has blown up, if anything has.

        Args:
            last_loss: The total loss of the last step.
            try_out: Allows a forward pass, in which every worker of a cluster must take part.
        """
        if last_loss is None or self.first_loss is None:
            return None
        sizes, first = self._sizes(), self._first_sizes
        for name in (name for name, size in sizes.items() if not math.isfinite(size)):
            return f"{name} is not finite"
        name = max(sizes, key=sizes.__getitem__)
        larger = sizes[name] / max(1.0, *first.values())
        if larger > _WEIGHT_GROWTH:
            return f"{name} has grown to {sizes[name]:.2g}"
        loss = last_loss
        is_suspect = any(sizes[n] > _SUSPECT_GROWTH * max(first[n], _SMALL) for n in sizes)
        if try_out and is_suspect and (groups := self._step.last_groups[-1:]):
            loss = self._step.config.exchange(float(self._probe(groups)[0].loss))[0]
        worse, jump = (loss / max(1.0, abs(before)) for before in (self.first_loss, last_loss))
        if not math.isfinite(loss) or worse > _LOSS_GROWTH or min(worse, max(larger, jump)) > _MUCH:
            return f"the loss has gone from {self.first_loss:.3g} to {loss:.3g}"
        return None

    def _sizes(self) -> dict[str, float]:
        """Returns the largest magnitude in each trained variable."""
        trained = self._step.trained_variables
        return {
            name: _largest(backing(variable).read_value()) for name, variable in trained.items()
        }


def _largest(tensor: tf.Tensor) -> float:
    return max(float(tf.reduce_max(tf.abs(tensor))), 0.0)
