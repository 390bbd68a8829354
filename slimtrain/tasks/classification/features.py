"""What a net's body gives for the training images, computed once while it stays the same."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors, evaluation, layers
from slimtrain.console import log
from slimtrain.datasets.readers.store import GraphArray
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.layers.dropout_layers import Dropout
from slimtrain.model_deploy import InputContext
from slimtrain.tasks.classification.head import Head
from slimtrain.tasks.task import Task

MOST_BYTES = 2**31
# While the body changes, so many stand for all at each validation.
_SAMPLE = 1000


@dataclasses.dataclass(frozen=True)
class Rows:
    """The readable ones among some examples, and what the head gets for each."""

    source: datasets.Source
    features: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return self.source.labels  # type: ignore[return-value]


class Features:
    """The features of a classifier's training images, prepared as for evaluation."""

    def __init__(
        self,
        task: Task[ClassifierTraining],
        head: Head,
        as_learned: Callable[[datasets.Source], datasets.Source],
    ) -> None:
        self._task, self._head, self._as_learned = task, head, as_learned
        self._most = MOST_BYTES // (4 * int(np.prod(head.input.shape[1:])))
        self._kept: Rows | None = None

    @property
    def replace_images(self) -> bool:
        """Whether every step would compute the same ones again, and that more than once."""
        task, options = self._task, self._task.options
        changes = options.randaugment_magnitude, options.mixup_alpha, options.cutmix_alpha
        count, limit = task.run.source.num_examples, options.max_number_of_steps
        is_long = limit is None or limit * options.batch_size > count
        is_plain = options.augmentation == "none" and not any(changes) and not options.dry_run
        has_one_loss = "AuxLogits" not in task.model.output[1]
        is_plain &= not options.teacher
        return is_plain and is_long and has_one_loss and count <= self._most and self._is_frozen

    def all(self) -> Rows:
        """Returns those of the weights that training starts from, for as many images as fit."""
        if self._kept is None:
            count = min(self._task.run.source.num_examples, self._most)
            log.info("Computing the features of %s, once.", errors.counted(count, "image"))
            self._kept = self._compute(count)
        return self._kept

    def current(self) -> Rows:
        """Returns those of the weights as they are now, for at least a sample of the images."""
        is_same = self._is_frozen or not self._task.run.step.steps_taken
        return self._kept if self._kept and is_same else self._compute(_SAMPLE)

    def training_input(self, **arguments: Any) -> Callable[[InputContext], tf.data.Dataset]:
        """Returns the batches of the images, each with `features` in the place of `image`."""

        def batches(context: InputContext) -> tf.data.Dataset:
            rows = self.all()
            source = self._as_learned(rows.source)
            source = dataclasses.replace(source, reader=_StoredFeatures(rows.features))
            return datasets.training_input(source, lambda x, seed: x, **arguments)(context)

        return batches

    @property
    def _is_frozen(self) -> bool:
        head = self._head
        own = {id(weight) for weight in head.weights}
        stepped = layers.find_layers(head.body, layers.SteppedLayer)
        return (
            head.is_apart
            and all(id(variable) in own for variable in self._task.trained_variables.values())
            and not any(norm.moves_statistics for norm in batch_norms(head.model))
            and all(layer in head.top.layers or _is_idle(layer) for layer in stepped)
        )

    def _compute(self, count: int) -> Rows:
        task, source = self._task, self._task.run.source
        if count < source.num_examples:
            source = source.subset(_spread(source, count))
        found = evaluation.Pass(
            lambda batch: {"features": self._head.body(batch["image"], training=False)[1]},
            source,
            task.transform(is_training=False),
            batch_size=task.options.batch_size,
            num_threads=task.options.num_preprocessing_threads,
            jit_compile=task.options.jit_compile,
        ).gathered()
        return Rows(source.subset(found["index"]), found["features"].astype(np.float32))


def _is_idle(layer: layers.SteppedLayer) -> bool:
    return isinstance(layer, Dropout) and layer.keep_prob == 1


def _spread(source: datasets.Source, count: int) -> np.ndarray:
    """Returns the same examples each time, taken from each class in turn."""
    order = np.random.default_rng(0).permutation(source.num_examples)
    return np.sort(order[np.argsort(turns(source.strata[order]), kind="stable")][:count])


def turns(kinds: np.ndarray) -> np.ndarray:
    """Returns for each example how many of its kind come before it."""
    order = np.argsort(kinds, kind="stable")
    return (np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order]))[np.argsort(order)]


class _StoredFeatures(datasets.Reader):
    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self._column = rows, GraphArray(rows, tf.float32)

    def __len__(self) -> int:
        return len(self._rows)

    def name_of(self, index: int) -> str:
        return f"the features of image {index}"

    def read(self, index: tf.Tensor) -> datasets.Example:
        return {"features": self._column[index]}

    def read_slowly(self, index: int) -> dict[str, np.ndarray]:
        return {"features": self._rows[index]}
