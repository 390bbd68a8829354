"""Runs forward passes without changing any variable."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from slimtrain.learning.gradients import TOTAL_LOSS, Batch
from slimtrain.learning.state import preserving
from slimtrain.learning.step import Group, TrainStep
from slimtrain.variables import Variable, backing


class Sample(NamedTuple):
    """What one batch gives: its total loss, and its own value of each of `Probe.statistics`."""

    loss: tf.Tensor
    statistics: list[tf.Tensor]


class Probe:
    """Runs a step's loss function without training. On a cluster, every worker must take part.

    Args:
        step: The train step.
        extra_state: Further variables that the loss function may change.

    Attributes:
        statistics: Batch norm's moving statistics, by name.
    """

    def __init__(self, step: TrainStep, extra_state: Iterable[Variable]) -> None:
        self._step = step
        self._extra_state = list(extra_state)
        ours = {id(value) for norm in step.batch_norms for value in norm.statistics}
        self.statistics = {n: v for n, v in step.model_variables.items() if id(v) in ours}
        self._forward = step.compiler.on_clones(self._sample)

    def __call__(self, groups: Sequence[Group]) -> list[Sample]:
        """Returns the first clone's sample of each group."""
        # A forward pass may move other state too, such as the centres of a centre loss.
        with (
            preserving(self._step.untrained_variables + self._extra_state),
            self._with_zero_decay(),
        ):
            return [self._forward(group)[0] for group in groups]

    def _sample(self, batch: Batch) -> Sample:
        loss = self._step.forward(batch)[TOTAL_LOSS]
        return Sample(loss, [backing(value).read_value() for value in self.statistics.values()])

    @contextlib.contextmanager
    def _with_zero_decay(self) -> Iterator[None]:
        """Sets batch norm's decay to 0, so that a pass leaves the statistics of its own batch."""
        decays = [(norm, norm.decay) for norm in self._step.batch_norms]
        for norm, _ in decays:
            norm.decay = 0.0
        try:
            yield
        finally:
            for norm, decay in decays:
                norm.decay = decay
