"""Finds where each record of a TFRecord file lies, and its label. Files are scanned only once."""

import contextlib
import functools
import inspect
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tqdm import tqdm

from slimtrain import console
from slimtrain.datasets import scans
from slimtrain.errors import UserError
from slimtrain.storage import files

ROW = np.dtype(
    [
        *(("file", "<i4"), ("number", "<i8"), ("offset", "<i8"), ("label", "<i8")),
        *(("checksum", "<u4"), ("length", "<u4"), ("is_compressed", "?")),
    ]
)
# A record is its length (8 bytes), a checksum (4), the data and another checksum (4).
HEADER_BYTES, _FOOTER_BYTES = 12, 4
_CACHE_VERSION = 5
CLASS_TEXT_KEY = "image/class/text"

# Unlike a dataset, this reader runs no op, so devices can still be set up after a scan. Unwrapping
# it drops the notice that datasets are preferred.
_iterate_records = inspect.unwrap(tf.compat.v1.io.tf_record_iterator)


def index_records(paths: Sequence[str], image_key: str, label_key: str | None) -> np.ndarray:
    """Returns a `ROW` for each record in the files. Damage to any of them is a `UserError`."""
    return _cached("records", paths, image_key, label_key)


def class_texts(paths: Sequence[str], image_key: str, label_key: str) -> dict[int, str]:
    """Returns the name of each label, if the records give each just one."""
    pairs = _cached("class_texts", paths, image_key, label_key).tolist()
    names = {int(label): text for label, text in pairs}
    return names if len(names) == len(pairs) and all(names.values()) else {}


def _cached(kind: str, paths: Sequence[str], image_key: str, label_key: str | None) -> np.ndarray:
    """One scan fills the caches of both kinds."""
    versions = [files.version(path) for path in paths]
    key = _CACHE_VERSION, image_key, label_key, versions

    def scan() -> np.ndarray:
        total, names = sum(size for _, size, _ in versions), set[tuple[int, str]]()
        with console.progress_bar("Counting records", total, "B", unit_scale=True) as bar:
            rows = [_scan(x, n, image_key, label_key, names, bar) for n, x in enumerate(paths)]
        found = {
            "records": np.concatenate([np.empty(0, ROW), *rows]),
            "class_texts": np.array(sorted(names) if label_key else [], str).reshape(-1, 2),
        }
        (other,) = found.keys() - {kind}
        scans.cached(other, key, lambda: found[other])
        return found[kind]

    return scans.cached(kind, key, scan)


def texts(paths: Sequence[str], key: str) -> list[str]:
    """Returns what each record of some files that were indexed has as text under a key."""

    def scan() -> np.ndarray:
        records = (record for path in paths for record in _opened(path)[1])
        values = (_features(record)[key].bytes_list.value for record in records)
        return np.array([next(iter(one), b"").decode(errors="replace").strip() for one in values])

    return scans.cached("texts", (key, [files.version(p) for p in paths]), scan).tolist()


def first_features(paths: Sequence[str]) -> Any:
    """Returns the features of the first record in some files, or None if it cannot be read."""
    for path in paths:
        with contextlib.suppress(DecodeError):
            if (record := _beginning(path)[1]) is not None:
                return _features(record)
    return None


def single_value(features: Any, key: str) -> int | bytes | None:
    """Returns a feature that is one integer or one string."""
    if features is None or key not in features:
        return None
    values = [*features[key].int64_list.value, *features[key].bytes_list.value]
    return values[0] if len(values) == 1 else None


def uncompressed(path: str) -> str:
    """Returns the file, or if it is compressed, a plain copy in the cache."""
    if not (compression := _beginning(path)[0]):
        return path

    def write(target: str) -> None:
        with tf.io.TFRecordWriter(target) as writer:
            try:
                for record in _iterate_records(path, compression):
                    scans.check_room(path, len(record))
                    writer.write(record)
            except tf.errors.DataLossError:
                raise UserError(f"{path} is cut off or corrupt. Copy it again.") from None

    return scans.copy_of(path, write)


def record_name(path: str, number: int) -> str:
    return f"{path}, record {number}"


def _beginning(path: str) -> tuple[str, bytes | None]:
    """Returns a file's compression and its first record, which a remote file gives only slowly."""
    return _read_beginning(path, repr(files.version(path)))


@functools.lru_cache(8)
def _read_beginning(path: str, version: str) -> tuple[str, bytes | None]:
    # A plain file may begin with any bytes, those of gzip too.
    for compression in ("", "GZIP", "ZLIB"):
        with contextlib.suppress(tf.errors.OpError):
            return compression, next(_iterate_records(path, compression), None)
    return "", None


def _opened(path: str) -> tuple[str, Iterator[bytes]]:
    """Returns `uncompressed(path)` and its records. A plain file is fetched only once."""
    with _reading(path):
        try:
            records = _iterate_records(path)
            return path, itertools.chain(list(itertools.islice(records, 1)), records)
        except tf.errors.DataLossError:
            return (plain := uncompressed(path)), _iterate_records(plain)


def _reading(path: str) -> contextlib.AbstractContextManager[None]:
    return files.reporting(f"read {path}", "Check its permissions.")


def _features(record: bytes) -> Any:
    return tf.train.Example.FromString(record).features.feature


def _scan(
    path: str,
    file: int,
    image_key: str,
    label_key: str | None,
    names: set[tuple[int, str]],
    bar: tqdm,
) -> np.ndarray:
    rows: list[tuple[int, ...]] = []
    offset, (plain, records) = 0, _opened(path)
    size, share = files.version(plain)[1], files.version(path)[1]
    with _reading(path), contextlib.suppress(tf.errors.DataLossError):
        for record in records:
            label, text, image = _parse(record, image_key, label_key, record_name(path, len(rows)))
            names.add((label, text))
            checksum = zlib.crc32(image)
            rows.append((file, len(rows), offset, label, checksum, len(record), plain != path))
            length = HEADER_BYTES + len(record) + _FOOTER_BYTES
            offset += length
            bar.update(length * share // size)
    if offset != size:
        fault = "cut off or corrupt" if rows else "cut off, corrupt or no TFRecord file"
        raise UserError(
            f"{path} is {fault}: record {len(rows)}, at byte {offset:,} of {size:,}, cannot be "
            "read. Copy or convert it again."
        )
    return np.array(rows, ROW)


def _parse(
    record: bytes, image_key: str, label_key: str | None, name: str
) -> tuple[int, str, bytes]:
    try:
        features = _features(record)
    except DecodeError:
        raise UserError(f"{name} is no tf.train.Example. Convert the data again.") from None
    if image_key not in features or len(features[image_key].bytes_list.value) != 1:
        missing = f"image under {image_key!r}"
    elif label_key and (
        label_key not in features or len(features[label_key].int64_list.value) != 1
    ):
        missing = f"single integer under {label_key!r}"
    else:
        label = features[label_key].int64_list.value[0] if label_key else 0
        text = b"".join(features[CLASS_TEXT_KEY].bytes_list.value).decode(errors="replace")
        return label, text.strip(), features[image_key].bytes_list.value[0]
    raise UserError(
        f"{name} has no {missing}. Write one there. Its keys: {', '.join(sorted(features))}"
    )
