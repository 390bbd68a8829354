"""Parquet files with a column of encoded images, as Hugging Face writes them."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence

import numpy as np

from slimtrain import errors
from slimtrain.datasets import label_columns, label_file, label_vectors, vocabulary
from slimtrain.datasets.label_columns import Column, Kind, Labels
from slimtrain.datasets.label_file import ClassList
from slimtrain.datasets.layouts import found, shard_files
from slimtrain.datasets.layouts.found import Found, Hints, Pairs, Split
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers import parquet_rows
from slimtrain.datasets.readers.blocks import BlockStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.parquet_rows import ParquetRows
from slimtrain.datasets.source import Source
from slimtrain.errors import UserError


def find(root: Folder, hints: Hints) -> Found | None:
    shards = shard_files.by_split(root, hints, lambda name: name.endswith(".parquet"))
    first = shards[shard_files.first_of(shards)][0] if shards else None
    if not first or not (images := parquet_rows.image_columns(first)):
        return None
    image, mask = shard_files.image_and_mask(images, first)
    with parquet_rows.opened(first) as file:
        schema = file.schema_arrow
    others = {n: name for n, name in enumerate(schema.names, start=1) if name not in images}
    rows = _parts(shards, others)
    if hints.of_masks:
        splits = {name: _with_masks(own, image, mask) for name, own in rows.items()}
        return Found(splits, folders=root.lineage)
    parts = {
        name: shard_files.Part(own.paths, functools.partial(own.reader, image))
        for name, own in rows.items()
    }
    classes = _class_names(schema.metadata)
    if hints.kind is not Kind.CLASSES:
        return _with_vectors(rows, image, others, classes, root, hints)
    chosen = hints.needs_labels and _choose(
        rows[shard_files.first_of(rows)], others, classes, hints
    )
    if not chosen:
        return shard_files.with_labels(parts, {}, None, root, hints)
    labels = {}
    for name, own in rows.items():
        labels[name] = own.like(chosen).classes(first, hints.numbers_are_names)
    names = dict(enumerate(classes.get(chosen.columns[0].heading, ())))
    listed = (
        ClassList(first, names, is_binding=True) if names and not hints.numbers_are_names else None
    )
    return shard_files.with_labels(
        parts, labels, str(chosen), root, hints, listed=listed, order=chosen.names
    )


@dataclasses.dataclass(frozen=True)
class _Rows:
    """The rows of a split: all those of some files, or those that a column gives to it."""

    paths: Sequence[str]
    rows: np.ndarray | None = None

    def column(self, number: int, heading: str) -> Column:
        whole = Column(number, heading, parquet_rows.cells(self.paths, heading))
        return whole if self.rows is None else whole.take(self.rows)

    def like(self, labels: Labels) -> Labels:
        """Returns its own cells in the columns that another split has its labels in."""
        return Labels([self.column(c.number, c.heading) for c in labels.columns], labels.kind)

    def store(self, columns: Mapping[str, str]) -> BlockStore:
        return BlockStore(ParquetRows(self.paths, columns), self.rows)

    def reader(self, column: str) -> ImageReader:
        return ImageReader(self.store({"image": column}))


def _parts(
    shards: Mapping[str | None, Sequence[str]], columns: Mapping[int, str]
) -> dict[str | None, _Rows]:
    """Files that are not yet in several splits may have a column that tells them."""
    parts = {name: _Rows(paths) for name, paths in shards.items()}
    if len(parts) > 1:
        return parts
    (whole,) = parts.values()
    likely = [
        whole.column(*pair) for pair in columns.items() if label_columns.heads_splits(pair[1])
    ]
    if not (told := label_columns.splits_in(likely, whole.paths[0])):
        return parts
    names = np.array(told[1])
    return {x: _Rows(whole.paths, np.flatnonzero(names == x)) for x in dict.fromkeys(told[1]) if x}


def _choose(
    rows: _Rows, columns: Mapping[int, str], classes: Mapping[str, Sequence[str]], hints: Hints
) -> label_columns.Labels | None:
    """Reads all the columns only if no heading or type tells which has the labels."""
    wanted = hints.label_column or label_columns.headed(columns.values())
    likely = {n: name for n, name in columns.items() if wanted in (name, str(n))}
    likely = likely or {n: name for n, name in columns.items() if name in classes and not wanted}
    likely = likely or {n: x for n, x in columns.items() if not label_columns.heads_splits(x)}
    read = [rows.column(*pair) for pair in likely.items()]
    # A caption is no class.
    read = [c for c in read if wanted or not vocabulary.has(c.heading, {"text", "caption"})]
    return label_columns.choose(read, rows.paths[0], hints.label_column)


def _class_names(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Returns the classes of each column that Hugging Face has typed as a `ClassLabel`."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        # A column of lists has the type of their items as a `feature`, or in a list of one.
        items = {name: one[0] if isinstance(one, list) else one for name, one in features.items()}
        typed = {name: one.get("feature", one) for name, one in items.items()}
        return {name: list(map(str, one["names"])) for name, one in typed.items() if "names" in one}
    return {}


def _with_vectors(
    rows: Mapping[str | None, _Rows],
    image: str,
    columns: Mapping[int, str],
    classes: Mapping[str, Sequence[str]],
    root: Folder,
    hints: Hints,
) -> Found:
    """Returns the splits with their tags or measurements. A row that lacks one is left out."""
    first = shard_files.first_of(rows)
    where, read = rows[first].paths[0], [rows[first].column(*pair) for pair in columns.items()]
    of_splits = label_columns.splits_in(read, where)
    read = [column for column in read if not (of_splits and column is of_splits[0])]
    if not (lead := label_vectors.choose(read, where, hints.kind, hints.label_column)):
        raise UserError(f"{where} has no column with {hints.kind.value} for an image. Add one.")
    others = {name: own.like(lead) for name, own in rows.items() if name != first}
    chosen = {first: lead} | {
        name: own
        for name, own in others.items()
        if any(set(column.values) - {"-1", "[]"} for column in own.columns)
    }
    names = dict(enumerate(classes.get(lead.columns[0].heading, ())))
    vectors = label_vectors.read(
        chosen,
        lambda name, row: rows[name].reader(image).name_of(row),
        ClassList(where, names, is_binding=True) if names else label_file.find(root.lineage),
        hints.numbers_are_names,
    )
    kept = {name: np.flatnonzero(~np.isnan(own).any(1)) for name, own in vectors.rows.items()}

    def split(name: str | None, own: _Rows) -> Split:
        description = shard_files.described(own.paths, str(lead) if name in kept else None)

        def read() -> Source:
            shard_files.check_complete(own.paths)
            if name not in kept:
                raise UserError(f"{description} have no labels. Add them, or name another split.")
            reader, labels = own.reader(image).subset(kept[name]), vectors.rows[name][kept[name]]
            return found.of_vectors(reader, description, name, labels, vectors, hints.kind)

        return Split(description, read, name in kept)

    notes = [
        f"Left out: {errors.counted(count, 'image')} of {name or 'all'} with a missing value."
        for name in kept
        if (count := len(vectors.rows[name]) - len(kept[name]))
    ]
    used = found.COLUMN_HINTS if hints.kind is Kind.TAGS else ["label_column"]
    return Found({name: split(name, own) for name, own in rows.items()}, {}, notes, used)


def _with_masks(rows: _Rows, image: str, mask: str | None) -> Split:
    has_masks = mask in parquet_rows.image_columns(rows.paths[0])

    def read() -> Pairs:
        shard_files.check_complete(rows.paths)
        store = rows.store(
            {"image": image, "label": mask} if mask and has_masks else {"image": image}
        )
        if has_masks and not store.fetch_slowly(0, "label"):
            store = rows.store({"image": image})
        return Pairs(
            store, no_masks=f"{rows.paths[0]} has no column of masks. Add one called `mask`."
        )

    how = f"with masks in {mask}" if has_masks else None
    return Split(shard_files.described(rows.paths, how), read, has_masks)
