"""Parquet files with a column of encoded images or of their paths, as Hugging Face writes them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import shard_files
from slimtrain.datasets.formats.labelling import Rows, label_splits
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.readers import parquet_rows
from slimtrain.datasets.readers.blocks import BlockStore
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.parquet_rows import ParquetRows
from slimtrain.datasets.readers.store import Store
from slimtrain.datasets.spec import (
    MASKS,
    DataSpec,
    Names,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables.columns import (
    Column,
    get_column,
)
from slimtrain.errors import UserError
from slimtrain.storage import archives, files


@dataclasses.dataclass(frozen=True)
class Part:
    """The rows of a split: all those of some files, or those that a column gives to it."""

    paths: Sequence[str]
    rows: np.ndarray | None = None

    @classmethod
    def select(cls, paths: Sequence[str], where: Mapping[str, Names]) -> Self:
        fits = [np.isin(cls(paths).column(name).cells, values) for name, values in where.items()]
        return cls(paths, np.flatnonzero(np.all(fits, 0)) if fits else None)

    def column(self, heading: str) -> Column:
        headings = parquet_rows.headings(self.paths[0])
        number = headings.index(heading) + 1 if heading in headings else len(headings) + 1
        whole = Column(number, heading, parquet_rows.cells(self.paths, heading))
        return whole if self.rows is None else whole.take(self.rows)

    def store(self, columns: Mapping[str, str], catalog: Catalog) -> Store:
        if not parquet_rows.has_only_paths(self.paths[0], columns["image"]):
            return BlockStore(ParquetRows(self.paths, columns), self.rows)
        names = {part: self.column(f"{name}.path").cells for part, name in columns.items()}
        paths = {part: [self._file(x, catalog) for x in own] for part, own in names.items()}
        archives.check_inside(self.paths[0], [path for own in paths.values() for path in own])
        headings = parquet_rows.headings(self.paths[0])
        return FileStore(paths, columns=lambda x: self.column(x).cells if x in headings else None)

    def _file(self, name: str, catalog: Catalog) -> str:
        """The path may be that on the machine where the file was written."""
        if not files.is_local(name) and files.is_local(self.paths[0]):
            raise UserError(f"{self.paths[0]} names {name}. List files on this machine.")
        found = catalog.finder.matches(name)
        return found[0] if len(found) == 1 else catalog.root.locate(name)


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    shards = shard_files.by_split(spec, catalog.root)
    parts = {name: Part.select(paths, spec.splits[name].where) for name, paths in shards.items()}
    first = shards[split_names.leading(shards)][0]
    if (image := spec.file_column or "image") not in parquet_rows.image_columns(first):
        raise UserError(f"{first} has no images in a column {image!r}. Check `file_column`.")
    if spec.targets == MASKS:
        return {name: _with_masks(x, image, spec.mask_column, catalog) for name, x in parts.items()}
    known = [Column(n, name, ()) for n, name in enumerate(parquet_rows.headings(first), start=1)]

    def rows(name: str | None, part: Part) -> Rows:
        columns = [
            part.column(get_column(known, x, first).heading) for x in spec.label_columns(name)
        ]
        is_withheld = not any(set(column.values) - {"-1", "[]"} for column in columns)
        return shard_files.rows(
            part.paths,
            lambda: ImageReader(part.store({"image": image}, catalog)),
            [] if is_withheld else columns,
        )

    splits = {name: rows(name, part) for name, part in parts.items()}
    lead = splits[split_names.leading(splits)].columns
    names = dict(
        enumerate(parquet_rows.class_names(first).get(lead[0].heading, ()) if lead else ())
    )
    is_typed = names and not spec.numbers_are_names
    listed = ClassList(first, names, is_binding=True) if is_typed else catalog.class_list(spec)
    return label_splits(spec, splits, listed, skips_unlabelled=True)


def _with_masks(part: Part, image: str, mask: str | None, catalog: Catalog) -> Split:
    has_masks = mask in parquet_rows.image_columns(part.paths[0])

    def open_split() -> MaskFiles:
        shard_files.check_complete(part.paths)
        columns = {"image": image} | ({"label": mask} if mask and has_masks else {})
        store = part.store(columns, catalog)
        if has_masks and not (store.name_of(0, "label") and store.fetch_slowly(0, "label")):
            store = part.store({"image": image}, catalog)
        fault = f"{part.paths[0]} has no column of masks. Add one called `mask`."
        return MaskFiles(store, no_masks=fault)

    how = f"with masks in {mask}" if has_masks else None
    return Split(shard_files.described(part.paths, how), open_split, has_masks)
