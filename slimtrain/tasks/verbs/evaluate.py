"""Scoring any task's checkpoints."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors
from slimtrain.console import log
from slimtrain.datasets import views
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.errors import UserError
from slimtrain.export.exported import open_export
from slimtrain.flags import Layer
from slimtrain.flags.draft import Command
from slimtrain.flags.evaluate import Evaluation
from slimtrain.flags.net_choice import NetChoice
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.report import page
from slimtrain.storage import csv_files, files
from slimtrain.tasks import (
    coverage,
    follower,
    load_weights,
    memory,
    outputs,
    registry,
    replicas,
    resolve,
    run_file,
    scored_split,
    splits,
)
from slimtrain.tasks import weights as weight_files
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.scores import Scores
from slimtrain.tasks.task import Task
from slimtrain.tasks.validation import METRICS_FILE, write_metrics
from slimtrain.tasks.weights import Weights

HISTORY_FILE = "evaluations.jsonl"
_RESULTS = (METRICS_FILE, page.FILE_NAME, "predictions.csv", "confusion_matrix.csv")


class Evaluated(dict[str, Any]):
    """What `metrics.json` holds: `global_step`, `examples`, the task's figures and more.

    Attributes:
        scores: The figures alone. `str` gives them as the program prints them.
        report: The path of `report.html`. A notebook shows that page as the result.
    """

    def __init__(self, metrics: Mapping[str, Any], scores: Scores, report: str) -> None:
        super().__init__(metrics)
        self.scores, self.report = scores, report
        # Read now, since the next evaluation may write to the same folder.
        self._html = page.for_notebook(report) if report else None

    def _repr_html_(self) -> str | None:
        return self._html


@dataclasses.dataclass(frozen=True)
class Trial:
    """A model and a split, which serve one checkpoint after another.

    Attributes:
        unseen: If the run trained on some of the source, the rest of it.
        directory: Where the results go.
        restored: Gives the model each checkpoint's weights in turn, and yields them.
    """

    task: Task[Any]
    options: Any
    source: datasets.Source
    unseen: datasets.Source | None
    config: DeploymentConfig
    directory: str
    restored: Iterator[Weights]


class _History:
    """`evaluations.jsonl`, and one file of events with `eval/<name>`, as slim named them."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        with files.writing(directory):
            self._events = tf.summary.create_file_writer(directory, filename_suffix=".eval")

    def add(self, metrics: Mapping[str, Any], scalars: Mapping[str, float]) -> None:
        files.append(os.path.join(self._directory, HISTORY_FILE), json.dumps(metrics) + "\n")
        with files.writing(self._directory), self._events.as_default(metrics["global_step"]):
            for name, value in scalars.items():
                tf.summary.scalar(f"eval/{name}", value)

    def close(self) -> None:
        with files.writing(self._directory):
            self._events.close()


def evaluate(
    kind: Kind | None,
    command: Command,
    on_result: Callable[[object], None] = lambda result: None,
    arrays: Arrays | None = None,
) -> Evaluated:
    """Scores each checkpoint that the command asks for, and returns the result of the last.

    Raises:
        UserError: Also if an image could not be read, once the results for the rest are written.
    """
    trial = begin(kind, command, arrays=arrays)
    task, source, result = trial.task, trial.source, Evaluated({}, Scores(), "")
    scorer = task.scorer(source, trial.config)
    of_unseen = task.scorer(trial.unseen, trial.config) if trial.unseen else dict
    with contextlib.closing(_History(trial.directory)) as history:
        for weights in trial.restored:
            with memory.explaining_exhaustion(task, trial.options.batch_size):
                scores, unseen = Scores.of(scorer()), Scores(Scores.of(of_unseen()).shown)
            result = _write(trial, weights, scores, unseen, history)
            on_result(scores)
            if trial.unseen:
                shared = errors.counted(result["examples"] - trial.unseen.num_examples, "image")
                on_result(f"Without the {shared} that the run trained on: {unseen}")
            log.info("The results are in %s.", trial.directory)
            log.info("Report: %s", result.report)
    if source.unreadable:
        raise UserError(
            f"the scores leave out {len(source.unreadable):,} of "
            f"{errors.counted(source.num_examples, 'image')}, which could not be read. They are "
            "named above. Repair or remove them."
        )
    return result


def begin(
    kind: Kind | None,
    command: Command,
    *,
    program: type[Evaluation] | None = None,
    needs_labels: bool = True,
    arrays: Arrays | None = None,
) -> Trial:
    """Waits for the first checkpoint, resolves the options, opens the data and builds the model.

    Args:
        kind: The task. With None, the checkpoint tells it.
        command: The user's flags.
        program: Their class, if it is not that of the task's evaluation.
        needs_labels: If False, a split without them will do.
        arrays: The data, if the command names none.
    """
    if kind is None and command.stated.get("pretrained"):
        kind = registry.find(registry.DEFAULT)
    stated = command.peek(program or (kind.evaluation_flags if kind else Evaluation))
    stated.check()
    config, arrivals = replicas.on_this_machine(stated), _arrivals(stated)
    first = next(arrivals)
    kind = registry.for_weights(first, kind)
    draft = resolve.begin(kind, program or kind.evaluation_flags, command)
    draft, targets = resolve.for_trained(kind, draft, first)
    dataset = splits.open_dataset(
        draft.options, kind.target_kind, first, needs_labels, arrays=arrays
    )
    choice = scored_split.Choice(kind, dataset, first, targets)
    offset = resolve.labels_offset(draft, first, functools.partial(choice.split, draft.options))
    draft = draft.add(Layer.DATA, offset)
    source, shared = choice.examples(draft.options) if needs_labels else (None, np.zeros(0, bool))
    source = source or choice.split(draft.options)
    if not first.run and not targets.count:
        targets = kind.target_kind.of(source)
    targets.check_scorable(source)
    task, options = resolve.finish(kind, draft, targets, first)
    options.refuse(sorted(dataset.idle_flags), "on this data")
    source = views.first(source, options.most_examples)
    splits.announce("Data", source)
    log.info("Model: %s.", task)
    if first.run and needs_labels:
        coverage.check_evaluation(task.targets, source)
    shared, unseen = shared[: source.num_examples], None
    if shared.any():
        rest = np.flatnonzero(~shared & (source.reader.fingerprints()["digest"] != 0))
        unseen = splits.as_read(source.subset(rest), options) if len(rest) else None
    source, directory = splits.as_read(source, options), _directory(options, needs_labels)
    with config.scope():
        task.model  # noqa: B018  (built here, on the devices)
    memory.check(task, min(options.batch_size, source.num_examples))

    def restored(arrivals: Iterator[Weights]) -> Iterator[Weights]:
        calibration_data, is_done = functools.partial(_training_split, dataset, source), False
        for weights in arrivals:
            with follower.unless_pruned(weights.checkpoint.path):
                averaged = bool(options.moving_average_decay)
                load_weights.restore(task, weights, averaged, calibration_data)
                is_done = True
                yield weights
        if not is_done:
            yield from restored(_arrivals(stated))

    taken = restored(itertools.chain([first], arrivals))
    return Trial(task, options, source, unseen, config, directory, taken)


def _directory(options: Evaluation, writes_scores: bool) -> str:
    """Makes the folder for the results. Files of their names must be an earlier evaluation's."""
    directory, flag = files.normalize(options.eval_dir or ""), options.spelling("eval_dir")
    if "eval_dir" not in options.origins:
        outputs.make_private(directory, flag)
    metrics = os.path.join(directory, METRICS_FILE)

    def is_output(path: str) -> bool:
        return tf.io.gfile.exists(metrics) and b'"examples"' in files.read_bytes(metrics)

    if writes_scores and (run := run_file.read(directory)) and run.won_by_averages is not None:
        raise UserError(
            f"{directory} holds the score that its run has to beat. Give another {flag}."
        )
    for name in _RESULTS if writes_scores else ():
        outputs.check_replaceable(os.path.join(directory, name), is_output, flag)
    files.make_directory(directory)
    return directory


def _arrivals(options: Evaluation) -> Iterator[Weights]:
    if options.follow and options.view(NetChoice).pretrained:
        raise UserError("--follow needs a run's folder, and --pretrained is one file. Drop one.")
    if pretrained := weight_files.open_pretrained(options, "checkpoint"):
        return iter([pretrained])
    if not options.checkpoint:
        raise weight_files.missing(options)
    if exported := open_export(options.checkpoint):
        options.refuse(["follow"] if options.follow else [], "on an export")
        return iter([Weights.of(exported)])
    return map(Weights.of, follower.arrivals(options, options.checkpoint))


def _training_split(dataset: datasets.Dataset, otherwise: datasets.Source) -> datasets.Source:
    try:
        return dataset.split()
    except UserError:
        return otherwise


def _write(
    trial: Trial, weights: Weights, scores: Scores, unseen: Scores, history: _History
) -> Evaluated:
    task, source, directory = trial.task, trial.source, trial.directory
    checkpoint = weights.checkpoint
    averaged = bool(trial.options.moving_average_decay)
    quantized = bool(quantization_ranges(task.model))
    if weights.export:
        averaged, quantized = (weights.export.metadata[k] for k in ("moving_averages", "quantized"))
    examples = source.num_examples - len(source.unreadable)
    metrics = {
        "global_step": checkpoint.global_step or 0,
        "examples": examples,
        **scores,
        **scores.details(),
        "unreadable": len(source.unreadable),
        "checkpoint": checkpoint.path,
        "moving_averages": averaged,
        "quantized": quantized,
    }
    if missing := coverage.missing(task.targets, source):
        metrics["missing_classes"] = [task.targets.name_of(label) for label in missing]
    if trial.unseen:
        metrics["not_trained_on"] = {"examples": trial.unseen.num_examples, **unseen}
    write_metrics(directory, metrics)
    for table in scores.tables():
        with csv_files.writing(os.path.join(directory, table.file_name), table.header) as write:
            for row in table.rows:
                write(row)
    history.add(metrics, scores.scalars())
    subject = page.Subject(
        str(task),
        checkpoint,
        source,
        task.targets.name_of,
        averaged,
        quantized,
        metrics.get("not_trained_on"),
    )
    return Evaluated(metrics, scores, scores.write_report(directory, subject, examples))
