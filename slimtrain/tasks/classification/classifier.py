"""The classifier: one class for each image, under slim's loss, with calibrated answers."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import checkpoints, datasets, errors, export, losses
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.evaluation.class_scores import judge
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.flags import Draft, Layer
from slimtrain.flags.classification import ClassifierExport, ClassifierTraining
from slimtrain.flags.draft import Values
from slimtrain.flags.export import Export
from slimtrain.layers.verdict import familiarity
from slimtrain.report.class_page import Extras
from slimtrain.tasks import class_weights, coverage, standalone
from slimtrain.tasks.answers import Explained
from slimtrain.tasks.class_task import ClassScores, ClassTask
from slimtrain.tasks.classification import calibration, node_names
from slimtrain.tasks.classification.backbone_task import BackboneTask, loss_terms
from slimtrain.tasks.classification.features import Rows, turns
from slimtrain.tasks.classification.head import Head, pooled
from slimtrain.tasks.classification.saliency import Saliency
from slimtrain.tasks.option_sources import OptionSources, Setting
from slimtrain.tasks.scores import Scores
from slimtrain.tasks.task import Tensors

_RARE, _FOLDS, _MOST_IN_FOLDS = 100, 5, 20_000


def loss_fn(
    model: keras.Model, label_smoothing: float = 0.0, class_weights: Sequence[float] | None = None
) -> Callable[[datasets.Example], Tensors]:
    """Returns slim's loss: cross-entropy, and 0.4 of the same for auxiliary logits."""
    loss = functools.partial(
        losses.softmax_cross_entropy, label_smoothing=label_smoothing, class_weights=class_weights
    )
    name = Classifier.loss_name
    return lambda batch: loss_terms(name, loss, batch, *model(batch["image"], training=True))


class Classifier(BackboneTask, ClassTask[ClassifierTraining]):
    name = "classification"
    loss_name = "cross_entropy"
    unfit_flags = ("value_mean", "value_std")

    def __init__(self, options: ClassifierTraining, *arguments: Any, **keywords: Any) -> None:
        super().__init__(options, *arguments, **keywords)
        if options.explain:
            self.answer_kind = Explained

    @classmethod
    def recognizes(cls, checkpoint: checkpoints.Checkpoint) -> bool:
        return True

    @classmethod
    def option_sources(cls) -> OptionSources:
        usual = super().option_sources()
        return dataclasses.replace(usual, with_data=(*usual.with_data, (Layer.DATA, _loss_weights)))

    def build(self) -> keras.Model:
        if self._answering:
            return calibration.on_top(self._plain, self._head, self._answering)
        return super().build()

    def loss_of(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        smoothing, weights = self.options.label_smoothing, self.options.loss_weights
        return losses.softmax_cross_entropy(labels, logits, smoothing, weights)

    def soft_labels(self, teacher: Any, outputs: Arrays, columns: list[int]) -> np.ndarray:
        logits = outputs["logits"][:, columns]
        return tf.nn.softmax(logits / self.options.teacher_temperature).numpy()

    def watched(self, labels: tf.Tensor, logits: tf.Tensor) -> Tensors:
        # Of two mixed images, the one with the greater share counts.
        labels = labels if labels.dtype.is_integer else tf.argmax(labels, -1, tf.int32)
        is_right = tf.argmax(logits, -1, labels.dtype) == labels
        return {"accuracy": tf.reduce_mean(tf.cast(is_right, tf.float32))}

    def fit_head(self, head: Head, rows: Rows, kept: int) -> None:
        """A head learns a rare class's few images by heart, and no weight on the loss then has it
        find others. Folds show how much weaker those look."""
        counts, folds = np.bincount(rows.labels)[rows.labels], None
        if self.options.loss_weights and counts.min() < _RARE and len(counts) <= _MOST_IN_FOLDS:
            folds = np.where(counts > 1, turns(rows.labels) % _FOLDS, -1)
        head.fit(rows.features, rows.labels, self.loss_of, kept, folds)

    def measure(self, batch: datasets.Example) -> Tensors:
        if self.is_training and self.options.calibrate:
            forward = self._head.body if self._head else self.model
            logits, head_input = forward(batch["image"], training=False)
            features = {"features": pooled(head_input)} if self._head else {}
            return {"logits": tf.cast(logits, tf.float32), "label": batch["label"], **features}
        if "familiarities" in self._fitted:
            logits, end_points = self.model(batch["image"], training=False)
            outputs = self.outputs_of(tf.cast(logits, tf.float32), end_points)
            head_input = end_points[calibration.HEAD_INPUT]
            more = {"familiarity": familiarity(head_input, self._fitted["centres"])}
        else:
            outputs, more = self.outputs(batch["image"]), {}
        if len(self._calibration_images):
            more["logits"] = outputs["logits"]
        return judge(outputs["logits"], batch["label"], _said(outputs)) | more

    def scores(self, measured: Arrays, source: datasets.Source) -> Scores:
        fitted: dict[str, np.ndarray] = {}
        if self.is_training and self.options.calibrate:
            is_balanced = self.metric_named(self.options.best_metric) != self.metric
            if coverage.is_enough(self, source):
                rows = self._features.current() if self._head else None
                fitted = calibration.fit(measured, rows, is_balanced)
            has_fitted = np.full(len(measured["label"]), bool(fitted))
            answering = calibration.settings(fitted, None, None)
            measured = measured | calibration.judged(measured, answering, has_fitted, is_balanced)
        elif len(self._calibration_images):
            measured = self._cross_validated(measured, source)
        scores = super().scores(measured, source)
        assert isinstance(scores, ClassScores)
        scores.fitted = fitted
        if not self.is_training:
            threshold = self._answering.get("threshold")
            scores.extras = Extras(self._explained, measured.get("familiarity"), threshold)
        return scores

    def outputs(self, images: tf.Tensor) -> Tensors:
        outputs = super().outputs(images)
        if self.options.explain:
            outputs["heat"] = self._saliency(images, _said(outputs))
        return outputs

    def outputs_of(self, logits: tf.Tensor, end_points: Tensors) -> Tensors:
        more = [name for name in ("label", "familiarity") if self._answering and name in end_points]
        outputs = {"logits": logits, "probabilities": tf.nn.softmax(logits)}
        return outputs | {name: end_points[name] for name in more}

    def exportable(self, options: Export) -> export.Exportable:
        assert isinstance(options, ClassifierExport)
        usual, root = super().exportable(options), self._root
        scope = self.backbone.scope if root is None else root
        nodes = node_names.find(self.backbone.name, scope, self.model)
        changes: dict[str, Any] = {"node_names": nodes}
        how = {} if self._is_balanced is None else {"is_balanced": self._is_balanced}
        # MediaPipe takes no answer, and so no threshold.
        kept = {k: x for k, x in self._answering.items() if k == "temperature"}
        fitted = kept if options.mediapipe else self._answering | how
        changes["metadata"] = {**usual.metadata, "fitted": fitted}
        if options.is_video_model:
            changes["more_signatures"] = {}
        if options.is_training:
            signature = dataclasses.replace(usual.signature, function=_in_training_mode)
            changes |= {"signature": signature, "is_training": True}
        return dataclasses.replace(usual, **changes)

    @functools.cached_property
    def _fitted(self) -> dict[str, np.ndarray]:
        options = self.options
        if self.is_training or not self.weights or options.end_point or options.quantize:
            return {}
        return self.weights.fitted(bool(options.moving_average_decay))

    @property
    def _is_balanced(self) -> bool | None:
        """How the threshold was fitted, or None if it is the user's or there is none."""
        is_fitted = self.options.threshold is None and "is_balanced" in self._fitted
        return bool(self._fitted["is_balanced"]) if is_fitted else None

    @functools.cached_property
    def _calibration_images(self) -> np.ndarray:
        """The digests of the images that the temperature was fitted to, where those are known."""
        images = self.weights.images if self.weights and "temperature" in self._fitted else None
        rows = images.validation if images else None
        return np.empty(0) if rows is None else rows["image"]

    def _cross_validated(self, measured: Arrays, source: datasets.Source) -> Arrays:
        digests = source.reader.fingerprints()["digest"][measured["index"]]
        if (has_fitted := np.isin(digests, self._calibration_images)).any():
            log.info(
                "The model was calibrated on %s here, so each is scored as the others would have "
                "calibrated it.",
                errors.counted(has_fitted.sum(), "image"),
            )
        own = measured | {"logits": measured["logits"] * self._answering["temperature"]}
        others = {name: x for name, x in measured.items() if name != "logits"}
        return others | calibration.judged(own, self._answering, has_fitted, self._is_balanced)

    @functools.cached_property
    def _answering(self) -> dict[str, Any]:
        options = self.options
        if options.quantize and (options.threshold, options.reject) != (None, None):
            raise UserError("a quantised model gives only logits. Drop --threshold and --reject.")
        return calibration.settings(self._fitted, options.threshold, options.reject)

    @functools.cached_property
    def _saliency(self) -> Saliency:
        return Saliency(self._plain, self.backbone.feature_map(self._plain))

    @functools.cached_property
    def _traced_saliency(self) -> Callable[..., tf.Tensor]:
        return tf.function(self._saliency, autograph=False)

    def _explained(self, image: np.ndarray, label: int) -> np.ndarray | None:
        """Returns the saliency of some pixels, unless this model has none to show."""
        if self.options.quantize or standalone.runs_export(self):
            return None
        prepared = self.prepare(tf.constant(image), False, tf.zeros(2, tf.int64))
        try:
            return self._traced_saliency(prepared[None], tf.constant([label]))[0].numpy()
        except UserError:
            return None


def _loss_weights(draft: Draft[ClassifierTraining], setting: Setting) -> Values:
    options = draft.options
    return {"loss_weights": class_weights.resolve(options.class_weights, setting.source(options))}


def _said(outputs: Tensors) -> tf.Tensor:
    """Returns each answer. In place of "unknown", it is what the model would have said."""
    said = outputs.get("label", likeliest := tf.argmax(outputs["logits"], -1, tf.int32))
    return tf.where(said < 0, likeliest, said)


def _in_training_mode(model: keras.Model, images: tf.Tensor) -> Tensors:
    logits, _ = model(images, training=True)
    return {"logits": logits, "probabilities": tf.nn.softmax(logits)}
