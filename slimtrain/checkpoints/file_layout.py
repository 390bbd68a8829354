"""The files that a checkpoint consists of.

V2 is `<prefix>.index` and `<prefix>.data-00000-of-0000N`. V1 is the file `<prefix>`, or the shards
`<prefix>-00000-of-0000N`, which TensorFlow names by the pattern `<prefix>-?????-of-0000N`.
"""

import os
import re

import tensorflow as tf

from slimtrain.storage import files

# Begins the name of a checkpoint that is being written.
UNFINISHED = ".unfinished-"

_SHARD = r"-[\d?]{5}-of-(\d{5})"
_SUFFIX = re.compile(rf"(\.index|\.meta|(\.data)?{_SHARD})$")
# A V1 file and a V2 index are sorted tables, which end in this number.
_TABLE_MARK = (0xDB4775248B80FB57).to_bytes(8, "little")


def stem(path: str) -> str:
    """Returns the prefix that one of a checkpoint's files, or its pattern, begins with."""
    return _SUFFIX.sub("", path)


def names_in(directory: str) -> list[str]:
    """Lists a folder. Unlike a glob, this takes `[` and `*` in a path literally."""
    directory = directory or "."
    with files.reporting(f"list {directory}", "Check its permissions."):
        try:
            if tf.io.gfile.isdir(directory):
                return sorted(name.rstrip("/") for name in tf.io.gfile.listdir(directory))
        except tf.errors.NotFoundError:
            pass
    return []


def files_of(prefix: str) -> list[str]:
    """Returns the paths of the files under a prefix, the index first."""
    directory, name = os.path.split(stem(prefix))
    paths = [os.path.join(directory, n) for n in names_in(directory) if stem(n) == name]
    paths = [path for path in paths if not tf.io.gfile.isdir(path)]
    return sorted(paths, key=lambda path: not path.endswith(".index"))


def shards(prefix: str, infix: str = "") -> list[str]:
    """Returns the paths of a checkpoint's shards, missing ones too. V2's infix is `.data`."""
    prefix = stem(prefix)
    pattern = re.compile(re.escape(os.path.basename(prefix) + infix) + _SHARD)
    matches = (pattern.fullmatch(name) for name in names_in(os.path.dirname(prefix)))
    sets = [
        [f"{prefix}{infix}-{i:05d}-of-{count:05d}" for i in range(count)]
        for count in sorted({int(match[1]) for match in matches if match})
    ]
    return min(sets, key=lambda paths: not all(map(tf.io.gfile.exists, paths)), default=[])


def resolve(path: str) -> str | None:
    """Returns the prefix or pattern of the checkpoint that `path` is a part of, if it is there."""
    prefix = stem(path)
    if tf.io.gfile.exists(f"{prefix}.index"):
        return prefix
    if is_table(prefix):
        return prefix
    if parts := shards(prefix):
        return f"{prefix}-?????-of-{len(parts):05d}" if any(map(is_table, parts)) else None
    return None


def is_file(path: str) -> bool:
    return tf.io.gfile.exists(path) and not tf.io.gfile.isdir(path)


def size_of(path: str) -> int:
    with files.reporting(f"read {path}", "Check the path."):
        return tf.io.gfile.stat(path).length


def is_table(path: str) -> bool:
    """Whether a file is a complete V1 checkpoint or V2 index, judging by its last bytes."""
    if not is_file(path):
        return False
    offset = size_of(path) - len(_TABLE_MARK)
    return offset > 0 and files.peek(path, offset, len(_TABLE_MARK)) == _TABLE_MARK
