"""Estimating batch norm's statistics anew, when the moving ones lag behind the weights.

With a decay of 0.9997 the moving statistics need 15,000 steps to forget where they began. A short
run therefore ends with a low loss and evaluates at chance.
"""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from slimtrain.checkpoints import Checkpoint
from slimtrain.checkpoints.selection import SHADOW_SUFFIX
from slimtrain.learning import feed
from slimtrain.learning.probe import Probe
from slimtrain.learning.step import Group, TrainStep
from slimtrain.variables import backing

# A recalibrated checkpoint holds what training left under these names, and resumes from them.
RAW_SUFFIX = "/Uncalibrated"
# A checkpoint that was saved in haste, and that its run meant to replace, holds this scalar.
PENDING = "awaits_recalibration"
# The share of their starting values that statistics may still hold without lagging.
LAG_LIMIT = 0.01
# Enough for statistics to settle: each example gives many values of every channel.
EXAMPLES = 640
MOST_BATCHES = 40
_MOST_REMEMBERED_BYTES = 512 << 20


def lags(decay: float, global_step: int) -> bool:
    return decay**global_step > LAG_LIMIT


def statistics_lag(checkpoint: Checkpoint, decay: float) -> bool:
    """Returns whether a checkpoint's batch norm statistics still lag behind its weights.

    They do if its run was too short for batch norm's `decay`, and did not recalibrate them.
    """
    recalibrated = any(name.endswith(RAW_SUFFIX) for name in checkpoint.shapes)
    step = checkpoint.global_step
    return bool(step and lags(decay, step) and not recalibrated)


class Recalibration:
    """Sets each statistic to its mean over training batches.

    Args:
        step: The train step whose model it serves.
        probe: That step's.
        count: How many batches to use. None goes by their size, and 0 never recalibrates.
        groups: Reads the data from a global step on.
        is_repeatable: Whether `groups` can do so without disturbing the run. If not, the batches
            that were last trained on serve.
        at_start: Whether statistics lag at step 0 too.

    Attributes:
        raw: While it is applied, the statistics that training left, by their names in a checkpoint.
    """

    def __init__(
        self,
        step: TrainStep,
        probe: Probe,
        count: int | None,
        groups: Callable[[int], Iterator[Group]],
        is_repeatable: bool,
        at_start: bool = True,
    ) -> None:
        self.raw: dict[str, tf.Tensor] = {}
        self._step, self._probe, self._count = step, probe, count
        self._groups, self._is_repeatable, self._at_start = groups, is_repeatable, at_start
        self._recent: collections.deque[Group] = collections.deque()

    def is_needed(self, now: int) -> bool:
        if self.raw or self._count == 0 or not (now or self._at_start):
            return False
        return any(lags(norm.decay, now) for norm in self._step.batch_norms)

    def remember(self, now: int) -> None:
        """Keeps the batches of the steps just taken, for as long as they may be needed."""
        if self._is_repeatable or not self.is_needed(now):
            self._recent.clear()
            return
        for group in self._step.last_groups:
            self._recent.append(group)
            fitting = max(_MOST_REMEMBERED_BYTES // max(feed.bytes_in(group), 1), 1)
            while len(self._recent) > (self._count or min(self._enough(group), fitting)):
                self._recent.popleft()

    @contextlib.contextmanager
    def applied(self, for_good: bool = False) -> Iterator[None]:
        """Gives the model and the shadows fresh statistics, if they lag, until the block ends."""
        now, averages = self._step.steps_taken, self._step.moving_averages
        if not self.is_needed(now) or not (groups := self._batches(now)):
            yield
            return
        suffixes = ("", SHADOW_SUFFIX) if averages else ("",)
        names = [name + suffix for name in self._probe.statistics for suffix in suffixes]
        before = {name: backing(self._step.variables[name]).read_value() for name in names}
        try:
            self._estimate(groups)
            if averages:
                with averages.swapped_in():
                    self._estimate(groups)
            del groups
            self.raw = {name + RAW_SUFFIX: value for name, value in before.items()}
            yield
            if for_good:
                before = {}
        finally:
            self.raw = {}
            for name, value in before.items():
                self._step.variables[name].assign(value)

    def _enough(self, group: Group) -> int:
        examples = max(feed.examples_in(group[:1]) // self._step.parts, 1)
        return self._count or min(math.ceil(EXAMPLES / examples), MOST_BATCHES)

    def _batches(self, now: int) -> list[Group]:
        groups = list(self._recent) or self._read(now)
        if any(norm.synchronized for norm in self._step.batch_norms):
            return groups[: min(self._step.config.exchange(len(groups)))]
        return groups

    def _read(self, now: int) -> list[Group]:
        groups = self._from(now)
        if (first := next(groups, None)) is None:
            return []
        return [first, *itertools.islice(groups, self._enough(first) - 1)]

    def _from(self, now: int) -> Iterator[Group]:
        """Yields the coming batches and, should they end or fail, the run's first ones."""
        if now and self._is_repeatable:
            # A fault is the loop's to report, at the step that it belongs to.
            with contextlib.suppress(Exception):
                yield from self._groups(now)
        yield from self._groups(0)

    def _estimate(self, groups: Sequence[Group]) -> None:
        samples = zip(*(sample.statistics for sample in self._probe(groups)), strict=True)
        for value, per_batch in zip(self._probe.statistics.values(), samples, strict=True):
            # So the statistics of a layer that the loss runs in inference mode keep every bit.
            stacked = tf.stack(per_batch)
            backing(value).assign(stacked[0] + tf.reduce_mean(stacked - stacked[0], axis=0))
