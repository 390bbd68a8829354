"""Ranks the images whose label is likely wrong, by a linear fit that has not seen them."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slimtrain import datasets, errors, evaluation
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.data_check import DataCheck, Samples, WrongLabels
from slimtrain.report.wrong_labels_page import SuspectLabel
from slimtrain.tasks import calls, splits
from slimtrain.tasks.classification import features, head
from slimtrain.tasks.classification.backbone_task import FEATURES
from slimtrain.tasks.classification.classifier import Classifier
from slimtrain.tasks.task import Task
from slimtrain.tools.check_data.survey import class_name

FOLDS = 5
HEADER = ("file", "label", "probability", "likeliest", "its probability")

_MOST_ITERATIONS = 300


def backbone(options: DataCheck, source: datasets.Source) -> Task[Any] | None:
    """Returns the net whose features judge the labels, if the flags name weights for one."""
    if not (options.pretrained or options.checkpoint_path):
        return None
    if source.labels is None or source.labels.ndim > 1:
        options.refuse(WrongLabels.declarations(), "unless each image has one class")
    of_the_net = Samples.declarations().keys() & Classifier.inherited_flags()
    fields = {*of_the_net, *WrongLabels.declarations()} & options.origins.keys()
    task = calls.load(Classifier, end_point=FEATURES, **options.pick(fields))
    most = features.MOST_BYTES // (4 * task.model.output[0].shape[-1])
    if source.num_examples > most:
        raise UserError(
            f"{source.description} are {source.num_examples:,}, and this net's features are kept "
            f"for at most {most:,}. Check a part of the data at a time, or take a narrower net."
        )
    return task


def find(task: Task[Any], dataset: datasets.Dataset, source: datasets.Source) -> list[SuspectLabel]:
    """Returns the judgement of each image's label, the least likely first."""
    folds = dataset.folds(source, FOLDS)
    log.info("Computing the features of %s.", errors.counted(source.num_examples, "image"))
    found = evaluation.Pass(
        lambda batch: task.outputs(batch["image"]),
        splits.as_read(source, task.options),
        task.transform(is_training=False),
        batch_size=task.options.batch_size,
    ).gathered()
    assert source.labels is not None
    indices = found["index"]
    if not np.isfinite(found[FEATURES]).all():
        raise UserError("the net's features are not finite. Use another checkpoint.")
    judged = judge(found[FEATURES], source.labels[indices], folds[indices])
    doubts = [doubt._replace(example=int(indices[doubt.example])) for doubt in judged]
    if count := len(indices) - len(doubts):
        log.info(
            "Not judged: %s, since no other fold has the class.", errors.counted(count, "image")
        )
    return doubts


def judge(rows: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> list[SuspectLabel]:
    """Predicts each fold from the others. Returns its doubts, the least likely label first."""
    # They take a second to load.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rows = rows - rows.mean(0)
    rows /= np.sqrt(rows.var(0).mean()) or 1.0
    doubts: list[SuspectLabel] = []
    for fold in np.unique(folds):
        known = folds != fold
        judged = np.flatnonzero(~known & np.isin(labels, labels[known]))
        if not len(judged) or len(np.unique(labels[known])) < 2:
            continue
        # Unbalanced, the fit would doubt every image of a rare class.
        fit = LogisticRegression(
            C=1 / head.PENALTY, class_weight="balanced", max_iter=_MOST_ITERATIONS
        )
        # The order of the images settles long before the weights do.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit.fit(rows[known], labels[known])
        shares = fit.predict_proba(rows[judged])
        own = shares[np.arange(len(judged)), np.searchsorted(fit.classes_, labels[judged])]
        columns = judged, labels[judged], own, fit.classes_[shares.argmax(1)], shares.max(1)
        doubts += map(SuspectLabel, *(column.tolist() for column in columns))
    return sorted(doubts, key=lambda doubt: (doubt.probability, doubt.example))


def rows_of(doubts: Sequence[SuspectLabel], source: datasets.Source) -> Iterator[tuple[Any, ...]]:
    """Yields the rows of a table under `HEADER`."""
    for index, label, probability, likeliest, highest in doubts:
        given, said = class_name(source, label), class_name(source, likeliest)
        yield source.name_of(index), given, round(probability, 6), said, round(highest, 6)


def text(doubts: Sequence[SuspectLabel], source: datasets.Source) -> str:
    """Returns the first of the images that look like another class, for a terminal."""
    lines = [
        f"{file}: {given} ({probability:.1%}), but looks like {said} ({highest:.0%})"
        for file, given, probability, said, highest in rows_of(doubts, source)
        if given != said
    ]
    heading = f"Labels in doubt: {len(lines):,} of {len(doubts):,}"
    return f"{heading}\n{errors.listing(lines, 10)}" if lines else heading
