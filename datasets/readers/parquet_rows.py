"""Images in the columns of Parquet files. A block is a group of rows, or several remote ones."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from slimtrain.datasets import listing, scans
from slimtrain.datasets.readers import blocks
from slimtrain.datasets.readers.store import SeekableFile, UnreadableError
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError
from slimtrain.storage import files

# A window must hold many groups of rows to mix data that is sorted by class. So it grows with them,
# up to this many times its usual size. That leaves it ten of Hugging Face's groups of 100 MB.
_IN_A_WINDOW, _MOST_GROWTH = 10, 4
# A file whose groups are so large that fewer would fit is copied, in groups of a 128th of a window.
_FEWEST_IN_A_WINDOW, _IN_A_WINDOW_OF_A_COPY = 6, 128


class ParquetRows(blocks.Blocks):
    """`columns` names the column of each part: bytes, or Hugging Face's pair of bytes and path."""

    def __init__(self, paths: Sequence[str], columns: Mapping[str, str]) -> None:
        self.parts, self._paths, self._columns = tuple(columns), paths, columns
        self._readable = [_in_small_groups(path, list(columns.values())) for path in paths]
        groups = [_groups(path) for path in self._readable]
        places = np.array([(n, i) for n, file in enumerate(groups) for i in range(len(file))], int)
        lengths, sizes, stored = np.concatenate(groups).T
        self.is_remote = not all(map(files.is_local, self._readable))
        of_group = np.arange(len(places))
        if self.is_remote and len(places):
            of_group = blocks.remote_blocks(places[:, 0], stored.cumsum() - stored, stored.cumsum())
        self._places = np.split(places, np.flatnonzero(np.diff(of_group)) + 1)
        self.lengths, self.sizes = (np.bincount(of_group, x).astype(int) for x in (lengths, sizes))
        self._first_rows = np.cumsum([0, *(file[:, 0].sum() for file in groups)])

    @property
    def window_bytes(self) -> int:
        wanted = min(
            _IN_A_WINDOW * int(self.sizes.max(initial=0)), _MOST_GROWTH * blocks.WINDOW_BYTES
        )
        return max(super().window_bytes, wanted)

    def load(self, block: int) -> Mapping[str, Sequence[bytes]]:
        (number, *_), groups = self._places[block].T.tolist()
        try:
            with opened(path := self._readable[number], _metadata(files.version(path))) as file:
                # In the file's own order, so that a remote one is fetched once.
                names = [x for x in file.schema_arrow.names if x in self._columns.values()]
                table = pa.concat_tables(
                    file.read_row_group(group, names, use_threads=False) for group in groups
                )
        except UserError as error:
            raise UnreadableError("its group of rows is damaged or gone") from error
        return {part: _bytes(table[name]) for part, name in self._columns.items()}

    def name_of(self, example: int) -> str:
        number = int(np.searchsorted(self._first_rows, example, side="right")) - 1
        return f"{self._paths[number]}, row {example - self._first_rows[number]}"

    def stems(self) -> Sequence[str]:
        names = cells(self._paths, f"{self._columns['image']}.path")
        return [listing.stem(os.path.basename(name)) for name in names]

    def column(self, name: str) -> Sequence[str] | None:
        return cells(self._paths, name) if name in headings(self._paths[0]) else None

    def version(self) -> object:
        return [files.version(path) for path in self._paths], self._columns


@contextlib.contextmanager
def opened(path: str, metadata: Any = None) -> Iterator[Any]:
    """Opens a file as a `ParquetFile`, and turns any damage into a `UserError`."""
    with (
        files.reporting(f"read {path}", "Copy it again."),
        tf.io.gfile.GFile(path, "rb") as file,
    ):
        try:
            yield pq.ParquetFile(
                SeekableFile(file), metadata=metadata, buffer_size=1 << 20, pre_buffer=False
            )
        except pa.ArrowException as error:
            raise UserError(
                f"{path} is cut off, corrupt or no Parquet file. Copy it again."
            ) from error


def cells(paths: Sequence[str], column: str) -> list[str]:
    """Returns a column of some files as text, and "" for each row of a file that lacks it."""
    found: list[str] = []
    for path in paths:
        # The column's pieces lie between the images, so to read it fetches about the whole file.
        own = scans.if_remote("cells", path, functools.partial(_cells, path, column), column)
        # A million rows share the few strings of their classes.
        texts: dict[str, str] = {}
        found += (texts.setdefault(text, text) for text in own)
    return found


def image_columns(path: str) -> list[str]:
    """Returns the columns that hold images, by their type or by the bytes in their first row."""
    return scans.if_remote("columns", path, functools.partial(_image_columns, path))


def has_only_paths(path: str, column: str) -> bool:
    """Whether the first row names its image's file, in place of holding its bytes."""

    def look() -> bool:
        with opened(path) as file:
            first = next(file.iter_batches(1, columns=[column], use_threads=False), None)
        value = first and first[column][0].as_py()
        return isinstance(value, dict) and not value["bytes"] and bool(value.get("path"))

    return scans.if_remote("paths", path, look, column)


def class_names(path: str) -> dict[str, list[str]]:
    """Returns the classes of each column that Hugging Face has typed as a `ClassLabel`."""
    metadata = _metadata(files.version(path)).metadata
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        # A column of lists has the type of their items as a `feature`, or in a list of one.
        items = {name: one[0] if isinstance(one, list) else one for name, one in features.items()}
        typed = {name: one.get("feature", one) for name, one in items.items()}
        return {name: list(map(str, one["names"])) for name, one in typed.items() if "names" in one}
    return {}


def headings(path: str) -> list[str]:
    return _metadata(files.version(path)).schema.to_arrow_schema().names


def _image_columns(path: str) -> list[str]:
    with opened(path) as file:
        kinds = {field.name: field.type for field in file.schema_arrow}
        structs = {name: kind for name, kind in kinds.items() if pa.types.is_struct(kind)}
        pairs = [name for name, kind in structs.items() if kind.get_field_index("bytes") >= 0]
        plain = [name for name, kind in kinds.items() if kind in (pa.binary(), pa.large_binary())]
        first = (
            next(file.iter_batches(1, columns=plain, use_threads=False), None) if plain else None
        )
    images = [name for name in plain if first and listing.starts_as_image(_bytes(first[name])[0])]
    return [name for name in kinds if name in pairs or name in images]


@functools.lru_cache(maxsize=256)
def _metadata(version: tuple[str, int, int]) -> Any:
    with opened(version[0]) as file:
        return file.metadata


def _cells(path: str, column: str) -> list[str]:
    with opened(path) as file:
        table = file.read([column], use_threads=False).flatten()
        values = table[0].to_pylist() if table.num_columns else [None] * file.metadata.num_rows
    return [table_files.cell(value) for value in values]


def _groups(path: str) -> np.ndarray:
    """Returns the rows of each group, its bytes in memory, and its bytes in the file."""
    metadata = _metadata(files.version(path))
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    found = [(group.num_rows, group.total_byte_size, _stored_bytes(group)) for group in groups]
    return np.array(found, np.int64).reshape(-1, 3)


def _stored_bytes(group: Any) -> int:
    return sum(group.column(number).total_compressed_size for number in range(group.num_columns))


def _bytes(column: Any) -> list[bytes]:
    values = column.to_pylist()
    return [(value["bytes"] if isinstance(value, dict) else value) or b"" for value in values]


def _in_small_groups(path: str, columns: Sequence[str]) -> str:
    """Returns the file, or if its groups are large, a copy of these columns in the cache."""
    rows, sizes, _ = _groups(path).T
    if not (sizes[rows > 1] > _MOST_GROWTH * blocks.WINDOW_BYTES // _FEWEST_IN_A_WINDOW).any():
        return path
    length = max(1, blocks.WINDOW_BYTES // _IN_A_WINDOW_OF_A_COPY * rows.sum() // sizes.sum())

    def write(target: str) -> None:
        scans.check_room(path, int(sizes.sum()))
        with opened(path) as file:
            schema = pa.schema([file.schema_arrow.field(name) for name in columns])
            with pq.ParquetWriter(target, schema, use_dictionary=False, compression="none") as copy:
                for batch in file.iter_batches(int(length), columns=columns, use_threads=False):
                    copy.write_batch(batch.select(columns))

    return scans.copy_of(path, write, columns)
