"""Logs a run's progress to the console, `metrics.jsonl` and TensorBoard."""

import collections
import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Self

import tensorflow as tf

from slimtrain.console import log, progress_bar
from slimtrain.learning.gradients import WATCHED
from slimtrain.learning.log_files import open_logs

# The kinds of work that are timed. A GPU computes while the host fetches, so the input holds the
# step back only if the host hardly ever waits for the losses.
FETCHING, STEPPING, READING_LOSSES = range(3)
_MUCH, _LITTLE = 0.25, 0.1
_SECONDS_TO_JUDGE = 30


class Reporter:
    """Shows a progress bar on a terminal and plain lines elsewhere, and keeps both records.

    With no `logdir` it writes no file.
    """

    def __init__(self, logdir: str | None, first_step: int, last_step: int | None) -> None:
        self.logs, self._last_step = open_logs(logdir, first_step), last_step
        self._bar = progress_bar("Training", last_step, "step", initial=first_step)
        self._examples, self._seconds = 0, 0.0
        self._by_kind: collections.defaultdict[int, float] = collections.defaultdict(float)
        self._has_blamed_input = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
        self.logs.close()

    @contextlib.contextmanager
    def timing(self, kind: int) -> Iterator[None]:
        """Wraps the work that counts towards the speed: input and steps, but no hook or save."""
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        self._seconds += seconds
        self._by_kind[kind] += seconds

    def advance(self, steps: int, examples: int) -> None:
        self._bar.update(steps)
        self._examples += examples

    def report_step(self, step: int, values: Mapping[str, float]) -> None:
        speed = self._examples / self._seconds
        self._examples, self._seconds = 0, 0.0
        self.record(step, {**values, "images_per_sec": round(speed, 3)})
        watched = {k.removeprefix(WATCHED): x for k, x in values.items() if k.startswith(WATCHED)}
        text = f"loss {values['total_loss']:.4f}, "
        text += "".join(f"{name} {value:.3f}, " for name, value in watched.items())
        text += f"rate {values['learning_rate']:.3g}, {speed:.1f} images/s"
        if self._bar.disable:
            log.info("step %d%s: %s", step, f"/{self._last_step}" if self._last_step else "", text)
        else:
            self._bar.set_postfix_str(text)
        self._judge_input()

    def record(self, step: int, values: Mapping[str, float]) -> None:
        """Writes a line of `metrics.jsonl`, and the same as TensorBoard scalars."""
        with self.logs.summaries(step):
            self.logs.add_line({"step": step, **values})
            for name, value in values.items():
                tf.summary.scalar(name, value)

    def _judge_input(self) -> None:
        if (total := sum(self._by_kind.values())) < _SECONDS_TO_JUDGE or self._has_blamed_input:
            return
        waited = self._by_kind[FETCHING] / total
        if waited > _MUCH and self._by_kind[READING_LOSSES] < _LITTLE * total:
            self._has_blamed_input = True
            log.info(
                "The input holds the step back: of the last %.0f s, it waited for %.0f%%. "
                "Images that fit in memory come faster from the second epoch on. Otherwise, use "
                "more cores, smaller images or a faster disk.",
                *(total, 100 * waited),
            )
        self._by_kind.clear()
