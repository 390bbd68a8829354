"""Slim's records, from any source of labelled images."""

import functools
import os
import random
import re
from collections.abc import Sequence

import tensorflow as tf

from slimtrain import datasets
from slimtrain.datasets import registry, sampling, views
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.errors import UserError
from slimtrain.flags.conversion import Conversion
from slimtrain.tools.convert import features
from slimtrain.tools.convert.features import Features
from slimtrain.tools.convert.record_files import SHARD, Dataset, Split

# For each dataset, its file names, and the shards of its training split and of any other.
_FILES = {
    "cifar10": ("cifar10_{}.tfrecord", 1, 1),
    "imagenet": ("{}-SHARD", 1024, 128),
    "mnist": ("mnist_{}.tfrecord", 1, 1),
    "visualwakewords": ("{}.record-SHARD", 100, 10),
}
_ARCHIVE_EXTENSION = re.compile(r"\.(zip|tar(\.\w+)?|t[gbx]z2?)$", re.IGNORECASE)


def files_of(name: str, split: str) -> tuple[str, int]:
    """Returns the file name of a split, and its number of shards. Most go by flowers' rule."""
    pattern, *shards = _FILES.get(name, (f"{name}_{{}}_SHARD.tfrecord", 5, 5))
    return pattern.format(split).replace("SHARD", SHARD), shards[split != "train"]


def shuffled(source: datasets.Source) -> list[int]:
    """Slim shuffles within a short queue, so its records must not be sorted by class."""
    if order := sampling.find_block_order(source.reader):
        return order.shuffled(tf.zeros(2, tf.int64)).numpy().tolist()
    indices = list(range(source.num_examples))
    random.Random(0).shuffle(indices)
    return indices


def split_of(source: datasets.Source, name: str, split: str, indices: Sequence[int]) -> Split:
    jpeg = "JPEG" if name == "imagenet" else "jpg"
    return Split(split, *files_of(name, split), indices, functools.partial(_features, source, jpeg))


def _features(source: datasets.Source, jpeg: str, index: int) -> Features | None:
    if (example := source.read_slowly(index)) is None:
        return None
    data = source.reader.plain_bytes(index) if isinstance(source.reader, ImageReader) else None
    image = features.image_features(example["image"], data, jpeg)
    return {**image, "image/class/label": int(example["label"])}


def read_as(options: Conversion) -> str | None:
    """Returns `--dataset_name` if it says how to read the data, and not only what to call it."""
    given = options.dataset_name
    return given if given in registry.names() or (given or "").startswith("tfds:") else None


def from_sources(opened: Sequence[datasets.Source], options: Conversion) -> Dataset:
    folder = os.path.basename(os.path.abspath(options.dataset_dir or ""))
    name = _file_safe(options.dataset_name or _ARCHIVE_EXTENSION.sub("", folder))
    sources = [_convertible(source, read_as(options)) for source in opened]
    splits = [split_of(one, name, _split_name(one.split), shuffled(one)) for one in sources]
    count = max(source.num_classes or 0 for source in sources)
    return Dataset(splits, sources[0].class_names or [str(label) for label in range(count)])


def _convertible(source: datasets.Source, name: str | None) -> datasets.Source:
    if source.labels is None:
        raise UserError(f"{source.description} has no labels. Leave it out of --splits.")
    if isinstance(source, datasets.CameraSource) and source.split == "test":
        raise UserError(
            f"records cannot hold the cameras of {source.description}, which its scores need. "
            "Read the folders as they are, or add --splits=train."
        )
    if name == "imagenet" and source.class_names and source.class_names[0] != "background":
        # Slim's ImageNet counts from 1.
        source = views.with_offset(source, -1)
        source.class_names = ["background", *(source.class_names or ())[1:]]
    return source


def _file_safe(name: str) -> str:
    return re.sub(r"\W+", "_", name.removeprefix("tfds:")).strip("_") or "data"


def _split_name(split: str | None) -> str:
    if split and not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", split):
        raise UserError(
            f"the split {split!r} cannot be part of a record file's name. Convert splits that are "
            "named with letters and digits, by listing them in --splits."
        )
    return split or "train"
