"""A sparse confusion matrix, and the part of it that a page can show."""

import dataclasses
from typing import NamedTuple

import numpy as np

MOST_IN_GRID = 24
MOST_PAIRS = 10


class Pair(NamedTuple):
    """How often one class was taken for another, and what share of the first that is."""

    truth: int
    answer: int
    times: int
    share: float


class ClassScores(NamedTuple):
    """A score is None where it would be 0 of 0."""

    label: int
    true: int
    precision: float | None
    recall: float | None
    iou: float | None


@dataclasses.dataclass(frozen=True)
class Grid:
    """`counts` has a row and a column for each label. `others` has the rest of each row."""

    labels: list[int]
    counts: np.ndarray
    others: np.ndarray
    shares: np.ndarray


class Confusion:
    """Class `truth[i]` was taken for `answers[i]` `counts[i]` times. No pair occurs twice."""

    def __init__(
        self, truth: np.ndarray, answers: np.ndarray, counts: np.ndarray, num_classes: int
    ) -> None:
        self._truth, self._answers, self._counts = truth, answers, counts
        self._true, self._predicted, self._right = (
            np.bincount(labels, weights, num_classes).astype(np.int64)
            for labels, weights in (
                (truth, counts),
                (answers, counts),
                (truth, counts * (truth == answers)),
            )
        )
        self._occurring = np.flatnonzero(self._true + self._predicted).tolist()
        wrong = np.flatnonzero(truth != answers)
        self._wrong = wrong[np.argsort(-counts[wrong], kind="stable")]

    @classmethod
    def from_examples(
        cls, labels: np.ndarray, answers: np.ndarray, num_classes: int
    ) -> "Confusion":
        pairs, counts = np.unique(
            labels.astype(np.int64) * num_classes + answers, return_counts=True
        )
        return cls(pairs // num_classes, pairs % num_classes, counts, num_classes)

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "Confusion":
        truth, answers = np.nonzero(matrix)
        return cls(truth, answers, matrix[truth, answers], len(matrix))

    def by_class(self) -> list[ClassScores]:
        """Returns the scores of each class that is true or is answered at least once."""
        rows = []
        for label in self._occurring:
            true, predicted, right = (
                int(x[label]) for x in (self._true, self._predicted, self._right)
            )
            precision = right / predicted if predicted else None
            recall, iou = (
                (right / true, right / (true + predicted - right)) if true else (None, None)
            )
            rows.append(ClassScores(label, true, precision, recall, iou))
        return rows

    def commonest(self) -> list[Pair]:
        shown = self._wrong[:MOST_PAIRS]
        columns = (x[shown].tolist() for x in (self._truth, self._answers, self._counts))
        return [Pair(t, a, n, n / self._true[t]) for t, a, n in zip(*columns, strict=True)]

    def grid(self) -> Grid:
        """Returns the matrix to show. With too many classes, it keeps the most confused ones."""
        confused = np.stack([self._truth[self._wrong], self._answers[self._wrong]], axis=1)
        ranked = dict.fromkeys(confused.ravel().tolist() + self._occurring)
        labels = sorted(list(ranked)[:MOST_IN_GRID])
        inside = np.isin(self._truth, labels) & np.isin(self._answers, labels)
        rows, columns = (np.searchsorted(labels, x[inside]) for x in (self._truth, self._answers))
        counts = np.zeros((len(labels), len(labels)), np.int64)
        counts[rows, columns] = self._counts[inside]
        totals = self._true[labels]
        return Grid(labels, counts, totals - counts.sum(axis=1), counts / totals[:, None].clip(1))
