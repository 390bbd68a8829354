"""From `--dataset_dir` to the place where the data lies, which for an archive is in the cache."""

import os
import re

import tensorflow as tf

from slimtrain.datasets.detect import shards
from slimtrain.datasets.detect.search import not_a_dataset
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    TFDS,
)
from slimtrain.datasets.splits import split_names
from slimtrain.errors import UserError
from slimtrain.storage import archives, files

# The files that may lie beside an archive's top folder.
_ASIDE = re.compile(
    r"(read.?me|licen[cs]e|copying|citation|thumbs\.db|desktop\.ini)", re.IGNORECASE
)


def locate(dataset_dir: files.Path | None, name: str | None = None) -> str | None:
    """Returns the path as it is, or the folder in an archive where the dataset `name` starts."""
    path = files.normalize(dataset_dir) if dataset_dir else None
    if not (path and is_file(path) and archives.is_archive(path, or_zip=True)):
        return path
    if shards.is_shard(path):
        return path
    levels = _levels(Folder(archives.unpack(path)))
    if not (name and name.startswith(TFDS)):
        return levels[-1]
    builder = re.split(r"[/:]", name.removeprefix(TFDS))[0]
    for level in reversed(levels):
        if os.path.isdir(os.path.join(level, builder)):
            return level
    raise UserError(f"{path} has no folder {builder}. Pack the folder that TFDS prepared.")


def existing_directory(directory: str | None) -> str:
    if not directory:
        raise UserError("no dataset was given. Name its folder with --dataset_dir.")
    with files.reporting(f"read {directory}", "Check --dataset_dir."):
        if not tf.io.gfile.isdir(directory):
            is_there = tf.io.gfile.exists(directory)
            raise not_a_dataset(directory, "is a file" if is_there else "does not exist")
    return directory


def is_file(path: str) -> bool:
    with files.reporting(f"read {path}", "Check --dataset_dir."):
        return tf.io.gfile.exists(path) and not tf.io.gfile.isdir(path)


def _levels(folder: Folder) -> list[str]:
    """Returns the folder, and those below it that it merely wraps."""
    names = [name for name in folder.names if name in folder.folders or not _ASIDE.match(name)]
    if len(names) != 1 or split_names.is_usual(names[0]) or names[0] not in folder.folders:
        return [folder.path]
    return [folder.path, *_levels(folder.folders[names[0]])]
