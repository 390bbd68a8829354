"""Regression, by `--targets=values`: one or more measurements for each image.

The net learns them standardised. Outside training, a last layer gives them the data's units, in
float32. Values such as times, which lie close together and far from 0, get a second output.
"""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors, export, layers
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.evaluation import Mean
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.flags import Draft, Layer
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.draft import Values
from slimtrain.flags.export import Export
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.tasks.answers import Answer
from slimtrain.tasks.classification.backbone_task import BackboneTask
from slimtrain.tasks.classification.features import Rows
from slimtrain.tasks.classification.head import Head, pooled
from slimtrain.tasks.classification.net_source import Net
from slimtrain.tasks.column_scores import ColumnScores
from slimtrain.tasks.option_sources import OptionSources, Setting
from slimtrain.tasks.scores import Metric
from slimtrain.tasks.task import Tensors

_SCALE = ("value_mean", "value_std")
STANDARDIZED = "standardized"
# With a mean of so many standard deviations, float32 is too coarse for the values.
_FAR = 1000


class Measured(Answer):
    """An image's measurements, from the output `values`."""

    @property
    def values(self) -> dict[str, float]:
        """Each by its name, in the data's units."""
        return {row["name"]: row["value"] for row in self.rows()}

    def __str__(self) -> str:
        return f"{self.file}\t{self.targets.in_words(self.outputs['values'])}"

    def rows(self) -> Sequence[Mapping[str, Any]]:
        values = enumerate(self.outputs["values"])
        return [{"name": self.targets.name_of(i), "value": value} for i, value in values]


class Regressor(BackboneTask):
    name = "values"
    target_kind = datasets.Values
    answer_kind: type[Answer] = Measured
    loss_name = "squared_error"
    metric = Metric("MAE", higher_is_better=False)
    other_metrics = (Metric("R2"), *(Metric(x, higher_is_better=False) for x in ("RMSE", "Loss")))
    unfit_flags = (
        *("class_weights", "labels_offset", "label_smoothing", "mixup_alpha", "cutmix_alpha"),
        *("calibrate", "threshold", "reject", "explain", "teacher_temperature"),
    )

    def __init__(self, options: ClassifierTraining, *arguments: Any, **keywords: Any) -> None:
        super().__init__(options, *arguments, **keywords)
        means, stds = options.value_mean or (), options.value_std or ()
        ratio = max((abs(mean) / std for mean, std in zip(means, stds, strict=False)), default=0)
        self._scale, self._is_far = (np.array(means), np.array(stds)), ratio > _FAR
        if self._is_far and isinstance(self.targets, datasets.Values):
            self.targets = dataclasses.replace(self.targets, digits=4 + math.ceil(np.log10(ratio)))

    @classmethod
    def inherited_flags(cls) -> Collection[str]:
        return [*super().inherited_flags(), *_SCALE]

    @classmethod
    def option_sources(cls) -> OptionSources:
        usual = super().option_sources()
        # A crop or a mirror changes a size, a count or an angle.
        first = Layer.DATA, lambda draft, setting: {"augmentation": "none"}
        scales = (Layer.CHECKPOINT, _scale_of_the_head), (Layer.DATA, _scale_of_the_data)
        return dataclasses.replace(usual, with_data=(first, *usual.with_data, *scales))

    def build(self) -> keras.Model:
        model = super().build()
        if self.is_training or self.options.end_point:
            return model
        logits, end_points = model.output
        mean, std = (x.tolist() for x in self._scale)
        values = keras.layers.Rescaling(std, mean, dtype="float32")(logits)
        return layers.Net(
            model.input, (values, end_points | {STANDARDIZED: logits}), name=model.name
        )

    def exportable(self, options: Export) -> export.Exportable:
        """In int8 only the standardised values are rounded, so the file gives floats."""
        return dataclasses.replace(super().exportable(options), integer_ports=False)

    def as_learned(self, source: datasets.Source) -> datasets.Source:
        assert isinstance(source, datasets.ValueSource)
        return source.standardized(*self._scale)

    def loss_of(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(tf.cast(logits, tf.float32) - labels)) / 2

    def soft_labels(self, teacher: "Regressor", outputs: Arrays, columns: list[int]) -> np.ndarray:
        mean, std = self._scale
        return (teacher._values(outputs)[:, columns] - mean) / std

    def fit_head(self, head: Head, rows: Rows, kept: int) -> None:
        """Ridge regression, under the penalty that best tells each image from the others."""
        from sklearn.linear_model import RidgeCV  # It takes a second to load.

        features = pooled(rows.features).numpy().astype(float)
        penalties = np.logspace(-2, 5, 15) * (features.var(0).mean() or 1)
        ridge = RidgeCV(penalties).fit(features, self.as_learned(rows.source).labels)
        head.assign(ridge.coef_.T, ridge.intercept_)

    def outputs_of(self, logits: tf.Tensor, end_points: Tensors) -> Tensors:
        mean, std = (x.astype(np.float32) for x in self._scale)
        outputs = {"values": logits * std + mean if self.is_training else logits}
        if self._is_far:
            outputs[STANDARDIZED] = tf.cast(end_points.get(STANDARDIZED, logits), tf.float32)
        return outputs

    def predictions(
        self, source: datasets.Source, config: DeploymentConfig | None
    ) -> Iterator[tuple[int, Arrays]]:
        for index, outputs in super().predictions(source, config):
            yield index, outputs if self.options.end_point else {"values": self._values(outputs)}

    def measure(self, batch: datasets.Example) -> Tensors:
        return self.outputs(batch["image"])

    def scores(self, measured: Arrays, source: datasets.Source) -> ColumnScores:
        """R2 is 0 for a value that is the same for all the images."""
        assert isinstance(source, datasets.ValueSource)
        said, truth = self._values(measured), source.labels[measured["index"]]
        misses, spread = said - truth, truth.var(0)
        losses = np.mean((misses / self._scale[1]) ** 2, -1) / 2
        measured = {"index": measured["index"], "label": truth, "said": said, "loss": losses}
        ColumnScores.check(measured)
        squares = np.mean(misses**2, 0)
        explained = 1 - np.divide(squares, spread, np.ones_like(spread), where=spread > 0)
        columns = {"MAE": np.abs(misses).mean(0), "RMSE": np.sqrt(squares), "R2": explained}
        figures: dict[str, float | Mean] = {
            "MAE": Mean(np.abs(misses).mean(1)),
            "RMSE": float(np.sqrt(squares.mean())),
            "R2": float(explained.mean()),
            "Loss": Mean(measured["loss"]),
        }
        baseline = {
            "MAE": float(np.abs(truth - np.median(truth, 0)).mean()),
            "RMSE": float(np.sqrt(spread.mean())),
        }
        return ColumnScores(figures, baseline, columns, measured, source, self.targets)

    def _values(self, outputs: Arrays) -> np.ndarray:
        """Returns the values of some outputs, with all their digits."""
        mean, std = self._scale
        return outputs[STANDARDIZED] * std + mean if STANDARDIZED in outputs else outputs["values"]


def _scale_of_the_head(draft: Draft[ClassifierTraining], setting: Setting) -> Values:
    """A head that comes from another run answers in the scale of that run."""
    options, weights = draft.options, setting.weights
    if not (weights and (run := weights.run)) or weights.is_resumed or options.fit_head:
        return {}
    if (run.task, run.num_classes) != (Regressor.name, setting.source(options).num_classes):
        return {}
    if excluded := options.checkpoint_exclude_scopes:
        net = Net(options)
        if any(head.startswith(excluded) for head in net.heads(net.build(run.num_classes))):
            return {}
    log.info("The head is kept, with its scale. --fit_head fits it to the new values.")
    return run.values_of(ClassifierTraining, _SCALE)


def _scale_of_the_data(draft: Draft[ClassifierTraining], setting: Setting) -> Values:
    options = draft.options
    labels = np.asarray(setting.source(options).labels, float)
    count, scale = labels.shape[1], (labels.mean(0), np.where(labels.std(0), labels.std(0), 1))
    if any(len(x or ()) != count for field, x in options.pick(_SCALE).items() if field in draft):
        raise UserError(
            f"the data has {errors.counted(count, 'value')}. Give --value_mean and --value_std a "
            "number for each, or leave them out."
        )
    values: dict[str, Any] = {field: x.tolist() for field, x in zip(_SCALE, scale, strict=True)}
    # Errors in different units cannot be added up.
    return values | ({"best_metric": "r2"} if count > 1 and options.eval_every_n_steps else {})
