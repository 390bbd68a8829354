"""Validation during a run, the checkpoint that did best, and stopping early."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from slimtrain import checkpoints, datasets, errors, learning
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.storage import files
from slimtrain.tasks import coverage, fitted_file, scored_split, splits
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.run_images import RunImages
from slimtrain.tasks.scores import Scores, describe
from slimtrain.tasks.task import Scorer, Task
from slimtrain.tasks.weights import Weights
from slimtrain.variables import backing

METRICS_FILE = "metrics.json"


def write_metrics(directory: str, metrics: Mapping[str, Any]) -> None:
    files.write(os.path.join(directory, METRICS_FILE), json.dumps(metrics, indent=2) + "\n")


class Best:
    """The folder `<train_dir>/best`: one checkpoint, its run's record, and its scores."""

    def __init__(self, train_dir: str) -> None:
        self.directory = os.path.join(train_dir, "best")

    def scores(self) -> dict[str, Any] | None:
        """Returns the checkpoint's `global_step` and figures, or None if there is none yet."""
        path = os.path.join(self.directory, METRICS_FILE)
        if not tf.io.gfile.exists(path):
            return None
        with contextlib.suppress(ValueError):
            if isinstance(scores := json.loads(files.read_bytes(path)), dict):
                return scores
        raise UserError(f"{path} holds no scores. Move that folder away.")

    def value(self, key: str) -> float | None:
        if (scores := self.scores()) is None:
            return None
        if not isinstance(scores.get(key), int | float):
            raise UserError(
                f"{self.directory}/{METRICS_FILE} holds no {key}. Move that folder away."
            )
        return scores[key]

    def keep(self, run: learning.Run, record: RunFile, images: RunImages, scores: Scores) -> None:
        record = dataclasses.replace(record, won_by_averages=bool(run.step.moving_averages))
        with checkpoints.CheckpointWriter(self.directory, max_to_keep=1) as writer:
            self._describe(run.global_step, record, images, scores)
            run.save(writer)
        write_metrics(self.directory, {"global_step": run.global_step, **scores})

    def score_again(
        self, model: keras.Model, score: Scorer, record: RunFile, images: RunImages
    ) -> None:
        """Records what the checkpoint scores now: the data or the flags may have changed."""
        path = checkpoints.latest_checkpoint(self.directory)
        if not path:
            return self.set_aside("has no checkpoint")
        weights, named = Weights.of(path), checkpoints.get_model_variables(model)
        is_averaged = weights.run and weights.run.won_by_averages
        wanted = (checkpoints.averaged(named) if is_averaged else named) | quantization_ranges(
            model
        )
        if any(weights.checkpoint.shapes.get(k) != tuple(v.shape) for k, v in wanted.items()):
            return self.set_aside("does not fit the model as it is now")
        own = [(backing(v), backing(v).read_value()) for v in wanted.values()]
        try:
            checkpoints.assign_from_checkpoint(weights.checkpoint, wanted)
            scores = Scores.of(score())
        finally:
            for variable, value in own:
                variable.assign(value)
        step = weights.checkpoint.global_step or 0
        self._describe(step, weights.run or record, images, scores)
        if (metrics := {"global_step": step, **scores}) != self.scores():
            log.info("The best so far, of step %d, now has %s.", step, describe(scores))
            write_metrics(self.directory, metrics)
        return None

    def set_aside(self, reason: str) -> None:
        """Gives the folder, if there is one, the first free name such as `best.1`."""
        if tf.io.gfile.exists(self.directory):
            names = (f"{self.directory}.{number}" for number in itertools.count(1))
            free = next(name for name in names if not tf.io.gfile.exists(name))
            with files.writing(free):
                tf.io.gfile.rename(self.directory, free)
            log.info("%s %s, and is now %s.", self.directory, reason, free)

    def _describe(self, step: int, record: RunFile, images: RunImages, scores: Scores) -> None:
        record.write(self.directory)
        images.write(self.directory)
        fitted_file.write(self.directory, step, bool(record.won_by_averages), scores.fitted)


def reason_to_stop(task: Task[Any], step: int) -> str | None:
    """Returns why a run's patience has run out by a step, if it has."""
    options, best = task.options, Best(task.options.train_dir)
    patience, period = options.early_stopping_patience, options.eval_every_n_steps
    if not patience or not period or (best_step := best.value("global_step")) is None:
        return None
    if step // period - best_step // period < patience:
        return None
    name = task.metric_named(options.best_metric).name
    return (
        f"{name} has not beaten its {best.value(name):.4f} of step {best_step:.0f} in "
        f"{errors.counted(patience, 'validation')}. That checkpoint is in {best.directory}"
    )


class Validation:
    """A hook that scores the model, by its moving averages if it has them.

    The checkpoint with the best `metric` so far is kept in `<train_dir>/best`. Its step is all
    that early stopping needs to remember, so a resumed run stops where an unbroken one would.
    Examples that lack much of what the model learns choose nothing: `best` is then the latest.

    Args:
        task: What is trained.
        source: The examples to validate on. Those that were trained on are left out.
        record: The run's.
        images: Waits until the run's images are known, and returns them.
        until: Its images stay in memory until this closes.
    """

    def __init__(
        self,
        task: Task[Any],
        source: datasets.Source,
        record: RunFile,
        images: Callable[[], RunImages],
        until: contextlib.ExitStack,
    ) -> None:
        self._task, self._source, self._record, self._images = task, source, record, images
        self._options, self._metric = task.options, task.metric_named(task.options.best_metric)
        self._config = task.run.step.config
        self._best = Best(task.options.train_dir)
        self._until, self._has_compared = until, False

    def hook(self) -> learning.Hook:
        return learning.Hook(
            self,
            self._options.eval_every_n_steps or 0,
            calibrated=True,
            at_start=self._task.starts_trained or self._options.max_number_of_steps == 0,
        )

    @functools.cached_property
    def scorer(self) -> Scorer:
        """Scores on the clones of all workers, who must all ask for it and call it."""
        return self._task.scorer(self._unseen, None if self._config.coordinator else self._config)

    @functools.cached_property
    def _unseen(self) -> datasets.Source:
        config, source = self._config, self._source
        config.check_same({"the validation data": source.fingerprint}, "Give them the same data.")
        # Only the chief reads the images to know them.
        own = {}
        if config.is_chief:
            own["shared"] = scored_split.seen(self._images().trained, source, self._options)
        source = scored_split.for_validation(source, config.exchange_arrays(own)[0]["shared"])
        coverage.check_validation(self._task, source)
        source = splits.as_read(source, self._options)
        is_repeated = self._options.max_number_of_steps != 0
        return splits.cached(source, self._options, self._until) if is_repeated else source

    def _on_the_chief(self) -> Scorer:
        config = self._config
        return (
            self._task.scorer(self._unseen, config.alone())
            if config.num_workers > 1
            else self.scorer
        )

    def __call__(self, run: learning.Run) -> bool:
        averages, metric = run.step.moving_averages, self._metric
        with run.calibrated():
            with (
                averages.swapped_in() if averages else contextlib.nullcontext(),
                self._config.as_on_the_first_clone(run.step.untrained_variables),
            ):
                scores = Scores.of(self.scorer())
            if not run.is_chief:
                return False
            if metric.name not in scores:
                raise errors.unknown("score to keep the best by:", metric.name, scores)
            run.record({f"validation/{name}": value for name, value in scores.shown.items()})
            fitted_file.write(
                self._options.train_dir, run.global_step, bool(averages), scores.fitted
            )
            if not self._has_compared:
                again = self._task.model, self._on_the_chief(), self._record, self._images()
                self._best.score_again(*again)
                self._has_compared = True
            chooses = coverage.is_enough(self._task, self._unseen)
            is_best = chooses and metric.beats(scores[metric.name], self._best.value(metric.name))
            log.info(
                "Validation at step %d%s%s: %s%s",
                run.global_step,
                "" if chooses else ", of some classes only",
                ", of the moving averages" if averages else "",
                describe(scores.shown),
                ", the best so far." if is_best else ".",
            )
            if is_best or not chooses:
                self._best.keep(run, self._record, self._images(), scores)
        is_last = run.global_step == self._options.max_number_of_steps
        if reason := not is_last and reason_to_stop(self._task, run.global_step):
            log.info("Stopping early at step %d: %s.", run.global_step, reason)
        return bool(reason)
