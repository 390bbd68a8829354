"""A classifier's report."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from slimtrain import datasets
from slimtrain.evaluation import ClassifierScores
from slimtrain.report import charts, page, thumbnails
from slimtrain.report.confusion import Confusion

MOST_MISTAKES = 24


# From an image and a label to a picture of where the net sees that, if it can tell.
Explain = Callable[[np.ndarray, int], np.ndarray | None]


@dataclasses.dataclass(frozen=True)
class Extras:
    """What a task may add to the page.

    Attributes:
        familiarity: How like the training images each example is.
        threshold: For two classes, the probability from which the second is the answer.
    """

    explain: Explain = lambda image, label: None
    familiarity: np.ndarray | None = None
    threshold: float | None = None


@dataclasses.dataclass(frozen=True)
class Mistake:
    file: str
    truth: int
    answer: int
    probability: float
    picture: thumbnails.Thumbnail | None
    heat: thumbnails.Thumbnail | None


def write_classification(
    directory: str,
    subject: page.Subject,
    scores: ClassifierScores,
    num_classes: int,
    extras: Extras | None = None,
) -> str:
    """Writes the page, and returns its path."""
    confusion = Confusion.from_examples(scores.labels, scores.predictions, num_classes)
    extras = extras or Extras()
    return page.write(
        directory,
        "classification.html",
        subject,
        **page.class_tables(confusion, "recall"),
        scores=scores,
        num_classes=num_classes,
        extras=extras,
        trust=list(_confidence_charts(scores, extras, subject)),
        mistakes=_most_confident_mistakes(scores, subject.source, extras.explain),
    )


def _confidence_charts(
    scores: ClassifierScores, extras: Extras, subject: page.Subject
) -> Iterator[charts.Chart]:
    lines = {"model": scores.reliability[:, :2], "ideal": np.array([[0.0, 0.0], [1.0, 1.0]])}
    yield charts.fraction_chart("Calibration", "accuracy by the answer's probability", lines)

    is_right, taken = scores.labels == scores.predictions, np.arange(1, len(scores.labels) + 1)
    orders = {"surest first": scores.probabilities, "most familiar first": extras.familiarity}
    lines = {
        name: np.stack([taken / len(taken), np.cumsum(is_right[np.argsort(-x)]) / taken], 1)
        for name, x in orders.items()
        if x is not None
    }
    yield charts.fraction_chart(
        "Coverage", "accuracy by the share that is answered", lines, zoom=True
    )

    counts = np.bincount(scores.labels, minlength=2)
    if scores.logits is not None and scores.logits.shape[1] == 2 and counts.all():
        from sklearn.metrics import precision_recall_curve

        rare = int(counts[1] <= counts[0])
        is_rare = scores.labels == rare
        precision, recall, _ = precision_recall_curve(is_rare, scores.log_probabilities[:, rare])
        lines = {subject.name_of(rare): np.stack([recall, precision], 1)[::-1]}
        found = float(np.mean(scores.predictions[is_rare] == rare))
        yield charts.fraction_chart(
            "Precision", "by recall; dashed, the threshold's", lines, mark=found
        )


def _most_confident_mistakes(
    scores: ClassifierScores, source: datasets.Source, explain: Explain
) -> list[Mistake]:
    wrong = np.flatnonzero(scores.labels != scores.predictions)
    shown = wrong[np.argsort(-scores.probabilities[wrong], kind="stable")[:MOST_MISTAKES]]
    mistakes = []
    for place in shown.tolist():
        index, answer = int(scores.indices[place]), int(scores.predictions[place])
        image = thumbnails.read_pixels(source, index)
        heat = None if image is None else explain(image, answer)
        pictures = thumbnails.from_pixels(image), thumbnails.from_pixels(heat)
        facts = int(scores.labels[place]), answer, float(scores.probabilities[place])
        mistakes.append(Mistake(source.name_of(index), *facts, *pictures))
    return mistakes
