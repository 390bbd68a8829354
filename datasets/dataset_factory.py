"""Slim's `dataset_factory`, for scripts that were written around it."""

import dataclasses
import os
from typing import Any

import tensorflow as tf

from slimtrain import errors
from slimtrain.datasets import pipeline, views
from slimtrain.datasets.formats import slim_records, tfrecords
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.location import existing_directory, locate
from slimtrain.datasets.open_data import open_split
from slimtrain.datasets.source import Source
from slimtrain.errors import UserError
from slimtrain.storage import files

__all__ = ["Dataset", "get_dataset"]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A source under the names of slim's `Dataset`."""

    source: Source

    @property
    def num_samples(self) -> int:
        """The number of examples in the files, where slim gave a constant."""
        return self.source.num_examples

    @property
    def num_classes(self) -> int | None:
        return self.source.num_classes

    @property
    def labels_to_names(self) -> dict[int, str] | None:
        names = self.source.class_names
        return dict(enumerate(names)) if names else None

    def as_dataset(self) -> tf.data.Dataset:
        """Returns each example once, in order, as {"image": uint8 pixels, "label": int32}."""
        batches = pipeline.evaluation_input(self.source, lambda example, _: example, batch_size=1)
        return batches.map(lambda batch: {key: batch[key][0] for key in batch if key != "index"})


def get_dataset(
    name: str,
    split_name: str,
    dataset_dir: files.Path,
    file_pattern: str | None = None,
    reader: Any = None,
) -> Dataset:
    """Opens a split. `file_pattern` names its record files, with `%s` for the split."""
    if reader is not None:
        raise UserError("TensorFlow 2 has no queue readers. Leave `reader` out.")
    if not file_pattern:
        return Dataset(open_split(dataset_dir, split_name, dataset_name=name))
    if name not in slim_records.DATASETS:
        raise errors.unknown("dataset of records", name, slim_records.DATASETS)
    directory = existing_directory(locate(dataset_dir))
    pattern = os.path.join(directory, file_pattern.replace("%s", split_name))
    paths = sorted(tf.io.gfile.glob(pattern))
    if not paths:
        raise UserError(f"no file matches {pattern}. Check `file_pattern` and the split.")
    published, names = slim_records.DATASETS[name], label_file.read_class_names(directory)
    source = tfrecords.open_records(paths, split_name, published.schema, published, names, True)
    views.check_labels(source)
    return Dataset(source)
