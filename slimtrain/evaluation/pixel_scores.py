"""Segmentation metrics: the confusion matrix, IoU and pixel accuracy."""

import dataclasses

import numpy as np

from slimtrain.model_deploy import DeploymentConfig


@dataclasses.dataclass
class SegmentationScores:
    """A confusion matrix of pixels, whose rows are the truth, and what follows from it."""

    num_classes: int
    ignore_label: int
    examples: int = 0

    def __post_init__(self) -> None:
        self.confusion = np.zeros((self.num_classes, self.num_classes), np.int64)

    def add(self, labels: np.ndarray, predictions: np.ndarray) -> "SegmentationScores":
        """Counts an image, and returns the scores of it alone."""
        counted = labels != self.ignore_label
        pairs = labels[counted].astype(np.int64) * self.num_classes + predictions[counted]
        counts = np.bincount(pairs, minlength=self.confusion.size)
        alone = dataclasses.replace(self, examples=1)
        alone.confusion = counts.reshape(self.confusion.shape)
        self.confusion += alone.confusion
        self.examples += 1
        return alone

    def add_other_workers(self, config: DeploymentConfig) -> None:
        """Adds the other workers' counts to these. Every worker must call it."""
        everyones = config.exchange_arrays({"confusion": self.confusion})
        self.confusion = np.sum([each["confusion"] for each in everyones], axis=0)
        self.examples = sum(config.exchange(self.examples))

    @property
    def pixels(self) -> np.ndarray:
        """The number of labelled pixels of each class."""
        return self.confusion.sum(axis=1)

    @property
    def class_iou(self) -> list[float | None]:
        """The IoU of each class, or None for a class that is not in the labels."""
        return [float(x) if n else None for x, n in zip(self._iou, self.pixels, strict=True)]

    @property
    def mean_iou_of_true_classes(self) -> float | None:
        """The mean IoU over the labelled classes, which a stray pixel barely affects."""
        return float(self._iou[self.pixels > 0].mean()) if self.pixels.any() else None

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics by name. As in DeepLab, a class that is only predicted has an IoU of 0."""
        present = self.pixels > 0
        iou, recalls = self._iou[present], self.confusion.diagonal()[present] / self.pixels[present]
        return {
            "miou": float(self._iou.sum() / max(np.count_nonzero(self._unions), 1)),
            "pixel_accuracy": float(self.confusion.trace() / max(self.pixels.sum(), 1)),
            "mean_recall": float(recalls.sum() / max(len(recalls), 1)),
            "macro_f1": float(np.sum(2 * iou / (1 + iou)) / max(len(iou), 1)),
        }

    @property
    def overlaps(self) -> np.ndarray:
        """The intersection and the union of truth and prediction, for each class."""
        return np.stack([self.confusion.diagonal(), self._unions])

    @property
    def _unions(self) -> np.ndarray:
        return self.pixels + self.confusion.sum(axis=0) - self.confusion.diagonal()

    @property
    def _iou(self) -> np.ndarray:
        return self.confusion.diagonal() / np.maximum(self._unions, 1)
