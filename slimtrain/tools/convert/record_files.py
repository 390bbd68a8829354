"""Writes the files of a dataset: all of them, or none."""

import contextlib
import dataclasses
import itertools
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import scans
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.listing import Folder
from slimtrain.errors import UserError
from slimtrain.storage import files
from slimtrain.tools.convert.features import Features, serialize

SHARD = "{shard:05d}-of-{shards:05d}"


@dataclasses.dataclass(frozen=True)
class Split:
    """`file_name` has `SHARD` in it if it may have several. `features` gives None to skip one."""

    name: str
    file_name: str
    num_shards: int
    indices: Sequence[int]
    features: Callable[[int], Features | None]


@dataclasses.dataclass(frozen=True)
class Dataset:
    splits: Sequence[Split]
    class_names: Sequence[str]


def write(dataset: Dataset, directory: str, num_shards: int | None = None) -> None:
    labels = "".join(
        f"{label}:{' '.join(name.splitlines())}\n" for label, name in enumerate(dataset.class_names)
    )
    _check_free(directory, dataset, labels)
    if (num_shards or 1) > 1 and not all(SHARD in split.file_name for split in dataset.splits):
        raise UserError("slim reads this dataset from one file a split. Leave --num_shards out.")
    with _staged(directory) as staging:
        reports = [
            _write_split(one, staging, num_shards or one.num_shards) for one in dataset.splits
        ]
        if labels:
            files.write(os.path.join(staging, label_file.FILE_NAME), labels)
    log.info("Wrote to %s:\n%s", directory, errors.listing(reports, len(reports)))


def present(directory: str, file_name: str) -> list[str]:
    """Returns the files that a split has already, in however many shards."""
    pattern = r"\d+-of-\d+".join(map(re.escape, file_name.split(SHARD)))
    names = Folder(directory).names if tf.io.gfile.isdir(directory) else []
    return [name for name in names if re.fullmatch(pattern, name)]


def _check_free(directory: str, dataset: Dataset, labels: str) -> None:
    taken = [name for split in dataset.splits for name in present(directory, split.file_name)]
    path = os.path.join(directory, label_file.FILE_NAME)
    if labels and tf.io.gfile.exists(path) and files.read_text(path) != labels:
        taken.append(label_file.FILE_NAME)
    if taken:
        raise UserError(
            f"{directory} already holds these files. Remove them, or name another folder.\n"
            + errors.listing(taken)
        )


def _write_split(split: Split, directory: str, num_shards: int) -> str:
    def record(index: int) -> bytes | None:
        features = split.features(int(index))
        return serialize(features) if features else None

    total, written = len(split.indices), 0
    shards = max(1, min(num_shards, total))
    bounds = np.linspace(0, total, shards + 1).round().astype(int)
    records = scans.in_order(record, split.indices, f"Converting {split.name}")
    with contextlib.closing(records):
        for shard, size in enumerate(np.diff(bounds)):
            name = split.file_name.replace(SHARD, SHARD.format(shard=shard, shards=shards))
            path = os.path.join(directory, name)
            with files.writing(path), tf.io.TFRecordWriter(path) as writer:
                for one in filter(None, itertools.islice(records, int(size))):
                    writer.write(one)
                    written += 1
    if not written:
        raise UserError(f"the split {split.name} has no readable image. Check --dataset_dir.")
    report = f"{split.name}: {errors.counted(written, 'image')} in {errors.counted(shards, 'file')}"
    return report + (f", and {total - written:,} unreadable left out" if written < total else "")


@contextlib.contextmanager
def _staged(directory: str) -> Iterator[str]:
    """Yields a hidden folder, whose files move to `directory` if all goes well."""
    # A new local folder can appear in one step, with all of its files.
    is_new = files.is_local(directory) and not tf.io.gfile.exists(directory)
    parent = os.path.dirname(os.path.abspath(directory)) if is_new else directory
    staging = os.path.join(parent, f".converting-{uuid.uuid4().hex[:8]}")
    files.make_directory(parent)
    files.make_directory(staging)
    try:
        yield staging
        with files.writing(directory):
            if is_new:
                tf.io.gfile.rename(staging, os.path.abspath(directory))
            else:
                _move_all(staging, directory)
    finally:
        with contextlib.suppress(tf.errors.OpError):
            tf.io.gfile.rmtree(staging)


def _move_all(staging: str, directory: str) -> None:
    with contextlib.ExitStack() as undo:
        for name in Folder(staging).names:
            # Only a labels.txt of the same content can be there.
            if not tf.io.gfile.exists(target := os.path.join(directory, name)):
                tf.io.gfile.rename(os.path.join(staging, name), target)
                undo.callback(tf.io.gfile.remove, target)
        undo.pop_all()
