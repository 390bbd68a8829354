"""The scores of a classifier."""

import dataclasses
import functools
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from slimtrain import datasets
from slimtrain.datasets import views
from slimtrain.errors import UserError
from slimtrain.evaluation.means import Mean
from slimtrain.evaluation.one_pass import Arrays, Pass
from slimtrain.model_deploy import DeploymentConfig

# Above this, every example's logits would take too much memory to keep for the sake of the AUC.
MOST_KEPT_LOGITS = 200
CONFIDENCE_BINS = 10


@dataclasses.dataclass(frozen=True)
class ClassifierScores:
    """For each example: its index in the source, its label, and the model's prediction.

    Attributes:
        probabilities: The probability of each predicted class.
        losses: The cross-entropy of each example.
        logits: Every class's logit for each example, if they were kept.
        confidences: The probabilities for the calibration error, if they are not `probabilities`.
    """

    indices: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    probabilities: np.ndarray
    in_top_5: np.ndarray
    losses: np.ndarray
    logits: np.ndarray | None = None
    confidences: np.ndarray | None = None

    @classmethod
    def of(cls, judged: Arrays) -> Self:
        """Builds the scores from the results of `judge` that a `Pass` gathered."""
        if not np.isfinite(judged["probability"]).all():
            raise UserError("the model's logits are not finite. Score an earlier checkpoint.")
        keys = "index", "label", "prediction", "probability", "in_top_5", "loss"
        columns: list[Any] = [judged[key] for key in keys]
        columns += map(judged.get, ("logits", "confidence"))
        return cls(*columns)

    @property
    def correct(self) -> int:
        """The number of right answers."""
        return int(np.sum(self.labels == self.predictions))

    @functools.cached_property
    def means(self) -> dict[str, Mean]:
        is_right = (self.labels == self.predictions).astype(float)
        return {
            "Accuracy": Mean(is_right),
            "Recall_5": Mean(self.in_top_5.astype(float)),
            "Mean_recall": Mean(is_right, 1 / np.bincount(self.labels)[self.labels]),
            "Loss": Mean(self.losses.astype(float)),
        }

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """`Accuracy`, `Recall_5`, `Mean_recall`, `Loss`, `Macro_F1` and, where it applies, `AUC`.

        The means are over the classes that occur. The AUC sets each against all the others.
        """
        from sklearn import metrics  # It takes a second to load.

        present = np.unique(self.labels)
        figures = {name: float(mean) for name, mean in self.means.items()}
        figures["Macro_F1"] = float(
            metrics.f1_score(self.labels, self.predictions, labels=present, average="macro")
        )
        if self.logits is not None and len(present) > 1:
            chances = self.log_probabilities[:, present]
            figures["AUC"] = float(metrics.roc_auc_score(self.labels[:, None] == present, chances))
        return figures

    @property
    def log_probabilities(self) -> np.ndarray:
        return tf.nn.log_softmax(np.asarray(self.logits, np.float64)).numpy()

    @property
    def baseline(self) -> dict[str, float]:
        """What always answering the commonest class would score."""
        counts = np.unique(self.labels, return_counts=True)[1]
        share = float(counts.max() / counts.sum())
        f1 = 2 * share / (1 + share) / len(counts)
        return {"Accuracy": share, "Mean_recall": 1 / len(counts), "Macro_F1": f1}

    @property
    def reliability(self) -> np.ndarray:
        """The reliability diagram: for each non-empty bin of confidence, the mean confidence, the
        accuracy and the number of examples."""
        said = self.probabilities if self.confidences is None else self.confidences
        bins = np.minimum((said * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
        parts, is_right = (bins == n for n in np.unique(bins)), self.labels == self.predictions
        return np.array([(said[p].mean(), is_right[p].mean(), p.sum()) for p in parts])

    @property
    def calibration_error(self) -> float:
        """The expected calibration error: the mean gap between confidence and accuracy."""
        said, right, counts = self.reliability.T
        return float(np.average(np.abs(said - right), weights=counts))

    def confusions_of(self, label: int, num_classes: int) -> np.ndarray:
        """Returns a row of the confusion matrix: how often this class was predicted as each."""
        return np.bincount(self.predictions[self.labels == label], minlength=num_classes)


def judge(logits: tf.Tensor, labels: tf.Tensor, answers: tf.Tensor = None) -> dict[str, tf.Tensor]:
    """Returns a batch's rows for `ClassifierScores.of`. `answers` default to the top class."""
    logits = tf.cast(logits, tf.float32)
    answers = tf.argmax(logits, axis=-1) if answers is None else tf.cast(answers, tf.int64)
    return {
        "label": labels,
        "prediction": answers,
        "probability": tf.gather(tf.nn.softmax(logits), answers, batch_dims=1),
        "in_top_5": tf.math.in_top_k(labels, logits, 5),
        "loss": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
        **({"logits": logits} if logits.shape[-1] <= MOST_KEPT_LOGITS else {}),
    }


class ClassifierScorer:
    """Scores a classifier on each example of a source once.

    Args:
        model: Gives `(logits, end_points)`.
        source: Labelled images.
        transform: Prepares one example.
        batch_size: The examples in one clone's batch.
        max_batches: Scores only the examples of the first so many.
        num_threads: The examples that are prepared at once. None is one for each core.
        config: The devices. Defaults to the first.
    """

    def __init__(
        self,
        model: keras.Model,
        source: datasets.Source,
        transform: datasets.Transform,
        *,
        batch_size: int,
        max_batches: int | None = None,
        num_threads: int | None = None,
        config: DeploymentConfig | None = None,
    ) -> None:
        self._pass = Pass(
            lambda batch: judge(model(batch["image"], training=False)[0], batch["label"]),
            views.first(source, max_batches and max_batches * batch_size),
            transform,
            batch_size=batch_size,
            num_threads=num_threads,
            config=config,
        )

    def score(self) -> ClassifierScores:
        """Returns the scores of the weights that the model has now."""
        return ClassifierScores.of(self._pass.gathered())
