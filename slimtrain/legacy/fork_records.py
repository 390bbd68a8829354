"""Reads a fork's dataset through the fork's own decoder, in place of its queues."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from slimtrain import datasets
from slimtrain.datasets import scans
from slimtrain.datasets.formats import slim_records, tfrecords
from slimtrain.datasets.readers.records import RECORD, Records, Schema
from slimtrain.datasets.splits import split_names
from slimtrain.errors import UserError
from slimtrain.legacy.code import graph_mode
from slimtrain.legacy.code.tracing import Trace
from slimtrain.legacy.forks import Fork
from slimtrain.storage import files

_RECORD = tf.TensorSpec([], tf.string)
_ITEMS = ("image", "label")


class DecodedRecords(Records):
    """Records whose images are decoded by the fork's traced decoder."""

    def __init__(self, paths: Sequence[str], rows: np.ndarray, decoder: Trace) -> None:
        (image,) = decoder.mode.computation.outputs
        self.channels = image.shape[-1] or 3
        super().__init__(paths, rows, Schema(_image_key(paths), channels=self.channels))
        self._decoder = decoder

    def from_stored(self, stored: datasets.Example) -> datasets.Example:
        image = self._decoder.run(stored[RECORD])
        return {"image": tf.ensure_shape(image, [None, None, self.channels])}

    def pixels(self, index: int, least_side: int | None = None) -> np.ndarray:
        try:
            return self.read(tf.constant(index, tf.int64))["image"].numpy()
        except tf.errors.OpError as error:
            raise datasets.UnreadableError("the fork's decoder fails on it") from error


def open_split(fork: Fork, name: str, request: datasets.Request) -> datasets.Source:
    """Returns a split of one of the fork's datasets."""
    directory, wanted = request.dataset_dir or "", request.split or request.default_split
    present = {wanted: _described(fork, name, wanted, directory)} if request.split else {}
    for split in () if present else dict.fromkeys([wanted, *split_names.USUAL]):
        with contextlib.suppress(UserError):
            present[split] = _described(fork, name, split, directory)
    split = request.choose_split(present, f"the fork's {name}") if present else wanted
    dataset, paths = present.get(split) or _described(fork, name, split, directory)

    items = dataset.decoder.list_items() if hasattr(dataset.decoder, "list_items") else _ITEMS
    if lacking := [item for item in _ITEMS if item not in items]:
        raise graph_mode.refusal(
            f"the fork's {name} gives {', '.join(sorted(items))}, and no `{lacking[0]}`. "
            "--slim_dir is for classifiers. Run the fork's own script, with `slimtrain run`.",
            fork.line_of_dataset(name),
        )

    def decoder_of(item: str) -> Trace:
        def decoded(record: tf.Tensor, _: bool) -> tf.Tensor:
            return fork.dataset(name, split, directory).decoder.decode(record, [item])[0]

        return Trace.record(decoded, _RECORD, False)

    images, labels = map(decoder_of, _ITEMS)
    (image,), (label,) = (trace.mode.computation.outputs for trace in (images, labels))
    if image.dtype != tf.uint8 or not label.dtype.is_integer or label.shape.num_elements() != 1:
        raise UserError(
            f"the fork's {name} gives images of {image.dtype.name}, and labels of "
            f"{label.dtype.name} {label.shape}. A classifier takes uint8 and one integer. "
            "For other data, run the fork's own script, with `slimtrain run`."
        )
    reader = DecodedRecords(paths, tfrecords.index_shards(paths, _image_key(paths), None), images)
    key = (
        [*map(files.version, paths)],
        labels.mode.computation.graph_def().SerializeToString(deterministic=True),
    )
    names = getattr(dataset, "labels_to_names", None) or {}
    count = getattr(dataset, "num_classes", None)
    is_named = names and sorted(names) == list(range(count or len(names)))
    return datasets.Source(
        reader,
        f"the {split} records of the fork's {name} in {directory}",
        split,
        scans.cached("labels", key, functools.partial(_labels, paths, labels)),
        count,
        [names[label] for label in sorted(names)] if is_named else None,
        nominal_examples=dataset.num_samples,
        is_official=name in slim_records.DATASETS,
        channels=reader.channels,
    )


def count_classes(fork: Fork, name: str, split: str, directory: str) -> int:
    """Returns the number of classes that the fork states. Its records need not be at hand."""
    with graph_mode.tensorflow_1(graph_mode.new_graph()):
        return fork.dataset(name, split, directory).num_classes


def _described(fork: Fork, name: str, split: str, directory: str) -> tuple[Any, list[str]]:
    """Returns slim's `Dataset` and its files."""
    with graph_mode.tensorflow_1(graph_mode.new_graph()):
        dataset = fork.dataset(name, split, directory)
    patterns = tf.nest.flatten(dataset.data_sources)
    if not (paths := sorted({path for one in patterns for path in tf.io.gfile.glob(one)})):
        raise UserError(
            f"the fork's {name} is in {', '.join(patterns)}, and no such file is there. Check "
            "--dataset_dir."
        )
    return dataset, paths


def _image_key(paths: Sequence[str]) -> str:
    """Returns the key of the image, taken to be the first record's longest bytes feature."""
    try:
        (record,) = tf.data.TFRecordDataset(paths).take(1).as_numpy_iterator()
        features = tf.train.Example.FromString(record).features.feature
        return max(features, key=lambda key: sum(map(len, features[key].bytes_list.value)))
    except (tf.errors.OpError, DecodeError, ValueError):
        return Schema().image_key  # The scan then says what is wrong with the files.


def _labels(paths: Sequence[str], decoder: Trace) -> np.ndarray:
    batches = tf.data.TFRecordDataset(paths).map(decoder.run).batch(4096).as_numpy_iterator()
    try:
        return np.concatenate(list(batches)).ravel()
    except tf.errors.OpError as error:
        reason = error.message.partition("\n")[0]
        raise UserError(f"the fork's decoder cannot read a label: {reason}") from error
