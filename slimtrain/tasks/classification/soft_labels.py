"""A teacher's answers for a fixed number of views of each image, as a classifier's labels."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from slimtrain import datasets, evaluation
from slimtrain.datasets.readers.store import GraphArray
from slimtrain.errors import UserError
from slimtrain.evaluation import cost
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.tasks import distillation, standalone
from slimtrain.tasks.classification import augmentation
from slimtrain.tasks.classification.features import MOST_BYTES
from slimtrain.tasks.classification.net_source import Net
from slimtrain.tasks.task import Task

# The teacher may take as long as so many epochs of the student. The run's own length has no say,
# so that a run which is extended is the same as one that was longer from the start.
_EPOCHS, _FEWEST_VIEWS = 50, 2


@dataclasses.dataclass(frozen=True)
class SoftLabels:
    """A `distillation.Lesson`.

    Attributes:
        student: What is trained.
        teacher: What it learns from.
        as_labels: From the teacher's `outputs` to labels for the student's loss.
        prepare: The student's transform, which takes the view from `augmentation.VIEW_SEED`.
    """

    student: Task[ClassifierTraining]
    teacher: Task[ClassifierTraining]
    as_labels: Callable[[Arrays], np.ndarray]
    prepare: datasets.Transform

    def __call__(self, source: datasets.Source, epochs: float) -> datasets.Transform:
        count, weight = source.num_examples, self.student.options.teacher_weight
        views = max(math.ceil(min(self._views(count), epochs)), 1)
        answers = GraphArray(self._answers(source, views), tf.float32)

        def transform(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
            # The seed's second number is the example's position in the run.
            index, view = example["index"], seed[1] // count % views
            label = answers[view * count + index]
            if (own := example.get("label")) is not None:
                own = tf.one_hot(own, label.shape[0]) if own.dtype.is_integer else own
                label = weight * label + (1 - weight) * own
            chosen = {augmentation.VIEW_SEED: tf.stack([view, index])}
            return self.prepare({"image": example["image"], "label": label} | chosen, seed)

        return tf.autograph.experimental.do_not_convert(transform)

    def _views(self, count: int) -> int:
        options = self.student.options
        if options.teacher_views or options.augmentation == "none":
            return options.teacher_views or 1
        if standalone.runs_export(self.teacher):
            return _FEWEST_VIEWS
        asking = cost.seconds(cost.multiply_adds(self.teacher.model), 1, is_training=False)
        training = cost.seconds(cost.multiply_adds(self.student.model), _EPOCHS, is_training=True)
        fitting = MOST_BYTES // (4 * count * self.student.targets.count)
        return max(min(max(round(training / asking), _FEWEST_VIEWS), fitting), 1)

    def _answers(self, source: datasets.Source, views: int) -> np.ndarray:
        """Returns a row for each image in the first view, then in the second, and so on."""
        options, net = self.student.options, Net(self.teacher.options)
        arguments = augmentation.margin_arguments(net, options.augmentation)
        student_net = Net(options)
        with tf.device("CPU:0"):
            view = tf.Variable(0, dtype=tf.int64)

        def transform(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
            seen = augmentation.view(student_net, example["image"], tf.stack([view, seed[1]]))
            return {"image": self.teacher.prepare(seen, False, seed, **arguments)}

        asked = evaluation.Pass(
            lambda batch: self.teacher.outputs(batch["image"]),
            source,
            tf.autograph.experimental.do_not_convert(transform),
            batch_size=options.batch_size,
            num_threads=options.num_preprocessing_threads,
        )
        distillation.announce(source, views)
        answers = np.zeros((views, source.num_examples, self.student.targets.count), np.float32)
        for number in range(views):
            view.assign(number)
            outputs = asked.gathered()
            answers[number, outputs["index"]] = self.as_labels(outputs)
        if not np.isfinite(answers).all():
            raise UserError("the teacher's answers are not finite. Name an earlier checkpoint.")
        return answers.reshape(-1, answers.shape[-1])
