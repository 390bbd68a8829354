"""Finds where each record of a TFRecord file lies, and its label. Files are scanned only once."""

import contextlib
import inspect
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tqdm import tqdm

from slimtrain import console, files
from slimtrain.datasets import scan_cache
from slimtrain.errors import UserError

ROW = np.dtype(
    [
        *(("file", "<i4"), ("number", "<i8"), ("offset", "<i8"), ("label", "<i8")),
        *(("checksum", "<u4"), ("length", "<u4"), ("is_compressed", "?")),
    ]
)
# A record is its length (8 bytes), a checksum (4), the data and another checksum (4).
HEADER_BYTES, _FOOTER_BYTES = 12, 4
_CACHE_VERSION = 5

# Unlike a dataset, this reader runs no op, so devices can still be set up after a scan. Unwrapping
# it drops the notice that datasets are preferred.
_iterate_records = inspect.unwrap(tf.compat.v1.io.tf_record_iterator)


def index_records(paths: Sequence[str], image_key: str, label_key: str | None) -> np.ndarray:
    """Returns a `ROW` for each record in the files. Damage to any of them is a `UserError`."""
    versions = [files.version(path) for path in paths]

    def scan() -> np.ndarray:
        total = sum(size for _, size, _ in versions)
        with console.progress_bar("Counting records", total, "B", unit_scale=True) as bar:
            scans = [_scan(path, n, image_key, label_key, bar) for n, path in enumerate(paths)]
        return np.concatenate([np.empty(0, ROW), *scans])

    return scan_cache.cached("records", (_CACHE_VERSION, image_key, label_key, versions), scan)


def texts(paths: Sequence[str], key: str) -> list[str]:
    """Returns what each record of some files that were indexed has as text under a key."""

    def scan() -> np.ndarray:
        records = (record for path in paths for record in _opened(path)[1])
        values = (_features(record)[key].bytes_list.value for record in records)
        return np.array([next(iter(one), b"").decode(errors="replace").strip() for one in values])

    return scan_cache.cached("texts", (key, [files.version(p) for p in paths]), scan).tolist()


def first_features(paths: Sequence[str]) -> Any:
    """Returns the features of the first record in some files, or None if it cannot be read."""
    for path in paths:
        with contextlib.suppress(DecodeError):
            if (record := _beginning(path)[1]) is not None:
                return _features(record)
    return None


def uncompressed(path: str) -> str:
    """Returns the file, or if it is compressed, a plain copy in the cache."""
    if not (compression := _beginning(path)[0]):
        return path

    def write(target: str) -> None:
        with tf.io.TFRecordWriter(target) as writer:
            try:
                for record in _iterate_records(path, compression):
                    scan_cache.check_room(path, len(record))
                    writer.write(record)
            except tf.errors.DataLossError:
                raise UserError(f"{path} is cut off or corrupt. Copy it again.") from None

    return scan_cache.copy_of(path, write)


def record_name(path: str, number: int) -> str:
    return f"{path}, record {number}"


def _beginning(path: str) -> tuple[str, bytes | None]:
    """Returns a file's compression and its first record.

    It tries each, since a plain file may begin with any bytes, those of gzip too.
    """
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


def _scan(path: str, file: int, image_key: str, label_key: str | None, bar: tqdm) -> np.ndarray:
    rows: list[tuple[int, ...]] = []
    offset, (plain, records) = 0, _opened(path)
    size, share = files.version(plain)[1], files.version(path)[1]
    with _reading(path), contextlib.suppress(tf.errors.DataLossError):
        for record in records:
            label, image = _parse(record, image_key, label_key, record_name(path, len(rows)))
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


def _parse(record: bytes, image_key: str, label_key: str | None, name: str) -> tuple[int, bytes]:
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
        return label, features[image_key].bytes_list.value[0]
    raise UserError(
        f"{name} has no {missing}. Write one there. Its keys: {', '.join(sorted(features))}"
    )
