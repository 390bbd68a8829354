"""Callbacks that the training loop runs periodically."""

import dataclasses
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slimtrain.errors import UserError

if TYPE_CHECKING:
    from slimtrain.learning.run import Run


@dataclasses.dataclass(frozen=True)
class Hook:
    """Work for `train` to do between steps, such as validation.

    Attributes:
        function: Is given the `Run`, and may return True to end it. Its `tf.summary` calls go to
            the run's TensorBoard events. On a cluster every worker calls it; `run.is_chief` tells
            them apart. A call that a kill or an error cuts off is made when the run resumes.
        every_n_steps: It is called at each multiple of this, and after the last step.
        calibrated: Whether it sees batch norm's statistics as a checkpoint gets them, which costs
            some dozens of forward passes while they lag. By default it does, unless it is called
            after every step.
        at_start: Whether a new run also calls it before the first step.
    """

    function: Callable[["Run"], Any]
    every_n_steps: int
    calibrated: bool | None = None
    at_start: bool = False

    def __post_init__(self) -> None:
        if self.every_n_steps < 1:
            raise UserError(f"every_n_steps is {self.every_n_steps}. Give at least 1.")
        if self.calibrated is None:
            object.__setattr__(self, "calibrated", self.every_n_steps > 1)

    def is_due_at(self, step: int) -> bool:
        """Whether it is called at a step that is not the last."""
        return step % self.every_n_steps == 0 if step else self.at_start


class Period:
    """A timer that fires at each multiple of `steps`, and `seconds` after it last fired."""

    def __init__(
        self, first_step: int, steps: int | None = None, seconds: float | None = None
    ) -> None:
        self._steps, self._seconds = steps, seconds
        self._last_step, self._time = first_step, time.monotonic()

    def steps_left(self, step: int) -> int | None:
        return self._steps - step % self._steps if self._steps else None

    def is_due(self, step: int) -> bool:
        """Returns whether a period has ended, and if so starts the next."""
        now = time.monotonic()
        due = bool(self._steps and step // self._steps > self._last_step // self._steps)
        due |= bool(self._seconds and now - self._time >= self._seconds)
        if due:
            self._last_step, self._time = step, now
        return due
