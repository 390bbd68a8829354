"""Multi-label classification, by `--targets=tags`: each tag has a probability of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import datasets
from slimtrain.evaluation import Mean
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.tasks.answers import Answer
from slimtrain.tasks.classification.backbone_task import BackboneTask
from slimtrain.tasks.column_scores import ColumnScores
from slimtrain.tasks.scores import Metric
from slimtrain.tasks.task import Tensors


class Tagged(Answer):
    """The tags that an image is given, from the outputs `probabilities` and `tags`."""

    @property
    def tags(self) -> dict[str, float]:
        """The probability of each that is given, by its name, the likeliest first."""
        return {row["tag"]: row["probability"] for row in self.rows() if row["given"]}

    def __str__(self) -> str:
        lines = [f"  {share:>7.2%}  {name}" for name, share in self.tags.items()]
        return "\n".join([self.file, *(lines or [f"{'':11}no tag"])])

    def rows(self) -> Sequence[Mapping[str, Any]]:
        shares, given = self.outputs["probabilities"], self.outputs["tags"]
        return [
            {"tag": self.targets.name_of(i), "probability": shares[i], "given": int(given[i])}
            for i in np.argsort(-shares, kind="stable").tolist()
        ]


class Tagger(BackboneTask):
    name = "tags"
    target_kind = datasets.Tags
    answer_kind: type[Answer] = Tagged
    loss_name = "cross_entropy"
    metric = Metric("mAP")
    other_metrics = (
        *map(Metric, ("Macro_F1", "Micro_F1", "Exact_match")),
        Metric("Loss", higher_is_better=False),
    )
    unfit_flags = (
        *("class_weights", "labels_offset", "calibrate", "reject", "explain"),
        *("value_mean", "value_std"),
    )

    @property
    def settings(self) -> dict[str, Any]:
        return {"threshold": 0.5 if self.options.threshold is None else self.options.threshold}

    def loss_of(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        smoothed = labels + self.options.label_smoothing * (0.5 - labels)
        return tf.reduce_mean(_losses(smoothed, tf.cast(logits, tf.float32)))

    def soft_labels(self, teacher: Any, outputs: Arrays, columns: list[int]) -> np.ndarray:
        return tf.sigmoid(outputs["logits"][:, columns] / self.options.teacher_temperature).numpy()

    def outputs_of(self, logits: tf.Tensor, end_points: Tensors) -> Tensors:
        shares = tf.sigmoid(logits)
        given = tf.cast(shares >= self.settings["threshold"], tf.int32)
        return {"logits": logits, "probabilities": shares, "tags": given}

    def measure(self, batch: datasets.Example) -> Tensors:
        outputs, labels = self.outputs(batch["image"]), batch["label"]
        loss = _losses(labels, outputs["logits"])
        return {"label": labels, "said": outputs["tags"], "logits": outputs["logits"], "loss": loss}

    def scores(self, measured: Arrays, source: datasets.Source) -> ColumnScores:
        """A tag that no image of the split has counts only where it is wrongly given."""
        from sklearn import metrics  # It takes a second to load.

        ColumnScores.check(measured)
        truth, said = measured["label"] > 0, measured["said"] > 0
        hits, images, given = (truth & said).sum(0), truth.sum(0), said.sum(0)
        ranked = zip(truth.T, measured["logits"].T, strict=True)
        precisions = [metrics.average_precision_score(*x) if x[0].any() else np.nan for x in ranked]
        with np.errstate(invalid="ignore"):
            columns = {"Images": images, "Average precision": np.array(precisions)}
            columns |= {"Recall": hits / images, "Precision": hits / given}
            columns |= {"F1": 2 * hits / (images + given)}
        figures: dict[str, float | Mean] = {
            "mAP": _mean_of_known(columns["Average precision"]),
            "Macro_F1": _mean_of_known(columns["F1"]),
            "Micro_F1": float(2 * hits.sum() / max(images.sum() + given.sum(), 1)),
            "Exact_match": Mean((truth == said).all(1)),
            "Loss": Mean(measured["loss"]),
        }
        commonest = np.unique(truth, axis=0, return_counts=True)[1].max()
        baseline = {
            "mAP": _mean_of_known(np.where(images, images / len(truth), np.nan)),
            "Exact_match": float(commonest / len(truth)),
        }
        return ColumnScores(figures, baseline, columns, measured, source, self.targets)


def _losses(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns each image's cross-entropy, summed over the tags."""
    return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits), -1)


def _mean_of_known(values: np.ndarray) -> float:
    return float(np.nansum(values) / max(np.isfinite(values).sum(), 1))
