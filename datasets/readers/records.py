"""Reads images and masks from TFRecord files by their offsets, in any order.

Remote files are read in blocks, since an object store's client fetches far more than one record.
"""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from slimtrain.datasets import listing, scans
from slimtrain.datasets.readers import blocks, decoding, record_index
from slimtrain.datasets.readers.blocks import BlockStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.pixel_rules import AS_SLIM
from slimtrain.datasets.readers.store import (
    BlockLayout,
    Example,
    GraphArray,
    Store,
    UnreadableError,
)
from slimtrain.errors import UserError
from slimtrain.storage import files

KEYS = {
    "image": "image/encoded",
    "label": "image/segmentation/class/encoded",
    "weight": "image/segmentation/weight/encoded",
}
FILE_NAME_KEY = "image/filename"
IGNORE_LABEL_KEY = "image/segmentation/ignore_label"
_FORMAT, _HEIGHT, _WIDTH = "image/format", "image/height", "image/width"
_RAW = (b"raw", b"RAW")


@dataclasses.dataclass(frozen=True)
class Schema:
    """How a record holds its example. The defaults stand in for features that it lacks."""

    image_key: str = KEYS["image"]
    label_key: str = "image/class/label"
    channels: int = 3
    default_format: bytes = b""
    default_side: int = 0


RECORD = "record"


class RecordBlocks(blocks.Blocks):
    """The records that `rows` point to, in the order of their plain files. Each is one part."""

    parts, is_remote = (RECORD,), True

    def __init__(self, paths: Sequence[str], rows: np.ndarray) -> None:
        self._paths, self._rows = paths, rows
        starts = rows["offset"] + record_index.HEADER_BYTES
        self._spans = np.stack([starts, starts + rows["length"]], 1)
        of_record = blocks.remote_blocks(rows["file"], *self._spans.T)
        self.lengths, self.sizes = np.bincount(of_record), np.bincount(of_record, rows["length"])

    def load(self, block: int) -> Mapping[str, Sequence[bytes]]:
        first = self.starts[block]
        spans = self._spans[first : first + self.lengths[block]].tolist()
        start, size = spans[0][0], spans[-1][1] - spans[0][0]
        try:
            data = files.peek(self._paths[self._rows["file"][first]], start, size)
        except UserError as error:
            raise UnreadableError(str(error)) from error
        if len(data) < size:
            raise UnreadableError("its file has changed since the run began")
        return {RECORD: [data[at - start : end - start] for at, end in spans]}

    def name_of(self, example: int) -> str:
        row = self._rows[example]
        return record_index.record_name(self._paths[row["file"]], row["number"])

    def stems(self) -> Sequence[str]:
        return [""] * len(self._rows)

    def column(self, name: str) -> None:
        """Like the stems, that is `RecordStore`'s to tell."""

    def version(self) -> object:
        return [files.version(path) for path in self._paths]


class RecordStore(Store):
    """The records that `rows`, a result of `index_records` or a part of one, point to.

    Args:
        paths: The files that were indexed.
        rows: A row for each example.
        keys: The feature that holds each part.
        name_key: The feature with the image's own name, if that is to be told.
    """

    upright = False

    def __init__(
        self,
        paths: Sequence[str],
        rows: np.ndarray,
        keys: Mapping[str, str],
        name_key: str | None = None,
    ) -> None:
        self.parts, self.rows = tuple(keys), rows
        self._paths, self._keys, self._name_key = paths, keys, name_key
        self._plain_paths = list(paths)
        for file in np.unique(rows["file"][rows["is_compressed"]]):
            self._plain_paths[file] = record_index.uncompressed(paths[file])
        self._names_in = functools.cache(
            lambda file: record_index.texts([paths[file]], name_key or FILE_NAME_KEY)
        )
        self._path_column = GraphArray(self._plain_paths, tf.string)
        self._file_column = GraphArray(rows["file"], tf.int32)
        self._offset_column = GraphArray(rows["offset"], tf.int64)

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def _blocks(self) -> BlockStore | None:
        if all(files.is_local(self._plain_paths[file]) for file in np.unique(self.rows["file"])):
            return None
        order = np.lexsort((self.rows["offset"], self.rows["file"]))
        return BlockStore(RecordBlocks(self._plain_paths, self.rows[order]), np.argsort(order))

    @property
    def block_layout(self) -> BlockLayout | None:
        return None if self._blocks is None else self._blocks.block_layout

    def fetch_each(self, indices: tf.data.Dataset, parts: Collection[str]) -> tf.data.Dataset:
        fetch = super().fetch_each if self._blocks is None else self._blocks.fetch_each
        return fetch(indices, parts)

    def name_of(self, index: int, part: str = "image") -> str:
        row, stem = self.rows[index], self._name_key and self._stem(index)
        name = record_index.record_name(self._paths[row["file"]], row["number"])
        return f"{name} ({stem})" if stem else name

    def stems(self) -> Sequence[str]:
        return [self._stem(index) for index in range(len(self))]

    def column(self, name: str) -> Sequence[str] | None:
        def cell(index: int) -> str:
            feature = self.features(index)[name]
            texts = (value.decode(errors="replace") for value in feature.bytes_list.value)
            return " ".join([*texts, *map(str, feature.int64_list.value)])

        def scan() -> np.ndarray:
            return np.array(list(scans.in_order(cell, range(len(self)), f"Reading {name}")))

        if name not in self.features(0):
            return None
        return scans.cached("texts", (self.version(), name), scan).tolist()

    def version(self) -> object:
        rows = hashlib.sha256(self.rows.tobytes()).hexdigest()
        return [files.version(path) for path in self._paths], rows, self._keys, self._name_key

    def subset(self, indices: np.ndarray) -> Self:
        return type(self)(self._paths, self.rows[indices], self._keys, self._name_key)

    def fetch(self, index: tf.Tensor, parts: Collection[str]) -> Example:
        if self._blocks is not None:
            return self._blocks.fetch(index, parts)
        from_offset = tf.raw_ops.TFRecordDatasetV2(
            filenames=[self._path_column[self._file_column[index]]],
            byte_offsets=[self._offset_column[index]],
            compression_type="",
            buffer_size=0,
        )
        records = tf.data.experimental.from_variant(from_offset, tf.TensorSpec([], tf.string))
        return {RECORD: records.take(1).get_single_element()}

    def unpack(self, stored: Example, parts: Collection[str]) -> Example:
        wanted = {self._keys[part]: tf.io.FixedLenFeature([], tf.string) for part in parts}
        features = tf.io.parse_single_example(stored[RECORD], wanted)
        return {part: features[self._keys[part]] for part in parts}

    def fetch_slowly(self, index: int, part: str = "image") -> bytes:
        return next(iter(self.features(index, part)[self._keys[part]].bytes_list.value), b"")

    def features(self, index: int, part: str = "image") -> Any:
        """Returns the features of a record that is read for a part, or raises `UnreadableError`."""
        try:
            return tf.train.Example.FromString(self._record(index, part)).features.feature
        except (tf.errors.OpError, DecodeError) as error:
            raise UnreadableError("its file has changed or gone since the run began") from error

    def _record(self, index: int, part: str) -> bytes:
        if self._blocks is not None:
            return self._blocks.take(index, RECORD, part == "image")
        row = self.rows[index]
        with tf.io.gfile.GFile(self._plain_paths[row["file"]], "rb") as file:
            file.seek(int(row["offset"]) + record_index.HEADER_BYTES)
            return file.read(int(row["length"]))

    def _stem(self, index: int) -> str:
        name = self._names_in(int(self.rows["file"][index]))[self.rows["number"][index]]
        # DeepLab's converter for ADE20K stores a whole path, and the others only the stem.
        return listing.stem(os.path.basename(name))


class Records(ImageReader):
    """Decodes a classifier's records as slim did. Their bytes may be raw pixels."""

    store: RecordStore

    def __init__(self, paths: Sequence[str], rows: np.ndarray, schema: Schema) -> None:
        store = RecordStore(paths, rows, {"image": schema.image_key})
        super().__init__(store, schema.channels, AS_SLIM)
        self._schema = schema

    def checksums(self) -> np.ndarray:
        return self.store.rows["checksum"]

    def from_stored(self, stored: Example) -> Example:
        schema = self._schema
        features = tf.io.parse_single_example(
            stored[RECORD],
            {
                schema.image_key: tf.io.FixedLenFeature([], tf.string),
                _FORMAT: tf.io.FixedLenFeature([], tf.string, schema.default_format),
                _HEIGHT: tf.io.FixedLenFeature([], tf.int64, schema.default_side),
                _WIDTH: tf.io.FixedLenFeature([], tf.int64, schema.default_side),
            },
        )
        data, shape = features[schema.image_key], [features[_HEIGHT], features[_WIDTH]]
        image = tf.cond(
            tf.reduce_any(features[_FORMAT] == _RAW) & (tf.strings.length(data) > 0),
            lambda: tf.reshape(tf.io.decode_raw(data, tf.uint8), [*shape, schema.channels]),
            lambda: self.decode({"image": data})["image"],
        )
        return {"image": tf.ensure_shape(image, [None, None, schema.channels])}

    def read_reduced(self, index: int, side: int) -> np.ndarray:
        """Gives the image at its whole size, as slim did."""
        return self.pixels(index)

    def pixels(self, index: int, least_side: int | None = None) -> np.ndarray:
        schema, features = self._schema, self.store.features(index)
        data = next(iter(features[schema.image_key].bytes_list.value), b"")
        kind = next(iter(features[_FORMAT].bytes_list.value), schema.default_format)
        height, width = (
            next(iter(features[key].int64_list.value), schema.default_side)
            for key in (_HEIGHT, _WIDTH)
        )
        fits = min(height, width) > 0 and len(data) == height * width * schema.channels
        if kind in _RAW and fits:
            return np.frombuffer(data, np.uint8).reshape(height, width, -1)
        return decoding.decode_slowly(
            data, schema.channels, rules=self.rules, least_side=least_side
        )
