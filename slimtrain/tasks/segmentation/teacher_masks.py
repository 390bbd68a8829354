"""A teacher's masks as a segmenter's labels.

It labels each whole image once. A crop moves the mask with the image, and so every view has one.
"""

import dataclasses

import numpy as np
import tensorflow as tf

from slimtrain import datasets
from slimtrain.datasets.readers.store import GraphArray
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.tasks import distillation
from slimtrain.tasks.task import Task

# Sets the draw between the two masks apart from those of the augmentation.
_CHOICE = 7


@dataclasses.dataclass(frozen=True)
class TeacherMasks:
    """A `distillation.Lesson`. A class that only the teacher knows gets `ignore_label`."""

    student: Task[SegmentationTraining]
    teacher: Task[SegmentationTraining]
    ignore_label: int

    def __call__(self, source: datasets.Source, epochs: float) -> datasets.Transform:
        labels = np.full(self.teacher.targets.count, self.ignore_label, np.int32)
        labels[distillation.columns(self.student, self.teacher)] = range(self.student.targets.count)
        distillation.announce(source)
        files = [b""] * source.num_examples
        for index, outputs in self.teacher.predictions(source, None):
            files[index] = tf.io.encode_png(outputs["labels"].astype(np.uint16)[..., None]).numpy()
        masks, prepare = GraphArray(files, tf.string), self.student.transform(is_training=True)
        has_weights = getattr(self.student.run.source, "has_weights", False)

        def transform(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
            def theirs() -> tf.Tensor:
                mask = tf.io.decode_png(masks[example["index"]], 1, tf.uint16)[..., 0]
                return tf.gather(labels, tf.cast(mask, tf.int32))

            if "label" in example:
                draw = tf.random.stateless_uniform([], tf.random.fold_in(seed, _CHOICE))
                is_taught = draw < self.student.options.teacher_weight
                label = tf.cond(is_taught, theirs, lambda: example["label"])
            else:
                label = theirs()
            planes = {"image": example["image"], "label": label}
            if has_weights:
                planes["weight"] = example.get("weight", tf.ones_like(label, tf.float32))
            planes = prepare(planes, seed)
            return planes | {"label": tf.cast(planes["label"], tf.int64)}

        return tf.autograph.experimental.do_not_convert(transform)
