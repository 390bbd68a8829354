"""Scores several runs on the same images, and sets them side by side."""

import dataclasses
import os
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimtrain import checkpoints, console, datasets, errors
from slimtrain.console import log
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.errors import UserError
from slimtrain.flags.comparison import Comparison
from slimtrain.flags.declaring import as_typed
from slimtrain.flags.draft import Command
from slimtrain.report import comparison_page, history, page
from slimtrain.report.comparison_page import Change, Row
from slimtrain.storage import files
from slimtrain.tasks import outputs, registry, run_file
from slimtrain.tasks.scores import Metric, Scores
from slimtrain.tasks.verbs import evaluate

# A gap counts as a difference if its p-value is below this.
SIGNIFICANCE_LEVEL = 0.05
# The most columns of a printed line, and of a run's name in the ranking.
_WIDTH, _NAME_WIDTH = 100, 36


class Compared(dict[str, Scores]):
    """The scores of each run by its folder, the best first. It prints as `compare` does.

    Attributes:
        report: The path of the page. A notebook shows that page as the result.
    """

    def __init__(self, scores: Mapping[str, Scores], ranking: str, report: str) -> None:
        super().__init__(scores)
        self.report, self._ranking, self._html = report, ranking, page.for_notebook(report)

    def __repr__(self) -> str:
        return self._ranking

    def _repr_html_(self) -> str:
        return self._html


@dataclasses.dataclass(frozen=True)
class _Scored:
    """A run with its scores. `order` sorts its examples by content, to pair them across runs."""

    name: str
    run: run_file.RunFile
    checkpoint: str
    source: datasets.Source
    scores: Scores
    order: np.ndarray
    images: list[tuple[int, str]]


def compare(options: Comparison, arrays: Arrays | None = None) -> Compared:
    """Scores the runs on `arrays` or on the data that the options name, and writes the page.

    Raises:
        UserError: The runs are of different tasks, or would be scored on different images.
    """
    if len(set(options.arguments)) < 2:
        raise UserError("there is nothing to compare. Name the folders of two runs or more.")
    path = files.normalize(options.output_file)
    outputs.check_replaceable(path, comparison_page.is_page, "--output_file")
    found = {name: _open(name) for name in options.arguments}
    metric = _metric([run for run, _ in found.values()], options.metric)
    runs: list[_Scored] = []
    for name, (run, checkpoint) in found.items():
        runs.append(_score(name, run, checkpoint, options, arrays))
        _check_same_images(runs[0], runs[-1])
    if metric.name not in runs[0].scores:
        raise errors.unknown("score on this data:", metric.name, runs[0].scores)
    runs.sort(key=lambda run: run.scores[metric.name], reverse=metric.higher_is_better)
    tested = (
        metric.name
        if metric.name in runs[0].scores.means
        else next(iter(runs[0].scores.means), None)
    )
    rows = [_row(run, runs, metric, tested) for run in runs]
    files.make_directory(os.path.dirname(path) or ".")
    comparison_page.write(path, rows, metric.name, tested, runs[0].source, _changes(runs))
    log.info("Page: %s", path)
    ranking = "\n\n".join(filter(None, [_ranking(rows, metric), _differing_flags(rows)]))
    return Compared({run.name: run.scores for run in runs}, ranking, path)


def _ranking(rows: Sequence[Row], metric: Metric) -> str:
    """Returns a table with a row for each run. A long path loses its beginning."""
    cells = [(_shortened(row.name), row.score, row.interval, row.significance) for row in rows]
    header = "Run", metric.name, "95% interval", "Against the first"
    return console.table(cells, header=header, align="<>")


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"


def _differing_flags(rows: Sequence[Row]) -> str:
    """Returns each run's name with its flags wrapped below it, or "" if no flag differs."""
    if not rows[0].flags:
        return ""
    wrapper = textwrap.TextWrapper(
        _WIDTH,
        initial_indent="    ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    entries = [f"  {row.name}\n{wrapper.fill(' '.join(row.flags))}" for row in rows]
    return "\n".join(["Flags that differ:", *entries])


def _open(name: str) -> tuple[run_file.RunFile, str]:
    """Returns a run's record, and its best checkpoint or else its last."""
    folder = files.normalize(name)
    checkpoint = checkpoints.latest_checkpoint(os.path.join(folder, "best"))
    checkpoint = checkpoint or checkpoints.open_checkpoint(folder).path
    if not (run := run_file.beside(checkpoint)):
        raise UserError(f"{name} has no {run_file.NAME}. Name the --train_dir of a run.")
    return run, checkpoint


def _metric(runs: Sequence[run_file.RunFile], name: str | None) -> Metric:
    if len(tasks := sorted({run.task for run in runs})) > 1:
        raise UserError(f"the runs are of {' and '.join(tasks)}. Compare runs of one task.")
    return registry.find(tasks[0]).metric_named(
        name or runs[0].flags.get("best_metric"), "--metric"
    )


def _score(
    name: str, run: run_file.RunFile, checkpoint: str, options: Comparison, arrays: Arrays | None
) -> _Scored:
    kind = registry.find(run.task)
    own = run.values_of(kind.flags, ("dataset_dir", "dataset_name", "validation_split_name"))
    own["dataset_split_name"] = own.pop("validation_split_name", None)
    stated = {k: x for k, x in options.pick(["dataset_dir", "dataset_split_name"]).items() if x}
    data = {k: x for k, x in (stated if options.dataset_dir else own | stated).items() if x}
    data = stated | {"dataset_dir": None} if arrays else data
    keys = {kind.evaluation_flags.declarations()[field].key: x for field, x in data.items()}
    with tempfile.TemporaryDirectory() as unused:
        flags = {"checkpoint_path": checkpoint, "eval_dir": unused, "follow": False}
        command = Command(keys | flags | {"trained_images": "leave_out"})
        trial = evaluate.begin(kind, command, arrays=arrays)
    next(trial.restored)
    source, scores = trial.source, Scores.of(trial.task.scorer(trial.source, trial.config)())
    indices = np.arange(source.num_examples) if scores.indices is None else scores.indices
    digests = source.reader.fingerprints()["digest"][indices].tolist()
    targets = dataclasses.replace(trial.task.targets, names=source.class_names)
    labels = source.labels
    truths = ("" if labels is None else targets.in_words(labels[index]) for index in indices)
    images = list(zip(digests, truths, strict=True))
    order = np.array(sorted(range(len(images)), key=images.__getitem__))
    return _Scored(name, run, checkpoint, source, scores, order, sorted(images))


def _check_same_images(first: _Scored, other: _Scored) -> None:
    if first.images != other.images:
        shared = len({*first.images} & {*other.images})
        raise UserError(
            f"{first.name} is scored on {errors.counted(len(first.images), 'image')} and "
            f"{other.name} on {len(other.images):,}, of which {shared:,} are the same and have the "
            "same labels. They cannot be ranked. Give --dataset_dir images that neither saw."
        )


def _row(run: _Scored, runs: Sequence[_Scored], metric: Metric, tested: str | None) -> Row:
    best, significance = runs[0], ""
    if tested and run is not best:
        ours, theirs = (one.scores.means[tested].taken(one.order) for one in (run, best))
        p_value = ours.chance_of_gap(theirs)
        outcome = "worse" if p_value < SIGNIFICANCE_LEVEL else "no different"
        significance = f"{outcome} (p = {p_value:.2g})"
    ends = run.scores.intervals.get(metric.name)
    return Row(
        run.name,
        f"{run.scores[metric.name]:.4f}",
        "{:.4f} to {:.4f}".format(*ends) if ends else "",
        significance,
        [f"--{key}={as_typed(run.run.flags.get(key))}" for key in _differing(runs)],
        run.scores.shown,
        history.beside(run.checkpoint),
    )


def _differing(runs: Sequence[_Scored]) -> list[str]:
    every: dict[str, Any] = {key: x for run in runs for key, x in run.run.flags.items()}
    every.pop("train_dir", None)
    return [key for key, x in every.items() if any(r.run.flags.get(key) != x for r in runs)]


def _changes(runs: Sequence[_Scored]) -> list[Change]:
    """Returns the images for which the runs do not all give one answer."""
    first = runs[0]
    answers = [np.array(run.scores.answers)[run.order] for run in runs if run.scores.answers]
    if not answers or first.scores.indices is None:
        return []
    indices = first.scores.indices[first.order]
    return [
        Change(int(indices[place]), first.images[place][1], [str(x[place]) for x in answers])
        for place in np.flatnonzero((np.array(answers) != answers[0]).any(0))
    ]
