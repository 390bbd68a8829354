"""Validation during a run, the checkpoint that did best, and stopping early."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Mapping

import tensorflow as tf

from slimtrain import checkpoints, errors, evaluation, files, learning
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.training import Running
from slimtrain.tasks.run_file import RunFile


class Validation:
    """A hook that scores the model, by its moving averages if it has them.

    The checkpoint with the highest `metric` so far is kept in `<train_dir>/best`. Its step is all
    that early stopping needs to remember, so a resumed run stops where an unbroken one would.
    """

    def __init__(
        self,
        score: Callable[[], Mapping[str, float]],
        metric: str,
        options: Running,
        record: RunFile,
    ) -> None:
        self._score = score
        self._metric = metric
        self._directory = os.path.join(options.train_dir, "best")
        self._options = options
        self._record = record

    def hook(self) -> learning.Hook:
        return learning.Hook(self, self._options.eval_every_n_steps or 0)

    def __call__(self, run: learning.Run) -> bool:
        averages = run.step.moving_averages
        # Every worker recalibrates, since their forward passes may talk to each other.
        with run.calibrated():
            if not run.is_chief:
                return False
            with averages.swapped_in() if averages else contextlib.nullcontext():
                metrics = dict(self._score())
            run.record({f"validation/{name}": value for name, value in metrics.items()})
            is_best = metrics[self._metric] > self._of_best(self._metric)
            log.info(
                "Validation at step %d%s: %s%s",
                run.global_step,
                ", of the moving averages" if averages else "",
                evaluation.describe(metrics),
                ", the best so far." if is_best else ".",
            )
            if is_best:
                self._keep(run, metrics)
        is_last = run.global_step == self._options.max_number_of_steps
        if reason := not is_last and self._reason_to_stop(run.global_step):
            log.info("Stopping early at step %d: %s.", run.global_step, reason)
        return bool(reason)

    def has_stopped(self, path: str, step: learning.TrainStep) -> bool:
        """Whether the run of a checkpoint has stopped early already. If so, it says why."""
        if not self._options.early_stopping_patience:
            return False
        checkpoint = checkpoints.open_checkpoint(path)
        decay = max((norm.decay for norm in step.batch_norms), default=0.0)
        # A run that was killed as it stopped goes on to its next validation, and ends properly.
        if self._options.recalibrate_batch_norm and learning.statistics_lag(checkpoint, decay):
            return False
        if reason := step.config.exchange(self._reason_to_stop(checkpoint.global_step or 0))[0]:
            log.info(
                "Nothing to do: this run stopped early, since %s. To go on, raise "
                "--early_stopping_patience, or unset it with an empty value.",
                reason,
            )
        return bool(reason)

    def _reason_to_stop(self, step: int) -> str | None:
        """Returns why the patience has run out by a step, if it has."""
        patience, period = self._options.early_stopping_patience, self._options.eval_every_n_steps
        if not patience or not period or (best := self._of_best("global_step")) < 0:
            return None
        if step // period - best // period < patience:
            return None
        return (
            f"{self._metric} has not beaten its {self._of_best(self._metric):.4f} of step "
            f"{best:.0f} in {errors.counted(patience, 'validation')}. That checkpoint is in "
            f"{self._directory}"
        )

    def _of_best(self, key: str) -> float:
        path = os.path.join(self._directory, evaluation.METRICS_FILE)
        if not tf.io.gfile.exists(path):
            return -math.inf
        try:
            return float(json.loads(files.read_text(path))[key])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} holds no {key}. Move that folder away.") from error

    def _keep(self, run: learning.Run, metrics: Mapping[str, float]) -> None:
        with checkpoints.CheckpointWriter(self._directory, max_to_keep=1) as writer:
            self._record.write(self._directory)
            run.save(writer)
        evaluation.write_metrics(self._directory, {"global_step": run.global_step, **metrics})
