"""One iteration of the training loop: fetching batches, then taking the steps."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.learning import feed
from slimtrain.learning.gradients import Batch
from slimtrain.learning.step import Group, TrainStep

TrainStepFn = Callable[[TrainStep, Iterator[Batch], int], tuple[Any, bool]]


class Turn(NamedTuple):
    """`steps` is by how much the global step has grown, if that is known without asking it."""

    losses: Any
    examples: int
    steps: int | None = None
    should_stop: bool = False


class Stepper:
    """Fetches batches before it steps, so that an input error leaves a state that can be saved.

    Attributes:
        failure: What the input raised, if it did.
    """

    def __init__(self, step: TrainStep, groups: Iterator[Group], steps_at_once: int = 1) -> None:
        if steps_at_once < 1:
            raise UserError(f"steps_per_execution is {steps_at_once}. Give at least 1.")
        self.failure: Exception | None = None
        self._step = step
        self._groups = groups
        coordinator = step.config.coordinator
        self._steps_at_once = max(steps_at_once, coordinator.steps_at_once if coordinator else 1)
        self._fetched: list[Group] = []

    def fetch(self, most: float) -> bool:
        """Gets the batches of at most so many steps. Returns whether there are any."""
        try:
            while not self.failure and len(self._fetched) < min(most, self._steps_at_once):
                self._fetched.append(next(self._groups))
        except StopIteration:
            pass
        except Exception as error:
            self.failure = error
        return bool(self._fetched)

    def advance(self) -> Turn:
        groups, self._fetched = self._fetched, []
        config = self._step.config
        examples = sum(map(feed.examples_in, groups)) * config.num_workers
        # The step of an asynchronous worker that is lost may count twice.
        steps = None if config.coordinator else len(groups) * self._step.increment
        try:
            return Turn(self._run(groups), examples, steps)
        except tf.errors.ResourceExhaustedError as error:
            raise UserError(
                "the step ran out of memory. Lower the batch size; --gradient_accumulation_steps "
                "makes up for it."
            ) from error

    def _run(self, groups: list[Group]) -> Any:
        return self._step.run(groups)


class RemoteStepper(Stepper):
    """Has asynchronous workers read their own batches. `groups` only repeats a sample of them."""

    def __init__(
        self, step: TrainStep, groups: Iterator[Group], steps_at_once: int, iterators: Any
    ) -> None:
        super().__init__(step, groups, steps_at_once)
        self._iterators = iterators

    def _run(self, groups: list[Group]) -> Any:
        try:
            return self._step.run(groups, self._iterators)
        except tf.errors.OpError as error:
            if "IteratorGetNext" not in error.message:
                raise
            self.failure = error
            return None


class CustomStepper(Stepper):
    """Leaves the turn to the caller's `train_step_fn`."""

    def __init__(self, step: TrainStep, groups: Iterator[Group], function: TrainStepFn) -> None:
        super().__init__(step, groups)
        self._function = function
        self._batches = map(self._joined, groups)
        self._examples = 0

    def fetch(self, most: float) -> bool:
        return True

    def advance(self) -> Turn:
        self._examples = 0
        try:
            losses, stop = self._function(self._step, self._batches, self._step.steps_taken)
        except StopIteration:
            losses, stop = None, True
        return Turn(losses, self._examples, should_stop=bool(stop))

    def _joined(self, group: Group) -> Batch:
        """Returns the one batch that `step` splits among the clones again."""
        self._examples += feed.examples_in(group) * self._step.config.num_workers
        if len(group) == 1:
            return group[0]
        return tf.nest.map_structure(lambda *xs: tf.concat(xs, axis=0), *group)


def stepper_for(
    step: TrainStep, data: feed.Data, steps_at_once: int, function: TrainStepFn | None
) -> Stepper:
    """Returns what trains on `data` from the global step on."""
    config = step.config
    context = config.input_context(step.steps_taken)
    if function:
        return CustomStepper(step, feed.groups(data, context), function)
    if config.coordinator and (iterators := feed.on_workers(data, step)):
        return RemoteStepper(step, feed.first_for_ever(data, context), steps_at_once, iterators)
    return Stepper(step, feed.groups(data, context, config.clone_devices), steps_at_once)
